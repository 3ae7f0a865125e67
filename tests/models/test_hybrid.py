from dataclasses import replace

import numpy as np
import pytest
import torch

from fedbeam import beams, twin
from fedbeam.data.samples import Samples
from fedbeam.errors import InputError
from fedbeam.models import surroundings
from fedbeam.models.architecture import Architecture
from fedbeam.models.candidates import candidates
from fedbeam.models.hybrid import lobe
from fedbeam.models.inputs import batch, inputs_for
from fedbeam.models.saved import read_model
from fedbeam.models.size import parameter_counts
from fedbeam.site import ROSSLYN, Arrays, Site, Street, VoxelGrid, Wall
from fedbeam.twin.scan import scan
from fedbeam.twin.solids import boxes
from sim.run import run

MODELS = ["hybrid", "position"]
EASTWARD = Site(
    base_station=(0, 0, 4),
    grid=VoxelGrid(origin=(-10, -10, 0), cell=(1, 1, 1), shape=(70, 21, 6)),
    street=Street(centre=(0, 0), bearing_degrees=0),
    arrays=Arrays(tx=64, rx=4, tx_axis_degrees=90),
)


@pytest.fixture(scope="module")
def street():
    return twin.generate(twin.load_scenario("s010"), 1500)


def scores(model, samples):
    with torch.no_grad():
        return model(*batch(inputs_for(model, samples), slice(None))).numpy()


def paths_to(antenna, obstacles=(), walls=()):
    """The candidates on EASTWARD, whose scan holds `obstacles`, each (x, y, level)."""
    columns = np.zeros((1, 70, 21), np.uint8)
    for x, y, level in obstacles:
        columns[0, x + 10, y + 10] |= 1 << level
    site = EASTWARD.model_copy(update={"walls": walls})
    samples = Samples(position=np.array([antenna], float), lidar=columns, site=site)
    (paths,) = candidates(samples, surroundings.scanned(samples))
    return paths[paths["promise"] > -np.inf]


@pytest.mark.parametrize(("centre", "elements"), [(0.3, 32), (-15.6, 32), (3.5, 8), (1.2, 4)])
def test_a_sharp_lobe_is_the_arrays_own_pattern(centre, elements):
    power = np.abs(np.fft.fft(np.exp(2j * np.pi * centre * np.arange(elements) / elements))) ** 2
    shares = lobe(torch.tensor([centre]), elements, torch.zeros(1), torch.ones(1))
    np.testing.assert_allclose(shares, power / power.sum(), rtol=5e-3)


def test_a_wall_adds_its_mirror_image():
    direct, bounced = paths_to((40, 0, 1.6), walls=(Wall(start=(0, 15), end=(50, 15), height=9),))
    assert (direct["departure"], direct["spreading"], direct["walls"]) == (0, 0, 0)
    assert bounced["departure"] == pytest.approx(np.arctan2(15, 20))
    assert bounced["arrival"] == pytest.approx(np.arctan2(15, -20))
    assert bounced["spreading"] == pytest.approx(np.log(40 / 50))
    assert (bounced["wall_margin"], bounced["headroom"]) == pytest.approx((20, 9 - 2.8))
    assert (bounced["walls"], bounced["walls_crossed"]) == (1, 0)


@pytest.mark.parametrize(("height", "crossed"), [(9, 1), (2, 0)])
def test_a_wall_blocks_only_below_its_top(height, crossed):
    (direct,) = paths_to((40, 0, 1.6), walls=(Wall(start=(20, -5), end=(21, 5), height=height),))
    assert direct["walls_crossed"] == crossed


@pytest.mark.parametrize(
    ("obstacle", "strips"),
    [
        ((20, 0, 4), [3]),
        ((20, -1, 4), [1]),
        ((20, 3, 4), []),  # beside the ray
        ((3, 0, 3), []),  # below it
        ((45, 0, 5), []),  # beyond the vehicle
        ((0, 0, 5), []),  # the base station's mast
        ((38, 0, 2), []),  # another car
    ],
)
def test_a_column_counts_in_the_strip_where_it_stands(obstacle, strips):
    (direct,) = paths_to((40, 0, 1.6), [obstacle])
    assert np.flatnonzero(direct["columns"]).tolist() == np.flatnonzero(direct["obstruction"]).tolist() == strips


def test_a_trucks_side_reflects_and_does_not_block_its_own_reflection():
    _, bounced = paths_to((40, 0, 1.6), [(x, 4, 4) for x in range(14, 26)])
    assert (bounced["vehicles"], bounced["vehicle_margin"]) == (1, 5)
    assert bounced["departure"] == pytest.approx(np.arctan2(4, 20))
    assert not bounced["columns"].any()


def test_a_scanned_trucks_side_and_end_are_found_where_they_are():
    axis, position = np.exp(1j * np.radians(ROSSLYN.street.bearing_degrees)), np.array([750.0, 560.0, 1.59])
    centre = 757 + 575j
    truck = boxes(np.array([centre]), axis, 12.5, 2.5, 4.3)
    columns = scan(twin.load_scenario("s010").lidar, ROSSLYN.grid, truck, position)
    side, *ends = surroundings.scanned(Samples(position=position[None], lidar=columns[None])).faces
    end = max(ends, key=lambda face: face["half_length"])  # a slanted side's step in the grid looks like a short end
    assert ((side["centre"] - centre) / axis).imag == pytest.approx(1.25, abs=0.4)
    assert side["half_length"] == pytest.approx(6.25, abs=1)
    assert ((end["centre"] - centre) / axis).real == pytest.approx(-6.25, abs=0.7)


@pytest.mark.parametrize("name", MODELS)
def test_a_rows_inputs_depend_on_its_position_and_scan_alone(name, street):
    model, rows = Architecture(name=name).build(ROSSLYN), np.array([1400, 3, 1024, 700])
    bare = Samples(position=street.position[rows], lidar=street.lidar[rows] if name == "hybrid" else None)
    for among_others, alone in zip(model.inputs(street), model.inputs(bare), strict=True):
        np.testing.assert_array_equal(among_others[rows], alone)


def test_the_hybrid_names_the_model_for_data_without_lidar(street):
    with pytest.raises(InputError, match="--model position"):
        Architecture(name="hybrid").build(ROSSLYN).inputs(replace(street, lidar=None))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("site", [ROSSLYN, EASTWARD])
def test_any_site_and_any_scan_give_distinct_finite_scores(name, site):
    rng, grid = np.random.default_rng(0), site.grid
    position = grid.origin + rng.random((8, 3)) * grid.cell * grid.shape
    position[:3] = site.base_station + np.array([[0, 0, 0], [0, 0, -2], [-500, 900, 0]])
    density = np.array([0, 0.02, 0.2, 1] * 2)[:, None, None]
    columns = (rng.random((8, *grid.shape[:2])) < density).astype(np.uint16) << 4
    result = scores(Architecture(name=name).build(site), Samples(position=position, lidar=columns, site=site))
    assert result.shape == (8, site.arrays.beams) and np.isfinite(result).all()
    assert (np.diff(np.sort(result)[:, -11:]) > 0).all()


def test_it_is_smaller_than_the_papers_network():
    hybrid, paper = (parameter_counts(Architecture(name=name).build(ROSSLYN))[0] for name in ("hybrid", "paper"))
    assert hybrid < paper


@pytest.mark.parametrize("pruning", ["unstructured", "structured"])
def test_a_pruned_federation_beats_the_direct_beam(pruning, street, tmp_path):
    train, test = street[:900], street[900:]
    flags = {"strategy": "prune-aware", "pruning": pruning, "clients": 4, "rounds": 12, "workers": 1}
    run(model="hybrid", data=train, test=test, out=tmp_path, quiet=True, settings={"run.report": False}, **flags)
    ranked = np.argsort(-scores(read_model(tmp_path).build(), test))
    assert np.mean(ranked[:, 0] == test.best_beam) > np.mean(
        beams.direct_beam(ROSSLYN, test.position) == test.best_beam
    )
    assert np.mean((ranked[:, :10] == test.best_beam[:, None]).any(axis=1)) > 0.94


def test_the_twin_alone_teaches_it_the_real_street(real_data, street, tmp_path):
    flags = {"strategy": "central", "rounds": 8, "workers": 1, "settings": {"run.report": False}}
    folder = run(model="hybrid", data=street, test=real_data / "s010_train.npz", out=tmp_path, quiet=True, **flags)
    assert folder.summary["final"]["top1"] > 0.76 and folder.summary["final"]["top10"] > 0.945
