"""Convolution + bias + ReLU in one pass. One sample at a time, so that its planes stay in the cache."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedbeam.kernels import stencil
from fedbeam.kernels.conv_plan import Pair, Plan, plan
from fedbeam.kernels.vector import LANES, aligned_zeros, kernel


def conv2d(x: Tensor, weight: Tensor, bias: Tensor, stride: Pair, relu: bool) -> Tensor:
    """(B, C, H, W) float32 → (B, F, ⌈H/stride⌉, ⌈W/stride⌉), with TensorFlow's "same" padding. Strides are 1 or 2."""
    return _Convolution.apply(x, weight, bias, stride, relu)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, stride: Pair, relu: bool) -> Tensor:
        images, filters, offsets = (tensor.contiguous().numpy() for tensor in (x, weight, bias))
        # A zero bias puts the empty street exactly on ReLU's kink, where Winograd's rounding would decide the gradient.
        winograd = stride == (1, 1) and filters.shape[1:] == (5, 5, 5) and all(offsets.tolist())
        ctx.plan = plan(filters.shape, images.shape[2:], stride, winograd, ctx.needs_input_grad[0])
        ctx.relu = relu
        rows, columns = -(-images.shape[2] // stride[0]), -(-images.shape[3] // stride[1])
        y = x.new_empty((len(images), len(filters), rows, columns))
        _forward(ctx.plan, images, filters, offsets, relu, y.numpy())
        ctx.save_for_backward(x, weight, y)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y, dy_array = (tensor.contiguous().numpy() for tensor in (*ctx.saved_tensors, dy))
        wanted = ctx.needs_input_grad[0]
        dx, dweight = np.empty_like(x if wanted else x[:0]), np.zeros_like(weight)
        dbias = np.empty(len(weight), np.float32)
        _backward(ctx.plan, x, weight, ctx.relu, y, dy_array, dx, dweight, dbias)
        return torch.from_numpy(dx) if wanted else None, torch.from_numpy(dweight), torch.from_numpy(dbias), None, None


@kernel
def _forward(plan: Plan, x: NDArray, weight: NDArray, bias: NDArray, relu: bool, y: NDArray) -> None:
    weights = stencil.tap_weights(plan.forward, _coefficients(plan, weight, bias))
    buffer = _buffer(plan, plan.size)
    for sample in range(len(x)):
        _pack(x[sample], plan.inputs, buffer)
        stencil.apply(plan.forward, weights, buffer)
        _unpack(buffer, plan.outputs, np.float32(0 if relu else -np.inf), y[sample])


@kernel
def _backward(
    plan: Plan,
    x: NDArray,
    weight: NDArray,
    relu: bool,
    y: NDArray,
    dy: NDArray,
    dx: NDArray,
    dweight: NDArray,
    dbias: NDArray,
) -> None:
    """Fill in the gradients. `dx` has no samples if it isn't wanted."""
    coefficients = _coefficients(plan, weight, dbias)
    weights = stencil.tap_weights(plan.backward, coefficients)
    buffer = _buffer(plan, 2 * plan.size)
    gradients = buffer[plan.size :]
    sums = aligned_zeros(plan.weight_gradient.coefficients.size * LANES).reshape(stencil.FAN, -1)
    for sample in range(len(x)):
        _pack(x[sample], plan.inputs, buffer)
        _pack_gradient(dy[sample], y[sample], relu, plan.outputs, gradients)
        stencil.apply(plan.backward, weights, buffer)
        stencil.correlate(plan.weight_gradient, buffer, sums)
        if len(dx):
            _unpack(gradients, plan.inputs, np.float32(-np.inf), dx[sample])

    dcoefficients = stencil.coefficient_sums(plan.weight_gradient, sums, len(coefficients))
    outs, ins, rows, columns = weight.shape
    at = 1
    for out, channel, mixed, column in np.ndindex(outs, ins, len(plan.row_mixing), columns):
        for row in range(rows):
            dweight[out, channel, row, column] += plan.row_mixing[mixed, row] * dcoefficients[at]
        at += 1
    for out in range(outs):
        dbias[out] = dcoefficients[at + out]


@kernel
def _coefficients(plan: Plan, weight: NDArray, bias: NDArray) -> NDArray:
    outs, ins, rows, columns = weight.shape
    mixed_rows = len(plan.row_mixing)
    coefficients = np.zeros(1 + outs * ins * mixed_rows * columns + outs + len(plan.constants), np.float32)
    at = 1
    for out, channel, mixed, column in np.ndindex(outs, ins, mixed_rows, columns):
        value = 0.0
        for row in range(rows):
            value += plan.row_mixing[mixed, row] * weight[out, channel, row, column]
        coefficients[at] = value
        at += 1
    for values in (bias, plan.constants):
        for value in values:
            coefficients[at] = value
            at += 1
    return coefficients


@kernel
def _buffer(plan: Plan, size: int) -> NDArray:
    buffer = aligned_zeros(size)
    buffer[plan.plane : 2 * plan.plane] = 1
    return buffer


# The copying loops index with unsigned numbers and constant steps, without which LLVM would not vectorise them.


@kernel
def _pack(image: NDArray, starts: NDArray, buffer: NDArray) -> None:
    rows = image.reshape(len(starts), -1)
    columns = rows.shape[1]
    for row in range(len(rows)):
        even, odd = starts[row, 0], starts[row, -1]
        if starts.shape[1] == 1:
            for column in range(columns):
                buffer[np.uintp(even + column)] = rows[row, column]
            continue
        for pair in range(columns // 2):
            buffer[np.uintp(even + pair)] = rows[row, np.uintp(2 * pair)]
            buffer[np.uintp(odd + pair)] = rows[row, np.uintp(2 * pair + 1)]
        if columns % 2:
            buffer[even + columns // 2] = rows[row, -1]


@kernel
def _unpack(buffer: NDArray, starts: NDArray, floor: np.float32, image: NDArray) -> None:
    """The reverse of `_pack`, with values raised to `floor`."""
    rows = image.reshape(len(starts), -1)
    columns = rows.shape[1]
    for row in range(len(rows)):
        even, odd = starts[row, 0], starts[row, -1]
        if starts.shape[1] == 1:
            for column in range(columns):
                value = buffer[np.uintp(even + column)]
                rows[row, column] = floor if value < floor else value
            continue
        for pair in range(columns // 2):
            rows[row, np.uintp(2 * pair)] = buffer[np.uintp(even + pair)]
            rows[row, np.uintp(2 * pair + 1)] = buffer[np.uintp(odd + pair)]
        if columns % 2:
            rows[row, -1] = buffer[even + columns // 2]


@kernel
def _pack_gradient(dy: NDArray, y: NDArray, relu: bool, starts: NDArray, buffer: NDArray) -> None:
    dy_rows, y_rows = dy.reshape(len(starts), -1), y.reshape(len(starts), -1)
    for row in range(len(starts)):
        start = starts[row, 0]
        for column in range(dy_rows.shape[1]):
            gradient = dy_rows[row, column]
            buffer[np.uintp(start + column)] = np.float32(0) if relu & (y_rows[row, column] <= 0) else gradient
