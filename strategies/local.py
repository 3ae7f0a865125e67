"""The lower reference: no federation at all."""

from collections.abc import Sequence
from typing import Any

from flwr.app import RecordDict
from numpy.typing import NDArray

from fedbeam.payload import ARRAYS, Vector
from strategies.fedavg import FedAvg, Update


class Local(FedAvg):
    """Every node goes on from its own last model. The server only minds them, and its own model never changes."""

    def __init__(self, **parts: Any) -> None:
        super().__init__(**parts)
        self.models: dict[int, Vector] = {}

    def address(self, node: int, content: RecordDict) -> None:
        if node in self.models:
            content[ARRAYS] = self.layout.pack(self.models[node])

    def next_weights(self, updates: Sequence[Update]) -> Vector:
        self.models |= {update.node: update.weights for update in updates}
        return self.weights

    def state_dict(self) -> dict[str, NDArray]:
        return {str(node): model for node, model in self.models.items()}

    def load_state_dict(self, state: dict[str, NDArray]) -> None:
        self.models = {int(node): model for node, model in state.items()}
