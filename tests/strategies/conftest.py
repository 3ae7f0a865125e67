import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict

from sim.grid import SimulatedGrid


class Table:
    """Plays rounds of a strategy with replies that a test writes by hand."""

    def __init__(self, strategy, arrays, nodes):
        self.strategy, self.arrays, self.grid, self.round = strategy, self.record(arrays), SimulatedGrid([1] * nodes), 0

    @staticmethod
    def record(arrays):
        return ArrayRecord({name: Array(np.asarray(array)) for name, array in arrays.items()})

    def play(self, answer):
        """`answer(node, sent)` gives (arrays, samples), or None for a lost reply. Replies arrive in reverse."""
        self.round += 1
        requests = list(self.strategy.configure_train(self.round, self.arrays, ConfigRecord(), self.grid))
        self.sent = {request.metadata.dst_node_id: request.content for request in requests}
        replies = []
        for request in requests:
            sent = {name: array.numpy() for name, array in request.content["arrays"].items()}
            if answered := answer(request.metadata.dst_node_id, sent):
                content = {"metrics": MetricRecord({"num-examples": answered[1]})}
                content |= {"arrays": self.record(answered[0])} if answered[0] else {}
                replies.insert(0, Message(RecordDict(content), reply_to=request))
        self.arrays = self.strategy.aggregate_train(self.round, replies)[0] or self.arrays
        return {name: array.numpy() for name, array in self.arrays.items()}


@pytest.fixture
def table():
    return Table
