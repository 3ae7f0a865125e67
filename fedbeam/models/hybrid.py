"""Networks that weigh the paths that physics offers, and so have little left to learn."""

import math

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from fedbeam.data.samples import Samples
from fedbeam.models import surroundings
from fedbeam.models.features import FEATURES, path_inputs
from fedbeam.site import Site

WIDTH, FREE_WIDTH = 48, 24
FLOOR = 1e-20


class HybridNet(nn.Module):
    """A mixture over candidate paths k: score(t, r) = log(Σₖ wₖ·Tₖ(t)·Rₖ(r) + u(t)·v(r)).

    One network, shared by all paths, gives each its weight w and the widths of its lobes T and R. A second gives the
    free terms u and v from the direct path's features, for what the candidates miss. They can only add to a beam,
    so a client that never sees a beam win cannot learn to veto it.
    """

    hidden_layers = (("paths.0", "paths.2"), ("paths.2", "paths.4"), ("free.0", "free.2"))

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.elements = [site.arrays.tx, site.arrays.rx]
        self.paths = nn.Sequential(
            nn.Linear(FEATURES, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 5)
        )
        self.free = nn.Sequential(nn.Linear(FEATURES, FREE_WIDTH), nn.ReLU(), nn.Linear(FREE_WIDTH, sum(self.elements)))
        with torch.no_grad():  # Lobes start narrow and a little steeper than the arrays' own; the free terms, faint.
            self.free.get_parameter("2.bias").sub_(3.5)
            self.paths.get_parameter("4.bias").copy_(torch.tensor([0, -2, 1.5, -2, 1.5]))

    def inputs(self, samples: Samples) -> tuple[NDArray, ...]:
        """Each candidate path's features, fractional beams and absent flag, from the position and the scan."""
        return path_inputs(samples, surroundings.scanned)

    def forward(self, features: Tensor, pointing: Tensor, absent: Tensor) -> Tensor:
        """(B, paths, features), (B, paths, 2) fractional beams and (B, paths) flags → (B, beams) logits"""
        weight, shape = self.paths(features).split([1, 4], dim=2)
        weight = (weight - 1e4 * absent[..., None]).softmax(dim=1)
        tx_blur, tx_power, rx_blur, rx_power = functional.softplus(shape).split(1, dim=2)
        tx = lobe(pointing[..., :1], self.elements[0], tx_blur, tx_power)
        rx = lobe(pointing[..., 1:], self.elements[1], rx_blur, rx_power)
        free_tx, free_rx = functional.softplus(self.free(features[:, :1])).split(self.elements, dim=2)
        tx, rx = torch.cat([tx, free_tx], dim=1), torch.cat([rx * weight, free_rx], dim=1)
        return (torch.bmm(tx.transpose(1, 2), rx).flatten(1) + FLOOR).log()


class PositionNet(HybridNet):
    """The same without LIDAR: it guesses where other vehicles' sides are, and learns how often paths are blocked."""

    def inputs(self, samples: Samples) -> tuple[NDArray, ...]:
        return path_inputs(samples, surroundings.guessed)


def lobe(centre: Tensor, elements: int, blur: Tensor, power: Tensor) -> Tensor:
    """Shares (..., N) of an array's beams m, in proportion to (d² + blur)^−power, with d = N/π·sin(π(m − centre)/N).

    With no blur and a power of 1, these are the shares of its power that a ray along `centre` gives to DFT beams.
    """
    step = math.pi / elements
    distance = torch.sin((torch.arange(elements, device=centre.device) - centre) * step) / step
    return ((distance.square() + 1e-4 + blur).log() * -power).softmax(dim=-1)
