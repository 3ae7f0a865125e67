"""Everything in the twin is an upright box that stands on the ground. A wall is a box of no width.

Points and directions in the ground plane are complex numbers, x + jy, so that multiplying by a direction rotates.
Numba caches its callers by their own files, so after editing a kernel here, touch the files that call it.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedbeam.site import Wall
from fedbeam.twin.compiling import compiled, compiled_dividing

BOX = np.dtype([("centre", "c16"), ("axis", "c16"), ("half_length", "f8"), ("half_width", "f8"), ("height", "f8")])
"""`axis` is the unit direction of the box's length."""


def boxes(centre: NDArray, axis: ArrayLike, length: ArrayLike, width: ArrayLike, height: ArrayLike) -> NDArray:
    made = np.empty(np.shape(centre), BOX)
    made["centre"], made["axis"], made["height"] = centre, axis, height
    made["half_length"], made["half_width"] = np.divide(length, 2), np.divide(width, 2)
    return made


def wall_boxes(walls: Sequence[Wall]) -> NDArray:
    start, end = (np.array([complex(*getattr(wall, name)) for wall in walls], complex) for name in ("start", "end"))
    axis = np.exp(1j * np.angle(end - start))
    return boxes((start + end) / 2, axis, np.abs(end - start), 0, [wall.height for wall in walls])


@compiled
def corner(box: np.void, index: int) -> complex:
    """The corners of a box's footprint, anticlockwise. The index wraps around."""
    along = box["half_length"] if (index + 1) % 4 < 2 else -box["half_length"]
    across = box["half_width"] if index % 4 < 2 else -box["half_width"]
    return box["centre"] + box["axis"] * complex(along, across)


@compiled_dividing
def crossing(box: np.void, start: complex, direction: complex) -> tuple[float, float]:
    """The distances at which a line enters and leaves a box's footprint. It misses unless enter ≤ leave."""
    local, step = (start - box["centre"]) * box["axis"].conjugate(), direction * box["axis"].conjugate()
    back, front = (-box["half_length"] - local.real) / step.real, (box["half_length"] - local.real) / step.real
    right, left = (-box["half_width"] - local.imag) / step.imag, (box["half_width"] - local.imag) / step.imag
    return max(min(back, front), min(right, left)), min(max(back, front), max(right, left))
