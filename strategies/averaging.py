"""Rules that make one model of many. Each takes the models as vectors, and the samples that trained each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedbeam.payload import Mask, Vector

Rule = Callable[[Sequence[Vector], Sequence[int]], Vector]


def weighted_mean(models: Sequence[Vector], examples: Sequence[int]) -> Vector:
    """Σ nᵢ·wᵢ / Σ nᵢ (McMahan et al., 2017), with the same float32 arithmetic as Flower's FedAvg."""
    total, mean = sum(examples), np.zeros_like(models[0])
    for model, count in zip(models, examples, strict=True):
        mean += model * (count / total)
    return mean


def mean_over_holders(models: Sequence[Vector], examples: Sequence[int], masks: Sequence[Mask]) -> Vector:
    """Each weight's mean over the models whose mask holds it, and zero where none does."""
    holding = np.zeros(len(models[0]))
    for mask, count in zip(masks, examples, strict=True):
        holding += count * mask
    holding, mean = np.maximum(holding, 1), np.zeros_like(models[0])
    for model, count in zip(models, examples, strict=True):
        mean += model * (count / holding).astype(np.float32)
    return mean


def median(models: Sequence[Vector], examples: Sequence[int]) -> Vector:
    """Each weight's median (Yin et al., 2018). Robust rules ignore sample counts, which a faulty client could forge."""
    return _middle_mean(models, (len(models) - 1) // 2)


@dataclass(frozen=True)
class TrimmedMean:
    """Each weight's mean, less the `tolerated` share of its values at either end (Yin et al., 2018)."""

    tolerated: float

    def __call__(self, models: Sequence[Vector], examples: Sequence[int]) -> Vector:
        return _middle_mean(models, _share_of(len(models), self.tolerated))


@dataclass(frozen=True)
class Krum:
    """The model closest to its n − f − 2 nearest neighbours, where f may be faulty (Blanchard et al., 2017).

    It needs n ≥ 2f + 3, so f shrinks to fit a small cohort, and fewer than three models give their median.
    """

    tolerated: float

    def __call__(self, models: Sequence[Vector], examples: Sequence[int]) -> Vector:
        if len(models) < 3:
            return median(models, examples)
        faulty = min(_share_of(len(models), self.tolerated), (len(models) - 3) // 2)
        # Centring on the median keeps small distances exact beside a huge outlier.
        centre, centred = median(models, examples), np.array(models, np.float64)
        centred -= centre
        products = centred @ centred.T
        squared_distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
        scores = np.sort(squared_distances, axis=1)[:, 1 : len(models) - faulty - 1].sum(axis=1)
        return models[scores.argmin()]


def _middle_mean(models: Sequence[Vector], trimmed: int) -> Vector:
    ordered = np.stack(models, axis=1)
    ordered.sort(axis=1)
    return ordered[:, trimmed : len(models) - trimmed].mean(axis=1)


def _share_of(count: int, share: float) -> int:
    return int(round(count * share, 9))  # 100 × 0.29 is 28.999…
