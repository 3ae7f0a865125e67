import weakref
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fedbeam.beams import direct_beam
from fedbeam.data import store
from fedbeam.data.checks import check, check_disjoint
from fedbeam.data.samples import Samples
from fedbeam.data.sources import load
from fedbeam.errors import InputError
from fedbeam.site import Arrays, Site, Street, VoxelGrid
from tests.data.layouts import made_up_rows


def build(rows, **changes):
    return Samples.from_arrays(**{"position": rows.position, "voxels": rows.voxels, "gains": rows.gains} | changes)


def transposed(beam):
    return beam % 8 * 32 + beam // 8


def test_every_order_and_scale_gives_the_same_gains(rows):
    flat = rows.gains.reshape(-1, 256)
    for gains, scale in [
        (flat, "magnitude"),
        (rows.gains.mT, "magnitude"),
        (rows.gains.mT.reshape(-1, 256), "magnitude"),
        (flat * np.exp(1j), "magnitude"),
        (flat**2, "power"),
        (20 * np.log10(flat) + 0j, "db"),
    ]:
        assert_allclose(build(rows, gains=gains, gain_scale=scale).gains, flat, rtol=1e-5)
    assert_array_equal(build(rows, gains=None, best_beam=transposed(rows.best)).best_beam, rows.best)


@pytest.mark.parametrize("scale", ["magnitude", "db"])
def test_training_targets_are_never_gains(rows, scale):
    flat = rows.gains.reshape(-1, 256)
    one_hot = build(rows, gains=np.eye(256)[rows.best], gain_scale=scale)
    assert one_hot.gains is None and one_hot.soft_labels is None
    assert_array_equal(one_hot.best_beam, rows.best)
    thresholded = flat * (flat > 9e-7), flat * (flat > 2e-7)
    for targets in (*thresholded, flat / flat.sum(axis=1, keepdims=True), flat / flat.max()):
        samples = build(rows, gains=targets, gain_scale=scale)
        assert samples.gains is None
        assert_allclose(samples.soft_labels, targets / targets.sum(axis=1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_normalised_powers_give_the_targets_of_their_magnitudes(rows, norm):
    flat = rows.gains.reshape(-1, 256).astype(float)
    powers = flat**2 / np.linalg.norm(flat**2, norm, axis=1, keepdims=True)
    samples = build(rows, gains=powers, gain_scale="power")
    assert samples.gains is None
    assert_allclose(samples.soft_labels, flat / flat.sum(axis=1, keepdims=True), rtol=1e-5)


def test_clouds_from_a_generator_are_not_all_kept(rows):
    made = []

    def clouds():
        for vehicle in rows.position:
            assert sum(earlier() is not None for earlier in made) <= 2  # the last, and one that zip holds on to
            cloud = vehicle[None] + 1
            made.append(weakref.ref(cloud))
            yield cloud

    assert np.count_nonzero(build(rows, voxels=None, points=clouds()).lidar) == len(rows)


def spoilt(gains, value):
    gains = gains.copy()
    gains[3] = value
    return gains


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: {"gains": rows.gains[1:]}, "row counts differ"),
        (lambda rows: {"voxels": np.roll(rows.voxels, 1, axis=0)}, "marks the vehicle"),
        (lambda rows: {"voxels": np.where(rows.voxels < 0, -3 - rows.voxels, rows.voxels)}, "marks the vehicle"),
        (lambda rows: {"voxels": rows.voxels * 0.5}, "voxel codes"),
        (lambda rows: {"voxels": rows.voxels[:, :10]}, "the site's grid"),
        (lambda rows: {"position": rows.position * 3.28}, "other units"),
        (lambda rows: {"position": rows.position[:, :2]}, r"rows of shape \(3,\)"),
        (lambda rows: {"gains": np.roll(rows.gains, 1, axis=0)}, "either beam order"),
        (lambda rows: {"gains": rows.gains.reshape(-1, 8, 32)}, "should be rx-major, but are tx-major"),
        (lambda rows: {"gains": rows.gains.reshape(-1, 256), "beam_order": "rx-major"}, "but are tx-major"),
        (lambda rows: {"gains": rows.gains[:, :16]}, "32×8 beam pairs"),
        (lambda rows: {"gains": spoilt(rows.gains, np.nan)}, "non-finite values in 1 of 120 rows, first row 3"),
        (lambda rows: {"gains": spoilt(rows.gains, 0)}, "all zero"),
        (lambda rows: {"gains": np.log10(rows.gains)}, "decibels"),
        (lambda rows: {"best_beam": rows.best + 0.5}, "whole number from 0 to 255"),
        (lambda rows: {"los": rows.best}, "0 or 1"),
        (lambda rows: {"voxels": None, "points": np.ones((120, 9, 3))}, "world metres"),
        (lambda rows: {"voxels": None, "points": np.ones((120, 9, 2))}, r"\(9, 2\) in row 0"),
        (lambda rows: {"voxels": None, "points": np.ones((119, 9, 3))}, "120 in position, 119 in points"),
        (lambda rows: {"voxels": None, "points": np.ones((122, 9, 3))}, "120 in position, 122 in points"),
    ],
)
def test_faults_are_named(rows, change, message):
    with pytest.raises(InputError, match=message):
        build(rows, **change(rows))


def test_rows_that_slip_part_of_the_way():
    rows = made_up_rows(1500, seed=2, obstacles=0)
    with pytest.raises(InputError, match="not from about row 1,000"):
        Samples.from_arrays(position=rows.position, best_beam=np.append(np.delete(rows.best, 990), 0))


@pytest.mark.parametrize(("count", "message"), [(8, "too few rows"), (120, "either beam order")])
def test_a_stated_order_settles_what_geometry_cannot(rows, count, message):
    position, beam = rows.position[:count], np.arange(count)
    with pytest.raises(InputError, match=f"{message}.*--beam-order"):
        Samples.from_arrays(position=position, best_beam=transposed(beam))
    samples = Samples.from_arrays(position=position, best_beam=transposed(beam), beam_order="rx-major")
    assert_array_equal(samples.best_beam, beam)
    check(samples)


def test_samples_made_by_hand_are_checked(rows):
    samples = build(rows)
    for change, message in [
        ({"best_beam": transposed(rows.best)}, "are rx-major"),
        ({"gains": np.eye(256, dtype=np.float32)[rows.best]}, "one-hot"),
        ({"lidar": rows.voxels}, "uint16"),
        ({"los": [True]}, "not list"),
    ]:
        with pytest.raises(InputError, match=message):
            check(replace(samples, **change))


@pytest.mark.parametrize("lidar", [True, False])
def test_leaks_are_refused_but_waiting_vehicles_pass(rows, lidar):
    samples = build(rows) if lidar else build(rows, voxels=None, gains=None)
    train, test = samples[np.arange(120) % 60], samples[60:]
    position = test.position.copy()
    position[[3, 40]] = train.position[:2]
    check_disjoint(train, replace(test, position=position))
    with pytest.raises(InputError, match="10 of the 70 test rows"):
        check_disjoint(train, samples[np.r_[60:120, :10]])


@pytest.mark.parametrize(
    ("scene", "kept", "held_out"),
    [
        (None, [0, 1, 2, 3], [4, 5]),
        ([9, 9, 9, 2, 2, 2], [0, 1, 2], [3, 4, 5]),
        ([9, 2, 5, 9, 5, 2], [0, 3, 1, 5], [2, 4]),
    ],
)
def test_no_scene_is_on_both_sides_of_a_split(rows, scene, kept, held_out):
    parts = Samples.from_arrays(position=rows.position[:6], scene=scene).split_tail(0.35)
    for part, expected in zip(parts, (kept, held_out), strict=True):
        assert_array_equal(part.position, rows.position[expected])


def test_a_file_in_the_home_folder_opens_by_the_name_that_wrote_it(rows, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    store.write("~/mine.h5", Samples(position=rows.position))
    assert_array_equal(store.read("~/mine.h5").train.position, rows.position)


def test_another_street_grid_and_codebook(tmp_path):
    site = Site(
        base_station=(0, 10, 6),
        grid=VoxelGrid(origin=(-48, -8, 0), cell=(1, 1, 0.25), shape=(96, 24, 20)),
        street=Street(centre=(0, 0), bearing_degrees=0),
        arrays=Arrays(tx=64, rx=4, rx_mirrored=False),
    )
    rng = np.random.default_rng(0)
    position = rng.uniform((-40, -5, 1.5), (40, 5, 3), (100, 3))
    best = direct_beam(site, position)
    gains = 0.1 + 3 * np.eye(256)[best % 4 * 64 + best // 4]
    samples = Samples.from_arrays(position=position, points=[[(2, 0, 4.5)]] * 100, gains=gains, site=site)
    assert_array_equal(samples.gains.argmax(axis=1), best)
    assert (samples.lidar[:, 50, 8] == 1 << 18).all() and np.count_nonzero(samples.lidar) == 100

    store.write(tmp_path / "mine.h5", samples)
    loaded = load(tmp_path / "mine.h5").train
    assert loaded.site == site and loaded.estimated == {"los"}
    assert replace(loaded, los=None).fingerprint() == samples.fingerprint()
