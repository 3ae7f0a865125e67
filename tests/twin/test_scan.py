import numpy as np
import pytest

from fedbeam.data.lidar import columns_from_points
from fedbeam.site import ROSSLYN, VoxelGrid, Wall
from fedbeam.twin import load_scenario
from fedbeam.twin.scan import scan
from fedbeam.twin.solids import wall_boxes
from fedbeam.twin.traffic import draw_traffic

SCENARIO = load_scenario("s008")
FINE_GRID = VoxelGrid(origin=(740.01, 500.02, -0.03), cell=(0.5, 0.7, 0.2), shape=(60, 150, 64))


def point_cloud(lidar, solids, roof):
    """Every ray against every box, in three dimensions."""
    eye = np.add(roof, (0, 0, lidar.above_roof))
    azimuth, elevation = np.meshgrid(
        np.arange(lidar.azimuths) * 2 * np.pi / lidar.azimuths,
        np.radians(np.linspace(*lidar.elevation_degrees, lidar.lasers)),
    )
    rays = np.stack([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)], -1)
    rays = rays.reshape(-1, 3)
    nearest = np.full(len(rays), np.inf)
    for centre, axis, half_length, half_width, height in solids.tolist():
        frame = np.array([[axis.real, -axis.imag, 0], [axis.imag, axis.real, 0], [0, 0, 1]])
        limits = np.array([[[-half_length, -half_width, 0]], [[half_length, half_width, height]]])
        with np.errstate(divide="ignore"):
            planes = (limits - (eye - (centre.real, centre.imag, 0)) @ frame) / (rays @ frame)
        enter, leave = planes.min(axis=0).max(axis=1), planes.max(axis=0).min(axis=1)
        nearest = np.where((enter > 0) & (enter <= leave), np.minimum(nearest, enter), nearest)
    hit = nearest < lidar.range
    return eye + rays[hit] * nearest[hit, None]


@pytest.mark.parametrize(
    ("height", "grid", "reach"), [(1.59, ROSSLYN.grid, 120), (4.3, ROSSLYN.grid, 120), (3.2, FINE_GRID, 40)]
)
def test_a_scan_equals_the_papers_preprocessing_of_its_point_cloud(height, grid, reach):
    lidar = SCENARIO.lidar.model_copy(update={"azimuths": 301, "range": float(reach)})
    traffic = draw_traffic(SCENARIO, 1, np.random.default_rng(1))[0]
    own = np.argmin(abs(traffic.position[:, 1] - 560) + 1000 * abs(traffic.position[:, 2] - height))
    outlines, owner = traffic.outlines()
    solids, roof = np.concatenate([wall_boxes(ROSSLYN.walls), outlines[owner != own]]), traffic.position[own]

    expected = columns_from_points(grid, point_cloud(lidar, solids, roof), roof)
    assert np.count_nonzero(expected) > 100
    np.testing.assert_array_equal(scan(lidar, grid, solids, roof), expected, strict=True)


def test_a_wall_shows_up_to_the_top_laser_and_hides_what_is_behind_it():
    grid = VoxelGrid(origin=(0, -5, 0), cell=(1, 1, 1), shape=(60, 11, 10))
    walls = wall_boxes([Wall(start=(x, -3.2), end=(x, 3.2), height=20) for x in (40, 50)])
    expected = np.zeros((60, 11), np.uint16)
    expected[40, 2:9] = 0b11111  # the sensor is at 2.6 m, and 40 m · tan 2° = 1.4 m
    np.testing.assert_array_equal(scan(SCENARIO.lidar, grid, walls, np.array([0, 0, 1.6])), expected)
