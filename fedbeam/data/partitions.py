"""Which vehicle holds which rows. Every scheme is disjoint, complete and leaves no vehicle empty."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fedbeam.data.samples import Samples
from fedbeam.errors import InputError
from fedbeam.seeding import stream

Shards = list[NDArray[np.intp]]

HEIGHT_STEP = 0.5
"""Metres. Antennas sit on roofs, so heights that round to the same step are one type of vehicle."""


def partition(samples: Samples, scheme: str, clients: int, seed: int) -> Shards:
    """The sorted row numbers of each of `clients` vehicles under a scheme such as "road" or "dirichlet:0.1"."""
    deal, alpha = parse(scheme)
    if not 0 < clients <= len(samples):
        raise InputError(f"{clients:,} clients cannot share {len(samples):,} training samples: each needs at least one")
    return [np.sort(rows) for rows in deal(samples, clients, stream(seed, "partition"), *alpha)]


def parse(scheme: str) -> tuple[Callable[..., Shards], list[float]]:
    """A scheme's function, and its concentration α if it takes one."""
    name, colon, text = scheme.partition(":")
    if name in PLAIN and not colon:
        return PLAIN[name], []
    if name not in WITH_ALPHA:
        choices = ", ".join([*PLAIN, *(f"{name}:ALPHA" for name in WITH_ALPHA)])
        raise InputError(f"unknown partition; choose from {choices}")
    try:
        alpha = float(text)
    except ValueError:
        alpha = math.nan
    if not 0 < alpha < math.inf:
        raise InputError(f"{name} needs a positive ALPHA, as in {name}:0.1")
    return WITH_ALPHA[name], [alpha]


def beam_counts(samples: Samples, shards: Shards) -> NDArray[np.int64]:
    """(clients, beams): how often each beam is the best one in each shard."""
    best = samples.require("best_beam", "training")
    return np.stack([np.bincount(best[rows], minlength=samples.site.arrays.beams) for rows in shards])


def skew(counts: NDArray) -> dict[str, float]:
    """How far `beam_counts` are from an even, identical deal.

    `label_skew` is the total-variation distance between a vehicle's labels and everyone's, averaged over rows. Small
    IID shards score above 0 by chance. `size_skew` is the shard sizes' coefficient of variation.
    """
    sizes = counts.sum(axis=1)
    expected = np.outer(sizes, counts.sum(axis=0) / sizes.sum())
    return {
        "label_skew": float(np.abs(counts - expected).sum() / (2 * sizes.sum())),
        "size_skew": float(sizes.std() / sizes.mean()),
    }


def _iid(samples: Samples, clients: int, rng: Generator) -> Shards:
    return np.array_split(rng.permutation(len(samples)), clients)


def _road(samples: Samples, clients: int, rng: Generator) -> Shards:
    """Consecutive stretches of street, with equally many rows."""
    along, _ = samples.site.street.coordinates(samples.position)
    return np.array_split(np.argsort(along, kind="stable"), clients)


def _vehicle_type(samples: Samples, clients: int, rng: Generator) -> Shards:
    return _one_kind_each(np.rint(samples.position[:, 2] / HEIGHT_STEP), "vehicle types", clients, rng)


def _los(samples: Samples, clients: int, rng: Generator) -> Shards:
    return _one_kind_each(samples.require("los", "the los partition"), "LOS conditions", clients, rng)


def _quantity(samples: Samples, clients: int, rng: Generator, alpha: float) -> Shards:
    """IID rows in shards whose sizes follow Dir(α)."""
    sizes = 1 + rng.multinomial(len(samples) - clients, rng.dirichlet(np.full(clients, alpha)))
    return np.split(rng.permutation(len(samples)), np.cumsum(sizes)[:-1])


def _dirichlet(samples: Samples, clients: int, rng: Generator, alpha: float) -> Shards:
    """Each beam's rows go to the vehicles in shares drawn from Dir(α)."""
    best = samples.require("best_beam", "the dirichlet partition")
    owner = np.empty(len(samples), np.intp)
    for beam in np.unique(best):
        rows = np.flatnonzero(best == beam)
        owner[rows] = rng.choice(clients, len(rows), p=rng.dirichlet(np.full(clients, alpha)))
    # Drawing again until nobody is empty may never end, so each empty vehicle takes one row that another can spare.
    shuffled = rng.permutation(len(samples))
    holders, kept = np.unique(owner[shuffled], return_index=True)
    empty = np.setdiff1d(np.arange(clients), holders)
    owner[rng.choice(np.delete(shuffled, kept), len(empty), replace=False)] = empty
    return np.split(np.argsort(owner, kind="stable"), np.cumsum(np.bincount(owner))[:-1])


def _one_kind_each(kind: NDArray, kinds_name: str, clients: int, rng: Generator) -> Shards:
    """Every vehicle holds rows of one kind only, and kinds get vehicles in proportion to their rows."""
    kinds, rows = np.unique(kind, return_counts=True)
    if not 1 < len(kinds) <= clients:
        raise InputError(
            f"this partition needs at least two {kinds_name} and a client for each; "
            f"the data has {len(kinds)}, for {clients} clients"
        )
    vehicles = np.ones(len(kinds), np.intp)
    for _ in range(clients - len(kinds)):
        vehicles[np.argmax(rows / vehicles)] += 1
    return [
        shard
        for value, count in zip(kinds, vehicles, strict=True)
        for shard in np.array_split(rng.permutation(np.flatnonzero(kind == value)), count)
    ]


PLAIN = {"iid": _iid, "road": _road, "vehicle-type": _vehicle_type, "los": _los}
WITH_ALPHA = {"dirichlet": _dirichlet, "quantity": _quantity}
