"""A SIMD type for Numba: `WIDTH` float32 values that stay in registers and take ordinary arithmetic.

A Vector spans several machine registers, so that one line of source keeps every multiply-add unit busy. Loads and
stores check no bounds: callers pad their arrays to whole Vectors.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES

# `stencil.FAN` Vectors of sums, one of inputs and a factor must fit in the registers: 32 on AVX-512 and NEON, else 16.
LANES, REGISTERS = (16, 4) if "+avx512f" in _FEATURES else (8, 2) if "+avx" in _FEATURES else (4, 4)
WIDTH = LANES * REGISTERS

FLOAT, INT = ir.FloatType(), ir.IntType(32)
REGISTER = ir.VectorType(FLOAT, LANES)
_FLOATS, _INTS = ir.VectorType(FLOAT, WIDTH), ir.VectorType(INT, WIDTH)


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Vector) -> None:
        super().__init__(manager, numba_type, _FLOATS)


vector = Vector()


def shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, picks: range | list[int]) -> ir.Value:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT, len(picks)), list(picks)))


def splat(builder: ir.IRBuilder, number: ir.Value, lanes: int) -> ir.Value:
    first = builder.insert_element(ir.VectorType(number.type, lanes)(None), number, INT(0))
    return shuffle(builder, first, first, [0] * lanes)


def _operands(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> list[ir.Value]:
    """The arguments as Vectors: a number fills every lane."""
    return [
        value if kind == vector else splat(builder, context.cast(builder, value, kind, types.float32), WIDTH)
        for value, kind in zip(arguments, signature.args, strict=True)
    ]


def _pointer(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    """Where a Vector begins, for the arguments (array, index) or (array, (row, column))."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    indices = cgutils.unpack_tuple(builder, arguments[1]) if isinstance(index_type, types.BaseTuple) else [arguments[1]]
    element = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(element, _FLOATS.as_pointer())


def _define(functions: list[Callable], emit: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]) -> None:
    """Teach Numba binary `functions` of a Vector and either a Vector or a number."""

    def typer(context: Any) -> Callable:
        return lambda left, right: vector if left == vector else None

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return emit(builder, *_operands(context, builder, signature, arguments))

    for function in functions:
        type_callable(function)(typer)
        lower_builtin(function, Vector, types.Any)(lower)


def maximum(left: Any, right: Any) -> Any:
    """The larger value in each lane, or NaN where `left` is NaN."""


def larger(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", right, left), right, left)


_define([operator.add, operator.iadd], lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define([operator.sub], lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define([operator.mul], lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define([operator.truediv], lambda builder, a, b: builder.fdiv(a, b))
_define([maximum], larger)


@intrinsic
def full(typing: Any, number: Any) -> Any:
    return vector(number), lambda *call: _operands(*call)[0]


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.load(_pointer(context, builder, signature, arguments), align=4)

    return vector(array, index), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, values: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments), align=4)

    return types.void(array, index, vector), emit


@intrinsic
def clear(typing: Any, array: Any, index: Any) -> Any:
    """Store one register of zeros."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(_pointer(context, builder, signature, arguments), REGISTER.as_pointer())
        builder.store(REGISTER(None), pointer, align=4)

    return types.void(array, index), emit


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start fetching array.flat[index], or the array's end if that comes first, into the second-level cache."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        values, wanted = context.make_array(array)(context, builder, arguments[0]), arguments[1]
        within = builder.select(builder.icmp_signed("<", wanted, values.nitems), wanted, values.nitems)
        address = builder.gep(values.data, [within])
        hint = ir.FunctionType(ir.VoidType(), [address.type, INT, INT, INT])
        to_read, level, as_data = INT(0), INT(2), INT(1)
        function = cgutils.get_or_insert_function(builder.module, hint, "llvm.prefetch.p0")
        builder.call(function, [address, to_read, level, as_data])

    return types.void(array, types.intp), emit


def totals(builder: ir.IRBuilder, registers: list[ir.Value]) -> ir.Value:
    """A vector of the sums of up to `LANES` registers. Each step adds neighbouring lanes, and halves the registers."""
    sums = registers + [REGISTER(None)] * (LANES - len(registers))
    while len(sums) > 1:
        sums = [
            builder.fadd(*(shuffle(builder, *pair, range(parity, 2 * LANES, 2)) for parity in (0, 1)))
            for pair in zip(sums[::2], sums[1::2], strict=True)
        ]
    return shuffle(builder, sums[0], sums[0], range(len(registers)))


@intrinsic
def total(typing: Any, values: Any) -> Any:
    """The sum over all lanes."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        sums = arguments[0]
        while half := sums.type.count // 2:
            low, high = (shuffle(builder, sums, sums, range(start, start + half)) for start in (0, half))
            sums = builder.fadd(low, high)
        return builder.extract_element(sums, INT(0))

    return types.float32(vector), emit


_POWER_SERIES = np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5)).convert(kind=np.polynomial.Polynomial).coef
_ROUNDER = 1.5 * 2**23
"""Adding it leaves the nearest integer in a float32's lowest bits. Fast-math's `nsz` flag would undo that."""


@intrinsic
def exp(typing: Any, exponent: Any) -> Any:
    """eˣ to float32 precision, for x ≤ 0. Results stop at 2^−64, which keeps slow denormals out of later products."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        floor, rounder = _FLOATS([-64.0] * WIDTH), _FLOATS([_ROUNDER] * WIDTH)
        x = larger(builder, builder.fmul(arguments[0], _FLOATS([float(np.log2(np.e))] * WIDTH)), floor)
        shifted = builder.fadd(x, rounder)
        fraction = builder.fsub(x, builder.fsub(shifted, rounder))
        series, *lower_terms = (_FLOATS([float(term)] * WIDTH) for term in _POWER_SERIES[::-1])
        for term in lower_terms:
            series = builder.fadd(builder.fmul(series, fraction, flags=["contract"]), term, flags=["contract"])
        whole = builder.shl(builder.bitcast(shifted, _INTS), _INTS([23] * WIDTH))
        return builder.bitcast(builder.add(builder.bitcast(series, _INTS), whole), _FLOATS)

    return vector(vector), emit
