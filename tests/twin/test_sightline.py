import numpy as np
import pytest

from fedbeam import twin
from fedbeam.data.lidar import columns_from_voxels
from fedbeam.data.samples import Samples
from fedbeam.data.sightline import direct_ray_clear
from fedbeam.errors import InputError
from fedbeam.site import Site, Street, VoxelGrid

SITE = Site(
    base_station=(0, 2, 4),
    grid=VoxelGrid(origin=(-5, 0, 0), cell=(1, 1, 1), shape=(40, 5, 10)),
    street=Street(centre=(0, 0), bearing_degrees=0),
)


@pytest.mark.parametrize(
    ("antenna", "obstacle", "clear"),
    [
        ((20, 2, 1.6), (10, 2, 3), False),  # the ray is at 2.8 m there
        ((20, 2, 1.6), (4, 2, 3), True),  # and at 3.5 m here
        ((20, 2, 1.6), (10, 3, 9), True),  # beside the ray
        ((20, 2, 1.6), (25, 2, 9), True),  # beyond the vehicle
        ((20, 2, 1.6), (0, 2, 9), True),  # the base station's mast
        ((20, 2, 1.6), (18, 2, 2), True),  # another car, rounded up to 2 m
        ((20, 2, 4.3), (10, 2, 4), False),  # another truck, rounded down to 4 m
        ((50, 2, 1.6), (34, 2, 9), True),  # a border cell
    ],
)
def test_one_obstacle(antenna, obstacle, clear):
    columns = np.zeros((1, 40, 5), np.uint16)
    columns[0, obstacle[0] + 5, obstacle[1]] = 1 << obstacle[2]
    assert direct_ray_clear(Samples(position=np.array([antenna]), lidar=columns, site=SITE)).tolist() == [clear]


def test_the_estimate_agrees_with_the_twins_true_blockage():
    samples = twin.generate(twin.load_scenario("s010"), 1500)
    assert np.mean(direct_ray_clear(samples) == samples.los) > 0.88


def test_four_fifths_of_real_trucks_are_clear(real_data):
    bundle = np.load(real_data / "s010_train.npz")
    samples = Samples(position=bundle["POS"], lidar=columns_from_voxels(bundle["LIDAR"]))
    assert direct_ray_clear(samples)[samples.position[:, 2] > 4].mean() == pytest.approx(0.81, abs=0.02)


def test_it_needs_a_scan():
    with pytest.raises(InputError, match="needs lidar"):
        direct_ray_clear(Samples(position=np.zeros((1, 3))))
