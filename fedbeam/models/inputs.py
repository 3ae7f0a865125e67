"""What networks see of a sample.

A model is any `nn.Module` that maps a batch of float32 inputs to (B, beams) scores. It gets the paper's inputs,
unless it has a method `inputs(samples)` that returns arrays of its own, one row a sample, in any compact dtype.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedbeam.data import lidar
from fedbeam.data.samples import Samples
from fedbeam.errors import InputError
from fedbeam.site import ROSSLYN, VoxelGrid


def inputs_for(model: nn.Module, samples: Samples) -> tuple[Tensor, ...]:
    """The model's inputs for all `samples`, on its device."""
    arrays = getattr(model, "inputs", paper_inputs)(samples)
    if not isinstance(arrays, tuple | list) or any(len(array) != len(samples) for array in arrays):
        raise InputError("a model's inputs(samples) must return a tuple of arrays, each with a row for every sample")
    device = next(model.parameters(), torch.empty(0)).device
    return tuple(torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device) for array in arrays)


def batch(inputs: tuple[Tensor, ...], rows: Tensor | slice) -> list[Tensor]:
    return [(tensor[rows] if isinstance(rows, slice) else tensor.index_select(0, rows)).float() for tensor in inputs]


def paper_inputs(samples: Samples) -> tuple[NDArray, ...]:
    """The top view (N, 1, X, Y), with its codes −2…1 unscaled, and the standardised position (N, 2)."""
    view = lidar.top_view(samples.site, samples.require("lidar", "this model"), samples.position)
    centre, spread = position_scale(samples.site.grid)
    return view[:, None], ((samples.position[:, :2] - centre) / spread).astype(np.float32)


def position_scale(grid: VoxelGrid) -> tuple[NDArray, NDArray]:
    """The mean and standard deviation of (x, y): the authors' own for Rosslyn, else those of the grid's area."""
    if grid == ROSSLYN.grid:
        return np.array([757.8, 555.4]), np.array([4.5, 68.0])
    extent = np.multiply(grid.shape, grid.cell)[:2]
    return grid.origin[:2] + extent / 2, extent / np.sqrt(12)
