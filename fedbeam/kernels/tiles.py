"""Winograd's transforms between an image's rows and planes, compiled for each filter size and stride.

The matrices are known at compile time, so each becomes straight-line code on registers, with no work for its zeros.
A stride along the rows is handled here too: even and odd columns go to planes of their own.
"""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, typeof_impl, unbox
from numpy.typing import NDArray

from fedbeam.kernels.vector import FLOAT, LANES, shuffle
from fedbeam.kernels.winograd import TILE, transforms

DUMP, ONES, BLANK, FIRST_FREE = 0, 2, 3, 5
"""The buffer's first planes: two that take unwanted results, one of ones and two of zeros."""


class Tiling(types.Dummy):
    """One side of a convolution: its inputs (transform B) or its outputs (A). As a value, it is its own Numba type."""

    def __init__(self, side: str, size: int, stride: tuple[int, int]) -> None:
        super().__init__(f"Tiling({side}, {size}, {stride})")
        self.side, self.size, self.stride = side, size, stride
        self.down, self.across = (TILE * stride[0], stride[1]) if side == "inputs" else (TILE, 1)

    @property
    def _numba_type_(self) -> "Tiling":
        return self

    def factors(self) -> list:
        """Matrices that take a tile's rows to its points, applied in this order."""
        matrices = transforms(self.size, self.stride[0])
        return [getattr(matrices, self.side), matrices.butterflies]


register_model(Tiling)(models.OpaqueModel)
typeof_impl.register(Tiling)(lambda value, context: value)
unbox(Tiling)(lambda kind, value, unboxer: NativeValue(unboxer.context.get_dummy_value()))


class _Tile:
    """Emits the code for `LANES` cells of one tile, from the arguments with which both intrinsics begin."""

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        self._builder, self._across = builder, signature.args[0].across
        self.array = lambda index: context.make_array(signature.args[index])(context, builder, arguments[index])
        self._row, self._column, self._cell, self._plane_size = cgutils.unpack_tuple(builder, arguments[1])
        self._height, self._width = cgutils.unpack_tuple(builder, self.array(2).shape)
        self.zeros = ir.VectorType(FLOAT, LANES * self._across)(None)

    def row(self, image: Any, index: int, instead: int) -> ir.Value:
        """A pointer into a row of the tile, or into the plane `instead` if the row is outside the image."""
        builder, number = self._builder, self._builder.add(self._row, self._row.type(index))
        own = builder.gep(image.data, [builder.mul(number, self._width)])
        other = builder.gep(self.array(3).data, [builder.mul(self._plane_size, number.type(instead))])
        start = builder.select(builder.icmp_unsigned("<", number, self._height), own, other)
        column = builder.mul(self._column, number.type(self._across))
        return builder.bitcast(builder.gep(start, [column]), self.zeros.type.as_pointer())

    def plane(self, point: int, parity: int) -> ir.Value:
        builder, index = self._builder, self._cell.type(point * self._across + parity)
        element = builder.gep(self.array(3).data, [builder.add(self._cell, builder.mul(self._plane_size, index))])
        return builder.bitcast(element, ir.VectorType(FLOAT, LANES).as_pointer())

    def multiply(self, matrix: NDArray, vectors: list[ir.Value]) -> list[ir.Value]:
        def term(weight: float, vector: ir.Value) -> ir.Value:
            return self._builder.fmul(vector, vector.type([float(weight)] * vector.type.count), flags=["contract"])

        def add(left: ir.Value, right: ir.Value) -> ir.Value:
            return self._builder.fadd(left, right, flags=["contract"])

        sums = ([term(*pair) for pair in zip(row, vectors, strict=True) if pair[0]] for row in matrix)
        return [reduce(add, terms) if terms else self.zeros for terms in sums]


@intrinsic
def to_planes(typing: Any, tiling: Any, place: Any, image: Any, buffer: Any, relu: Any, output: Any) -> Any:
    """Transform one tile. `place` is its row and column in `image`, its first cell in `buffer`, and a plane's size.

    Rows outside the image count as zero. With `relu`, so does a gradient wherever the layer's `output` is zero.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        tile, vectors = _Tile(context, builder, signature, arguments), []
        for index in range(tiling.factors()[0].shape[1]):
            values = builder.load(tile.row(tile.array(2), index, BLANK), align=4)
            if tiling.side == "outputs":
                off = builder.fcmp_ordered(
                    "<=", builder.load(tile.row(tile.array(5), index, BLANK), align=4), tile.zeros
                )
                values = builder.select(arguments[4], builder.select(off, tile.zeros, values), values)
            vectors.append(values)
        for matrix in tiling.factors():
            vectors = tile.multiply(matrix, vectors)
        for point, values in enumerate(vectors):
            for parity in range(tiling.across):
                picked = shuffle(builder, values, values, range(parity, LANES * tiling.across, tiling.across))
                builder.store(picked, tile.plane(point, parity), align=4)

    return types.void(tiling, place, image, buffer, types.boolean, output), emit


@intrinsic
def from_planes(typing: Any, tiling: Any, place: Any, image: Any, buffer: Any, relu: Any, follows: Any) -> Any:
    """The transpose of `to_planes`, then ReLU if asked. A tile that `follows` another adds to the rows they share."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        tile, vectors = _Tile(context, builder, signature, arguments), []
        interleaved = [parity * LANES + lane for lane in range(LANES) for parity in range(tiling.across)]
        for point in range(len(tiling.factors()[-1])):
            parities = [builder.load(tile.plane(point, parity), align=4) for parity in range(tiling.across)]
            vectors.append(shuffle(builder, parities[0], parities[-1], interleaved))
        for matrix in reversed(tiling.factors()):
            vectors = tile.multiply(matrix.T, vectors)
        for index, values in enumerate(vectors):
            pointer = tile.row(tile.array(2), index, DUMP)
            if index < len(vectors) - tiling.down:
                values = builder.fadd(values, builder.select(arguments[5], builder.load(pointer, align=4), tile.zeros))
            if tiling.side == "outputs":
                rectified = builder.select(builder.fcmp_ordered("<", values, tile.zeros), tile.zeros, values)
                values = builder.select(arguments[4], rectified, values)
            builder.store(values, pointer, align=4)

    return types.void(tiling, place, image, buffer, types.boolean, types.boolean), emit
