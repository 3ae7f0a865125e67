"""A chain of convolutions with their biases and ReLUs, taken a few samples at a time, which then stay in the cache."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedbeam.kernels import conv_layer, conv_weights
from fedbeam.kernels.compiling import aligned_empty, arrays, inlined, kernel
from fedbeam.kernels.conv_plan import Chain, Layer, plan_chain


def convolve(layers: tuple[Layer, ...], x: Tensor, *parameters: Tensor) -> Tensor:
    """(B, C, H, W) float32 → (B, F, ⌈H/strides⌉, ⌈W/strides⌉), with "same" padding.

    `parameters` are each layer's weight and bias in turn. Strides along the rows may be 1 or, for wider filters, 2.
    """
    if torch.is_grad_enabled():
        return _Convolutions.apply(layers, x, *parameters)
    return _output(layers, x, parameters, for_gradients=False)[0]


class _Convolutions(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layers: tuple[Layer, ...], x: Tensor, *parameters: Tensor) -> Tensor:
        y, hidden = _output(layers, x, parameters, for_gradients=True)
        ctx.layers, ends_in_relu = layers, layers[-1][2]
        ctx.save_for_backward(x, *parameters[::2], *map(torch.from_numpy, hidden), y if ends_in_relu else None)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        *saved, output = ctx.saved_tensors
        dy, x, *between, y = arrays(gradient, *saved, gradient if output is None else output)  # Only ReLU looks at y.
        weights, hidden = between[: len(ctx.layers)], between[len(ctx.layers) :]
        chain, wanted = plan_chain(ctx.layers, x.shape[1:], True), ctx.needs_input_grad[1]
        dx = np.empty_like(x if wanted else x[:0])
        sums = [np.zeros(shape, np.float32) for weight in weights for shape in (weight.shape, len(weight))]
        images, dimages = (_flat(x), *hidden, _flat(y)), (_flat(dx), *_slots(chain), _flat(dy))
        totals = np.zeros(chain.factors_shape, np.float32), tuple(sums[::2]), tuple(sums[1::2])
        _backward(chain, tuple(weights), images, dimages, totals, *_scratch(chain))
        return None, torch.from_numpy(dx) if wanted else None, *map(torch.from_numpy, sums)


def _output(
    layers: tuple[Layer, ...], inputs: Tensor, parameters: Sequence[Tensor], *, for_gradients: bool
) -> tuple[Tensor, list[NDArray]]:
    """The last layer's output and, `for_gradients`, the images between the layers."""
    given = arrays(inputs, *parameters)
    x, weights, biases = given[0], given[1::2], given[2::2]
    chain = plan_chain(layers, x.shape[1:], False)
    y = np.empty((len(x), *chain.output), np.float32)
    hidden = [aligned_empty(len(x), size) for size in chain.hidden_sizes] if for_gradients else _slots(chain)
    images, done = (_flat(x), *hidden, _flat(y)), 0
    for at, bias in enumerate(biases):
        if bias.shape != weights[at].shape[:1]:  # Kernels check no bounds.
            raise RuntimeError(f"a convolution of {len(weights[at])} filters has a bias of shape {bias.shape}")
        if for_gradients and 0 in bias.tolist():
            _forward(chain, done, at + 1, weights, biases, images, *_scratch(chain))
            _make_zeros_exact(chain, at, weights, biases, images)
            done = at + 1
    _forward(chain, done, len(layers), weights, biases, images, *_scratch(chain))
    return torch.from_numpy(y), hidden


def _make_zeros_exact(chain: Chain, at: int, weights: tuple, biases: tuple, images: tuple) -> None:
    """A zero bias puts empty street exactly on ReLU's kink, where Winograd's rounding would decide the gradient.

    So this counts the non-zero terms of each of a layer's sums, by the same convolution, and clears those with none.
    """
    weights, biases = (tuple((array != 0).astype(np.float32) for array in group) for group in (weights, biases))
    present, terms = (images[at] != 0).astype(np.float32), np.zeros_like(images[at + 1])
    _forward(chain, at, at + 1, weights, biases, (*images[:at], present, terms, *images[at + 2 :]), *_scratch(chain))
    bits = images[at + 1].view(np.int32)  # The rows' padding may hold anything, which integers multiply quietly.
    bits *= terms > 0.5


def _flat(images: NDArray) -> NDArray:
    return images.reshape(len(images), images.shape[1] * images.shape[2] * images.shape[3])


def _slots(chain: Chain) -> list[NDArray]:
    """Places for the images between layers where only the next layer reads them: two, used in turn."""
    if not chain.hidden_sizes:
        return []
    both = aligned_empty(2, chain.group * max(chain.hidden_sizes)).reshape(2, chain.group, -1)
    return [both[at % 2] for at in range(len(chain.hidden_sizes))]


def _scratch(chain: Chain) -> tuple[NDArray, NDArray]:
    """The planes' buffer, and room for each layer's factors."""
    return aligned_empty(1, chain.buffer_size)[0], np.empty(chain.factors_shape, np.float32)


@kernel
def _forward(
    chain: Chain, begin: int, end: int, weights: tuple, biases: tuple, images: tuple, buffer: NDArray, factors: NDArray
) -> None:
    """Run layers `begin` to `end`, each from its entry in `images` to the next."""
    for at in range(begin, end):
        conv_weights.to_factors(chain.plans[at], weights[at], buffer, factors[at])
    for first in range(0, len(images[0]), chain.group):
        count = min(chain.group, len(images[0]) - first)
        for at in range(begin, end):
            x, y = _some(images[at], first, count), _some(images[at + 1], first, count)
            conv_layer.forward(chain.plans[at], factors[at], biases[at], buffer, x, y)


@kernel
def _backward(
    chain: Chain, weights: tuple, images: tuple, dimages: tuple, totals: tuple, buffer: NDArray, factors: NDArray
) -> None:
    """From the last of `dimages`, fill in the other gradients; the first of them only if it has samples."""
    dfactors, dweights, dbiases = totals
    for at in range(len(weights)):
        conv_weights.to_factors(chain.plans[at], weights[at], buffer, factors[at])
    for first in range(0, len(images[0]), chain.group):
        count = min(chain.group, len(images[0]) - first)
        for at in range(len(weights) - 1, -1, -1):
            values = _some(images[at], first, count), _some(images[at + 1], first, count)
            gradients = _some(dimages[at], first, count), _some(dimages[at + 1], first, count)
            sums, needed_next = (dfactors[at], dbiases[at]), _some(images[max(at - 1, 0)], first, count)
            conv_layer.backward(chain.plans[at], factors[at], buffer, values, gradients, sums, needed_next)
    for at in range(len(weights)):
        conv_weights.from_factors(chain.plans[at], dfactors[at], buffer, dweights[at])


@inlined
def _some(images: NDArray, first: int, count: int) -> NDArray:
    """Samples from `first` on, or the slot that stands in for them."""
    start = first if first < len(images) else 0
    return images[start : start + count]
