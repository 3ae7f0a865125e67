"""Federated averaging, the frame into which every other strategy's parts fit."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from logging import INFO
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from numpy.typing import NDArray

from fedbeam.payload import ARRAYS, CONFIG, PROXIMAL_MU, ROUND, Layout, Mask, Vector, array_records, examples
from strategies.averaging import Rule, weighted_mean
from strategies.cohort import Cohort
from strategies.optimizers import ServerOptimizer


@dataclass(frozen=True)
class Update:
    """What one node sent back."""

    node: int
    weights: Vector
    examples: int
    content: RecordDict


class FedAvg(Strategy):
    """Send the model to a cohort, average what comes back, and step towards the average.

    Args:
        cohort: who takes part in each round.
        rule: how their models become one.
        optimizer: how the server steps. Without one, the average is the new model.
        buffers: arrays that are statistics, such as BatchNorm's, and so are averaged but never optimised or pruned.
    """

    layout: Layout
    weights: Vector
    """The model at the start of this round."""
    is_parameter: Mask

    def __init__(
        self,
        *,
        cohort: Cohort = Cohort(),  # noqa: B008 (immutable)
        rule: Rule = weighted_mean,
        optimizer: ServerOptimizer | None = None,
        buffers: Collection[str] = (),
    ) -> None:
        self.cohort, self.rule, self.optimizer, self.buffers = cohort, rule, optimizer, buffers

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.layout = Layout(arrays)
        self.weights = self.layout.unpack(arrays)
        self.is_parameter = self.layout.where(lambda name: name not in self.buffers)
        self.begin_round(server_round)
        messages = []
        for node in self.cohort.choose(grid.get_node_ids(), server_round):
            content = RecordDict({ARRAYS: arrays, CONFIG: ConfigRecord({**config, ROUND: server_round})})
            self.address(node, content)
            messages.append(Message(content, node, MessageType.TRAIN))
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """The next model. A round in which nobody trained gives None, and leaves the optimiser as it was."""
        answers = {reply.metadata.src_node_id: reply.content for reply in replies if reply.has_content()}
        # Floating-point sums depend on their order, so it must not be the order of arrival.
        updates = [update for node in sorted(answers) if (update := self.receive(node, answers[node]))]
        if not updates:
            return None, None
        return self.layout.pack(self.next_weights(updates)), None

    def begin_round(self, server_round: int) -> None:
        """A hook for work that comes before the round's messages."""

    def address(self, node: int, content: RecordDict) -> None:
        """A hook to change what one node is sent."""

    def receive(self, node: int, content: RecordDict, mask: Mask | None = None) -> Update | None:
        """A node's reply, or None if it sat the round out."""
        if not examples(content):
            return None
        return Update(node, self.layout.unpack(array_records(content)[ARRAYS], mask), examples(content), content)

    def average(self, updates: Sequence[Update]) -> Vector:
        return self.rule([update.weights for update in updates], [update.examples for update in updates])

    def next_weights(self, updates: Sequence[Update]) -> Vector:
        average = self.average(updates)
        if self.optimizer is None:
            return average
        return np.where(self.is_parameter, self.weights + self.optimizer.step(average - self.weights), average)

    def state_dict(self) -> dict[str, NDArray]:
        """All that the server remembers between rounds, besides the model."""
        return {f"optimizer.{name}": array for name, array in self.optimizer.state.items()} if self.optimizer else {}

    def load_state_dict(self, state: dict[str, NDArray]) -> None:
        if self.optimizer:
            ours = [name for name in state if name.startswith("optimizer.")]
            self.optimizer.state = {name.removeprefix("optimizer."): state[name] for name in ours}

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return []  # Evaluation is central.

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        return None

    def summary(self) -> None:
        log(INFO, "\t└──> %s, server optimiser: %s", self.cohort, type(self.optimizer).__name__)


class FedProx(FedAvg):
    """Li et al. (2020): clients add μ/2·‖w − w₀‖² to their loss, where w₀ is the model that they were sent."""

    def __init__(self, mu: float, **parts: Any) -> None:
        super().__init__(**parts)
        self.mu = mu

    def address(self, node: int, content: RecordDict) -> None:
        content.config_records[CONFIG][PROXIMAL_MU] = self.mu


def table(by_node: dict[int, int]) -> NDArray[np.uint64]:
    """A number for each of some nodes, as an array for `state_dict`. `dict(array.tolist())` undoes it."""
    return np.array(list(by_node.items()), np.uint64).reshape(-1, 2)
