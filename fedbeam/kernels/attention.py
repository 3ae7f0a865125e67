"""The whole non-local block with a softmax, in one pass that never stores the attention matrix.

Queries lie along the Vector's lanes and keys are visited one at a time. The backward pass computes the scores again.
Inside, every array has its rows padded with zeros to whole Vectors.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedbeam.kernels.vector import WIDTH, aligned_zeros, exp, full, inlined, kernel, load, maximum, store, total

VALUES = 2
"""The channels of g·x, whose sums stay in registers."""
PEAK, SHARE = VALUES, VALUES + 1
"""The rows in which the forward pass leaves each query's highest score and 1/Σexp, after its attended values."""


def non_local(x: Tensor, theta: Tensor, phi: Tensor, g: Tensor, out: Tensor, pool: int) -> Tensor:
    """x + out · maxpool(g·x) · softmax((θ·x)ᵀ · maxpool(φ·x))ᵀ, pooling runs of `pool` (1 or 2) positions.

    Shapes: x (B, C, positions) float32; theta and phi (D, C); g (VALUES, C); out (C, VALUES).
    """
    return _NonLocal.apply(x, theta, phi, g, out, pool)


class _NonLocal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, theta: Tensor, phi: Tensor, g: Tensor, out: Tensor, pool: int) -> Tensor:
        tensors = (x, theta, phi, g, out)
        ctx.save_for_backward(*tensors)
        ctx.sizes = tuple(range(len(theta))), tuple(range(pool))  # A tuple's length is known at compile time.
        y, ctx.softmax = _forward(*(tensor.contiguous().numpy() for tensor in tensors), *ctx.sizes)
        return torch.from_numpy(y)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        arrays = (tensor.contiguous().numpy() for tensor in (*ctx.saved_tensors, dy))
        return *map(torch.from_numpy, _backward(*arrays, ctx.softmax, *ctx.sizes)), None


@kernel
def _forward(x: NDArray, theta: NDArray, phi: NDArray, g: NDArray, out: NDArray, depth: tuple, pool: tuple) -> tuple:
    samples, channels, positions = x.shape
    keys, y = positions // len(pool), np.empty_like(x)
    inputs, projected = _rows(channels, positions), _rows(2 * len(depth) + VALUES, positions)
    projection, pooled = np.vstack((theta, phi, g)), _rows(len(depth) + VALUES, positions)
    q, k, v = projected[: len(depth)], pooled[: len(depth)], pooled[len(depth) :]
    softmax = _rows(samples * (SHARE + 1), positions).reshape(samples, SHARE + 1, q.shape[1])
    for sample in range(samples):
        saved = softmax[sample]
        _copy(x[sample], positions, inputs)
        _multiply(projection, inputs, False, projected)
        _max_pool(projected[len(depth) :], keys, pool, pooled)
        for query in range(0, positions, WIDTH):
            peak, mass, first, second = full(-np.inf), full(0), full(0), full(0)
            for key in range(keys):
                peak = maximum(_score(q, query, k, key, depth), peak)
            for key in range(keys):
                weight = exp(_score(q, query, k, key, depth) - peak)
                mass += weight
                first += weight * v[0, key]
                second += weight * v[1, key]
            store(saved, (0, query), first / mass)
            store(saved, (1, query), second / mass)
            store(saved, (PEAK, query), peak)
            store(saved, (SHARE, query), full(1) / mass)
        _multiply(out, saved, True, inputs)
        _copy(inputs, positions, y[sample])
        inputs.fill(0)
    return y, softmax


@kernel
def _backward(
    x: NDArray,
    theta: NDArray,
    phi: NDArray,
    g: NDArray,
    out: NDArray,
    dy: NDArray,
    softmax: NDArray,
    depth: tuple,
    pool: tuple,
) -> tuple:
    """With weights p and attended values a = Σₖ p·v, the gradient of a score is p · (da·v − da·a)."""
    samples, channels, positions = x.shape
    keys, dx, size = positions // len(pool), np.empty_like(x), len(depth)
    projection = np.vstack((theta, phi, g))
    dprojection, dout, projection_t, out_t = np.zeros_like(projection), np.zeros_like(out), projection.T, out.T
    inputs, dinputs = _rows(channels, positions), _rows(channels, positions)
    projected, dprojected = _rows(len(projection), positions), _rows(len(projection), positions)
    pooled, dpooled = _rows(size + VALUES, positions), _rows(size + VALUES, positions)
    q, k, v, dq = projected[:size], pooled[:size], pooled[size:], dprojected[:size]
    da, baseline, dscores = _rows(VALUES, positions), _rows(1, positions), _rows(1, positions)
    for sample in range(samples):
        saved = softmax[sample]
        for rows in (dinputs, dprojected):
            rows.fill(0)
        _copy(x[sample], positions, inputs)
        _copy(dy[sample], positions, dinputs)
        _multiply(projection, inputs, False, projected)
        _max_pool(projected[size:], keys, pool, pooled)
        _multiply(out_t, dinputs, False, da)
        _add_outer(dinputs, saved, dout)
        for query in range(0, positions, WIDTH):
            share = load(saved, (SHARE, query))  # Dividing by Σexp here saves doing so for every key.
            first, second = load(da, (0, query)) * share, load(da, (1, query)) * share
            store(da, (0, query), first)
            store(da, (1, query), second)
            store(baseline, (0, query), first * load(saved, (0, query)) + second * load(saved, (1, query)))

        for key in range(keys):
            dfirst, dsecond, first_value, second_value = full(0), full(0), v[0, key], v[1, key]
            for query in range(0, positions, WIDTH):
                weight = exp(_score(q, query, k, key, depth) - load(saved, (PEAK, query)))
                first, second = load(da, (0, query)), load(da, (1, query))
                dweight = first * first_value - load(baseline, (0, query)) + second * second_value
                store(dscores, (0, query), weight * dweight)
                dfirst += weight * first
                dsecond += weight * second
            dpooled[size, key], dpooled[size + 1, key] = total(dfirst), total(dsecond)
            for d in range(size):
                dkey, key_value = full(0), k[d, key]
                for query in range(0, positions, WIDTH):
                    dscore = load(dscores, (0, query))
                    dkey += dscore * load(q, (d, query))
                    store(dq, (d, query), load(dq, (d, query)) + dscore * key_value)
                dpooled[d, key] = total(dkey)

        _unpool(projected[size:], dpooled, keys, pool, dprojected[size:])
        _add_outer(dprojected, inputs, dprojection)
        _multiply(projection_t, dprojected, True, dinputs)
        _copy(dinputs, positions, dx[sample])
    return dx, dprojection[:size], dprojection[size : 2 * size], dprojection[2 * size :], dout


@inlined
def _score(q: NDArray, query: int, k: NDArray, key: int, depth: tuple) -> Any:
    score = load(q, (0, query)) * k[0, key]
    for d in range(1, len(depth)):
        score += load(q, (d, query)) * k[d, key]
    return score


@kernel
def _rows(rows: int, positions: int) -> NDArray:
    padded = -(-positions // WIDTH) * WIDTH
    return aligned_zeros(rows * padded).reshape(rows, padded)


@kernel
def _copy(source: NDArray, positions: int, target: NDArray) -> None:
    for row in range(len(target)):
        for position in range(positions):
            target[row, position] = source[row, position]


@kernel
def _max_pool(rows: NDArray, keys: int, pool: tuple, maxima: NDArray) -> None:
    for row in range(len(rows)):
        for key in range(keys):
            first, last = _run(key, pool)
            maxima[row, key] = rows[row, last] if rows[row, last] > rows[row, first] else rows[row, first]


@kernel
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


@kernel
def _multiply(matrix: NDArray, x: NDArray, add: bool, result: NDArray) -> None:
    """result = matrix · x, or += if `add`."""
    for row in range(matrix.shape[0]):
        for start in range(0, x.shape[1], WIDTH):
            sums = load(result, (row, start)) if add else full(0)
            for column in range(matrix.shape[1]):
                sums += load(x, (column, start)) * matrix[row, column]
            store(result, (row, start), sums)


@kernel
def _add_outer(left: NDArray, right: NDArray, result: NDArray) -> None:
    """result += left · rightᵀ"""
    for row, column in np.ndindex(result.shape):
        sums = full(0)
        for start in range(0, left.shape[1], WIDTH):
            sums += load(left, (row, start)) * load(right, (column, start))
        result[row, column] += total(sums)
