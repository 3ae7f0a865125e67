"""Winograd's transforms between an image's rows and planes, compiled for each filter size and stride.

The matrices are known at compile time, so each becomes straight-line code on registers, with no work for its zeros.
A stride along the rows is handled here too: even and odd columns go to planes of their own.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple, Self

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, typeof_impl, unbox
from numpy.typing import NDArray

from fedbeam.kernels.vector import FLOAT, INT, LANES, REGISTER, larger, shuffle, splat
from fedbeam.kernels.winograd import TILE, transforms

Kind = tuple[int, tuple[int, int]]
"""A filter's rows, and its stride."""


class Tilings(types.Dummy):
    """The transforms of a chain's inputs (B) or outputs (A). As a value, it is its own Numba type."""

    def __init__(self, side: str, kinds: tuple[Kind, ...]) -> None:
        super().__init__(f"Tilings({side}, {kinds})")
        self.side, self.kinds = side, kinds


register_model(Tilings)(models.OpaqueModel)
typeof_impl.register(Tilings)(lambda value, context: value)
unbox(Tilings)(lambda kind, value, unboxer: NativeValue(unboxer.context.get_dummy_value()))


class Side(NamedTuple):
    """A layer's inputs or outputs: as flat images, and in the buffer as planes (channel, point, column parity)."""

    tilings: Tilings
    kind: int
    """Which of them is this layer's."""
    channels: int
    rows: int
    columns: int
    row_size: int
    """Of the image. Between layers, rows are padded to whole registers."""
    top: int
    """The image row on which the first tile begins; negative where there is padding."""
    tiles: int
    pitch: int
    """Cells from one tile's row to the next."""
    start: int
    planes: int
    """For each channel."""
    plane_size: int


@intrinsic
def to_planes(typing: Any, side: Any, place: Any, image: Any, buffer: Any, floor: Any, output: Any) -> Any:
    """Transform one register's worth of a tile, in every channel. `place` is (tile, cell in its row, cell in a plane).

    All outside the image counts as zero. So does a gradient wherever the layer's `output` is at its `floor`.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        for tile in _each_case(context, builder, signature, arguments):
            vectors = [tile.load(tile.image, row) for row in range(tile.matrices[0].shape[1])]
            for row, values in enumerate(vectors if tile.of_outputs else []):
                off = builder.fcmp_ordered("<=", tile.load(tile.extra, row), splat(builder, arguments[4], LANES))
                vectors[row] = builder.select(off, tile.zeros, values)
            for matrix in tile.matrices:
                vectors = tile.multiply(matrix, vectors)
            for point, values in enumerate(vectors):
                for parity in range(tile.across):
                    picked = shuffle(builder, values, values, range(parity, LANES * tile.across, tile.across))
                    builder.store(picked, tile.plane(point, parity), align=4)

    return types.void(side, place, image, buffer, types.float32, output), emit


@intrinsic
def from_planes(typing: Any, side: Any, place: Any, image: Any, buffer: Any, floor: Any, bias: Any) -> Any:
    """The transpose of `to_planes`. Outputs then become max(value + bias, floor): ReLU, for a floor of zero.

    Tiles of inputs share rows, so they must come from the top down: each adds to what the one above has left.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        for tile in _each_case(context, builder, signature, arguments):
            interleaved = [parity * LANES + lane for lane in range(LANES) for parity in range(tile.across)]
            vectors = []
            for point in range(len(tile.matrices[-1])):
                parities = [builder.load(tile.plane(point, parity), align=4) for parity in range(tile.across)]
                vectors.append(shuffle(builder, parities[0], parities[-1], interleaved))
            if tile.of_outputs:
                own_bias = builder.load(builder.gep(tile.extra, [tile.channel]))
                vectors[0] = builder.fadd(vectors[0], splat(builder, own_bias, LANES))
            for matrix in reversed(tile.matrices):
                vectors = tile.multiply(matrix.T, vectors)
            for row, values in enumerate(vectors):
                if tile.of_outputs:
                    values = larger(builder, values, splat(builder, arguments[4], LANES))
                elif row < len(vectors) - tile.down:
                    values = builder.fadd(values, builder.select(tile.is_first, tile.zeros, tile.load(tile.image, row)))
                tile.store(tile.image, row, values)

    return types.void(side, place, image, buffer, types.float32, bias), emit


def _each_case(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Iterator["_Tile"]:
    """Branch on the layer's kind. What the caller emits for each tile becomes the body of a loop over the channels."""
    tilings: Tilings = signature.args[0][0]
    fields, place = (cgutils.unpack_tuple(builder, argument) for argument in arguments[:2])
    side: Any = Side(*fields)
    arrays = [context.make_array(signature.args[at])(context, builder, arguments[at]).data for at in (2, 3, 5)]
    for index, kind in enumerate(tilings.kinds):
        with builder.if_then(builder.icmp_signed("==", side.kind, side.kind.type(index))):
            yield from _Tile(builder, tilings.side, kind, side, place, arrays).each_channel()


class _Tile:
    """Emits the code that reads and writes one tile."""

    def __init__(self, builder: ir.IRBuilder, name: str, kind: Kind, side: Any, place: list, arrays: list) -> None:
        (size, stride), (number, along, self._cell), (self.image, self._buffer, self.extra) = kind, place, arrays
        self._builder, self._side, self.of_outputs = builder, side, name == "outputs"
        self.down, self.across = (TILE, 1) if self.of_outputs else (TILE * stride[0], stride[1])
        self.matrices = [getattr(transforms(size, stride[0]), matrix) for matrix in (name, "butterflies")]
        self.zeros = ir.VectorType(FLOAT, LANES * self.across)(None)
        self.is_first = builder.icmp_signed("==", number, number.type(0))
        self._top, self._left = self._index(side.top, number, self.down), self._index(0, along, self.across)

    def each_channel(self) -> Iterator[Self]:
        """Two loops, since only the end of a row needs masks, which are slow before AVX-512."""
        builder, lanes = self._builder, self.zeros.type.count
        columns = builder.trunc(builder.sub(self._side.columns, self._left), INT)
        inside = builder.icmp_signed("<", ir.VectorType(INT, lanes)(list(range(lanes))), splat(builder, columns, lanes))
        with builder.if_else(builder.icmp_signed(">=", columns, INT(lanes)), likely=True) as branches:
            for branch, mask in zip(branches, (inside.type([1] * lanes), inside), strict=True):
                with branch, cgutils.for_range(builder, self._side.channels) as loop:
                    self._mask, self.channel = mask, loop.index
                    yield self

    def load(self, image: ir.Value, row: int) -> ir.Value:
        values = cgutils.alloca_once_value(self._builder, self.zeros)
        with self._if_inside(row):
            loaded = self._masked("load", self.zeros.type, self._row(image, row), INT(4), self._mask, self.zeros)
            self._builder.store(loaded, values)
        return self._builder.load(values)

    def store(self, image: ir.Value, row: int, values: ir.Value) -> None:
        with self._if_inside(row):
            self._masked("store", ir.VoidType(), values, self._row(image, row), INT(4), self._mask)

    def plane(self, point: int, parity: int) -> ir.Value:
        plane = self._index(point * self.across + parity, self.channel, len(self.matrices[-1]) * self.across)
        cell = self._index(self._builder.add(self._side.start, self._cell), plane, self._side.plane_size)
        return self._builder.bitcast(self._builder.gep(self._buffer, [cell]), REGISTER.as_pointer())

    def multiply(self, matrix: NDArray, vectors: list[ir.Value]) -> list[ir.Value]:
        def term(weight: float, vector: ir.Value) -> ir.Value:
            return self._builder.fmul(vector, vector.type([float(weight)] * vector.type.count), flags=["contract"])

        def add(left: ir.Value, right: ir.Value) -> ir.Value:
            return self._builder.fadd(left, right, flags=["contract"])

        sums = ([term(*pair) for pair in zip(row, vectors, strict=True) if pair[0]] for row in matrix)
        return [reduce(add, terms) if terms else self.zeros for terms in sums]

    def _if_inside(self, row: int) -> Any:
        inside = self._builder.icmp_unsigned("<", self._index(row, self._top, 1), self._side.rows)
        return self._builder.if_then(inside, likely=True)

    def _row(self, image: ir.Value, row: int) -> ir.Value:
        first = self._index(self._left, self._index(self._top, self.channel, self._side.rows), self._side.row_size)
        return self._builder.gep(image, [self._index(first, row, self._side.row_size)])

    def _index(self, *numbers: ir.Value | int) -> ir.Value:
        """start + count · step"""
        start, count, step = (cgutils.intp_t(number) if isinstance(number, int) else number for number in numbers)
        return self._builder.add(start, self._builder.mul(count, step))

    def _masked(self, operation: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        name = f"llvm.masked.{operation}.v{self.zeros.type.count}f32.p0"
        return self._builder.call(cgutils.get_or_insert_function(self._builder.module, kind, name), arguments)
