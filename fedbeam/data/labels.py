"""From the labels that a source gives to best beams, soft labels and gains in our numbering."""

from __future__ import annotations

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

TO_MAGNITUDE = {"magnitude": np.asarray, "power": np.sqrt, "db": lambda decibels: 10 ** (decibels / 20)}


def real(values: NDArray) -> NDArray[np.float32]:
    """Magnitudes of complex values. The official files store real ones as complex, and those keep their sign."""
    with np.errstate(over="ignore"):
        return (np.abs(values) if np.iscomplexobj(values) and values.imag.any() else values.real).astype(np.float32)


def with_best_beam(samples: Samples, beam: NDArray, order: str, name: str) -> Samples:
    """`samples` with the best beam pairs (N,) from `name`, numbered in `order`."""
    checks.same_rows({f"the positions of {samples.origin}": samples.position, name: beam})
    checks.beam_numbers(beam, samples.site.arrays.beams, name)
    return _numbered(samples, beam.astype(np.int64), order, None, name)[0]


def with_values(samples: Samples, values: NDArray[np.float32], order: str, scale: str, name: str) -> Samples:
    """`samples` with what a value for each beam pair tells: (N, beams), (N, Tx, Rx) or (N, Rx, Tx).

    One-hot rows give only the best beam. Thresholded or normalised rows give soft labels too. Only raw rows are gains.
    """
    arrays = samples.site.arrays
    orders = {(arrays.rx, arrays.tx): RX_MAJOR, (arrays.tx, arrays.rx): TX_MAJOR}
    if scale not in TO_MAGNITUDE:
        raise InputError(f"unknown gain scale {scale!r}; choose from {', '.join(TO_MAGNITUDE)}")
    if values.shape[1:] not in ((arrays.beams,), *orders):
        raise InputError(f"{name} has shape {values.shape}, which doesn't fit {arrays.tx}×{arrays.rx} beam pairs")
    checks.same_rows({f"the positions of {samples.origin}": samples.position, name: values})
    implied = orders.get(values.shape[1:]) if arrays.tx != arrays.rx else None
    values = values.reshape(len(values), -1)

    if not checks.are_targets(values) and (scale == "db" or not (values < 0).any()):
        with np.errstate(over="ignore"):
            values = TO_MAGNITUDE[scale](values)  # type: ignore[operator]
    checks.beam_values(values, name)
    samples, order = _numbered(samples, values.argmax(axis=1), order, implied, name)
    if np.count_nonzero(values) == len(values):
        return samples
    field = "soft_labels" if checks.are_targets(values) else "gains"
    if field == "soft_labels":
        values = values / values.sum(axis=1, keepdims=True)
    return replace(samples, **{field: from_rx_major(arrays, values) if order == RX_MAJOR else values})  # type: ignore[arg-type]


def _numbered(samples: Samples, beam: NDArray, stated: str, implied: str | None, name: str) -> tuple[Samples, str]:
    evidence = beam_order.weigh(samples.site, samples.position, beam)
    order = beam_order.settle(evidence, stated, implied, name)
    note = f"{name}: {order}{'' if stated == 'auto' or implied else ', as stated'}; {beam_order.describe(evidence)}"
    best_beam = beam_order.renumber(samples.site.arrays, beam, order)
    return replace(samples, best_beam=best_beam, notes=(*samples.notes, note)), order
