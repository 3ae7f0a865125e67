"""From the labels that a source gives to best beams, soft labels and gains in our numbering."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fedbeam.beams import from_rx_major
from fedbeam.data import beam_order, checks
from fedbeam.data.beam_order import RX_MAJOR, TX_MAJOR
from fedbeam.errors import InputError

if TYPE_CHECKING:
    from fedbeam.data.samples import Samples

SCALES = ("magnitude", "power", "db")

Parts = Mapping[str, NDArray]
"""Labels by the name of their file or argument, in row order."""


def real(values: NDArray) -> NDArray[np.float32]:
    """Magnitudes of complex values. The official files store real ones as complex, and those keep their sign."""
    with np.errstate(over="ignore"):
        return (np.abs(values) if np.iscomplexobj(values) and values.imag.any() else values.real).astype(np.float32)


def with_best_beam(samples: Samples, parts: Parts, order: str) -> Samples:
    """`samples` with the best beam pairs (N,) in `parts`, numbered in `order`."""
    name, beam = joined(parts)
    checks.same_rows({f"the positions of {samples.origin}": samples.position, name: beam})
    checks.beam_numbers(beam, samples.site.arrays.beams, name)
    return _numbered(samples, beam.astype(np.int64), order, None, parts)[0]


def with_values(samples: Samples, parts: Parts, order: str, scale: str) -> Samples:
    """`samples` with what a value for each beam pair tells: (N, beams), (N, Tx, Rx) or (N, Rx, Tx).

    One-hot rows give only the best beam. Thresholded or normalised rows give soft labels too. Only raw rows are gains.
    """
    arrays, (name, values) = samples.site.arrays, joined(parts)
    orders = {(arrays.rx, arrays.tx): RX_MAJOR, (arrays.tx, arrays.rx): TX_MAJOR}
    if scale not in SCALES:
        raise InputError(f"unknown gain scale {scale!r}; choose from {', '.join(SCALES)}")
    if values.shape[1:] not in ((arrays.beams,), *orders):
        raise InputError(f"{name} has shape {values.shape}, which doesn't fit {arrays.tx}×{arrays.rx} beam pairs")
    checks.same_rows({f"the positions of {samples.origin}": samples.position, name: values})
    implied = orders.get(values.shape[1:]) if arrays.tx != arrays.rx else None
    values = values.reshape(len(values), -1)

    targets = checks.are_targets(values)
    if scale == "power" and not (values < 0).any():  # negative values stay, to be refused by name
        values = np.sqrt(values)
    elif scale == "db" and not targets:
        with np.errstate(over="ignore"):
            values = 10 ** (values / 20)
    checks.beam_values(values, name)
    samples, order = _numbered(samples, values.argmax(axis=1), order, implied, parts)
    if np.count_nonzero(values) == len(values):
        return samples
    field = "soft_labels" if targets or checks.are_targets(values) else "gains"
    if field == "soft_labels":
        values = values / values.sum(axis=1, keepdims=True)
    return replace(samples, **{field: from_rx_major(arrays, values) if order == RX_MAJOR else values})  # type: ignore[arg-type]


def joined(parts: Parts) -> tuple[str, NDArray]:
    """One name and one array for all of `parts`."""
    name, arrays = " + ".join(parts), list(parts.values())
    if len({array.shape[1:] for array in arrays}) > 1:
        raise InputError(f"the rows of {name} differ in shape from file to file")
    return name, np.concatenate(arrays) if len(arrays) > 1 else arrays[0]


def _numbered(samples: Samples, beam: NDArray, stated: str, implied: str | None, parts: Parts) -> tuple[Samples, str]:
    name, evidence = " + ".join(parts), beam_order.weigh(samples.site, samples.position, beam)
    order, end = beam_order.settle(evidence, stated, implied, name), 0
    for part, own in parts.items():  # A large file would outvote a small one whose order or rows are wrong.
        rows = slice(end, end := end + len(own))
        beam_order.settle(beam_order.weigh(samples.site, samples.position[rows], beam[rows]), stated, order, part)
    note = f"{name}: {order}{'' if stated == 'auto' or implied else ', as stated'}; {beam_order.describe(evidence)}"
    best_beam = beam_order.renumber(samples.site.arrays, beam, order)
    return replace(samples, best_beam=best_beam, notes=(*samples.notes, note)), order
