"""An estimate of line of sight from a vehicle's own LIDAR scan, for data that has no LOS flags."""

import numpy as np
from numpy.typing import NDArray

from fedbeam.data import lidar
from fedbeam.data.samples import Samples

BLIND_METRES = 1.5
"""Each end of the ray that is not examined, because it shares cells with the antenna's own roof or mast."""


def direct_ray_clear(samples: Samples) -> NDArray[np.bool_]:
    """Whether no LIDAR column rises above the straight line from the base station to each antenna, (N,).

    Levels are coarse, so a column that ends on the antenna's own level is taken for a vehicle of the same height.
    Cells on the grid's border are ignored, because whatever lies outside the grid piles into them.
    """
    grid, columns = samples.site.grid, samples.require("lidar", "estimating whether the direct ray is clear")
    start = np.array(samples.site.base_station)
    offset = samples.position - start
    length = np.hypot(offset[:, 0], offset[:, 1])
    last_x, last_y = grid.shape[0] - 1, grid.shape[1] - 1

    clear = np.ones(len(samples), bool)
    reach = np.hypot(*(np.abs(start - grid.origin) + np.multiply(grid.shape, grid.cell))[:2])
    for distance in np.arange(BLIND_METRES, reach, min(grid.cell[:2]) / 2):
        rows = np.flatnonzero(clear & (distance < length - BLIND_METRES))
        point = start + offset[rows] * (distance / length[rows, None])
        x, y, _ = grid.voxel_of(point).T
        inside = (x > 0) & (x < last_x) & (y > 0) & (y < last_y)
        top, roof = lidar.heights(grid, columns[rows, x, y]), samples.position[rows, 2]
        top = np.where(np.abs(top - roof) < grid.cell[2] / 2, roof, top)
        clear[rows[inside & (top > point[:, 2])]] = False
    return clear
