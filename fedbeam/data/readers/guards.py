"""What every reader refuses: damaged files, and arrays that are too large or hold no numbers."""

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from fedbeam.cores import available_memory
from fedbeam.errors import InputError

MAX_DECLARED_BYTES = 256 * 2**30
"""The most that one array may declare: about 600 times the voxels of s008."""

# How zipfile, NumPy, h5py and pypcd4 say that they cannot make sense of a file.
DAMAGE = (
    OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError, SyntaxError,
    BadZipFile, TokenError, zlib.error, struct.error,
)  # fmt: skip


@contextmanager
def reading(path: Path | str, kind: str, *complaints: type[Exception]) -> Iterator[None]:
    """Turn a library's complaint about the file at `path` into one sentence."""
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except DAMAGE + complaints as error:
        reason = str(error).strip().partition("\n")[0][:120]
        raise InputError(f"{path} is damaged, or is not {kind} ({reason})") from error


def admit(name: str, shape: tuple[int, ...], dtype: np.dtype, *, streamed: bool = False) -> None:
    """Judge an array by its header, before any of it is decompressed. Only a `streamed` one may exceed memory."""
    if dtype.hasobject:
        raise InputError(f"{name} holds pickled objects, which fedbeam never loads; save plain numeric arrays")
    if dtype.kind not in "biufc":
        raise InputError(f"{name} holds {dtype} values, not numbers")
    size = math.prod(shape) * dtype.itemsize
    if size > MAX_DECLARED_BYTES:
        raise InputError(f"{name} declares {size / 2**30:,.0f} GiB; the limit is {MAX_DECLARED_BYTES // 2**30} GiB")
    if not streamed and size > available_memory():
        raise InputError(f"{name} declares {size / 2**30:,.0f} GiB, more than this machine's memory")
    if not shape or not size:
        raise InputError(f"{name} has no rows")


def read_dataset(name: str, dataset: Any) -> NDArray:
    """An HDF5 dataset, whole."""
    admit(name, dataset.shape, dataset.dtype)
    return dataset[()]
