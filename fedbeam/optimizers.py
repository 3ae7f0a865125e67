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
    """Kingma and Ba (2015), with their β₂ of 0.999."""

    beta1: float
    epsilon: float
    mean: Tensor
    mean_square: Tensor
    steps: int = 0

    BETA2 = 0.999

    @classmethod
    def fresh(cls, beta1: float, epsilon: float, weights: Tensor) -> Self:
        return cls(beta1, epsilon, torch.zeros_like(weights), torch.zeros_like(weights))

    def step(self, weights: Tensor, gradient: Tensor, lr: float) -> None:
        self.steps += 1
        self.mean.lerp_(gradient, 1 - self.beta1)
        self.mean_square.lerp_(gradient.square(), 1 - self.BETA2)
        correction = math.sqrt(1 - self.BETA2**self.steps)
        spread = self.mean_square.sqrt().add_(self.epsilon * correction)
        weights.addcdiv_(self.mean, spread, value=-lr * correction / (1 - self.beta1**self.steps))
