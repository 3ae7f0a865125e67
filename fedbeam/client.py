"""A vehicle's side of a round, as a Flower ClientApp.

All that a vehicle remembers between rounds (Adam's moments, its mask, its control variate) is in `Context.state`,
so any engine can run it and a checkpoint can hold it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import Mod
from numpy.typing import NDArray
from torch import Tensor

from fedbeam import curriculum
from fedbeam.optimizers import Adam, Sgd
from fedbeam.payload import (
    ACCEPTED_ROUND,
    ARRAYS,
    CONFIG,
    CONTROL,
    EXAMPLES,
    MASK,
    METRICS,
    PROXIMAL_MU,
    ROUND,
    SURVIVORS,
    record,
    values,
)
from fedbeam.seeding import stream
from fedbeam.training import Trainer

OPTIMIZER, PROPOSED = "optimizer", "proposed-control"


def client_app(vehicle_for: Callable[[Context], "Vehicle"], mods: Sequence[Mod] = ()) -> ClientApp:
    app = ClientApp(mods=list(mods))

    @app.train()
    def train(message: Message, context: Context) -> Message:
        return Message(vehicle_for(context).train(message.content, context.state), reply_to=message)

    return app


@dataclass(frozen=True)
class Vehicle:
    number: int
    rows: NDArray[np.intp]
    """Its shard of the trainer's samples."""
    trainer: Trainer
    seed: int
    rounds: int

    def train(self, request: RecordDict, state: RecordDict) -> RecordDict:
        """The reply to one round's request. A vehicle that the curriculum leaves without rows sends no weights."""
        recipe, layout = self.trainer.recipe, self.trainer.replicas.layout
        config, arrays = request.config_records[CONFIG], request.array_records[ARRAYS]
        round_number = cast(int, config[ROUND])
        rng = stream(self.seed, "training", round_number, self.number)
        if MASK in request:
            state[MASK] = request[MASK]
        _settle_control(config, state)
        rows = self._admitted_rows(round_number, rng)
        if not len(rows):
            return RecordDict({METRICS: MetricRecord({EXAMPLES: 0})})

        mask = layout.unpack_mask(state.array_records[MASK]) if SURVIVORS in arrays else None
        received = layout.unpack(arrays, mask)
        start = self.trainer.tensor(received[: self.trainer.parameter_count])
        lr = recipe.learning_rate(round_number, self.rounds, 1.0 if mask is None else float(mask.mean()))
        lr = cast(float, config.get("lr", lr))  # Flower's strategies may set it, by convention under this key.
        optimizer, pull = self._optimizer(state, start), self._pull(request, state, start)
        trained = self.trainer.train(received, rows, optimizer, lr, rng, mask, pull)

        metrics = MetricRecord({EXAMPLES: len(rows), "train_loss": trained.loss})
        reply = RecordDict({ARRAYS: layout.pack(trained.vector, mask), METRICS: metrics})
        if recipe.keep_state and isinstance(optimizer, Adam):
            moments = {"mean": optimizer.mean.cpu().numpy(), "mean_square": optimizer.mean_square.cpu().numpy()}
            state[OPTIMIZER] = record(moments | {"steps": np.array(optimizer.steps)})
        if CONTROL in request:
            # SCAFFOLD's option II: cᵢ ← cᵢ − c + (x − y)/(steps · lr).
            mean_step = (received - trained.vector)[: len(start)] / (trained.steps * lr)
            change = mean_step - _control(request)
            reply[CONTROL] = record({CONTROL: change})
            state[PROPOSED] = record({CONTROL: _control(state) + change, ROUND: np.array(round_number)})
        return reply

    def _admitted_rows(self, round_number: int, rng: np.random.Generator) -> NDArray[np.intp]:
        if self.trainer.los is None:
            return self.rows
        order = self.trainer.recipe.curriculum
        share = curriculum.admitted_share(order, round_number, self.rounds)
        return self.rows[curriculum.admit(self.trainer.los[self.rows], order, share, rng)]

    def _optimizer(self, state: RecordDict, weights: Tensor) -> Adam | Sgd:
        recipe = self.trainer.recipe
        if recipe.optimizer == "sgd":
            return Sgd()
        if OPTIMIZER not in state:
            return Adam.fresh(recipe.momentum, recipe.epsilon, weights)
        kept: ArrayRecord = state.array_records[OPTIMIZER]
        mean, mean_square = (self.trainer.tensor(values(kept[name])) for name in ("mean", "mean_square"))
        return Adam(recipe.momentum, recipe.epsilon, mean, mean_square, values(kept["steps"]).item())

    def _pull(self, request: RecordDict, state: RecordDict, start: Tensor) -> Callable[[Tensor], Tensor] | None:
        """What the server's strategy asks to have added to every gradient, to keep the vehicle from drifting."""
        if CONTROL in request:
            correction = self.trainer.tensor(_control(request) - _control(state))
            return lambda weights: correction
        if mu := cast(float, request.config_records[CONFIG].get(PROXIMAL_MU)):
            return lambda weights: (weights - start).mul_(mu)  # the gradient of μ/2·‖w − w₀‖²
        return None


def _control(records: RecordDict) -> NDArray:
    return values(records.array_records[CONTROL][CONTROL]) if CONTROL in records else np.zeros(1, np.float32)


def _settle_control(config: ConfigRecord, state: RecordDict) -> None:
    """Adopt the control variate last proposed only if the server counted it, or its mean would be wrong for good."""
    if proposed := state.array_records.get(PROPOSED):
        if values(proposed[ROUND]).item() == config[ACCEPTED_ROUND]:
            state[CONTROL] = ArrayRecord({CONTROL: proposed[CONTROL]})
        del state[PROPOSED]
