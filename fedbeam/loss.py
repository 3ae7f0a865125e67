"""The paper's soft-label loss (Eq. 6): ℓ = (1 − β)·H(y*, ŷ) + β·H(ȳ, ŷ), with H(p, q) = −Σ p·log q.

H is linear in its first argument, so the loss is one cross-entropy against the target (1 − β)·y* + β·ȳ.
"""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedbeam.data.samples import Samples

SoftLabels = Literal["power", "thresholded"]

THRESHOLD = 10 ** (-6 / 20)
"""The authors' code drops beams more than 6 dB below the best."""


def targets(samples: Samples, beta: float, kind: SoftLabels = "power") -> NDArray[np.float32]:
    """(N, beams) targets. Data with nothing but the best beam gets the hard term alone, at full weight."""
    best = samples.require("best_beam", "training")
    magnitudes = samples.soft_labels if samples.gains is None else samples.gains
    if magnitudes is None:
        beta, mixed = 0.0, np.zeros((len(samples), samples.site.arrays.beams), np.float32)
    else:
        mixed = soft_labels(magnitudes, kind)
        mixed *= beta
    mixed[np.arange(len(samples)), best] += 1 - beta
    return mixed


def soft_labels(magnitudes: NDArray[np.float32], kind: SoftLabels) -> NDArray[np.float32]:
    """ȳ: powers with unit Euclidean norm, as in the paper, or thresholded magnitudes that sum to 1, as in its code."""
    labels = magnitudes / magnitudes.max(axis=1, keepdims=True)
    if kind == "power":
        labels *= labels
        labels /= np.linalg.norm(labels, axis=1, keepdims=True)
    else:
        labels[labels < THRESHOLD] = 0
        labels /= labels.sum(axis=1, keepdims=True)
    return labels
