"""A damaged file gives the clean file's rows or one sentence, and never runs code."""

import pickle
import shutil
from io import BytesIO
from zipfile import ZipFile

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from fedbeam.data import store
from fedbeam.data.readers import npz
from fedbeam.data.sources import load
from fedbeam.errors import InputError
from tests.data import layouts

FILES = {
    "bundle": "bundle/s008.npz",
    "ours": "ours.h5",
    "obstacles": "obstacles/obstacles_e_0.npz",
    "zip": "zip/scans_run00000.zip",
    "pcd": "pcd/scans_run00000/flow1.100000.pcd",
    "rays": "rays/rosslyn_mobile_60GHz_ts0.1s_V_Lidar_e0.hdf5",
    "table": "table/CoordVehiclesRxPerScene_s008.csv",
}
WITHOUT_CHECKSUMS = ("pcd", "rays", "table")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("clean"), layouts.made_up_rows(5, seed=1)
    layouts.write_bundle(folder / FILES["bundle"], rows)
    store.write(folder / "ours.h5", load(folder / "bundle", beam_order="rx-major"))
    for kind in ("obstacles", "zip", *WITHOUT_CHECKSUMS):
        layouts.write_table(folder / kind, rows)
    layouts.write_obstacles(folder / "obstacles", rows)
    layouts.write_scans(folder / "zip", rows, zipped=True)
    layouts.write_scans(folder / "pcd", rows, zipped=False)
    layouts.write_rays(folder / "rays", layouts.made_up_rays(rows, 3))
    return folder


def outcome(clean, kind, change):
    """The fingerprint of what is read once `change` has altered the bytes of one file, or None for a refusal."""
    path = clean / FILES[kind]
    content = path.read_bytes()
    path.write_bytes(change(content))
    try:
        return load(clean / FILES[kind].split("/")[0], beam_order="rx-major").train.fingerprint()
    except InputError as error:
        assert "\n" not in str(error)
        return None
    finally:
        path.write_bytes(content)


@pytest.mark.parametrize("kind", sorted(FILES.keys() - {"table"}))
@given(share=st.floats(0, 0.99))
def test_truncated_files_are_refused(clean, kind, share):
    assert outcome(clean, kind, lambda content: content[: int(share * len(content))]) is None


@pytest.mark.parametrize("kind", FILES)
@given(place=st.integers(-300, 3000), flip=st.integers(1, 255))
def test_an_altered_byte_is_refused_or_harmless(clean, kind, place, flip):
    def alter(content):
        altered = bytearray(content)
        altered[place % len(content)] ^= flip
        return altered

    read = outcome(clean, kind, alter)
    assert read is None or kind in WITHOUT_CHECKSUMS or read == outcome(clean, kind, bytes)


class Marker:
    """Makes a copy of a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return shutil.copy, (__file__, str(self.path))


def test_nothing_is_unpickled(clean, rows, tmp_path):
    marker = Marker(tmp_path / "unpickled")
    with pytest.raises(InputError, match="pickled objects"):
        load(layouts.write_bundle(tmp_path / "b.npz", rows, Y=np.array([marker])))
    for kind in FILES:
        assert outcome(clean, kind, lambda _: pickle.dumps(marker)) is None
    assert not marker.path.exists()


@pytest.mark.parametrize(("rows", "message"), [(10**11, "the limit is 256 GiB"), (10**6, "doesn't fit its shape")])
def test_a_header_is_judged_before_its_data(tmp_path, rows, message):
    header = BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (rows, 3)})
    with ZipFile(tmp_path / "b.npz", "w") as archive:
        archive.writestr("POS.npy", header.getvalue())
    with pytest.raises(InputError, match=message):
        load(tmp_path / "b.npz")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda file: file["train"].create_dataset("scene", (10**12,), "i8", chunks=True), "the limit is 256 GiB"),
        (lambda file: file["train"].create_dataset("scene", (4,), "i8"), "row counts differ"),
        (lambda file: file["train"].attrs.create("about", '{"origin": "mine"}'), "site: Field required"),
        (lambda file: file["train"].pop("position"), "position"),
        (lambda file: file.attrs.modify("fedbeam_format", 2), "has data format 2"),
        (lambda file: file.attrs.pop("fedbeam_format"), "not a fedbeam data file"),
    ],
)
def test_faults_in_our_own_format(clean, tmp_path, edit, message):
    path = shutil.copy(clean / "ours.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        edit(file)
    with pytest.raises(InputError, match=message):
        load(path)


@given(
    key=st.sampled_from(["POS", "LIDAR", "Y", "LOS"]),
    array=arrays(
        st.sampled_from(["f8", "i1", "c16", "U2"]), array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6)
    ),
)
def test_wrong_shapes_are_refused(tmp_path_factory, key, array):
    path = layouts.write_bundle(tmp_path_factory.mktemp("shape") / "b.npz", layouts.made_up_rows(7, 0), **{key: array})
    with pytest.raises(InputError, match=key):
        load(path, beam_order="rx-major")


@given(arrays(st.sampled_from([">f8", "<i2", "?", "c8"]), array_shapes(max_dims=4)), st.sampled_from("CF"))
def test_blocks_are_what_numpy_reads(tmp_path_factory, array, order):
    path = layouts.save(tmp_path_factory.mktemp("npz") / "a.npz", a=np.asarray(array, order=order))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(npz, "BLOCK_BYTES", 20)
        np.testing.assert_array_equal(np.concatenate(list(npz.blocks(path, "a"))), np.load(path)["a"])
