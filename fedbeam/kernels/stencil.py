"""The inner loops of every convolution: weighted sums of shifted *planes*.

A plane is some rows, laid end to end with their padding, so that the loops run over whole Vectors whatever the
image's width. All planes lie in one buffer and are named by where they start.
"""

from collections import defaultdict
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from fedbeam.kernels.compiling import inner
from fedbeam.kernels.vector import LANES, REGISTER, WIDTH, full, load, prefetch, store, totals

FAN = 5
"""Planes computed together, so that each load feeds five multiply-adds."""
BLOCK = 2 if LANES == 8 else 5
"""Taps that `correlate` takes together. AVX has 16 registers for their sums, where the others have 32."""
NOTHING = 0
"""The coefficient that is always zero, and the plane that takes unwanted results."""


class Terms(NamedTuple):
    """For each term and every cell p: buffer[target + p] += coefficients[coefficient] · buffer[tap + p]."""

    targets: NDArray
    taps: NDArray
    """A source plane, shifted."""
    coefficients: NDArray


class Stencil(NamedTuple):
    """Terms, arranged in groups of `FAN` targets that read the same taps."""

    groups: NDArray[np.int64]
    """(groups, 2 + FAN): first tap, end tap, and the targets."""
    offsets: NDArray[np.int64]
    """(taps,): where each begins."""
    picks: NDArray[np.uint32]
    """(taps, FAN): which coefficient each target gives each tap."""


def arrange(terms: Terms, tap_multiple: int = 1) -> Stencil:
    """The stencil of `terms`, with each group's first tap repeated until their number is a `tap_multiple`."""
    targets, taps, coefficients = np.array(terms)[:, np.lexsort((terms.taps, terms.targets))]
    alike = defaultdict(list)
    for own in np.split(np.arange(len(targets)), np.flatnonzero(np.diff(targets)) + 1):
        padded = np.append(own, np.repeat(own[0], -len(own) % tap_multiple))
        alike[taps[own].tobytes()].append(padded)
    groups, offsets, picks, end = [], [], [], 0
    for similar in alike.values():
        for first in range(0, len(similar), FAN):
            fan = np.column_stack(similar[first : first + FAN])  # (taps, targets) indices of terms
            spare, end = FAN - fan.shape[1], end + len(fan)
            groups.append([end - len(fan), end, *targets[fan[0]], *[NOTHING] * spare])
            offsets.append(taps[fan[:, 0]])
            picks.append(np.hstack([coefficients[fan], np.full((len(fan), spare), NOTHING)]))
    return Stencil(np.array(groups, np.int64), np.concatenate(offsets), np.concatenate(picks).astype(np.uint32))


@inner
def apply(
    stencil: Stencil, factors: NDArray, buffer: NDArray, start: int, stop: int, soon: NDArray, fetched: int
) -> int:
    """Overwrite cells `start` to `stop` of the stencil's targets, whole Vectors of them, with their sums.

    `factors` are the picked coefficients. Meanwhile it goes on fetching an array that will be needed `soon`, and
    returns how far it has got.
    """
    groups, offsets = stencil.groups, stencil.offsets
    for group in range(len(groups)):
        for cell in range(start, stop, WIDTH):
            a = b = c = d = e = full(0)
            for tap in range(np.uintp(groups[group, 0]), np.uintp(groups[group, 1])):
                fetched = _fetch(soon, fetched)
                x = load(buffer, offsets[tap] + cell)
                a += x * factors[tap, 0]
                b += x * factors[tap, 1]
                c += x * factors[tap, 2]
                d += x * factors[tap, 3]
                e += x * factors[tap, 4]
            store(buffer, groups[group, 2] + cell, a)
            store(buffer, groups[group, 3] + cell, b)
            store(buffer, groups[group, 4] + cell, c)
            store(buffer, groups[group, 5] + cell, d)
            store(buffer, groups[group, 6] + cell, e)
    return fetched


@inner
def correlate(stencil: Stencil, buffer: NDArray, start: int, stop: int, sums: NDArray) -> None:
    """Add Σₚ buffer[target + p] · buffer[tap + p] to `sums` (taps, FAN). The taps must come in multiples of `BLOCK`.

    Where the targets hold a loss's gradient, these are its gradients for the factors that `apply` reads.
    """
    groups, offsets = stencil.groups, stencil.offsets
    for group in range(len(groups)):
        for tap in range(groups[group, 0], groups[group, 1], BLOCK):
            _add_dot_products(buffer[start:], stop - start, offsets[tap:], groups[group, 2:], sums[tap:])


@intrinsic
def _add_dot_products(typing: Any, buffer: Any, cells: Any, taps: Any, targets: Any, sums: Any) -> Any:
    """One block of `correlate`, with a register for each of its `BLOCK` · `FAN` sums."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        def element(argument: int, index: ir.Value, kind: ir.Type) -> ir.Value:
            data = context.make_array(signature.args[argument])(context, builder, arguments[argument]).data
            return builder.bitcast(builder.gep(data, [index]), kind.as_pointer())

        intp = cgutils.intp_t
        starts = [
            [builder.load(element(table, intp(i), intp)) for i in range(n)] for table, n in ((2, BLOCK), (3, FAN))
        ]
        registers = [cgutils.alloca_once_value(builder, REGISTER(None)) for _ in range(BLOCK * FAN)]
        with cgutils.for_range_slice(builder, intp(0), arguments[1], intp(LANES)) as (cell, _):
            xs, ys = (
                [builder.load(element(0, builder.add(start, cell), REGISTER), align=4) for start in planes]
                for planes in starts
            )
            for register, (x, y) in zip(registers, product(xs, ys), strict=True):
                term = builder.fmul(x, y, flags=["contract"])
                builder.store(builder.fadd(builder.load(register), term, flags=["contract"]), register)
        for first in range(0, len(registers), LANES):
            some = totals(builder, [builder.load(register) for register in registers[first : first + LANES]])
            pointer = element(4, intp(first), some.type)
            builder.store(builder.fadd(builder.load(pointer, align=4), some), pointer, align=4)

    return types.void(buffer, types.intp, taps, targets, sums), emit


@inner
def _fetch(array: NDArray, fetched: int) -> int:
    """Ask for the array's next two cache lines, while the multiply-adds leave the memory bus idle."""
    prefetch(array, fetched)
    prefetch(array, fetched + 16)
    return fetched + 32
