"""Top-k accuracy A(k) and throughput ratio T(k): the paper's Eqs. 3 and 4.

A beam counts as one of the top k only if it is there however ties are broken. A row with a NaN or +∞ score selects
nothing; −∞ ranks a beam last.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from fedbeam.data.samples import Samples

REPORTED_K = (1, 5, 10)
CURVE_K = tuple(range(1, 31))

Metrics = dict[str, float | None]


def select(scores: NDArray, samples: Samples, ks: Sequence[int] = REPORTED_K) -> tuple[NDArray, NDArray]:
    """For scores (N, beams) and each of `ks`: whether the best beam is selected, and the highest gain that is.

    Both are (N, len(ks)); without gains the second is all zero.
    """
    best_beam, gains = samples.require("best_beam", "scoring"), samples.gains
    ascending = np.sort(scores, axis=1)  # NaN sorts last
    runners_up = np.pad(ascending[:, ::-1][:, : max(ks) + 1], ((0, 0), (0, max(ks))), constant_values=-np.inf)
    to_beat = np.where(ascending[:, -1:] < np.inf, runners_up[:, ks], np.inf)
    hits = np.take_along_axis(scores, best_beam[:, None], axis=1) > to_beat
    reached = np.zeros(hits.shape, np.float32)
    if gains is not None:
        for column in range(len(ks)):
            reached[:, column] = (gains * (scores > to_beat[:, column, None])).max(axis=1)
    return hits, reached


@dataclass(frozen=True)
class Outcomes:
    """How a model did on each of N rows, from which every metric and its sampling error follow."""

    ks: Sequence[int]
    hits: NDArray[np.bool_]
    """(N, len(ks)) whether the best beam is among the top k."""
    reached: NDArray[np.float32] | None
    """(N, len(ks)) the highest gain magnitude among the top k; None for data without gains."""
    best_gain: NDArray[np.float32] | None
    """(N,)"""
    los: NDArray[np.bool_] | None

    def metrics(self, snr_db: float) -> Metrics:
        """`top`, `throughput` and `rate` at each k, over all rows and with the suffixes `_los` and `_nlos`."""
        groups = {"": np.ones(len(self.hits), np.bool_)}
        if self.los is not None:
            groups |= {"_los": self.los, "_nlos": ~self.los}
        metrics = mean_metrics([], self.ks)
        for name, (achieved, possible) in self.ratios(snr_db).items():
            for suffix, rows in groups.items():
                if rows.any():
                    shares = achieved[rows].sum(axis=0) / possible[rows].sum()
                    metrics |= {f"{name}{k}{suffix}": float(share) for k, share in zip(self.ks, shares, strict=True)}
        return metrics

    def ratios(self, snr_db: float) -> dict[str, tuple[NDArray, NDArray]]:
        """Each known metric as Σ achieved (N, len(ks)) / Σ possible (N,).

        `throughput` is Σ log(1 + G) on magnitudes G, which is what published tables give. `rate` takes G as power,
        scaled so that the median row's best beam has the stated SNR.
        """
        ratios: dict[str, tuple[NDArray, NDArray]] = {"top": (self.hits, np.ones(len(self.hits)))}
        if self.reached is not None and self.best_gain is not None:
            reached, best = self.reached.astype(np.float64), self.best_gain.astype(np.float64)
            power = 10 ** (snr_db / 10) / np.median(best**2)
            ratios["throughput"] = np.log1p(reached), np.log1p(best)
            ratios["rate"] = np.log1p(power * reached**2), np.log1p(power * best**2)
        return ratios


def gather(samples: Samples, parts: Sequence[tuple[NDArray, NDArray]], ks: Sequence[int] = REPORTED_K) -> Outcomes:
    """The outcomes of all `samples`, from what `select` gave for consecutive parts of them."""
    hits, reached = map(np.concatenate, zip(*parts, strict=True))
    if samples.gains is None:
        return Outcomes(ks, hits, None, None, samples.los)
    return Outcomes(ks, hits, reached, samples.gains.max(axis=1), samples.los)


def mean_metrics(each: Sequence[Metrics], ks: Sequence[int] = REPORTED_K) -> Metrics:
    """Every metric's mean over several models; unknown where theirs is, or if there are none."""
    means: Metrics = {}
    for suffix, name, k in product(("", "_los", "_nlos"), ("top", "throughput", "rate"), ks):
        known = [value for metrics in each if (value := metrics[f"{name}{k}{suffix}"]) is not None]
        means[f"{name}{k}{suffix}"] = sum(known) / len(known) if known else None
    return means
