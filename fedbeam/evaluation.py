"""Scoring a model on held-out samples."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fedbeam import metrics
from fedbeam.data.samples import Samples
from fedbeam.metrics import REPORTED_K, Outcomes
from fedbeam.models.inputs import batch, inputs_for
from fedbeam.workers import Workers

BATCH = 64
"""Rows a forward pass: enough to hide Python's cost, few enough to keep activations in the cache."""
TASK = 2 * BATCH


class Evaluator:
    """Prepares `samples` once, for any number of models with the same inputs as `model`."""

    def __init__(self, model: nn.Module, samples: Samples, workers: Workers) -> None:
        self.samples, self._workers = samples, workers
        self._inputs = inputs_for(model, samples)

    def outcomes(self, model: nn.Module, ks: Sequence[int] = REPORTED_K) -> Outcomes:
        parts = self._each_task(model, lambda rows, scores: metrics.select(scores, self.samples[rows], ks))
        return metrics.gather(self.samples, parts, ks)

    def scores(self, model: nn.Module) -> NDArray[np.float32]:
        """(N, beams)"""
        return np.concatenate(self._each_task(model, lambda rows, scores: scores))

    def _each_task(self, model: nn.Module, digest: Callable) -> list:
        count = len(self.samples)

        @torch.inference_mode()
        def task(first: int) -> object:
            starts = range(first, min(first + TASK, count), BATCH)
            scores = torch.cat([model(*batch(self._inputs, slice(start, start + BATCH))) for start in starts])
            return digest(slice(first, first + TASK), scores.cpu().numpy())

        model.eval()
        return self._workers.map(task, range(0, count, TASK))
