"""The inner loops of every convolution: weighted sums of shifted *planes*.

A plane is some rows, laid end to end with their padding, so that the loops run over whole Vectors whatever the
image's width. All planes lie in one buffer and are named by where they start.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedbeam.kernels.vector import (
    LANES,
    REGISTERS,
    WIDTH,
    full,
    kernel,
    load,
    load_each,
    load_repeated,
    prefetch,
    store,
)

FAN = 5
"""Planes computed together, so that each load feeds five multiply-adds."""
NOTHING = 0
"""The coefficient that is always zero, and the plane that takes unwanted results."""


class Term(NamedTuple):
    """buffer[target + p] += coefficients[coefficient] · buffer[source + shift + p], for every cell p."""

    target: int
    source: int
    shift: int
    coefficient: int


class Stencil(NamedTuple):
    """Terms, arranged in groups of `FAN` targets that read the same taps."""

    groups: NDArray[np.int64]
    """(groups, 2 + FAN): first tap, end tap, and the targets."""
    offsets: NDArray[np.int64]
    """(taps,): source + shift."""
    coefficients: NDArray[np.int64]
    """(taps, FAN): which coefficient each target gives each tap."""


def arrange(terms: Iterable[Term], tap_multiple: int = 1) -> Stencil:
    """The stencil of `terms`, with each group's taps padded to a multiple of `tap_multiple`."""
    weights: dict[int, dict[int, int]] = defaultdict(dict)
    for term in terms:
        weights[term.target][term.source + term.shift] = term.coefficient
    alike = defaultdict(list)
    for target in weights:
        alike[frozenset(weights[target])].append(target)
    groups, coefficients = [], []
    offsets: list[int] = []
    for shared, targets in alike.items():
        taps = sorted(shared) + [NOTHING] * (-len(shared) % tap_multiple)
        for first in range(0, len(targets), FAN):
            fan = (targets[first : first + FAN] + [NOTHING] * FAN)[:FAN]
            groups.append([len(offsets), len(offsets) + len(taps), *fan])
            offsets += taps
            coefficients += [[weights[target].get(tap, NOTHING) for target in fan] for tap in taps]
    return Stencil(*(np.array(table, np.int64) for table in (groups, offsets, coefficients)))


@kernel
def tap_weights(stencil: Stencil, coefficients: NDArray) -> NDArray:
    """(taps, FAN): the coefficients in the order in which `apply` reads them."""
    weights = np.empty(stencil.coefficients.shape, np.float32)
    for tap in range(len(weights)):
        for target in range(FAN):
            weights[tap, target] = coefficients[stencil.coefficients[tap, target]]
    return weights


@kernel
def apply(stencil: Stencil, weights: NDArray, buffer: NDArray, cells: int, soon: tuple) -> None:
    """Overwrite the first `cells` of the stencil's targets, rounded up to whole Vectors, with their sums.

    Meanwhile it fetches the two arrays that will be needed `soon`.
    """
    groups, offsets, fetched = stencil.groups, stencil.offsets, 0
    for group in range(len(groups)):
        for cell in range(0, cells, WIDTH):
            a = b = c = d = e = full(0)
            for tap in range(np.uintp(groups[group, 0]), np.uintp(groups[group, 1])):
                fetched = _fetch(soon, fetched)
                x = load(buffer, offsets[tap] + cell)
                a += x * weights[tap, 0]
                b += x * weights[tap, 1]
                c += x * weights[tap, 2]
                d += x * weights[tap, 3]
                e += x * weights[tap, 4]
            store(buffer, groups[group, 2] + cell, a)
            store(buffer, groups[group, 3] + cell, b)
            store(buffer, groups[group, 4] + cell, c)
            store(buffer, groups[group, 5] + cell, d)
            store(buffer, groups[group, 6] + cell, e)


@kernel
def correlate(stencil: Stencil, buffer: NDArray, cells: int, sums: NDArray, soon: tuple) -> None:
    """Add Σₚ buffer[target + p] · buffer[tap + p] to `sums` (FAN, taps · LANES), leaving lanes unsummed.

    Where the targets hold a loss's gradient, these are its gradients for the coefficients. Each register takes one
    tap, so the stencil's `tap_multiple` must be `REGISTERS`.
    """
    groups, offsets, fetched = stencil.groups, stencil.offsets, 0
    for group in range(len(groups)):
        first_tap, end_tap, at_a, at_b, at_c, at_d, at_e = groups[group]
        for tap in range(first_tap, end_tap, REGISTERS):
            slot = tap * LANES
            a, b, c = load(sums, (0, slot)), load(sums, (1, slot)), load(sums, (2, slot))
            d, e = load(sums, (3, slot)), load(sums, (4, slot))
            for cell in range(0, cells, LANES):
                fetched = _fetch(soon, fetched)
                x = load_each(buffer, cell, offsets, tap)
                a += x * load_repeated(buffer, at_a + cell)
                b += x * load_repeated(buffer, at_b + cell)
                c += x * load_repeated(buffer, at_c + cell)
                d += x * load_repeated(buffer, at_d + cell)
                e += x * load_repeated(buffer, at_e + cell)
            store(sums, (0, slot), a)
            store(sums, (1, slot), b)
            store(sums, (2, slot), c)
            store(sums, (3, slot), d)
            store(sums, (4, slot), e)


@kernel
def coefficient_sums(stencil: Stencil, sums: NDArray, count: int) -> NDArray:
    """What `correlate` gathered, as one number for each of `count` coefficients."""
    result = np.zeros(count, np.float32)
    for tap in range(len(stencil.offsets)):
        for target in range(FAN):
            lanes = np.float32(0)
            for lane in range(LANES):
                lanes += sums[target, np.uintp(tap * LANES + lane)]
            result[stencil.coefficients[tap, target]] += lanes
    return result


@kernel
def _fetch(arrays: tuple, fetched: int) -> int:
    """Ask for the next cache line of two arrays, while the multiply-adds leave the memory bus idle."""
    prefetch(arrays[0], fetched)
    prefetch(arrays[1], fetched)
    return fetched + 16
