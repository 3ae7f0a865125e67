"""Scoring a model on held-out samples."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from fedbeam import metrics
from fedbeam.data.samples import Samples
from fedbeam.metrics import REPORTED_K, Outcomes
from fedbeam.models.inputs import batch, inputs_for
from fedbeam.payload import Vector
from fedbeam.replicas import Replicas
from fedbeam.workers import Workers

BATCH = 64
"""Rows a forward pass: enough to hide Python's cost, few enough to keep activations in the cache."""
TASK = 4 * BATCH


class Evaluator:
    """Prepares `samples` once, for any weights of one model. Each core has its own copy, as models may keep state."""

    def __init__(self, replicas: Replicas, samples: Samples, workers: Workers) -> None:
        self.samples, self._replicas, self._workers = samples, replicas, workers
        self._inputs = inputs_for(replicas.model, samples)

    def outcomes(self, weights: Vector, ks: Sequence[int] = REPORTED_K) -> Outcomes:
        def select(first: int) -> tuple[NDArray, NDArray]:
            return metrics.select(self.some_scores(weights, first), self.samples[first : first + TASK], ks)

        return metrics.gather(self.samples, self._workers.map(select, range(0, len(self.samples), TASK)), ks)

    def scores(self, weights: Vector) -> NDArray[np.float32]:
        """(N, beams)"""
        return np.concatenate(self._workers.map(partial(self.some_scores, weights), range(0, len(self.samples), TASK)))

    def some_scores(self, weights: Vector, first: int) -> NDArray[np.float32]:
        """The scores of up to `TASK` rows, from `first` on."""
        batches = (slice(start, start + BATCH) for start in range(first, min(first + TASK, len(self.samples)), BATCH))
        with self._replicas.holding(weights) as replica, torch.no_grad():
            replica.set_training(False)
            return torch.cat([replica.model(*batch(self._inputs, rows)) for rows in batches]).cpu().numpy()
