"""Top-k accuracy A(k) and throughput ratio T(k): the paper's Eqs. 3 and 4.

A beam counts as one of the top k only if it is there however ties are broken. A row with a NaN or +∞ score selects
nothing; −∞ ranks a beam last.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

REPORTED_K = (1, 5, 10)
CURVE_K = tuple(range(1, 31))

Metrics = dict[str, float | None]


def select(scores: NDArray, best_beam: NDArray, gains: NDArray | None, ks: Sequence[int]) -> tuple[NDArray, ...]:
    """For scores (N, beams) and each of `ks`: whether the best beam is selected, and the highest gain that is.

    Both are (N, len(ks)); without gains the second is all zero.
    """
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

    def metrics(self, snr_db: float, ks: Sequence[int] = REPORTED_K) -> Metrics:
        """`top`, `throughput` and `rate` at each k, over all rows and with the suffixes `_los` and `_nlos`."""
        nobody = np.zeros(len(self.hits), np.bool_)
        groups = {"": ~nobody, "_los": nobody, "_nlos": nobody}
        if self.los is not None:
            groups |= {"_los": self.los, "_nlos": ~self.los}
        ratios = self.ratios(snr_db)
        metrics: Metrics = {}
        for suffix, rows in groups.items():
            for name in ("top", "throughput", "rate"):
                for k in ks:
                    metrics[f"{name}{k}{suffix}"] = None
                    if name in ratios and rows.any():
                        achieved, possible = ratios[name]
                        share = achieved[rows, self.ks.index(k)].sum() / possible[rows].sum()
                        metrics[f"{name}{k}{suffix}"] = float(share)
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
