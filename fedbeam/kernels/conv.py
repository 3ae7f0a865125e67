"""Convolution + bias + ReLU in one pass, a few samples at a time so that their planes stay in the cache."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedbeam.kernels import stencil
from fedbeam.kernels.conv_plan import Pair, Plan, Side, plan
from fedbeam.kernels.tiles import BLANK, ONES, from_planes, to_planes
from fedbeam.kernels.vector import LANES, aligned_zeros, kernel


def conv2d(x: Tensor, weight: Tensor, bias: Tensor, stride: Pair, relu: bool) -> Tensor:
    """(B, C, H, W) float32 → (B, F, ⌈H/stride⌉, W/stride) with "same" padding, for widths that `conv_plan.fits`."""
    return _Convolution.apply(x, weight, bias, stride, relu)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, stride: Pair, relu: bool) -> Tensor:
        images, filters, offsets = (tensor.contiguous().numpy() for tensor in (x, weight, bias))
        ctx.plan, ctx.relu = plan(filters.shape, images.shape[2:], stride), relu
        y = x.new_empty((len(images), len(filters), -(-images.shape[2] // stride[0]), images.shape[3] // stride[1]))
        _forward(ctx.plan, images, filters, offsets, relu, y.numpy())
        ctx.save_for_backward(x, weight, y)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y, dy_array = (tensor.contiguous().numpy() for tensor in (*ctx.saved_tensors, dy))
        wanted = ctx.needs_input_grad[0]
        dx = np.empty_like(x if wanted else x[:0])
        dweight, dbias = _backward(ctx.plan, x, weight, ctx.relu, y, dy_array, dx)
        return torch.from_numpy(dx) if wanted else None, torch.from_numpy(dweight), torch.from_numpy(dbias), None, None


@kernel
def _forward(plan: Plan, x: NDArray, weight: NDArray, bias: NDArray, relu: bool, y: NDArray) -> None:
    weights = stencil.tap_weights(plan.forward, _coefficients(plan.row_mixing, weight, bias))
    buffer = _buffer(plan.size, plan.inputs.plane_size)
    for first in range(0, len(x), plan.samples):
        some, upcoming = slice(first, first + plan.samples), slice(first + plan.samples, first + 2 * plan.samples)
        cells = _spread(plan.inputs, x[some], buffer, False, x[some])
        stencil.apply(plan.forward, weights, buffer, cells, (y[some], x[upcoming]))
        _collect(plan.outputs, buffer, relu, y[some])


@kernel
def _backward(plan: Plan, x: NDArray, weight: NDArray, relu: bool, y: NDArray, dy: NDArray, dx: NDArray) -> tuple:
    """The gradients of the weight and the bias. It fills in `dx`, unless that has no samples."""
    coefficients = _coefficients(plan.row_mixing, weight, np.zeros(len(weight), np.float32))
    weights = stencil.tap_weights(plan.backward, coefficients)
    buffer = _buffer(2 * plan.size, plan.inputs.plane_size)
    gradients = buffer[plan.size :]
    sums = aligned_zeros(plan.weight_gradient.coefficients.size * LANES).reshape(stencil.FAN, -1)
    for first in range(0, len(x), plan.samples):
        some, upcoming = slice(first, first + plan.samples), slice(first + plan.samples, first + 2 * plan.samples)
        cells = _spread(plan.inputs, x[some], buffer, False, x[some])
        _spread(plan.outputs, dy[some], gradients, relu, y[some])
        stencil.correlate(plan.weight_gradient, buffer, cells, sums, (y[upcoming], dy[upcoming]))
        if len(dx):
            stencil.apply(plan.backward, weights, buffer, cells, (dx[some], x[upcoming]))
            _collect(plan.inputs, gradients, False, dx[some])
    dcoefficients = stencil.coefficient_sums(plan.weight_gradient, sums, len(coefficients))
    return _weight_gradient(plan.row_mixing, dcoefficients, weight), dcoefficients[-len(weight) :].copy()


@kernel
def _spread(side: Side, images: NDArray, buffer: NDArray, relu: bool, outputs: NDArray) -> int:
    """Transform `images` into their planes, and return how many cells of each they fill."""
    columns = images.shape[3] // side.across
    for sample, channel in np.ndindex(images.shape[:2]):
        image, output = images[sample, channel], outputs[sample, channel]
        for tile in range(side.tiles):
            for ahead in range(0, columns, LANES):
                column = min(ahead, columns - LANES)  # A row's last register overlaps the one before.
                to_planes(side.tiling, _place(side, sample, channel, tile, column), image, buffer, relu, output)
    return len(images) * side.tiles * side.pitch


@kernel
def _collect(side: Side, buffer: NDArray, relu: bool, images: NDArray) -> None:
    """The transpose of `_spread`. Tiles are the inner loop, so that overlapping columns are redone from the top."""
    columns = images.shape[3] // side.across
    for sample, channel in np.ndindex(images.shape[:2]):
        image = images[sample, channel]
        for ahead in range(0, columns, LANES):
            column = min(ahead, columns - LANES)
            for tile in range(side.tiles):
                from_planes(side.tiling, _place(side, sample, channel, tile, column), image, buffer, relu, tile > 0)


@kernel
def _place(side: Side, sample: int, channel: int, tile: int, column: int) -> tuple[int, int, int, int]:
    cell = side.start + channel * side.channel_size + (sample * side.tiles + tile) * side.pitch + column
    return side.top + tile * side.down, column, cell, side.plane_size


@kernel
def _coefficients(row_mixing: NDArray, weight: NDArray, bias: NDArray) -> NDArray:
    outs, ins, rows, columns = weight.shape
    coefficients = np.zeros(1 + outs * ins * len(row_mixing) * columns + outs, np.float32)
    for at, (out, channel, point, column) in enumerate(np.ndindex(outs, ins, len(row_mixing), columns), 1):
        mixed = 0.0
        for row in range(rows):
            mixed += row_mixing[point, row] * weight[out, channel, row, column]
        coefficients[at] = mixed
    for out in range(outs):
        coefficients[out - outs] = bias[out]
    return coefficients


@kernel
def _weight_gradient(row_mixing: NDArray, dcoefficients: NDArray, weight: NDArray) -> NDArray:
    """The transpose of `_coefficients`."""
    outs, ins, rows, columns = weight.shape
    dweight = np.zeros_like(weight)
    for at, (out, channel, point, column) in enumerate(np.ndindex(outs, ins, len(row_mixing), columns), 1):
        for row in range(rows):
            dweight[out, channel, row, column] += row_mixing[point, row] * dcoefficients[at]
    return dweight


@kernel
def _buffer(size: int, plane_size: int) -> NDArray:
    buffer = aligned_zeros(size)
    buffer[ONES * plane_size : BLANK * plane_size] = 1
    return buffer
