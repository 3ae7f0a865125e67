"""What travels between server and vehicles, and its size.

Both sides compute on one flat float32 vector. A dense model travels as Flower's usual named arrays. Under a mask
only the surviving values travel, and the mask itself as packed bits.
"""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import accumulate
from typing import Self, cast

import numpy as np
from flwr.app import Array, ArrayRecord, RecordDict
from numpy.typing import NDArray

Vector = NDArray[np.float32]
Mask = NDArray[np.bool_]

# The records of a message. The first three names, and the keys below, are those of Flower's own strategies.
ARRAYS, CONFIG, METRICS, MASK, CONTROL = "arrays", "config", "metrics", "mask", "control"
ROUND, EXAMPLES, PROXIMAL_MU = "server-round", "num-examples", "proximal-mu"
SURVIVORS, ACCEPTED_ROUND = "surviving-values", "accepted-round"


class Layout:
    """Where each named array of a model lies in its vector."""

    def __init__(self, arrays: Mapping[str, NDArray] | ArrayRecord) -> None:
        self.shapes = {name: tuple(array.shape) for name, array in arrays.items()}
        self.dtypes = {name: np.dtype(array.dtype) for name, array in arrays.items()}
        bounds = [0, *accumulate(map(math.prod, self.shapes.values()))]
        self.spans = dict(zip(self.shapes, map(slice, bounds, bounds[1:]), strict=True))
        self.size = bounds[-1]

    def view(self, vector: NDArray, name: str) -> NDArray:
        return vector[self.spans[name]].reshape(self.shapes[name])

    def where(self, chosen: Callable[[str], bool]) -> Mask:
        """True for the values of the arrays whose names are chosen."""
        return np.repeat(
            [chosen(name) for name in self.spans], [span.stop - span.start for span in self.spans.values()]
        )

    def pack(self, vector: Vector, mask: Mask | None = None) -> ArrayRecord:
        if mask is not None:
            return record({SURVIVORS: vector[mask]})
        return record({name: _as_type(self.view(vector, name), dtype) for name, dtype in self.dtypes.items()})

    def unpack(self, packed: ArrayRecord, mask: Mask | None = None) -> Vector:
        if mask is None:
            return np.concatenate([values(packed[name]) for name in self.spans], dtype=np.float32)
        vector = np.zeros(self.size, np.float32)
        vector[mask] = values(packed[SURVIVORS])
        return vector

    def unpack_mask(self, packed: ArrayRecord) -> Mask:
        return np.unpackbits(values(packed[MASK]), count=self.size).view(np.bool_)


def pack_mask(mask: Mask) -> ArrayRecord:
    return record({MASK: np.packbits(mask)})


def examples(content: RecordDict) -> int:
    """The samples that a reply says it was trained on."""
    return cast(int, content[METRICS][EXAMPLES])


def array_records(content: RecordDict) -> dict[str, ArrayRecord]:
    """As Flower's property of this name, which is slow because its result can be written to."""
    return {name: packed for name, packed in content.items() if isinstance(packed, ArrayRecord)}


def size_in_bytes(content: RecordDict) -> int:
    """The bytes of all values and masks in a message, without the headers that frame them."""
    arrays = (array for packed in array_records(content).values() for array in packed.values())
    return sum(math.prod(array.shape) * np.dtype(array.dtype).itemsize for array in arrays)


def record(arrays: Mapping[str, NDArray]) -> ArrayRecord:
    """The record that Flower would build, byte for byte, without formatting every .npy header anew."""
    packed = ArrayRecord()
    for name, array in arrays.items():
        blank = _Blank.of(array.dtype, array.shape)
        packed[name] = Array(blank.dtype, array.shape, blank.stype, blank.header + array.tobytes())
    return packed


def values(array: Array) -> NDArray:
    """`array.numpy().ravel()`, read-only. Parsing .npy headers would cost more than a small client's training."""
    header = _Blank.of(array.dtype, tuple(array.shape)).header
    if not array.data.startswith(header):
        return array.numpy().ravel()
    return np.frombuffer(array.data, array.dtype, offset=len(header))


class _Blank:
    """What all of Flower's arrays of one type and shape have in common."""

    def __init__(self, zeros: NDArray) -> None:
        array = Array(zeros)
        self.dtype, self.stype, self.header = array.dtype, array.stype, array.data[: len(array.data) - zeros.nbytes]

    @classmethod
    @lru_cache(maxsize=4096)
    def of(cls, dtype: np.dtype | str, shape: tuple[int, ...]) -> Self:
        return cls(np.zeros(shape, dtype))


def _as_type(array: NDArray, dtype: np.dtype) -> NDArray:
    return np.asarray(array if dtype.kind == "f" else np.rint(array), dtype)
