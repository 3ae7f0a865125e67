"""Server optimisers. They take Δ = average − weights as a step downhill, and return the step to make."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fedbeam.payload import Vector


class ServerOptimizer(Protocol):
    state: dict[str, NDArray]

    def step(self, delta: Vector) -> Vector: ...


@dataclass
class Momentum:
    """FedAvgM (Hsu et al., 2019): v ← β·v + Δ, and the step is η·v."""

    lr: float
    momentum: float
    state: dict[str, NDArray] = field(default_factory=dict)

    def step(self, delta: Vector) -> Vector:
        self.state["velocity"] = self.momentum * self.state.get("velocity", 0) + delta
        return self.lr * self.state["velocity"]


@dataclass
class Adam:
    """FedAdam, from Algorithm 2 of Reddi et al. (2021), which has no bias correction.

    m ← β₁·m + (1 − β₁)·Δ, v ← β₂·v + (1 − β₂)·Δ² from v = τ², and the step is η·m / (√v + τ).
    """

    lr: float
    momentum: float
    beta2: float = 0.99
    tau: float = 1e-3
    state: dict[str, NDArray] = field(default_factory=dict)

    def step(self, delta: Vector) -> Vector:
        mean = self.momentum * self.state.get("mean", 0) + (1 - self.momentum) * delta
        spread = self._next_spread(self.state.get("spread", np.full_like(delta, self.tau**2)), delta**2)
        self.state = {"mean": mean, "spread": spread}
        return self.lr * mean / (np.sqrt(spread) + self.tau)

    def _next_spread(self, spread: NDArray, square: NDArray) -> NDArray:
        return self.beta2 * spread + (1 - self.beta2) * square


class Yogi(Adam):
    """FedYogi, from the same algorithm: v ← v − (1 − β₂)·Δ²·sign(v − Δ²)."""

    def _next_spread(self, spread: NDArray, square: NDArray) -> NDArray:
        return spread - (1 - self.beta2) * square * np.sign(spread - square)
