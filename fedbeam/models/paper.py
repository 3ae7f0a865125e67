"""The network of Zecchin et al. (2021), as in their released code."""

import math

import torch
from torch import Tensor, nn

from fedbeam.models.architecture import Attention
from fedbeam.models.fused import Fused
from fedbeam.models.layers import Conv, NonLocal, dense
from fedbeam.site import Site

FILTERS = 5
STRIDES = ((1, 1), (1, 1), (2, 2), (1, 1), (2, 2))
LIDAR_FEATURES = 16


def squeezed_cells(site: Site) -> int:
    """The cells left of the grid after the strides, which come to 4 across the street and 8 along it."""
    return math.ceil(site.grid.shape[0] / 4) * math.ceil(site.grid.shape[1] / 8)


class PaperNet(nn.Module):
    """30,928 parameters on Rosslyn's grid, with embedded attention and hidden layers of `width` 64."""

    hidden_layers = (("embed", "head.0"), ("head.0", "head.2"), ("head.2", "head.4"), ("head.4", "head.6"))

    def __init__(self, site: Site, attention: Attention = "embedded", width: int = 64) -> None:
        super().__init__()
        self.convs = Fused(*(Conv(FILTERS if i else 1, FILTERS, 5, stride) for i, stride in enumerate(STRIDES)))
        self.attention = nn.Identity() if attention == "none" else NonLocal(FILTERS, 2, attention)
        self.squeeze = Conv(FILTERS, 1, 3, (1, 2))
        self.embed = dense(squeezed_cells(site), LIDAR_FEATURES)
        self.head = nn.Sequential(
            *(dense(LIDAR_FEATURES + 2, width), nn.ReLU()),
            *(dense(width, width), nn.ReLU()),
            *(dense(width, width), nn.ReLU()),
            dense(width, site.arrays.beams),
        )

    def forward(self, top_view: Tensor, position: Tensor) -> Tensor:
        """(B, 1, X, Y) and (B, 2) → (B, beams) logits"""
        features = self.embed(self.squeeze(self.attention(self.convs(top_view))).flatten(1)).relu()
        return self.head(torch.cat([features, position], dim=1))
