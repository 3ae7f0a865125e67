"""The paper's LIDAR preprocessing (Section III-A): points → voxels → top view.

A scan is kept as *columns*: an (X, Y) array of unsigned integers whose bit k says that level k holds an obstacle.
The two markers follow from the site and the vehicle's position, so they are drawn on demand.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fedbeam.errors import InputError
from fedbeam.site import Site, VoxelGrid

OBSTACLE, BASE_STATION, VEHICLE = 1, -1, -2
GROUND_CLEARANCE = 0.2
"""Metres. Points no higher than this are road."""
RANGE = 100.0
"""Metres. Points at least this far from the vehicle are dropped."""
MAX_LEVELS = 64


def column_type(levels: int) -> np.dtype:
    if levels > MAX_LEVELS:
        raise InputError(f"the LIDAR grid has {levels} height levels; at most {MAX_LEVELS} are supported")
    return np.min_scalar_type(2**levels - 1)


def columns_from_points(grid: VoxelGrid, points: NDArray, vehicle: NDArray) -> NDArray:
    """One scan's points (P, 3), in world metres, taken from `vehicle` (3,) → columns (X, Y)."""
    offset = points - vehicle
    kept = (points[:, 2] > GROUND_CLEARANCE) & (np.einsum("pi,pi->p", offset, offset) < RANGE**2)
    x, y, level = grid.voxel_of(points[kept]).T
    columns = np.zeros(grid.shape[:2], column_type(grid.shape[2]))
    np.bitwise_or.at(columns, (x, y), columns.dtype.type(1) << level.astype(columns.dtype))
    return columns


def columns_from_voxels(voxels: NDArray) -> NDArray:
    """Raymobtime's voxel codes (..., X, Y, Z) → columns (..., X, Y)."""
    columns = np.zeros(voxels.shape[:-1], column_type(voxels.shape[-1]))
    for level in range(voxels.shape[-1]):
        columns |= (voxels[..., level] == OBSTACLE).astype(columns.dtype) << level
    return columns


def compact(grid: VoxelGrid, blocks: Iterable[NDArray], name: str) -> tuple[NDArray, NDArray[np.intp]]:
    """Blocks (n, X, Y, Z) of voxel codes → columns (N, X, Y), and the voxel (N, 3) marked as the vehicle, or −2s."""
    columns, marked = [], []
    for block in blocks:
        if block.shape[1:] != grid.shape:
            raise InputError(f"{name} has scans of shape {block.shape[1:]}, but the site's grid is {grid.shape}")
        flat = block.reshape(len(block), -1)
        fractional = block.dtype.kind in "fc" and (flat != flat.round()).any()
        if fractional or flat.min() < VEHICLE or flat.max() > OBSTACLE:
            raise InputError(f"{name} holds values other than the voxel codes −2, −1, 0 and 1")
        lowest = flat.argmin(axis=1)
        found = flat[np.arange(len(flat)), lowest] == VEHICLE
        marked.append(np.where(found, np.unravel_index(lowest, grid.shape), -2).T)
        columns.append(columns_from_voxels(block))
    return np.concatenate(columns), np.concatenate(marked)


def voxels(site: Site, columns: NDArray, position: NDArray) -> NDArray[np.int8]:
    """Columns (N, X, Y) and positions (N, 3) → Raymobtime's voxel codes (N, X, Y, Z)."""
    levels = np.arange(site.grid.shape[2], dtype=columns.dtype)
    return _mark(site, (columns[..., None] >> levels & 1).astype(np.int8), position)


def top_view(site: Site, columns: NDArray, position: NDArray) -> NDArray[np.int8]:
    """Columns (N, X, Y) and positions (N, 3) → (N, X, Y): 1 where any level holds an obstacle, and the markers."""
    return _mark(site, (columns != 0).view(np.int8), position)


def heights(grid: VoxelGrid, columns: NDArray) -> NDArray[np.float32]:
    """Columns (...) → the height in metres of each column's highest obstacle, or 0 where it has none."""
    levels = np.frexp(columns & ~(columns >> 1))[1] - 1  # A long run of ones would round up as a float.
    return np.where(columns != 0, grid.origin[2] + levels * grid.cell[2], 0).astype(np.float32)


def _mark(site: Site, cells: NDArray[np.int8], position: NDArray) -> NDArray[np.int8]:
    axes, rows = cells.ndim - 1, np.arange(len(cells))
    cells[rows, *site.grid.voxel_of(site.base_station)[:axes]] = BASE_STATION
    cells[rows, *site.grid.voxel_of(position).T[:axes]] = VEHICLE
    return cells
