"""Any other Flower strategy, made safe to compare with ours."""

import logging
import random
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from numpy.typing import NDArray

from fedbeam.payload import ARRAYS, CONFIG, ROUND, Layout, examples
from strategies.fedavg import FedAvg

_GLOBAL_GENERATORS = threading.Lock()


class Foreign(FedAvg):
    """Runs `inner` on the parameters, and stands between it and what Flower's stock strategies get wrong.

    It sees only the round's cohort, so it can't undersample or wait for ever; its global random numbers are seeded;
    its replies come in node order and never weigh zero; buffers are averaged for it, so it can't drive a variance
    negative; and its result is cast back to the model's types.
    """

    def __init__(self, inner: Strategy, **parts: Any) -> None:
        super().__init__(**parts)
        self.inner = inner
        logging.getLogger("flwr").setLevel(logging.WARNING)  # Stock strategies log several lines a round.

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        nodes = [
            message.metadata.dst_node_id for message in super().configure_train(server_round, arrays, config, grid)
        ]
        for least in ("min_train_nodes", "min_available_nodes"):
            if getattr(self.inner, least, 0) > len(nodes):
                setattr(self.inner, least, len(nodes))
        with self._seeded(server_round, 0):
            view = cast(Grid, _OnlyNodes(grid, nodes))
            messages = list(self.inner.configure_train(server_round, self._parameters(arrays), config, view))
        for message in messages:
            content = message.content
            model = ArrayRecord({**arrays, **content.array_records[ARRAYS]})
            settings = ConfigRecord({**content.config_records.get(CONFIG, {}), ROUND: server_round})
            message.content = RecordDict({**content, ARRAYS: model, CONFIG: settings})
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        answers = sorted((reply for reply in replies if reply.has_content()), key=lambda r: r.metadata.src_node_id)
        mean, _ = super().aggregate_train(server_round, answers)
        if mean is None:
            return None, None
        trained = [reply for reply in answers if examples(reply.content)]
        for reply in trained:
            parameters = self._parameters(reply.content.array_records[ARRAYS])
            reply.content = RecordDict({**reply.content, ARRAYS: parameters})
        with self._seeded(server_round, 1):
            arrays, metrics = self.inner.aggregate_train(server_round, trained)
        if arrays is None:
            return None, metrics
        if Layout(arrays).shapes != Layout(self._parameters(mean)).shapes:
            raise ValueError(f"{type(self.inner).__name__} returned arrays of other names or shapes than the model's")
        return self.layout.pack(self.layout.unpack(ArrayRecord({**mean, **arrays}))), metrics

    def state_dict(self) -> dict[str, NDArray]:
        return getattr(self.inner, "state_dict", dict)()

    def load_state_dict(self, state: dict[str, NDArray]) -> None:
        self.inner.load_state_dict(state)  # type: ignore[attr-defined]

    def _parameters(self, arrays: ArrayRecord) -> ArrayRecord:
        return ArrayRecord({name: array for name, array in arrays.items() if name not in self.buffers})

    @contextmanager
    def _seeded(self, server_round: int, phase: int) -> Iterator[None]:
        seed = int(np.random.SeedSequence([self.cohort.seed, server_round, phase]).generate_state(1)[0])
        with _GLOBAL_GENERATORS:
            python_state, numpy_state = random.getstate(), np.random.get_state()
            random.seed(seed)
            np.random.seed(seed)
            try:
                yield
            finally:
                random.setstate(python_state)
                np.random.set_state(numpy_state)


class _OnlyNodes:
    """A grid that shows only some of its nodes."""

    def __init__(self, grid: Grid, nodes: list[int]) -> None:
        self._grid, self._nodes = grid, nodes

    def get_node_ids(self) -> list[int]:
        return list(self._nodes)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)
