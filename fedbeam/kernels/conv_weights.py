"""Winograd's transform G between a layer's weight and its *factors*: one for each tap and target of a stencil.

Both directions work in the buffer: first the coefficients, as the plan numbers them, then the weight by filter row.
"""

import numpy as np
from numpy.typing import NDArray

from fedbeam.kernels.compiling import inner
from fedbeam.kernels.conv_plan import Plan
from fedbeam.kernels.stencil import FAN, NOTHING


@inner
def to_factors(plan: Plan, weight: NDArray, buffer: NDArray, factors: NDArray) -> None:
    size, picks = weight.size // weight.shape[2], plan.stencil.picks
    by_row = buffer[1 + len(plan.row_mixing) * size :]
    _regroup(weight, by_row, False)
    _mix(plan.row_mixing, by_row, size, buffer[1:])
    buffer[NOTHING] = 0
    for tap in range(len(picks)):
        for target in range(FAN):
            factors[tap, target] = buffer[picks[tap, target]]


@inner
def from_factors(plan: Plan, dfactors: NDArray, buffer: NDArray, dweight: NDArray) -> None:
    """The transpose of `to_factors`, for gradients."""
    assert plan.correlation is not None
    size, picks = dweight.size // dweight.shape[2], plan.correlation.picks
    by_row = buffer[1 + len(plan.row_mixing) * size :]
    for tap in range(len(picks)):
        for target in range(FAN):
            buffer[picks[tap, target]] = dfactors[tap, target]
    _mix(plan.row_mixing.T, buffer[1:], size, by_row)
    _regroup(dweight, by_row, True)


@inner
def _regroup(weight: NDArray, by_row: NDArray, back: bool) -> None:
    """Copy (out, in, row, column) to flat (row, out, in, column), or `back`."""
    outs, ins, rows, columns = weight.shape
    at = np.uintp(0)
    for row in range(rows):
        for out in range(outs):
            for channel in range(ins):
                for column in range(columns):
                    if back:
                        weight[out, channel, row, column] = by_row[at]
                    else:
                        by_row[at] = weight[out, channel, row, column]
                    at += np.uintp(1)


@inner
def _mix(matrix: NDArray, rows: NDArray, size: int, result: NDArray) -> None:
    """result = matrix · rows, where both are flat, with rows of `size`."""
    for i in range(matrix.shape[0]):
        target = result[i * size : (i + 1) * size]
        target.fill(0)
        for j in range(matrix.shape[1]):
            source, factor = rows[j * size :], matrix[i, j]
            for at in range(size):
                target[at] += factor * source[at]
