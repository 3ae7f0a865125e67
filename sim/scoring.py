"""The central evaluator of a run: the held-out rows, scored each round."""

from collections.abc import Sequence

import numpy as np

from fedbeam.evaluation import Evaluator
from fedbeam.metrics import REPORTED_K, Metrics, Outcomes, mean_metrics
from fedbeam.models.size import parameter_counts
from fedbeam.payload import Vector
from fedbeam.workers import Workers
from sim.folder import PREFIXES
from sim.job import Job


class Scorer:
    def __init__(self, job: Job, workers: Workers) -> None:
        self._job = job
        self.evaluators = {
            split: Evaluator(job.replicas, job.fleet.sensed(samples, split), workers)
            for split in PREFIXES
            if (samples := getattr(job.dataset, split)) is not None
        }

    def outcomes(self, weights: Vector, split: str, ks: Sequence[int] = REPORTED_K) -> Outcomes:
        return self.evaluators[split].outcomes(weights, ks)

    def gives_nan(self, weights: Vector) -> bool:
        """Whether finite weights still make a broken model, as a negative variance or an overflow does."""
        return bool(np.isnan(self.evaluators["test"].some_scores(weights, 0)).any(axis=1).mean() > 0.5)

    def metrics(self, models: Sequence[Vector]) -> Metrics:
        """Every split's metrics, averaged over `models`; all unknown if there are none."""
        row: Metrics = {}
        for split in self.evaluators:
            each = [self.outcomes(weights, split).metrics(self._job.config.run.snr_db) for weights in models]
            row |= {PREFIXES[split] + name: value for name, value in mean_metrics(each).items()}
        return row

    def sparsity(self, weights: Vector) -> float:
        with self._job.replicas.holding(weights) as replica:
            parameters, nonzero = parameter_counts(replica.model)
        return 1 - nonzero / parameters
