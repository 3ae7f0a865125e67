"""The two earlier networks that the paper compares itself with (Table III)."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedbeam.data import lidar
from fedbeam.data.samples import Samples
from fedbeam.models.fused import Fused
from fedbeam.models.layers import Conv, dense
from fedbeam.models.paper import FILTERS, STRIDES, squeezed_cells
from fedbeam.site import Site


class MashhadiNet(nn.Module):
    """Mashhadi et al., "Federated mmWave Beam Selection Utilizing LIDAR Data" (2021): 7,462 parameters."""

    hidden_layers = (("head.0", "head.2"),)

    def __init__(self, site: Site) -> None:
        super().__init__()
        channels = (1, *[FILTERS] * len(STRIDES), 1)
        self.convs = Fused()
        for ins, outs, stride in zip(channels[:-1], channels[1:], (*STRIDES, (1, 2)), strict=True):
            self.convs.extend([Conv(ins, outs, 3, stride, relu=False), nn.BatchNorm2d(outs), nn.PReLU(outs)])
        self.head = nn.Sequential(dense(squeezed_cells(site), 16), nn.ReLU(), dense(16, site.arrays.beams))

    def forward(self, top_view: Tensor, position: Tensor) -> Tensor:
        """(B, 1, X, Y) → (B, beams) logits. It knows the position only from the vehicle's marker."""
        return self.head(self.convs(top_view).flatten(1))


class KlautauNet(nn.Module):
    """Klautau et al., "LIDAR Data for Deep Learning-Based mmWave Beam-Selection" (2019): 403,677 parameters."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        rows, columns, levels = site.grid.shape
        self.convs = Fused(
            *(Conv(levels, 10, 13), Conv(10, 30, 11), Conv(30, 25, 9), nn.MaxPool2d((2, 1)), nn.Dropout(0.3)),
            *(Conv(25, 20, 7), nn.MaxPool2d((1, 2)), Conv(20, 15, 5), nn.Dropout(0.3)),
            *(Conv(15, 10, 3), Conv(10, 1, 1)),
        )
        self.head = dense(rows // 2 * (columns // 2), site.arrays.beams)

    def inputs(self, samples: Samples) -> tuple[NDArray, ...]:
        """The voxel codes, with the height levels as channels: (N, Z, X, Y)."""
        columns = samples.require("lidar", "this model")
        rows, across, levels = samples.site.grid.shape
        voxels = np.empty((len(samples), levels, rows, across), np.int8)
        for start in range(0, len(samples), 256):  # Unpacking bits takes several times the result's memory.
            part = slice(start, start + 256)
            voxels[part] = np.moveaxis(lidar.voxels(samples.site, columns[part], samples.position[part]), -1, 1)
        return (voxels,)

    def forward(self, voxels: Tensor) -> Tensor:
        return self.head(torch.flatten(self.convs(voxels), 1))
