"""How kernels are compiled and called. They allocate nothing, so they need no reference counts, which are slow."""

from functools import partial

import numpy as np
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from fedbeam.caching import compiler

_SOURCES = "kernels/*.py"
_compiler = partial(
    compiler, _SOURCES, error_model="numpy", fastmath={"contract", "reassoc"}, no_cfunc_wrapper=True, _nrt=False
)
kernel = _compiler(nogil=True)
"""For calls from Python. It may fuse and reorder sums, but must hide no NaN or infinity."""
inner = _compiler(no_cpython_wrapper=True)
"""For calls from kernels only, which saves compiling the way in from Python."""
inlined = njit(inline="always")


def arrays(*tensors: Tensor) -> tuple[NDArray, ...]:
    """Contiguous arrays, which share the tensors' memory where they can. Gradients must be off."""
    return tuple([tensor.contiguous().numpy() for tensor in tensors])


def flat_cells(images: NDArray) -> NDArray:
    """(B, C, H, W) → (B, C, H·W)"""
    return images.reshape(*images.shape[:2], -1)


@compiler(_SOURCES)
def aligned_empty(rows: int, columns: int) -> NDArray[np.float32]:
    """An array that begins on a cache line, because a load that straddles two lines costs double."""
    spare = np.empty(rows * columns + 16, np.float32)
    start = np.intp(-spare.ctypes.data % 64) // 4
    return spare[start : start + rows * columns].reshape(rows, columns)
