"""What a vehicle knows of the traffic: LIDAR columns that may block a ray, and faces that may reflect one.

As in the twin, points in the ground plane are complex numbers, and a face is a box of no width.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedbeam.data import lidar
from fedbeam.data.samples import Samples
from fedbeam.site import Site, Street
from fedbeam.twin.compiling import compiled
from fedbeam.twin.solids import boxes, wall_boxes

THICKNESS = 0.8
"""Cells. A column this close to a wall or a face is part of it."""
GAP = 2.5
"""Cells. A longer step from one column to the next ends a face."""
SHORTEST_SIDE, SHORTEST_END = 2.0, 0.8
"""Metres between the outermost columns of a face along the street, and of one across it."""
GUESSED_SIDES = (-8.5, -5.2, -2.0, 2.0, 5.2, 8.5)
"""Metres right of a vehicle at which the three lanes to either hand would turn their sides to it."""
GUESSED_LENGTH = 1000.0


class Surroundings(NamedTuple):
    """Of N rows. Row n has the columns from first_column[n] up to first_column[n + 1], and likewise its faces."""

    place: NDArray[np.complex128]
    top: NDArray[np.float32]
    first_column: NDArray[np.intp]
    faces: NDArray
    first_face: NDArray[np.intp]


def scanned(samples: Samples) -> Surroundings:
    """The tall columns of each scan, and the vehicles' sides and ends that they line up to form."""
    site, every_row = samples.site, np.arange(len(samples) + 1)
    row, points, top = _tall_columns(samples)
    along, right = site.street.coordinates(points)
    cell = max(site.grid.cell[:2])

    side_row, middle, offset, length, height = _runs(row, along, right, top, cell, SHORTEST_SIDE)
    sides = _faces(site.street, middle, offset, 1, length, height)
    order = np.lexsort((right, row))
    end_row, middle, offset, length, height = _runs(row, right[order], along[order], top[order], cell, SHORTEST_END)
    ends = _faces(site.street, offset, middle, 1j, length, height)

    face_row = np.concatenate([side_row, end_row])
    order = np.argsort(face_row, kind="stable")
    faces, first_face = np.concatenate([sides, ends])[order], np.searchsorted(face_row[order], every_row)
    return Surroundings(points[:, 0] + 1j * points[:, 1], top, np.searchsorted(row, every_row), faces, first_face)


def guessed(samples: Samples) -> Surroundings:
    """For vehicles without LIDAR: nothing in the way, and an endless side in each neighbouring lane."""
    street, every_row = samples.site.street, np.arange(len(samples) + 1)
    along, right = street.coordinates(samples.position[:, None])
    height = np.maximum(samples.position[:, 2:], samples.site.base_station[2])
    faces = _faces(street, along, right + GUESSED_SIDES, 1, GUESSED_LENGTH, height).ravel()
    nothing = np.empty(0, np.complex128), np.empty(0, np.float32), np.zeros_like(every_row)
    return Surroundings(*nothing, faces, every_row * len(GUESSED_SIDES))


def _tall_columns(samples: Samples) -> tuple[NDArray[np.intp], NDArray[np.float64], NDArray[np.float32]]:
    """The row, (x, y) and top of columns above the antenna's level or on the base station's, along the street."""
    site, grid = samples.site, samples.site.grid
    cells, points = _traffic_cells(site)
    lowest = np.minimum(samples.position[:, 2] + grid.cell[2] / 2, site.base_station[2] - grid.cell[2] / 2)
    level = np.ceil((lowest - grid.origin[2]) / grid.cell[2]).clip(0, grid.shape[2] - 1)
    columns = samples.require("lidar", "the hybrid model (--model position does without it)")
    columns = columns.reshape(len(samples), -1).take(cells, axis=1)
    tall = np.flatnonzero(columns >= np.exp2(level).astype(columns.dtype)[:, None])
    row, cell = np.divmod(tall, len(cells))
    return row, points[cell], lidar.heights(grid, columns.ravel()[tall])


def _traffic_cells(site: Site) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """The flat index and (x, y) of each cell that is neither a wall nor the border, in order along the street."""
    grid, walls = site.grid, wall_boxes(site.walls)
    x, y = np.indices(grid.shape[:2])[:, 1:-1, 1:-1].reshape(2, -1)
    points = grid.origin[:2] + np.stack([x, y], axis=1) * grid.cell[:2]
    local, margin = (points @ [[1], [1j]] - walls["centre"]) / walls["axis"], THICKNESS * max(grid.cell[:2])
    on_wall = ((np.abs(local.imag) < margin) & (np.abs(local.real) < walls["half_length"] + margin)).any(axis=1)
    order = np.argsort(site.street.coordinates(points)[0], kind="stable")
    order = order[~on_wall[order]]
    return (x * grid.shape[1] + y)[order], points[order]


def _faces(
    street: Street, along: NDArray, right: NDArray, turn: complex, length: ArrayLike, height: ArrayLike
) -> NDArray:
    """Faces centred on street coordinates, whose direction is the street's times `turn`."""
    axis = np.exp(1j * np.radians(street.bearing_degrees))
    return boxes(complex(*street.centre) + axis * (along - 1j * right), axis * turn, length, 0, height)


@compiled
def _runs(
    row: NDArray, ahead: NDArray, aside: NDArray, top: NDArray, cell: float, shortest: float
) -> tuple[NDArray, ...]:
    """Join columns, sorted by row and then `ahead`, into straight runs: each one's row, middle, offset, length and top.

    A run's offset is the mean of its columns' `aside`, which places it more finely than the grid does.
    """
    owner, start, end, offset, height, count = np.zeros((6, len(row)))
    first = made = 0
    for column in range(len(row)):
        if column and row[column] != row[column - 1]:
            first = made
        run, nearest = made, THICKNESS * cell
        for other in range(first, made):
            distance = abs(aside[column] - offset[other])
            if distance < nearest and ahead[column] - end[other] < GAP * cell:
                run, nearest = other, distance
        if run == made:
            owner[run], start[run], made = row[column], ahead[column], made + 1
        count[run] += 1
        offset[run] += (aside[column] - offset[run]) / count[run]
        end[run], height[run] = ahead[column], max(height[run], top[column])
    kept = np.flatnonzero(end - start > shortest)
    return owner[kept], (start + end)[kept] / 2, offset[kept], (end - start)[kept], height[kept]
