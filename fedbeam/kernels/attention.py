"""The whole non-local block as one operator: its projections and pooling, around `attending`."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedbeam.kernels import attending
from fedbeam.kernels.attending import SAVED_ROWS, VALUES
from fedbeam.kernels.compiling import arrays, flat_cells, inlined, inner, kernel
from fedbeam.kernels.rows import add_outer, copy, multiply, padded_rows


def non_local(x: Tensor, theta: Tensor, phi: Tensor, g: Tensor, out: Tensor, pool: int, softmax: bool) -> Tensor:
    """x + out · maxpool(g·x) · Pᵀ, with scores S = (θ·x)ᵀ · maxpool(φ·x) and P = softmax(S), or else S / keys.

    Shapes: x (B, C, H, W) float32, taken as (B, C, positions); theta and phi (D, C); g (VALUES, C); out (C, VALUES).
    Pooling takes runs of 1 or 2 positions. Without the softmax, D must be `VALUES`.
    """
    return _NonLocal.apply(x, theta, phi, g, out, pool, softmax)


class _Block(NamedTuple):
    projection: NDArray
    """θ, φ and g, stacked."""
    out: NDArray
    depth: tuple
    pool: tuple
    """D and the pool's size, as tuples of those lengths, which are known at compile time."""


class _NonLocal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *tensors, pool, softmax = arguments
        x, theta, phi, g, out = arrays(*tensors)
        # Kernels check no bounds.
        if not (theta.shape == phi.shape and g.shape == out.T.shape == (VALUES, x.shape[1])):
            raise RuntimeError(f"the non-local block's weights don't fit each other, or {x.shape[1]} channels")
        ctx.mixing = None if softmax else np.empty((VALUES, VALUES), np.float32)
        ctx.block = _Block(np.concatenate((theta, phi, g)), out, (0,) * len(theta), (0,) * pool)
        y, projections = np.empty_like(x), len(ctx.block.projection)
        saved, *rows = padded_rows(x[0, 0].size, len(x) * SAVED_ROWS, x.shape[1], projections, projections)
        _forward(ctx.block, ctx.mixing, (flat_cells(x), flat_cells(y)), saved, tuple(rows))
        ctx.save_for_backward(tensors[0], torch.from_numpy(saved), *tensors[1:])
        return torch.from_numpy(y)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        dy, x, saved = arrays(gradient, *ctx.saved_tensors[:2])
        block, depth = ctx.block, len(ctx.block.depth)
        dx, dprojection, dout = np.empty_like(x), np.zeros_like(block.projection), np.zeros_like(block.out)
        rows = padded_rows(x[0, 0].size, VALUES + 2, *(x.shape[1], len(dprojection), len(dprojection)) * 2)
        images = flat_cells(x), flat_cells(dy), flat_cells(dx)
        _backward(block, ctx.mixing, images, saved, rows, (dprojection, dout))
        gradients = dx, dprojection[:depth], dprojection[depth : 2 * depth], dprojection[2 * depth :], dout
        return *map(torch.from_numpy, gradients), None, None


@kernel
def _forward(block: _Block, mixing: NDArray | None, images: tuple, saved: NDArray, rows: tuple) -> None:
    """`mixing` is room for the small matrix of attention without a softmax. None compiles the softmax instead."""
    (projection, out, depth, pool), (x, y), (inputs, projected, pooled) = block, images, rows
    positions, d = x.shape[2], len(depth)
    keys, (q, k, v) = positions // len(pool), (projected[:d], pooled[d : 2 * d], pooled[2 * d :])
    for sample in range(len(x)):
        attended = saved[sample * SAVED_ROWS :]
        inputs.fill(0)
        copy(x[sample], positions, inputs)
        multiply(projection, inputs, False, projected)
        _max_pool(projected[d:], keys, pool, pooled[d:])
        if mixing is None:
            attending.softmax(q, k, v, keys, depth, attended)
        else:
            attending.dot(q, k, v, keys, mixing, attended)
        multiply(out, attended, True, inputs)
        copy(inputs, positions, y[sample])


@kernel
def _backward(block: _Block, mixing: NDArray | None, images: tuple, saved: NDArray, rows: tuple, sums: tuple) -> None:
    (projection, out, depth, pool), (x, dy, dx), (dprojection, dout) = block, images, sums
    da, inputs, projected, pooled, dinputs, dprojected, dpooled = rows
    positions, d = x.shape[2], len(depth)
    keys = positions // len(pool)
    qkv = projected[:d], pooled[d : 2 * d], pooled[2 * d :]
    gradients = dprojected[:d], dpooled[d : 2 * d], dpooled[2 * d :]
    for sample in range(len(x)):
        attended = saved[sample * SAVED_ROWS :]
        dinputs.fill(0)
        copy(x[sample], positions, inputs)
        copy(dy[sample], positions, dinputs)
        multiply(projection, inputs, False, projected)
        _max_pool(projected[d:], keys, pool, pooled[d:])
        multiply(out.T, dinputs, False, da)
        add_outer(dinputs, attended, 1.0, dout)
        if mixing is None:
            attending.softmax_backward(qkv, keys, depth, attended, da, gradients)
        else:
            attending.dot_backward(qkv, keys, mixing, da, gradients)
        _unpool(projected[d:], dpooled[d:], keys, pool, dprojected[d:])
        add_outer(dprojected, inputs, 1.0, dprojection)
        multiply(projection.T, dprojected, True, dinputs)
        copy(dinputs, positions, dx[sample])


@inner
def _max_pool(rows: NDArray, keys: int, pool: tuple, maxima: NDArray) -> None:
    for row in range(len(rows)):
        for key in range(keys):
            first, last = _run(key, pool)
            maxima[row, key] = rows[row, last] if rows[row, last] > rows[row, first] else rows[row, first]


@inner
def _unpool(rows: NDArray, dmaxima: NDArray, keys: int, pool: tuple, drows: NDArray) -> None:
    """Each maximum's gradient goes to where it came from; in a tie to the first, as in PyTorch."""
    for row in range(len(rows)):
        for key in range(keys):
            (first, last), gradient = _run(key, pool), dmaxima[row, key]
            last_won = rows[row, last] > rows[row, first]
            drows[row, last] = gradient if last_won else np.float32(0)
            drows[row, first] = np.float32(0) if last_won else gradient


@inlined
def _run(key: int, pool: tuple) -> tuple:
    return np.uintp(key * len(pool)), np.uintp((key + 1) * len(pool) - 1)
