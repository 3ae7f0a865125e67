"""The one training loop: some passes over some rows, starting from the weights that a vehicle was sent."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from fedbeam import loss
from fedbeam.data.samples import Samples
from fedbeam.models.inputs import batch, inputs_for
from fedbeam.models.layers import has_kernels
from fedbeam.optimizers import Adam, Sgd
from fedbeam.payload import Mask, Vector
from fedbeam.recipe import Recipe
from fedbeam.replicas import Replica, Replicas
from fedbeam.seeding import stream, torch_states, torch_stream
from fedbeam.workers import Workers

CHUNK_LIMITS = 16, 32
"""A core takes half of a lone client's batch, within these. The number of cores has no say, and so changes no bit."""


@dataclass(frozen=True)
class Trained:
    vector: Vector
    steps: int
    loss: float


class Trainer:
    """Trains copies of `model` on rows of `samples`. Any number of threads may call it at once."""

    def __init__(
        self, model: nn.Module, samples: Samples, recipe: Recipe, workers: Workers, *, lone_client: bool = False
    ) -> None:
        self.replicas, self.recipe, self._workers = Replicas(model), recipe, workers
        self.device = next(model.parameters()).device
        self.los = None if recipe.curriculum == "off" else samples.require("los", "the curriculum")
        self._inputs = inputs_for(model, samples)
        self._targets = self.tensor(loss.targets(samples, recipe.beta, recipe.soft_labels))
        layout = self.replicas.layout
        self.parameter_count = self.replicas.parameter_count
        self._decays = self.tensor(layout.where(lambda name: len(layout.shapes[name]) > 1)[: self.parameter_count])
        self._stochastic = self._draws_random_numbers()
        # Chunks share one replica, which a user's model may not survive. Without kernels they would queue for the GIL.
        ours = type(model).__module__.startswith("fedbeam.") and has_kernels(model)
        in_chunks = lone_client and ours and not self._stochastic and not self.replicas.buffers  # no batch statistics
        self._chunk = int(np.clip(recipe.batch_size // 2, *CHUNK_LIMITS)) if in_chunks else None

    def tensor(self, array: NDArray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)

    def train(
        self,
        vector: Vector,
        rows: NDArray[np.intp],
        optimizer: Adam | Sgd,
        lr: float,
        rng: np.random.Generator,
        mask: Mask | None = None,
        pull: Callable[[Tensor], Tensor] | None = None,
    ) -> Trained:
        """Run the recipe's epochs over `rows`. Weights outside `mask` stay zero; `pull(weights)` adds to gradients."""
        recipe, losses = self.recipe, []
        kept = None if mask is None else self.tensor(mask[: self.parameter_count])
        with self.replicas.holding(vector) as replica, torch.enable_grad():
            replica.set_training(True)
            weights = replica.weights
            for _ in range(recipe.local_epochs):
                for batch_rows in self._batches(rng.permutation(rows)):
                    gradient, mean_loss = self._batch_gradient(replica, batch_rows, rng)
                    losses.append(mean_loss * len(batch_rows))
                    if kept is not None:
                        gradient *= kept
                    if recipe.clip_norm:
                        gradient *= (recipe.clip_norm / gradient.norm()).clamp(max=1)
                    if pull is not None:
                        gradient += pull(weights)
                    if recipe.weight_decay:
                        weights.addcmul_(weights, self._decays, value=-lr * recipe.weight_decay)
                    optimizer.step(weights, gradient, lr)
                    if kept is not None:
                        weights *= kept
            return Trained(replica.vector(), len(losses), sum(losses) / (len(rows) * recipe.local_epochs))

    def _batches(self, rows: NDArray[np.intp]) -> list[Tensor]:
        *whole, last = torch.from_numpy(rows).to(self.device).split(self.recipe.batch_size)
        if len(last) == 1 and self.replicas.buffers and self.recipe.batch_size > 1:
            last = torch.cat([whole.pop() if whole else last, last])  # One row has no batch statistics.
        return [*whole, last]

    def _batch_gradient(self, replica: Replica, rows: Tensor, rng: np.random.Generator) -> tuple[Tensor, float]:
        """The gradient of the batch's mean loss, and that loss."""

        def share_of(chunk: Tensor) -> tuple[Tensor, float]:
            with torch_stream(rng) if self._stochastic else nullcontext():
                logits = replica.model(*batch(self._inputs, chunk))
            share = functional.cross_entropy(logits, self._targets.index_select(0, chunk), reduction="sum") / len(rows)
            gradients = torch.autograd.grad(share, replica.parameters, materialize_grads=True)
            return torch.cat([gradient.flatten() for gradient in gradients]), share.item()

        chunks = rows.split(self._chunk) if self._chunk else [rows]
        gradients, losses = zip(*self._workers.map(share_of, chunks), strict=True)
        return reduce(torch.add, gradients), sum(losses)

    def _draws_random_numbers(self) -> bool:
        """Whether the model has dropout or the like, which must then draw from the client's own stream."""
        with self.replicas.holding(self.replicas.initial) as replica, torch_stream(stream(0, "probe")), torch.no_grad():
            before = torch_states()
            replica.set_training(True)
            replica.model(*batch(self._inputs, torch.zeros(2, dtype=torch.int64, device=self.device)))
            return any(not torch.equal(state, generator.get_state()) for generator, state in before.items())
