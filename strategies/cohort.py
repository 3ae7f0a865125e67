"""Which nodes take part in a round."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Cohort:
    """A `fraction` of the nodes, drawn afresh each round from nothing but the seed and the round's number."""

    fraction: float = 1.0
    seed: int = 0

    def size(self, nodes: int) -> int:
        return max(1, math.floor(self.fraction * nodes + 0.5))

    def choose(self, nodes: Iterable[int], server_round: int) -> list[int]:
        ordered = sorted(nodes)
        rng = np.random.default_rng([self.seed, server_round])
        return [ordered[index] for index in sorted(rng.choice(len(ordered), self.size(len(ordered)), replace=False))]
