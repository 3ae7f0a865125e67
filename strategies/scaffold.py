"""SCAFFOLD (Karimireddy et al., 2020): control variates that cancel each client's drift."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from flwr.app import RecordDict
from numpy.typing import NDArray

from fedbeam.payload import ACCEPTED_ROUND, CONFIG, CONTROL, Vector, record, values
from strategies.fedavg import FedAvg, Update, table


class Scaffold(FedAvg):
    """SGD clients step along g − cᵢ + c and send back their change in cᵢ. The server keeps c = Σ pᵢ·cᵢ.

    Args:
        shares: each node's share pᵢ of all samples, which is 1/N in the paper.
    """

    def __init__(self, shares: Mapping[int, float], **parts: Any) -> None:
        super().__init__(**parts)
        self.shares = shares
        self.control: Vector = np.zeros(0, np.float32)
        self._accepted_round: dict[int, int] = {}

    def begin_round(self, server_round: int) -> None:
        if not len(self.control):
            self.control = np.zeros(self.is_parameter.sum(), np.float32)
        self._round, self._packed_control = server_round, record({CONTROL: self.control})

    def address(self, node: int, content: RecordDict) -> None:
        content[CONTROL] = self._packed_control
        content.config_records[CONFIG][ACCEPTED_ROUND] = self._accepted_round.get(node, 0)

    def next_weights(self, updates: Sequence[Update]) -> Vector:
        for update in updates:
            change = values(update.content.array_records[CONTROL][CONTROL])
            self.control = self.control + self.shares[update.node] * change
            self._accepted_round[update.node] = self._round
        return super().next_weights(updates)

    def state_dict(self) -> dict[str, NDArray]:
        return super().state_dict() | {"control": self.control, "accepted_round": table(self._accepted_round)}

    def load_state_dict(self, state: dict[str, NDArray]) -> None:
        super().load_state_dict(state)
        self.control, self._accepted_round = state["control"], dict(state["accepted_round"].tolist())
