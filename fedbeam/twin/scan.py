"""A spinning LIDAR, cast against boxes.

A scan has some 50,000 rays, so each return is entered in its column at once and no point cloud is stored. The result
is exactly what `fedbeam.data.lidar.columns_from_points` makes of the same returns.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fedbeam.data.lidar import GROUND_CLEARANCE, RANGE, column_type
from fedbeam.site import VoxelGrid
from fedbeam.twin.compiling import compiled, compiled_dividing
from fedbeam.twin.scenario import Lidar
from fedbeam.twin.solids import corner, crossing


def scan(lidar: Lidar, grid: VoxelGrid, solids: NDArray, position: NDArray) -> NDArray:
    """The columns (X, Y) that a sensor above `position` (3,) sees of `solids`. It sees no box that it is over."""
    columns = np.zeros(grid.shape[:2], np.uint64)
    slopes = np.tan(np.radians(np.linspace(*lidar.elevation_degrees, lidar.lasers)))
    place = complex(position[0], position[1])
    crossed = _crossings(solids, place, lidar.azimuths, lidar.range)
    sensor = place, position[2], lidar.above_roof, lidar.range
    _cast(columns, grid.origin, grid.cell, grid.shape, sensor, slopes, *crossed, GROUND_CLEARANCE, RANGE)
    return columns.astype(column_type(grid.shape[2]))


@compiled
def _crossings(solids: NDArray, place: complex, azimuths: int, reach: float) -> tuple[NDArray, NDArray, NDArray]:
    """For each azimuth: its direction, how many boxes it crosses, and their (enter, leave, height), nearest first."""
    step = 2 * math.pi / azimuths
    directions = np.empty(azimuths, np.complex128)
    counts = np.empty(azimuths, np.int64)
    for azimuth in range(azimuths):
        directions[azimuth], counts[azimuth] = complex(math.cos(azimuth * step), math.sin(azimuth * step)), 0
    spans = np.empty((len(solids), azimuths, 3))

    for box in solids:
        towards = box["centre"] - place
        if abs(towards) > reach + box["half_length"] + box["half_width"]:
            continue
        low = high = bearing = math.atan2(towards.imag, towards.real)
        for index in range(4):
            turn = (corner(box, index) - place) * towards.conjugate()
            angle = bearing + math.atan2(turn.imag, turn.real)
            low, high = min(low, angle), max(high, angle)
        for unwrapped in range(math.ceil(low / step), math.floor(high / step) + 1):
            azimuth = unwrapped % azimuths
            enter, leave = crossing(box, place, directions[azimuth])
            if 0 < enter <= leave and enter < reach:
                slot = counts[azimuth]
                counts[azimuth] += 1
                while slot and spans[slot - 1, azimuth, 0] > enter:
                    for field in range(3):
                        spans[slot, azimuth, field] = spans[slot - 1, azimuth, field]
                    slot -= 1
                spans[slot, azimuth, 0], spans[slot, azimuth, 1], spans[slot, azimuth, 2] = enter, leave, box["height"]
    return directions, counts, spans


@compiled_dividing
def _cast(
    columns: NDArray,
    origin: tuple[float, float, float],
    cell: tuple[float, float, float],
    shape: tuple[int, int, int],
    sensor: tuple[complex, float, float, float],
    slopes: NDArray,
    directions: NDArray,
    counts: NDArray,
    spans: NDArray,
    lowest: float,
    farthest: float,
) -> None:
    """Boxes stand on the ground, so each stops the lowest lasers that are left: one sweep upwards finds all hits."""
    place, roof_height, above_roof, reach = sensor
    eye = roof_height + above_roof

    def index(value: float, axis: int) -> int:
        return min(max(round((value - origin[axis]) / cell[axis]), 0), shape[axis] - 1)

    def level_bit(distance: float, z: float) -> np.uint64:
        in_range = (distance**2 + (z - eye) ** 2 < reach**2) & (distance**2 + (z - roof_height) ** 2 < farthest**2)
        return np.uint64(in_range & (z > lowest)) << np.uint64(index(z, 2))

    def record(point: complex, bits: np.uint64) -> None:
        columns[index(point.real, 0), index(point.imag, 1)] |= bits

    grounded = 0  # the lasers that meet the ground before any box; it changes little from one azimuth to the next
    for azimuth, direction in enumerate(directions):
        if not counts[azimuth]:
            continue
        while grounded and eye + slopes[grounded - 1] * spans[0, azimuth, 0] > 0:
            grounded -= 1
        while grounded < len(slopes) and eye + slopes[grounded] * spans[0, azimuth, 0] <= 0:
            grounded += 1

        laser = grounded
        for slot in range(counts[azimuth]):
            enter, leave, height = spans[slot, azimuth, 0], spans[slot, azimuth, 1], spans[slot, azimuth, 2]
            side = np.uint64(0)
            while laser < len(slopes) and eye + slopes[laser] * enter <= height:
                side |= level_bit(enter, eye + slopes[laser] * enter)
                laser += 1
            if side:
                record(place + enter * direction, side)
            while laser < len(slopes) and eye + slopes[laser] * leave <= height:
                on_roof = (height - eye) / slopes[laser]
                record(place + on_roof * direction, level_bit(on_roof, height))
                laser += 1
