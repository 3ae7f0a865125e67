"""Intervals over seeds, and paired differences that also allow for the sampling of the held-out rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

ALPHA = 0.05
RESAMPLES = 2000
SMALLEST_P = 1e-12


def t_quantile(freedom: int, alpha: float = ALPHA) -> float:
    """The t that Student's distribution exceeds, on either side, with probability `alpha`."""
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, alpha / 2))


def mean_and_margin(values: ArrayLike) -> tuple[NDArray, NDArray | None]:
    """For (seeds, ...): the mean, and the half-width of its 95% t interval, which one seed doesn't have."""
    each = np.asarray(values, np.float64)
    seeds = len(each)
    margin = t_quantile(seeds - 1) * each.std(axis=0, ddof=1) / math.sqrt(seeds) if seeds > 1 else None
    return each.mean(axis=0), margin


def block_starts(rows: int, scene: NDArray | None = None) -> NDArray[np.intp]:
    """The first rows of about √rows contiguous blocks. Neighbours share traffic, so no scene is cut."""
    starts = np.linspace(0, rows, math.isqrt(rows), endpoint=False).astype(np.intp)
    if scene is None:
        return starts
    scene_starts = np.r_[0, np.flatnonzero(np.diff(scene)) + 1]
    return np.unique(scene_starts[np.searchsorted(scene_starts, starts, side="right") - 1])


def bootstrap_error(values: NDArray, starts: NDArray) -> float:
    """The standard error of the mean of `values` (rows,), from resampling whole blocks."""
    sums, sizes, blocks = np.add.reduceat(values, starts), np.diff(starts, append=len(values)), len(starts)
    drawn = np.random.default_rng(0).integers(blocks, size=(RESAMPLES, blocks))
    means = sums[drawn].sum(axis=1) / sizes[drawn].sum(axis=1)
    return float(means.std() * math.sqrt(blocks / (blocks - 1)))  # The plain bootstrap is too narrow for few blocks.


@dataclass(frozen=True)
class Difference:
    mean: float
    margin: float | None = None
    """The half-width of its 95% interval. Unknown, like `p`, with one seed or one block."""
    p: float | None = None


def paired_difference(gains: NDArray, starts: NDArray) -> Difference:
    """The mean of `gains` (seeds, rows): one arm's outcome on each row less the other's, seed by seed.

    It has two errors: e₁ over seeds, with seeds − 1 degrees of freedom, and e₂ from the block bootstrap, with
    blocks − 1. The margin is √((t₁e₁)² + (t₂e₂)²), and p is the level at which it just reaches zero. This keeps its
    level whatever the two true variances are. Resampling the seeds, or Welch's pooled degrees of freedom, would
    trust two or three seeds that happen to agree.
    """
    from scipy.optimize import brentq

    by_seed, blocks = gains.mean(axis=1), len(starts)
    mean, seeds = float(by_seed.mean()), len(by_seed)
    if seeds < 2 or blocks < 2:
        return Difference(mean)
    over_seeds, over_rows = by_seed.std(ddof=1) / math.sqrt(seeds), bootstrap_error(gains.mean(axis=0), starts)

    def margin(alpha: float) -> float:
        return math.hypot(t_quantile(seeds - 1, alpha) * over_seeds, t_quantile(blocks - 1, alpha) * over_rows)

    if margin(1 - SMALLEST_P) >= abs(mean):
        p = 1.0
    elif margin(SMALLEST_P) <= abs(mean):
        p = SMALLEST_P
    else:
        p = brentq(lambda alpha: margin(alpha) - abs(mean), SMALLEST_P, 1 - SMALLEST_P, xtol=SMALLEST_P / 100)
    return Difference(mean, margin(ALPHA), p)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values: the i-th smallest of m is multiplied by m − i + 1, and their order is kept."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()
