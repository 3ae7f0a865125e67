"""Vehicles' optimisers, on one flat vector and with explicit state.

`torch.optim` gives the same steps, but loops over tensors in Python and takes seconds to import.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


class Sgd:
    def step(self, weights: Tensor, gradient: Tensor, lr: float) -> None:
        weights.sub_(gradient, alpha=lr)


@dataclass
class Adam:
    """Kingma and Ba (2015), with their β₁ and β₂."""

    epsilon: float
    mean: Tensor
    mean_square: Tensor
    steps: int = 0

    BETA1, BETA2 = 0.9, 0.999

    @classmethod
    def fresh(cls, epsilon: float, weights: Tensor) -> Self:
        return cls(epsilon, torch.zeros_like(weights), torch.zeros_like(weights))

    def step(self, weights: Tensor, gradient: Tensor, lr: float) -> None:
        self.steps += 1
        self.mean.lerp_(gradient, 1 - self.BETA1)
        self.mean_square.lerp_(gradient.square(), 1 - self.BETA2)
        correction = math.sqrt(1 - self.BETA2**self.steps)
        spread = self.mean_square.sqrt().add_(self.epsilon * correction)
        weights.addcdiv_(self.mean, spread, value=-lr * correction / (1 - self.BETA1**self.steps))
