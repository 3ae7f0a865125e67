"""The whole non-local block with a softmax, in one pass that never stores the attention matrix.

Queries lie along the Vector's lanes and keys are visited one at a time. The backward pass computes the scores again.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedbeam.kernels.vector import WIDTH, aligned_zeros, exp, full, kernel, load, maximum, store, total


def non_local(x: Tensor, theta: Tensor, phi: Tensor, g: Tensor, out: Tensor, pool: int) -> Tensor:
    """x + out · maxpool(g·x) · softmax((θ·x)ᵀ · maxpool(φ·x))ᵀ, pooling runs of `pool` (1 or 2) positions.

    Shapes: x (B, C, positions) float32; theta and phi (D, C); g (E, C); out (C, E).
    """
    return _NonLocal.apply(x, theta, phi, g, out, pool)


class _NonLocal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, theta: Tensor, phi: Tensor, g: Tensor, out: Tensor, pool: int) -> Tensor:
        ctx.save_for_backward(x, theta, phi, g, out)
        ctx.pool = pool
        y, ctx.softmax = _forward(*(tensor.contiguous().numpy() for tensor in (x, theta, phi, g, out)), pool)
        return torch.from_numpy(y)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        arrays = (tensor.contiguous().numpy() for tensor in (*ctx.saved_tensors, dy))
        return *map(torch.from_numpy, _backward(*arrays, ctx.softmax, ctx.pool)), None


@kernel
def _forward(x: NDArray, theta: NDArray, phi: NDArray, g: NDArray, out: NDArray, pool: int) -> tuple[NDArray, NDArray]:
    """The output, and for the backward pass each query's attended values, peak score and 1/Σexp: (B, E + 2, padded)."""
    samples, _, positions = x.shape
    y = x.copy()
    softmax = _rows(samples * (len(g) + 2), positions)
    softmax = softmax.reshape(samples, len(g) + 2, softmax.shape[1])
    scores = _rows(positions // pool, WIDTH)
    for sample in range(samples):
        q, saved = _project(theta, x[sample]), softmax[sample]
        k, _ = _project_and_pool(phi, x[sample], pool)
        v, _ = _project_and_pool(g, x[sample], pool)
        for query in range(0, positions, WIDTH):
            peak, mass = full(-np.inf), full(0)
            for key in range(len(scores)):
                score = full(0)
                for d in range(len(q)):
                    score += load(q, (d, query)) * k[d, key]
                store(scores, (key, 0), score)
                peak = maximum(score, peak)
            for key in range(len(scores)):
                weight = exp(load(scores, (key, 0)) - peak)
                store(scores, (key, 0), weight)
                mass += weight
            for e in range(len(v)):
                attended = full(0)
                for key in range(len(scores)):
                    attended += load(scores, (key, 0)) * v[e, key]
                store(saved, (e, query), attended / mass)
            store(saved, (len(v), query), peak)
            store(saved, (len(v) + 1, query), full(1) / mass)
        _add_product(out, saved, positions, y[sample])
    return y, softmax


@kernel
def _backward(
    x: NDArray, theta: NDArray, phi: NDArray, g: NDArray, out: NDArray, dy: NDArray, softmax: NDArray, pool: int
) -> tuple[NDArray, ...]:
    """With weights p and attended values a = Σₖ p·v, the gradient of a score is p · (da·v − da·a)."""
    samples, _, positions = x.shape
    dx = dy.copy()
    dtheta, dphi, dg, dout = np.zeros_like(theta), np.zeros_like(phi), np.zeros_like(g), np.zeros_like(out)
    theta_t, phi_t, g_t, out_t = theta.T.copy(), phi.T.copy(), g.T.copy(), out.T.copy()
    weights, dscores = _rows(1, positions), _rows(1, positions)
    for sample in range(samples):
        q, da, saved = _project(theta, x[sample]), _project(out_t, dy[sample]), softmax[sample]
        k, k_from = _project_and_pool(phi, x[sample], pool)
        v, v_from = _project_and_pool(g, x[sample], pool)
        dq, dk, dv = _rows(len(q), positions), _rows(len(k), positions), _rows(len(v), positions)
        baseline = _rows(1, positions)
        for e in range(len(v)):
            for query in range(positions):
                da[e, query] *= saved[len(v) + 1, query]  # Dividing by Σexp here saves doing so for every key.
                baseline[0, query] -= da[e, query] * saved[e, query]

        for key in range(k.shape[1]):
            for query in range(0, positions, WIDTH):
                score, dweight = full(0), load(baseline, (0, query))
                for d in range(len(q)):
                    score += load(q, (d, query)) * k[d, key]
                for e in range(len(v)):
                    dweight += load(da, (e, query)) * v[e, key]
                weight = exp(score - load(saved, (len(v), query)))
                store(weights, (0, query), weight)
                store(dscores, (0, query), weight * dweight)
            for d in range(len(q)):
                dkey, key_value = full(0), k[d, key]
                for query in range(0, positions, WIDTH):
                    dscore = load(dscores, (0, query))
                    dkey += dscore * load(q, (d, query))
                    store(dq, (d, query), load(dq, (d, query)) + dscore * key_value)
                dk[d, k_from[d, key]] = total(dkey)
            for e in range(len(v)):
                dvalue = full(0)
                for query in range(0, positions, WIDTH):
                    dvalue += load(weights, (0, query)) * load(da, (e, query))
                dv[e, v_from[e, key]] = total(dvalue)

        _add_outer(dy[sample], saved, positions, dout)
        for matrix_t, gradient, dmatrix in ((theta_t, dq, dtheta), (phi_t, dk, dphi), (g_t, dv, dg)):
            _add_product(matrix_t, gradient, positions, dx[sample])
            _add_outer(gradient, x[sample], positions, dmatrix)
    return dx, dtheta, dphi, dg, dout


@kernel
def _rows(rows: int, positions: int) -> NDArray:
    """Zeros, each row padded to whole Vectors."""
    padded = -(-positions // WIDTH) * WIDTH
    return aligned_zeros(rows * padded).reshape(rows, padded)


@kernel
def _project(matrix: NDArray, x: NDArray) -> NDArray:
    projected = _rows(len(matrix), x.shape[1])
    _add_product(matrix, x, x.shape[1], projected)
    return projected


@kernel
def _project_and_pool(matrix: NDArray, x: NDArray, pool: int) -> tuple[NDArray, NDArray]:
    """The maxima of matrix · x over runs of `pool` positions, and the position that each came from."""
    projected = _project(matrix, x)
    maxima = np.empty((len(matrix), x.shape[1] // pool), np.float32)
    origins = np.empty(maxima.shape, np.uintp)
    for row in range(len(maxima)):
        for run in range(maxima.shape[1]):
            first, last = np.uintp(run * pool), np.uintp(run * pool + pool - 1)
            best = last if projected[row, last] > projected[row, first] else first
            maxima[row, run], origins[row, run] = projected[row, best], best
    return maxima, origins


@kernel
def _add_product(matrix: NDArray, x: NDArray, positions: int, result: NDArray) -> None:
    """result += matrix · x"""
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            weight = matrix[row, column]
            for position in range(positions):
                result[row, position] += weight * x[column, position]


@kernel
def _add_outer(left: NDArray, right: NDArray, positions: int, result: NDArray) -> None:
    """result += left · rightᵀ"""
    for row in range(result.shape[0]):
        for column in range(result.shape[1]):
            dot = np.float32(0)
            for position in range(positions):
                dot += left[row, position] * right[column, position]
            result[row, column] += dot
