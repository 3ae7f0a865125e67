"""The Keras weight files that the paper's authors published."""

from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from fedbeam import beams
from fedbeam.errors import InputError
from fedbeam.models.architecture import Attention
from fedbeam.site import ROSSLYN

BLOCK = {0: (), 2: ("g", "out"), 4: ("theta", "phi", "g", "out")}
"""The non-local block's 1×1 convolutions, by how many a file has."""
DENSE = ("embed", "head.0", "head.2", "head.4", "head.6")


def read_keras(path: Path) -> tuple[Attention, dict[str, NDArray]]:
    """A file's kind of attention and its weights, under PaperNet's names and in our beam order."""
    try:
        with h5py.File(path) as file:
            return _translate(file)
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not one of the paper's Keras weight files ({error})") from error


def _translate(file: h5py.File) -> tuple[Attention, dict[str, NDArray]]:
    convs, denses = _layers(file, "conv2d"), _layers(file, "dense")
    block = BLOCK[len(convs) - 6]
    names = [*(f"convs.{i}" for i in range(5)), *(f"attention.{name}" for name in block), "squeeze", *DENSE]
    weights = {}
    for name, layer in zip(names, convs + denses, strict=True):
        kernel = layer["kernel:0"][()]
        if name.startswith("attention"):
            weights[name] = kernel[0, 0].T
            continue
        bias = layer["bias:0"][()]
        if name == DENSE[-1]:
            kernel, bias = beams.from_rx_major(ROSSLYN.arrays, kernel), beams.from_rx_major(ROSSLYN.arrays, bias)
        weights[f"{name}.weight"] = kernel.T if kernel.ndim == 2 else kernel.transpose(3, 2, 0, 1)
        weights[f"{name}.bias"] = bias

    # Embedded and dot attention have the same weights, but only the first pools.
    pools = any(name.startswith("max_pooling1d") for name in file)
    attention: Attention = "none" if not block else "gaussian" if len(block) == 2 else "embedded" if pools else "dot"
    return attention, {name: np.ascontiguousarray(array, np.float32) for name, array in weights.items()}


def _layers(file: h5py.File, kind: str) -> list[h5py.Group]:
    """The layers of one kind in the order of their making. Keras names them conv2d, conv2d_1, conv2d_2 …"""
    names = [name for name in file if name.partition("_")[0] == kind]
    return [file[name][name] for name in sorted(names, key=lambda name: int(name.partition("_")[2] or 0))]
