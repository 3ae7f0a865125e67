"""The memory layout and stencils of one convolution with "same" padding. Plans are made once for each shape.

Between Winograd's transforms, a convolution is a one-row filter on each point's planes. A plane holds one row for
each tile of several samples, with zeros between rows as their padding. The bias is one more tap, on a plane of ones.
The backward pass is the same terms with source and target swapped.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba.extending import typeof_impl
from numpy.typing import NDArray

from fedbeam.kernels.stencil import Stencil, Term, arrange
from fedbeam.kernels.tiles import FIRST_FREE, ONES, Tiling
from fedbeam.kernels.vector import LANES, REGISTERS, WIDTH
from fedbeam.kernels.winograd import TILE, transforms

Pair = tuple[int, int]

PLANE_CELLS = 512
"""Small images share planes up to this size, below which the stencils' loops would be too short to pay."""


class Side(NamedTuple):
    """Where the inputs or the outputs lie in the buffer: planes (channel, point, column parity), from `start` on."""

    tiling: Tiling
    start: int
    channel_size: int
    plane_size: int
    tiles: int
    pitch: int
    """Cells from one tile's row to the next."""
    top: int
    """The image row on which the first tile begins; negative where there is padding."""
    down: int
    across: int


class Plan(NamedTuple):
    inputs: Side
    outputs: Side
    samples: int
    """How many share the planes."""
    size: int
    """Of all planes. A plane's gradient lies this far after it."""
    row_mixing: NDArray[np.float64]
    """Winograd's G. The stencils' coefficients are [0, G · weight, bias]."""
    forward: Stencil
    backward: Stencil
    weight_gradient: Stencil


_PLAN_TYPES: dict[Tiling, Any] = {}


@typeof_impl.register(Plan)
def _type_of(plan: Plan, context: Any) -> Any:
    """Numba would otherwise walk the whole plan on every call, which takes longer than a small layer."""
    if plan.inputs.tiling not in _PLAN_TYPES:
        _PLAN_TYPES[plan.inputs.tiling] = typeof_impl.dispatch(tuple)(plan, context)
    return _PLAN_TYPES[plan.inputs.tiling]


def same_padding(size: int, kernel: int, stride: int) -> Pair:
    """Cells before and after an axis under TensorFlow's "same" rule: the odd cell goes after."""
    needed = max((math.ceil(size / stride) - 1) * stride + kernel - size, 0)
    return needed // 2, needed - needed // 2


def fits(columns: int, stride: Pair) -> bool:
    """Whether images of this width can be planned: each plane's rows must fill a register, and be equally long."""
    return stride[1] <= 2 and columns % stride[1] == 0 and columns // stride[1] >= LANES


@cache
def plan(filters: tuple[int, ...], image: Pair, stride: Pair) -> Plan:
    """The plan for weights of shape `filters` (out, in, rows, columns) on images of (rows, columns)."""
    outs, ins, height, width = filters
    top, left = (same_padding(*axis)[0] for axis in zip(image, (height, width), stride, strict=True))
    row_mixing, across = transforms(height, stride[0]).weights, stride[1]
    points, tiles = len(row_mixing), math.ceil(image[0] / stride[0] / TILE)
    shifts, parities = np.divmod(np.arange(width) - left, across)
    gap = int(np.abs(shifts).max())
    pitch = math.ceil((image[1] // across + gap) / LANES) * LANES
    samples = max(1, PLANE_CELLS // (tiles * pitch))
    # An odd number of cache lines keeps neighbouring planes from evicting each other.
    plane = (math.ceil(samples * tiles * pitch / WIDTH) * WIDTH + gap + 15) // 32 * 32 + 16

    x: Any = plane * (FIRST_FREE + np.arange(ins * points * across)).reshape(ins, points, across)
    y: Any = x.max() + plane * (1 + np.arange(outs * points)).reshape(outs, points)
    weight: Any = 1 + np.arange(outs * ins * points * width).reshape(outs, ins, points, width)
    size = int(y.max()) + plane
    products = [
        Term(y[f, j], x[c, j, parities[dx]], int(shifts[dx]), weight[f, c, j, dx])
        for f, c, j, dx in np.ndindex(weight.shape)
    ]
    biased = products + [Term(y[f, 0], ONES * plane, 0, weight.max() + 1 + f) for f in range(outs)]

    def side(name: str, planes: Any, first_row: int) -> Side:
        tiling = Tiling(name, height, stride)
        start, channel_size = int(planes.min()), planes[0].size * plane
        return Side(tiling, start, channel_size, plane, tiles, pitch, first_row, tiling.down, tiling.across)

    return Plan(
        inputs=side("inputs", x, -top),
        outputs=side("outputs", y, 0),
        samples=samples,
        size=size,
        row_mixing=row_mixing,
        forward=arrange(biased),
        backward=arrange(Term(size + t.source, size + t.target, -t.shift, t.coefficient) for t in products),
        weight_gradient=arrange((term._replace(target=size + term.target) for term in biased), REGISTERS),
    )
