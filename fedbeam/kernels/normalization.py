"""BatchNorm and the PReLU after it as one operator, which reads the images twice and stores nothing between."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedbeam.kernels.compiling import arrays, flat_cells, inner, kernel


def normalized_prelu(x: Tensor, norm: nn.BatchNorm2d, slope: Tensor) -> Tensor:
    """prelu(norm(x), slope) for float32 x (B, C, H, W), where `norm` has PyTorch's default options."""
    if norm.training:
        norm.get_buffer("num_batches_tracked").add_(1)
    return _NormalizedPrelu.apply(x, norm.weight, norm.bias, slope, norm)


class _NormalizedPrelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, slope: Tensor, norm: Any) -> Tensor:
        given = arrays(images, weight, bias, slope, norm.running_mean, norm.running_var)
        x, y = flat_cells(given[0]), np.empty_like(given[0])
        ctx.training, ctx.moments = norm.training, np.empty((x.shape[1], 2), np.float32)
        _forward(x, given[1:4], given[4:], norm.training, norm.momentum, norm.eps, ctx.moments, flat_cells(y))
        ctx.save_for_backward(images, weight, bias, slope)
        return torch.from_numpy(y)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        given = arrays(gradient, *ctx.saved_tensors)
        dx, dparameters = np.empty_like(given[0]), np.empty((3, len(ctx.moments)), np.float32)
        dy, x = map(flat_cells, given[:2])
        _backward(x, given[2:], ctx.training, ctx.moments, dy, flat_cells(dx), dparameters)
        return *map(torch.from_numpy, (dx, *dparameters)), None


@kernel
def _forward(
    x: NDArray,
    parameters: tuple,
    running: tuple,
    training: bool,
    momentum: float,
    epsilon: float,
    moments: NDArray,
    y: NDArray,
) -> None:
    """It leaves each channel's mean and 1/σ in `moments`."""
    (weight, bias, slope), (running_mean, running_variance) = parameters, running
    for c in range(x.shape[1]):
        mean, variance, count = running_mean[c], running_variance[c], len(x) * x.shape[2]
        if training:
            mean, variance = _mean_and_variance(x, c)
            running_mean[c] += momentum * (mean - running_mean[c])
            running_variance[c] += momentum * (variance * count / (count - 1) - running_variance[c])
        moments[c, 0], moments[c, 1] = mean, 1 / np.sqrt(variance + epsilon)
        centre, scale, shift, leak = moments[c, 0], moments[c, 1] * weight[c], bias[c], slope[c]
        for sample in range(len(x)):
            for cell in range(x.shape[2]):
                z = (x[sample, c, cell] - centre) * scale + shift
                y[sample, c, cell] = z if z > 0 else z * leak


@kernel
def _backward(
    x: NDArray, parameters: tuple, training: bool, moments: NDArray, dy: NDArray, dx: NDArray, dparameters: NDArray
) -> None:
    """With z = γ·x̂ + β: dx = γ/σ · (dz − mean(dz) − x̂ · mean(dz·x̂)). The means come from batch statistics."""
    weight, bias, slope = parameters
    for c in range(x.shape[1]):
        centre, scale, shift, leak = moments[c, 0], moments[c, 1] * weight[c], bias[c], slope[c]
        dweight = dbias = dslope = 0.0
        for sample in range(len(x)):
            along = plain = leaked = np.float32(0)
            for cell in range(x.shape[2]):
                offset, gradient = x[sample, c, cell] - centre, dy[sample, c, cell]
                z = offset * scale + shift
                dz = gradient if z > 0 else gradient * leak
                along += dz * offset
                plain += dz
                leaked += np.float32(0) if z > 0 else gradient * z
            dweight += float(along * moments[c, 1])
            dbias += float(plain)
            dslope += float(leaked)
        dparameters[0, c], dparameters[1, c], dparameters[2, c] = dweight, dbias, dslope
        level = tilt = np.float32(0)
        if training:
            count = len(x) * x.shape[2]
            level, tilt = np.float32(dbias / count), np.float32(dweight / count * moments[c, 1])
        for sample in range(len(x)):
            for cell in range(x.shape[2]):
                offset, gradient = x[sample, c, cell] - centre, dy[sample, c, cell]
                dz = gradient if offset * scale + shift > 0 else gradient * leak
                dx[sample, c, cell] = (dz - level - offset * tilt) * scale


@inner
def _mean_and_variance(x: NDArray, c: int) -> tuple[float, float]:
    """One channel's. Sums are taken about each image's own mean, since float32 would lose a small variance."""
    means = squared_means = squares = 0.0
    for sample in range(len(x)):
        total = spread = np.float32(0)
        for cell in range(x.shape[2]):
            total += x[sample, c, cell]
        rough = np.float32(total / x.shape[2])
        for cell in range(x.shape[2]):
            offset = x[sample, c, cell] - rough
            spread += offset * offset
        means += float(rough)
        squared_means += float(np.float64(rough) ** 2)
        squares += float(spread)
    mean = means / len(x)
    return mean, squares / (len(x) * x.shape[2]) + max(squared_means / len(x) - mean * mean, 0)
