import numpy as np
import pytest

from fedbeam import beams, twin
from fedbeam.data.lidar import columns_from_voxels
from fedbeam.errors import InputError
from fedbeam.site import ROSSLYN
from fedbeam.twin import simulation
from fedbeam.twin.traffic import draw_traffic

S010 = twin.load_scenario("s010")


def type_shares(position):
    return np.array([np.mean(position[:, 2] == height) for height in (1.59, 3.2, 4.3)])


def lane_offset(position):
    return position[:, 0] + 0.0705 * (position[:, 1] - 560)


@pytest.fixture(scope="module")
def default():
    return twin.splits("twin")


@pytest.fixture(scope="module")
def s010():
    return twin.generate(S010, 3000)


def test_the_default_has_the_sizes_and_shares_of_s008_and_s009(default):
    for samples, rows, los, mix, northbound in [
        (default.train, 11194, 0.58, (0.71, 0.19, 0.09), 0.89),
        (default.test, 9638, 0.15, (0.23, 0.21, 0.57), 0.49),
    ]:
        assert (len(samples), samples.synthetic, samples.site) == (rows, True, ROSSLYN)
        assert samples.los.mean() == pytest.approx(los, abs=0.015)
        assert type_shares(samples.position) == pytest.approx(mix, abs=0.02)
        offset = lane_offset(samples.position)
        assert np.mean(offset > 755) == pytest.approx(northbound, abs=0.02)
        assert np.mean(abs(offset[:, None] - (750.1, 753.4, 756.8, 760.1)).min(axis=1) < 0.1) > 0.92
    assert (default.train.origin, default.test.origin) == ("twin of s008", "twin of s009")


def test_rows_are_complete_and_scenes_are_contiguous(default):
    for samples in (default.train, default.test):
        assert np.isfinite(samples.gains).all()
        assert (samples.gains.max(axis=1) > 0).all()
        np.testing.assert_array_equal(samples.best_beam, samples.gains.argmax(axis=1))
        assert samples.lidar.any(axis=(1, 2)).all()
        assert (np.diff(samples.scene) >= 0).all()
    assert default.train.scene.max() < default.test.scene.min()


def test_trucks_are_nlos_in_s008_yet_the_direct_beam_mostly_wins(default):
    trucks = default.train[default.train.position[:, 2] == 4.3]
    assert not trucks.los.any()
    assert np.mean(trucks.best_beam == beams.direct_beam(ROSSLYN, trucks.position)) > 0.7


def test_the_los_stretch_changes_flags_only():
    s009 = twin.load_scenario("s009")
    everywhere = s009.model_copy(update={"receivers": s009.receivers.model_copy(update={"los_stretch": None})})
    flagged, true = twin.generate(s009, 300), twin.generate(everywhere, 300)
    np.testing.assert_array_equal(flagged.gains, true.gains)
    assert flagged.los.sum() < true.los.sum()
    assert abs(flagged.position[flagged.los, 1] - 545).max() < 36


def test_rows_depend_on_the_seed_but_not_on_the_cores_or_the_amount(s010, monkeypatch):
    for cores, rows in [(1, 1), (1, 500), (5, 700)]:
        monkeypatch.setattr(simulation, "available_cores", lambda cores=cores: cores)
        assert twin.generate(S010, rows).fingerprint() == s010[:rows].fingerprint()
    assert not np.isin(twin.generate(S010, 50, seed=0).position[:, 1], s010.position[:, 1]).any()


def test_vehicles_keep_their_gaps_and_fill_the_lane_evenly():
    lane = S010.lanes[0].model_copy(update={"path": ((0, 0), (400, 0)), "gap": (20,), "min_gap": 5})
    scenes = draw_traffic(S010.model_copy(update={"lanes": (lane,)}), 600, np.random.default_rng(0))
    centres, halves = ([traffic.bodies[field].real for traffic in scenes] for field in ("centre", "half_length"))
    gaps = np.concatenate([np.diff(x) - half[1:] - half[:-1] for x, half in zip(centres, halves, strict=True)])
    assert 5 <= gaps.min() < 5.1

    mean_length = sum(vehicle.share * vehicle.length for vehicle in S010.vehicles.values())
    counts, _ = np.histogram(np.concatenate(centres), 8, (0, 400))
    assert counts / 600 == pytest.approx(50 / (20 + mean_length), rel=0.06)


def test_the_twin_of_s010_resembles_the_real_rows(s010, real_data):
    bundle = np.load(real_data / "s010_train.npz")
    real_occupied, occupied = (columns_from_voxels(bundle["LIDAR"]) != 0).mean(axis=0), (s010.lidar != 0).mean(axis=0)
    assert occupied.mean() == pytest.approx(real_occupied.mean(), rel=0.1)
    assert np.corrcoef(occupied.ravel(), real_occupied.ravel())[0, 1] > 0.95

    real_spread = beams.from_rx_major(ROSSLYN.arrays, bundle["Y"]).mean(axis=0)
    assert np.minimum(real_spread, np.bincount(s010.best_beam, minlength=256) / len(s010)).sum() > 0.85
    assert np.mean(s010.best_beam == beams.direct_beam(ROSSLYN, s010.position)) == pytest.approx(0.74, abs=0.04)


@pytest.mark.parametrize(("arguments", "cause"), [((0,), "at least 1"), ((5, -1), "seed"), ((10**12,), "GB")])
def test_impossible_requests_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        twin.generate(S010, *arguments)


def test_a_scenario_without_receivers_is_refused():
    elsewhere = S010.model_copy(update={"receivers": S010.receivers.model_copy(update={"x": (0, 1)})})
    with pytest.raises(InputError, match="no receiver"):
        twin.generate(elsewhere)
