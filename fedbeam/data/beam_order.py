"""Which way a file numbers its beam pairs, told from the geometry.

The best pair is usually the one along the direct path (64% of s009, 74% of s010). Read in the wrong order, or against
the wrong rows, labels match it only by chance.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedbeam.beams import direct_beam
from fedbeam.errors import InputError
from fedbeam.site import Arrays, Site

TX_MAJOR, RX_MAJOR = ORDERS = ("tx-major", "rx-major")
MIN_ROWS = 20
ENOUGH_ROWS = 100
"""From this many on, labels that show no order are at fault, rather than too few."""
MARGIN = 0.1
"""The share of rows by which matches must exceed chance."""
STRETCH = 500
"""Rows. Each stretch must follow the geometry, or rows slipped part of the way through the file."""


@dataclass(frozen=True)
class Evidence:
    """How labels, read in one order, compare with the direct-path beams."""

    matches: NDArray[np.bool_]
    chance: float
    """The share that would match if the rows were shuffled."""

    @property
    def convincing(self) -> bool:
        rows = len(self.matches)
        noise = math.sqrt(self.chance * (1 - self.chance) / rows)
        return rows >= MIN_ROWS and self.matches.mean() > self.chance + max(MARGIN, 4 * noise)

    def first_stray_row(self) -> int | None:
        """Where the first stretch of rows starts that does little better than chance."""
        for rows in np.array_split(np.arange(len(self.matches)), max(1, len(self.matches) // STRETCH)):
            if self.matches[rows].mean() < self.chance + MARGIN / 2:
                return int(rows[0])
        return None


def renumber(arrays: Arrays, beam: NDArray, order: str) -> NDArray[np.int64]:
    """Beam pairs numbered in `order` → our numbering."""
    return beam if order == TX_MAJOR else beam % arrays.tx * arrays.rx + beam // arrays.tx


def weigh(site: Site, position: NDArray, beam: NDArray) -> dict[str, Evidence]:
    """The evidence for each order in which the labels `beam` (N,) may be numbered."""
    direct = direct_beam(site, position)
    share = np.bincount(direct, minlength=site.arrays.beams) / len(direct)
    readings = {order: renumber(site.arrays, beam, order) for order in ORDERS}
    return {order: Evidence(read == direct, float(share[read].mean())) for order, read in readings.items()}


def describe(evidence: dict[str, Evidence]) -> str:
    tx, rx = (evidence[order].matches.mean() for order in ORDERS)
    return f"{tx:.1%} match the direct path as {TX_MAJOR}, {rx:.1%} as {RX_MAJOR}"


def shown_order(evidence: dict[str, Evidence]) -> str | None:
    """The order that the geometry shows, if it shows one."""
    best, other = sorted(ORDERS, key=lambda order: -evidence[order].matches.sum())
    same = np.array_equal(evidence[best].matches, evidence[other].matches)  # as with a single Rx beam
    clear = same or evidence[best].matches.sum() > 2 * evidence[other].matches.sum()
    return best if evidence[best].convincing and clear else None


def settle(evidence: dict[str, Evidence], stated: str, implied: str | None, name: str) -> str:
    """The order of the labels of `name`.

    `stated` is the user's word, or "auto"; it decides only where the geometry cannot. `implied` is the order that the
    source's own form gives, as an array with separate Tx and Rx axes does.
    """
    if stated not in ("auto", *ORDERS):
        raise InputError(f"unknown beam order {stated!r}; choose from auto, {', '.join(ORDERS)}")
    shown, rows = shown_order(evidence), len(evidence[TX_MAJOR].matches)
    claimed = implied or (None if stated == "auto" else stated)
    if claimed and shown and shown != claimed and not evidence[claimed].convincing:
        raise InputError(f"the labels of {name} should be {claimed}, but are {shown}: {describe(evidence)}")
    if claimed and (stated != "auto" or rows < ENOUGH_ROWS):
        return claimed
    remedy = f"state the order with --beam-order {' or '.join(ORDERS)}"
    if not shown and rows < ENOUGH_ROWS:
        raise InputError(f"{name} has too few rows ({rows}) for the geometry to tell the beam order; {remedy}")
    if not shown:
        raise InputError(
            f"the labels of {name} don't follow the geometry in either beam order ({describe(evidence)}), "
            f"so they may belong to other rows or count from 1; if they are right, {remedy}"
        )
    if (row := evidence[shown].first_stray_row()) is not None:
        raise InputError(
            f"the labels of {name} follow the geometry in places but not from about row {row:,}, "
            f"so rows may have slipped; if they are right, {remedy}"
        )
    return claimed or shown
