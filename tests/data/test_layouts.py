"""The same rows must come back from every layout."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fedbeam.data import lidar, store
from fedbeam.data.checks import check_disjoint
from fedbeam.data.sources import load
from fedbeam.errors import InputError
from fedbeam.seeding import stream
from fedbeam.site import ROSSLYN
from tests.data import layouts


def assert_holds(samples, rows, fields=("position", "voxels", "gains", "best", "los")):
    read = {
        "position": lambda: samples.position,
        "voxels": lambda: lidar.voxels(samples.site, samples.lidar, samples.position),
        "gains": lambda: samples.gains.reshape(-1, 32, 8),
        "best": lambda: samples.best_beam,
        "los": lambda: samples.los,
    }
    for field in fields:
        assert np.array_equal(read[field](), getattr(rows, field)), field


def test_bundle_and_our_own_format(any_rows, tmp_path):
    splits = load(layouts.write_bundle(tmp_path / "any name.npz", any_rows))
    assert splits.test is None and splits.train.origin == "any name.npz" and not splits.train.estimated
    assert_holds(splits.train, any_rows)
    store.write(tmp_path / "ours.h5", splits)
    assert_holds(load(tmp_path / "ours.h5").train, any_rows)


@pytest.mark.parametrize(("loose", "lidar_name"), [(False, "lidar"), (True, "lidar_input")])
def test_s008_trains_and_s009_tests(any_rows, tmp_path, loose, lidar_name):
    s008, s009 = (tmp_path, tmp_path) if loose else (tmp_path / "Raymobtime_s008", tmp_path / "Raymobtime_s009")
    layouts.write_baseline(s008, any_rows[:60], "train", lidar_name, loose)
    layouts.write_baseline(s008, any_rows[60:80], "validation", lidar_name, loose)
    layouts.write_baseline(s009, any_rows[80:], "test", lidar_name, loose)
    layouts.write_table(s008 if loose else s008 / "raw_data", any_rows[:80], "s008")
    layouts.write_table(s009 if loose else s009 / "raw_data", any_rows[80:], "s009")
    layouts.write_table(tmp_path / "s010", any_rows[:5], "s010")
    splits = load(tmp_path)
    assert_holds(splits.train, any_rows[:80])
    assert_holds(splits.test, any_rows[80:])
    assert_array_equal(splits.test.scene, np.arange(40) // 5 * 2)
    if not loose:
        alone = load(s009)
        assert alone.test is None and alone.train.fingerprint() == splits.test.fingerprint()


@pytest.mark.parametrize("scenario", ["s008", "s009", "s010"])
def test_a_lone_scenario_keeps_the_split_that_its_files_name(rows, tmp_path, scenario):
    layouts.write_bundle(tmp_path / f"{scenario}_train.npz", rows[:60])
    layouts.write_bundle(tmp_path / f"{scenario}_test.npz", rows[60:])
    splits = load(tmp_path)
    assert_holds(splits.train, rows[:60])
    assert_holds(splits.test, rows[60:])


def test_the_height_of_a_column_with_sixty_levels_filled():
    grid = ROSSLYN.grid.model_copy(update={"shape": (20, 200, 64)})
    assert lidar.heights(grid, np.array([2**60 - 1], np.uint64)) == grid.origin[2] + 59 * grid.cell[2]


def test_without_the_csv_heights_come_from_the_markers(any_rows, tmp_path):
    layouts.write_baseline(tmp_path, any_rows, "train")
    samples = load(tmp_path).train
    assert_holds(samples, any_rows, ("position", "voxels", "gains"))
    assert samples.estimated == {"height", "los"}


def test_obstacle_files_with_a_label_file(any_rows, tmp_path):
    layouts.write_table(tmp_path, any_rows, "s009")
    layouts.write_obstacles(tmp_path / "processed_raw_data" / "lidar_data_s009", any_rows)
    layouts.write_labels(tmp_path / "beam_test_label.csv", any_rows.best)
    samples = load(tmp_path).train
    assert_holds(samples, any_rows, ("position", "voxels", "best", "los"))
    assert samples.gains is None
    next(tmp_path.rglob("obstacles_e_4.npz")).unlink()
    with pytest.raises(InputError, match="lack 1 of the CSV's episodes, first 4"):
        load(tmp_path)


def test_positions_alone_take_labels(any_rows, tmp_path):
    table = layouts.write_table(tmp_path, any_rows)
    assert load(table).train.best_beam is None
    samples = load(table, labels=layouts.write_labels(tmp_path / "y.csv", any_rows.best)).train
    assert_holds(samples, any_rows, ("position", "best", "los"))
    assert samples.lidar is None


def test_labels_go_to_the_test_rows(rows, tmp_path):
    layouts.write_bundle(tmp_path / "s008.npz", rows[:60])
    layouts.save(tmp_path / "s009.npz", POS=rows.position[60:], LIDAR=rows.voxels[60:])
    splits = load(tmp_path, labels=layouts.write_labels(tmp_path / "y.csv", rows.best[60:]))
    assert_array_equal(np.concatenate([splits.train.best_beam, splits.test.best_beam]), rows.best)


def test_a_label_file_completes_a_bundle_without_labels(rows, tmp_path):
    layouts.save(tmp_path / "s009.npz", POS=rows.position, LIDAR=rows.voxels)
    layouts.write_labels(tmp_path / "beam_test_label.csv", rows.best)
    assert_holds(load(tmp_path).train, rows, ("position", "voxels", "best"))


def test_a_large_file_does_not_vouch_for_a_small_one(tmp_path):
    rows = layouts.made_up_rows(620, seed=1, obstacles=0)
    layouts.write_bundle(tmp_path / "s010_train.npz", rows[:500])
    layouts.write_bundle(tmp_path / "s010_val.npz", rows[500:], Y=rows.gains[500:].reshape(-1, 256))
    for order in ("auto", "rx-major"):
        with pytest.raises(InputError, match=r"Y in s010_val\.npz should be rx-major, but are tx-major"):
            load(tmp_path, beam_order=order)
    layouts.write_bundle(tmp_path / "s010_val.npz", rows[500:], Y=rows.gains[499:-1].mT.reshape(-1, 256))
    with pytest.raises(InputError, match=r"labels of Y in s010_val\.npz don't follow the geometry"):
        load(tmp_path)


def test_rays_give_the_organisers_gains(any_rows, tmp_path):
    rays = layouts.made_up_rays(any_rows, 4)
    layouts.write_table(tmp_path, any_rows)
    layouts.write_rays(tmp_path, rays)
    samples = load(tmp_path).train
    assert samples.estimated == {"gains", "best_beam"}

    def steering(degrees, n):
        return np.exp(-1j * np.pi * np.arange(n) * np.cos(np.radians(degrees))) / np.sqrt(n)

    def codebook(n):
        return np.exp(-2j * np.pi * np.outer(np.arange(n), np.arange(n)) / n)

    for row, traced in enumerate(rays[:, :4]):
        phases = stream(0, "ray phases", row // 5 * 2).uniform(0, 2 * np.pi, (10, 25))[layouts.SLOTS[row % 5], :4]
        g = 10 ** (traced[:, 0] / 20) * np.exp(1j * phases)
        channel = sum(
            gain * np.outer(steering(ray[5] - (ray[8] + 90), 8).conj(), steering(ray[3], 32))
            for gain, ray in zip(g, traced, strict=True)
        )
        channel *= 16 * np.linalg.norm(g) / g.sum()
        expected = np.abs(codebook(8).conj().T @ channel @ codebook(32))
        assert_allclose(samples.gains[row], expected.T.ravel(), rtol=1e-5)


@pytest.mark.parametrize("zipped", [True, False])
def test_scans_are_quantised_as_the_paper_says(any_rows, tmp_path, zipped):
    rows = any_rows[:12]
    layouts.write_table(tmp_path, rows)
    layouts.write_scans(tmp_path / "s008_Blensor_rosslyn_scans_lidar", rows, zipped)
    expected = np.zeros((len(rows), 20, 200), int)
    for row, position in enumerate(rows.position):
        for point in layouts.cloud(position, rows.voxels[row]):
            if point[2] > 0.2 and np.linalg.norm(point - position) < 100:
                x, y, level = layouts.voxel(point)
                expected[row, x, y] |= 1 << level
    assert_array_equal(load(tmp_path).train.lidar, expected)


def test_one_scan_never_serves_two_vehicles(rows, tmp_path):
    table = layouts.write_table(tmp_path, rows[:5])
    layouts.write_scans(tmp_path, rows[:5], zipped=False)
    table.write_text(table.read_text().replace("flow1.20", "flow1.1"))
    with pytest.raises(InputError, match="fits more than one row"):
        load(tmp_path)


def test_finished_arrays_supersede_raw_files_and_copies_do_no_harm(rows, tmp_path):
    layouts.write_table(tmp_path, rows)
    layouts.write_baseline(tmp_path, rows, "train", loose=True)
    shutil.copy(tmp_path / "lidar_train.npz", tmp_path / "lidar_input_train.npz")
    for junk in ("obstacles_e_0.npz", "rosslyn_e0.hdf5", "scans_run00000.zip", "._lidar_train.npz"):
        (tmp_path / junk).touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert_holds(load(tmp_path).train, rows)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda at, rows: layouts.write_bundle(at / "s008_original_labels.npz", rows[:50]), "fit the same rows"),
        (lambda at, rows: layouts.write_baseline(at, rows, "train"), "fit the same rows"),
        (lambda at, rows: layouts.write_bundle(at / "s010.npz", rows), "holds s008, s010"),
        (lambda at, rows: layouts.write_bundle(at / "s009.npz", rows[100:]), "20 of the 20 test rows"),
        (lambda at, rows: layouts.write_table(at, rows[::-1]), "different positions"),
        (lambda at, rows: layouts.write_table(at, rows[1:]), "119 in Coord.*120 in POS"),
        (
            lambda at, rows: (layouts.write_table(at, rows, "s009"), layouts.write_obstacles(at, rows[:5])),
            "training or the test rows",
        ),
    ],
)
def test_files_that_conflict_get_a_message(rows, tmp_path, add, message):
    layouts.write_bundle(tmp_path / "s008.npz", rows)
    add(tmp_path, rows)
    with pytest.raises(InputError, match=message):
        load(tmp_path)


def test_missing_pieces_are_named(rows, tmp_path):
    def refusal(path):
        with pytest.raises(InputError) as refused:
            load(path)
        return str(refused.value)

    assert "nor a path that exists" in refusal(tmp_path / "absent")
    (tmp_path / "scene.toml").touch()
    assert "give twin:" in refusal(tmp_path / "scene.toml")
    assert "holds no Raymobtime files" in refusal(tmp_path)
    assert "no positions" in refusal(layouts.save(tmp_path / "a" / "lidar_train.npz", input=rows.voxels))
    assert "no positions" in refusal(tmp_path / "a")
    layouts.write_obstacles(tmp_path / "b", rows[:5])
    assert "no CoordVehiclesRxPerScene CSV" in refusal(tmp_path / "b")


def test_real_tables(real_data, tmp_path):
    for path in real_data.glob("[Cc]oord*"):
        (tmp_path / path.name).symlink_to(path)
    splits = load(tmp_path)
    assert [(len(part), part.los.sum()) for part in (splits.train, splits.test)] == [(11194, 6482), (9638, 1473)]
    official = [np.load(real_data / f"coord_{part}.npz")["coordinates"] for part in ("train", "validation")]
    assert_allclose(splits.train.position[:, :2], np.concatenate(official), rtol=1e-14)
    check_disjoint(*splits.train.split_tail(0.2))


def test_real_bundles(real_data):
    train, test = (load(real_data / f"s010_{part}.npz").train for part in ("train", "val"))
    assert (len(train), len(test), train.gains, train.soft_labels) == (4657, 1165, None, None)
    assert "rx-major;" in train.notes[0] and train.estimated == {"los"}
    check_disjoint(train, test)
