"""Winograd's algorithm down an image's rows: y = Aᵀ · ((G · w) ⊙ (B · x)).

It treats `TILE` output rows at a time. Five filter rows then take 9 products where the direct sum takes 25, and each
product is a whole one-row convolution over all channels, so the transforms A and B cost little beside them.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

TILE = 5
PAIRS = {1: (1, 0.5), 2: (1, 1.5), 3: (1, 0.2, 1.6), 4: (1, 0.5, 2), 5: (1, 0.25, 0.725, 2.5)}
"""By filter rows: the points ±p at which the polynomials are evaluated, chosen to minimise rounding error."""


class Transforms(NamedTuple):
    """B = butterflies · inputs and A = butterflies · outputs. The points p and −p share all their products."""

    butterflies: NDArray
    """(points, points)"""
    inputs: NDArray
    """(points, input rows of a tile)"""
    outputs: NDArray
    """(points, TILE). The first point is 1, which reaches every output row with weight 1."""
    weights: NDArray
    """G: (points, filter rows)"""


@cache
def transforms(size: int, stride: int) -> Transforms:
    """The transforms for a filter of `size` rows.

    Longer polynomials would be inexact, so the filter is cut into pieces of at most five rows, `stride` apart, and the
    pieces' results are added.
    """
    phases = [np.arange(phase, size, stride) for phase in range(min(stride, size))]
    pieces = [piece for phase in phases for piece in np.array_split(phase, -(-len(phase) // max(PAIRS)))]
    points = sum(TILE + len(piece) - 1 for piece in pieces)
    span = TILE * stride + max(size - stride, 0)
    butterflies, b, a, g = np.eye(points), np.zeros((points, span)), np.zeros((points, TILE)), np.zeros((points, size))
    first = 0
    for piece in pieces:
        count, pairs = TILE + len(piece) - 1, PAIRS[len(piece)]
        own = slice(first, first + count)
        polynomials = np.linalg.inv(_powers(pairs, count, count)).T
        leading = np.append(polynomials[:-1, -2], 1)[:, None]  # Moved from B to G, it saves B a product for each row.
        b[own, piece[0] + stride * np.arange(count)] = polynomials / leading
        a[own], g[own, piece] = _powers(pairs, count, TILE), _powers(pairs, count, len(piece)) * leading
        for pair in range(first, first + 2 * len(pairs), 2):
            butterflies[pair : pair + 2, pair : pair + 2] = [[1, 1], [1, -1]]
        first += count
    inputs, outputs = (np.linalg.solve(butterflies, matrix).round(12) for matrix in (b, a))
    return Transforms(butterflies, inputs, outputs, g)


def _powers(pairs: tuple[float, ...], count: int, degrees: int) -> NDArray:
    """(count, degrees): the powers of ±p, then of 0 if there is room, then of infinity."""
    finite = [*(sign * point for point in pairs for sign in (1, -1)), 0][: count - 1]
    return np.vstack([np.vander(finite, degrees, increasing=True), np.eye(degrees)[-1]])
