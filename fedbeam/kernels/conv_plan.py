"""A convolution with "same" padding, written as stencils. Plans are made once for each shape.

Strides vanish in the packing: an image is dealt into one plane for each (row mod stride, column mod stride), on
which every tap is a plain shift. The bias is one more tap, on a plane of ones. The backward pass is the same terms
with source and target swapped.
"""

from functools import cache
from itertools import count, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedbeam.kernels.stencil import Stencil, Term, arrange
from fedbeam.kernels.vector import LANES, REGISTERS, WIDTH

Pair = tuple[int, int]

WINOGRAD_ROWS = 5
"""Output rows a tile: with five filter rows, 9 products do the work of 25."""
WINOGRAD_POINTS = (1, -2.3, -1.18, -0.75, -0.3, 0.2, 0.67, 1.93)
"""Where the polynomials are evaluated. These minimise the growth of rounding errors: a third of the usual points'."""


class Plan(NamedTuple):
    inputs: NDArray[np.int64]
    """(channels · rows, column stride): where columns 0, 1, … of each row go. Every stride-th one follows them."""
    outputs: NDArray[np.int64]
    """(filters · rows, 1): where each output row starts."""
    plane: int
    """The size of a plane. The second plane holds ones."""
    size: int
    """The size of all planes. A plane's gradient lies this far after it."""
    row_mixing: NDArray[np.float64]
    """Coefficients are [0, row_mixing @ weight, bias, constants]."""
    constants: NDArray[np.float32]
    forward: Stencil
    backward: Stencil
    weight_gradient: Stencil


def same_padding(size: int, kernel: int, stride: int) -> Pair:
    """Cells before and after an axis under TensorFlow's "same" rule: the odd cell goes after."""
    needed = max((-(-size // stride) - 1) * stride + kernel - size, 0)
    return needed // 2, needed - needed // 2


def winograd_matrices(outputs: int, taps: int) -> tuple[NDArray, NDArray, NDArray]:
    """A, G and B of the Toom–Cook identity: correlate(x, w) = Aᵀ · ((G · w) ⊙ (B · x))."""

    def powers(degrees: int) -> NDArray:
        at_infinity = np.eye(degrees)[-1:]
        return np.vstack([np.vander(WINOGRAD_POINTS, degrees, increasing=True), at_infinity])

    return powers(outputs), powers(taps), np.linalg.inv(powers(outputs + taps - 1)).T


@cache
def plan(filters: tuple[int, ...], image: Pair, stride: Pair, winograd: bool, input_gradient: bool) -> Plan:
    """The plan for weights of shape `filters` (out, in, rows, columns) on images of (rows, columns)."""
    outs, ins, *taps = filters
    top, left = (same_padding(*axis)[0] for axis in zip(image, taps, stride, strict=True))
    rows, columns = (-(-size // step) for size, step in zip(image, stride, strict=True))
    tile = WINOGRAD_ROWS if winograd else 1
    down, across = stride[0] * tile, stride[1]
    pitch = columns + (taps[1] - 1) // across
    cells = range(-(-rows // tile) * pitch)
    reach = (taps[0] + tile - 2) // down * pitch + (taps[1] - 1) // across
    # An odd number of cache lines keeps neighbouring planes from evicting each other.
    plane = (len(cells) + reach + 2 * WIDTH) // 32 * 32 + 16
    starts = count(2 * plane, plane)

    def planes(*shape: int) -> Any:
        return np.fromiter(starts, np.int64, int(np.prod(shape))).reshape(shape)

    x, y, ones = planes(down, across, ins), planes(tile, outs), plane
    if winograd:
        collect, row_mixing, spread = winograd_matrices(tile, taps[0])
        constants = np.concatenate([spread, collect], axis=None)
    else:
        row_mixing, constants = np.eye(taps[0]), np.empty(0)
    weight: Any = 1 + np.arange(outs * ins * len(row_mixing) * taps[1]).reshape(outs, ins, -1, taps[1])
    bias = 1 + weight.size + np.arange(outs)

    if winograd:
        points = len(row_mixing)
        x_at, y_at = planes(points, ins), planes(points, outs)
        b = bias[-1] + 1 + np.arange(spread.size).reshape(spread.shape)
        a = b.max() + 1 + np.arange(collect.size).reshape(collect.shape)
        before = [
            Term(x_at[j, c], x[row % tile, 0, c], row // tile * pitch, b[j, row])
            for j, row, c in np.ndindex(points, points, ins)
        ]
        learned = [Term(y_at[j, f], x_at[j, c], dx, weight[f, c, j, dx]) for f, c, j, dx in np.ndindex(weight.shape)]
        after = [Term(y[row, f], y_at[j, f], 0, a[j, row]) for j, row, f in np.ndindex(points, tile, outs)]
        biased = y_at[0]  # The point 1 reaches every output row with weight 1.
    else:
        before, after, biased = [], [], y[0]
        learned = [
            Term(y[0, f], x[dy % down, dx % across, c], dy // down * pitch + dx // across, weight[f, c, dy, dx])
            for f, c, dy, dx in np.ndindex(weight.shape)
        ]
    with_bias = learned + [Term(biased[f], ones, 0, bias[f]) for f in range(outs)]
    size = next(starts)

    def transposed(terms: list[Term]) -> list[Term]:
        return [Term(size + term.source, size + term.target, -term.shift, term.coefficient) for term in terms]

    input_cells = range(top // down * pitch // LANES * LANES, ((top + image[0] - 1) // down + 1) * pitch)
    backward = [(before, cells), (transposed(after), cells)]
    if input_gradient:
        backward += [(transposed(learned), cells if winograd else input_cells), (transposed(before), input_cells)]
    inputs = [
        x[row % down, column % across, c] + row // down * pitch + column // across
        for c, row, column in product(range(ins), range(top, top + image[0]), range(left, left + across))
    ]
    return Plan(
        inputs=np.reshape(inputs, (-1, across)),
        outputs=np.array([[y[row % tile, f] + row // tile * pitch] for f, row in np.ndindex(outs, rows)]),
        plane=plane,
        size=size,
        row_mixing=row_mixing,
        constants=constants.astype(np.float32),
        forward=arrange([(before, cells), (with_bias, cells), (after, cells)]),
        backward=arrange(backward),
        weight_gradient=arrange([([t._replace(target=size + t.target) for t in with_bias], cells)], REGISTERS),
    )
