"""How a vehicle trains: the `[client]` section of a configuration."""

from typing import Literal

from pydantic import Field

from fedbeam.curriculum import Curriculum
from fedbeam.loss import SoftLabels
from fedbeam.site import Description


class Recipe(Description):
    optimizer: Literal["adam", "sgd"] = Field(default="adam", description="the vehicles' optimiser")
    keep_state: bool = Field(default=True, description="whether a vehicle keeps Adam's moments from round to round")
    lr: float = Field(default=0.03, gt=0, description="the vehicles' learning rate, at its peak")
    warmup: float = Field(default=0.1, ge=0, le=1, description="the first share of the rounds, over which lr rises")
    anneal: float = Field(default=0.3, ge=0, le=1, description="the last share of the rounds, over which it falls")
    max_boost: float = Field(default=10.0, ge=1, description="under a mask lr grows as 1/density, up to this factor")
    momentum: float = Field(default=0.97, ge=0, lt=1, description="Adam's β₁")
    epsilon: float = Field(default=0.005, gt=0, description="Adam's ε")
    weight_decay: float = Field(default=0.02, ge=0, description="each step shrinks weights, not biases, by lr × this")
    clip_norm: float = Field(default=3.0, ge=0, description="the largest norm of a batch's gradient; 0 for no limit")
    batch_size: int = Field(default=16, gt=0, description="samples a step")
    local_epochs: int = Field(default=1, gt=0, description="passes over a vehicle's shard each round")
    beta: float = Field(default=0.8, ge=0, le=1, description="the weight of the soft labels in the loss")
    soft_labels: SoftLabels = Field(
        default="power", description="the paper's soft labels, or those of its released code"
    )
    curriculum: Curriculum = Field(default="on", description="LOS rows first, all rows throughout, or NLOS rows first")

    def learning_rate(self, round_number: int, rounds: int, density: float = 1.0) -> float:
        """A pruned unit sums fewer weights, so each must move further to change it as much."""
        rounds_left = rounds - round_number + 1
        ramp = min(1, round_number / max(1, self.warmup * rounds), rounds_left / max(1, self.anneal * rounds))
        return self.lr * ramp * min(1 / density, self.max_boost)
