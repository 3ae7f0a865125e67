"""NumPy archives, read a block of rows at a time: s008's voxels take 448 MB whole and 90 MB as columns."""

import math
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fedbeam.data.readers.guards import admit, reading
from fedbeam.errors import InputError

BLOCK_BYTES = 2**20
"""Small enough for a block to stay in the CPU's cache while it is converted."""


def keys(path: Path) -> set[str]:
    with reading(path, "an .npz file"), ZipFile(path) as archive:
        for member in archive.infolist():
            archive.open(member).close()  # this compares a name's two copies, so that damage cannot hide an array
        return {name.removesuffix(".npy") for name in archive.namelist()}


def blocks(path: Path, key: str) -> Iterator[NDArray]:
    """The rows of the array `key`, in order."""
    name = f"{key} in {path}"
    with reading(path, "an .npz file"), ZipFile(path) as archive:
        if f"{key}.npy" not in archive.namelist():
            raise InputError(f"{path} has no array named {key}; it holds {', '.join(sorted(keys(path))) or 'nothing'}")
        with archive.open(f"{key}.npy") as member:
            read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
            shape, column_major, dtype = read_header(member)
            admit(name, shape, dtype, streamed=not column_major)
            row_bytes = math.prod(shape[1:]) * dtype.itemsize
            admit(f"each row of {name}", (1, *shape[1:]), dtype)
            if member.tell() + shape[0] * row_bytes != archive.getinfo(member.name).file_size:
                raise InputError(f"{name} is damaged: its size doesn't fit its shape {shape}")
            step = max(1, BLOCK_BYTES // row_bytes)
            if column_major:  # such a file scatters each row from end to end
                whole = np.frombuffer(member.read(), dtype).reshape(shape, order="F")
                yield from np.split(whole, range(step, len(whole), step))
            else:
                while data := member.read(step * row_bytes):
                    yield np.frombuffer(data, dtype).reshape(-1, *shape[1:])
