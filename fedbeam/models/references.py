"""Three ways to rank beams without a network, which show what learning adds."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fedbeam import beams, metrics
from fedbeam.data.samples import Samples
from fedbeam.metrics import Metrics

NEIGHBOURS = 50
ROWS_AT_ONCE = 8192


def geometric(samples: Samples) -> NDArray[np.float32]:
    """(N, beams) scores that need no training: the direct path's beam pair first, then the others by their distance."""
    arrays = samples.site.arrays

    def distance(beam: NDArray, elements: int) -> NDArray:
        return np.abs((np.arange(elements) - beam[:, None] + elements / 2) % elements - elements / 2)

    tx, rx = beams.direct_path(samples.site, samples.position)
    scores = -np.hypot(distance(tx, arrays.tx)[:, :, None], distance(rx, arrays.rx)[:, None, :])
    return scores.reshape(len(samples), arrays.beams).astype(np.float32)


def most_frequent(train: Samples, samples: Samples) -> NDArray[np.float64]:
    """(N, beams) scores in [0, 1): how often each beam is best in training. Ties go to the lower number."""
    count = samples.site.arrays.beams
    wins = np.bincount(train.require("best_beam", "training"), minlength=count) + np.linspace(0.5, 0, count)
    return np.broadcast_to(wins / (len(train) + 1), (len(samples), count))


def nearest_neighbours(train: Samples, samples: Samples) -> NDArray[np.float64]:
    """(N, beams) scores: the r-th nearest training row in (x, y) gives its best beam a vote of 1/r."""
    from scipy.spatial import KDTree

    ranks = np.arange(1, min(NEIGHBOURS, len(train)) + 1)
    _, nearest = KDTree(train.position[:, :2]).query(samples.position[:, :2], k=ranks)
    scores = most_frequent(train, samples) * 1e-6  # decides among beams with equal votes
    np.add.at(scores, (np.arange(len(samples))[:, None], train.require("best_beam", "training")[nearest]), 1 / ranks)
    return scores


def reference_metrics(train: Samples, samples: Samples, snr_db: float) -> dict[str, Metrics]:
    """Each reference's metrics on `samples`."""
    scorers: dict[str, Callable[[Samples, Samples], NDArray]] = {
        "geometric": lambda train, samples: geometric(samples),
        "nearest neighbours": nearest_neighbours,
        "most frequent": most_frequent,
    }
    parts = [samples[start : start + ROWS_AT_ONCE] for start in range(0, len(samples), ROWS_AT_ONCE)]
    return {
        name: metrics.gather(samples, [metrics.select(scorer(train, part), part) for part in parts]).metrics(snr_db)
        for name, scorer in scorers.items()
    }
