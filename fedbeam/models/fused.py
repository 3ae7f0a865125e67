"""A row of ordinary layers, several of which a kernel may take at once."""

from itertools import takewhile
from typing import Any

from torch import Tensor, nn

from fedbeam.kernels.normalization import normalized_prelu
from fedbeam.models.layers import Conv, Tuned, in_one_pass


class Fused(Tuned, nn.Sequential):
    """One kernel takes each run of `Conv`s, and another each BatchNorm2d with the PReLU after it."""

    def forward(self, x: Tensor) -> Tensor:
        waiting: list[Any] = list(self)
        while waiting:
            x, taken = self._through_first(waiting, x)
            del waiting[:taken]
        return x

    def _through_first(self, layers: list[Any], x: Tensor) -> tuple[Tensor, int]:
        """`x` after as many of `layers` as go together, and their number."""
        convs = list(takewhile(lambda layer: _is_plain(layer, Conv) and layer.suits_kernel, layers))
        if convs and self.takes_kernel(x, convs[0].weight):
            return in_one_pass(convs, x), len(convs)
        if _is_norm_and_prelu(layers[:2], x) and self.takes_kernel(x, layers[0].weight):
            return normalized_prelu(x, layers[0], layers[1].weight), 2
        return layers[0](x), 1


def _is_plain(module: nn.Module, kind: type) -> bool:
    """Whether a kernel may do the module's work without calling it."""
    hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    return type(module) is kind and not hooks


def _is_norm_and_prelu(pair: list[Any], x: Tensor) -> bool:
    if len(pair) < 2 or not all(map(_is_plain, pair, (nn.BatchNorm2d, nn.PReLU))):
        return False
    norm, prelu = pair
    usual = norm.affine and norm.track_running_stats and norm.momentum is not None
    return usual and x.numel() > x.shape[1] == norm.num_features == prelu.num_parameters  # Kernels check no bounds.
