"""Ordinary modules that run on the tuned kernels where they can, and on PyTorch's own operators elsewhere."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedbeam.kernels.attending import VALUES
from fedbeam.kernels.attention import non_local
from fedbeam.kernels.conv import convolve
from fedbeam.kernels.conv_plan import Layer, Pair, same_padding


class Tuned(nn.Module):
    """A module with two implementations of the same mathematics."""

    use_kernels = True

    def takes_kernel(self, image: Tensor, weight: Tensor) -> bool:
        suits = image.ndim == 4 and image.numel() > 0 and image.dtype == weight.dtype == torch.float32
        return self.use_kernels and suits and image.is_cpu


def has_kernels(model: nn.Module) -> bool:
    return any(isinstance(module, Tuned) for module in model.modules())


@contextmanager
def pytorch_operators(model: nn.Module) -> Iterator[None]:
    """Run `model` without the kernels, as tracing, export and second derivatives need."""
    tuned = [module for module in model.modules() if isinstance(module, Tuned) and module.use_kernels]
    for module in tuned:
        module.use_kernels = False
    try:
        yield
    finally:
        for module in tuned:
            module.use_kernels = True


class Conv(Tuned):
    """A square convolution with TensorFlow's "same" padding, a bias and, by default, ReLU. Starts He-uniform."""

    def __init__(self, channels: int, filters: int, size: int, stride: Pair = (1, 1), *, relu: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.kaiming_uniform_(torch.empty(filters, channels, size, size)))
        self.bias = nn.Parameter(torch.zeros(filters))
        self.size, self.stride, self.relu = size, stride, relu

    @property
    def suits_kernel(self) -> bool:
        return self.use_kernels and self.stride[1] <= min(2, self.size)

    def forward(self, x: Tensor) -> Tensor:
        """(B, channels, H, W) → (B, filters, ⌈H/stride⌉, ⌈W/stride⌉)"""
        if self.suits_kernel and self.takes_kernel(x, self.weight):
            return in_one_pass([self], x)
        (top, bottom), (left, right) = (same_padding(x.shape[2 + i], self.size, self.stride[i]) for i in (0, 1))
        if (top, left) != (bottom, right):
            x = functional.pad(x, (0, right - left, 0, bottom - top))
        y = functional.conv2d(x, self.weight, self.bias, self.stride, (top, left))
        return y.relu() if self.relu else y

    def extra_repr(self) -> str:
        filters, channels, *_ = self.weight.shape
        return f"{channels}, {filters}, size={self.size}, stride={self.stride}, relu={self.relu}"


def in_one_pass(convs: list[Conv], x: Tensor) -> Tensor:
    layers: list[Layer] = []
    parameters: list[Tensor] = []
    for conv in convs:
        weight = conv.weight
        layers.append((weight.shape, conv.stride, conv.relu))
        parameters += weight, conv.bias
    return convolve(tuple(layers), x, *parameters)


class NonLocal(Tuned):
    """The paper's Eq. 9 over all positions of a feature map: y = x + out · (g·x) · Pᵀ.

    embedded   P = softmax((θ·x)ᵀ · (φ·x)), with φ·x and g·x max-pooled over pairs of positions
    gaussian   P = softmax(xᵀ · x)
    dot        P = (θ·x)ᵀ · (φ·x) / positions
    """

    theta: Tensor
    phi: Tensor

    def __init__(self, channels: int, inner: int, kind: Literal["embedded", "gaussian", "dot"]) -> None:
        super().__init__()

        def he_normal(rows: int, columns: int) -> nn.Parameter:
            return nn.Parameter(nn.init.kaiming_normal_(torch.empty(rows, columns)))

        for name in ("theta", "phi"):
            if kind == "gaussian":
                self.register_buffer(name, torch.eye(channels), persistent=False)
            else:
                self.register_parameter(name, he_normal(inner, channels))
        self.g, self.out = he_normal(inner, channels), he_normal(channels, inner)
        self.kind, self.pool = kind, 2 if kind == "embedded" else 1

    def forward(self, image: Tensor) -> Tensor:
        """(B, channels, H, W) → the same shape"""
        if self.takes_kernel(image, self.g) and len(self.g) == VALUES and image.shape[2:].numel() >= self.pool:
            return non_local(image, self.theta, self.phi, self.g, self.out, self.pool, self.kind != "dot")
        x = image.flatten(2)
        if self.kind == "dot":
            # With no softmax the product can be regrouped around the small matrix x·xᵀ.
            mixing = self.out @ self.g @ (x @ x.mT) @ (self.phi.T @ self.theta / x.shape[2])
            return torch.baddbmm(x, mixing, x).view_as(image)
        keys, values = (functional.max_pool1d(matrix @ x, self.pool) for matrix in (self.phi, self.g))
        weights = torch.softmax((self.theta @ x).mT @ keys, dim=-1)
        return image + (self.out @ (values @ weights.mT)).view_as(image)

    def extra_repr(self) -> str:
        return self.kind


def dense(inputs: int, outputs: int) -> nn.Linear:
    """A linear layer that starts as Keras's do: Glorot-uniform weights, zero biases."""
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
