"""One round, as the server sees it: send, wait, screen, aggregate. It works over any Flower Grid."""

import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fedbeam import payload
from fedbeam.curriculum import admitted_share
from fedbeam.errors import RunError
from sim.config import REFERENCES
from sim.job import Job
from strategies.screening import defect

Row = dict[str, Any]
"""One round's line of metrics.csv."""


class Server:
    def __init__(self, job: Job, grid: Grid) -> None:
        self.job, self.grid = job, grid
        self.strategy = job.new_strategy()
        self.weights = job.replicas.initial
        self.contacted: list[int] = []
        """The vehicles whose state the last round may have changed."""

    def play(self, round_number: int) -> Row:
        """Train for one round, and return what it took."""
        config, fleet, layout = self.job.config, self.job.fleet, self.job.replicas.layout
        with self._strategy_at_work(round_number):
            settings = ConfigRecord({payload.ROUND: round_number})
            chosen = list(self.strategy.configure_train(round_number, layout.pack(self.weights), settings, self.grid))
        reachable = fleet.reachable(round_number)
        requests = {sent.metadata.dst_node_id: sent for sent in chosen if reachable[sent.metadata.dst_node_id]}
        replies = self._exchange(requests, round_number)
        self.contacted = list(replies)

        down = [payload.size_in_bytes(requests[vehicle].content) for vehicle in replies]
        up = [payload.size_in_bytes(reply.content) for reply in replies.values()]
        if config.strategy.name in REFERENCES:
            down = up = [0] * len(replies)  # These models never leave the vehicle.
        defects = {
            vehicle: defect(requests[vehicle].content, reply.content, len(self.job.shards[vehicle]))
            for vehicle, reply in replies.items()
        }
        work = [0 if defects[v] == "impossible sample count" else payload.examples(replies[v].content) for v in replies]
        seconds = fleet.seconds(self.contacted, np.multiply(work, config.client.local_epochs), np.add(down, up))
        deadline = config.fleet.deadline or np.inf
        on_time = [vehicle for vehicle, taken in zip(replies, seconds, strict=True) if taken <= deadline]
        accepted = [replies[vehicle] for vehicle in on_time if not defects[vehicle]]
        rejected = Counter(reason for vehicle in on_time if (reason := defects[vehicle]))

        trained = [reply.content for reply in accepted if payload.examples(reply.content)]
        samples = sum(map(payload.examples, trained))
        row = {
            "bytes_up": sum(up),
            "bytes_down": sum(down),
            "lambda": admitted_share(config.client.curriculum, round_number, config.run.rounds),
            "clients_trained": len(trained),
            "samples_trained": samples,
            "clients_dropped": len(chosen) - len(requests),
            "clients_late": len(replies) - len(on_time),
            "clients_rejected": rejected.total(),
            "rejected_for": "; ".join(sorted(rejected)) or None,
            "train_loss": sum(map(_summed_loss, trained)) / samples if samples else None,
            "simulated_seconds": float(min(seconds.max(initial=0), deadline)),
        }
        with self._strategy_at_work(round_number):
            arrays, _ = self.strategy.aggregate_train(round_number, accepted)
            if arrays is not None:
                self.weights = layout.unpack(arrays)
        row["aggregated"] = int(arrays is not None)
        if not np.isfinite(self.weights).all():
            raise RunError(f"the run diverged: after round {round_number} the model has non-finite weights")
        return row

    def _exchange(self, requests: dict[int, Message], round_number: int) -> dict[int, Message]:
        """Every vehicle's reply, in the order of their numbers."""
        replies = {reply.metadata.src_node_id: reply for reply in self.grid.send_and_receive(list(requests.values()))}
        for vehicle in sorted(requests):
            if vehicle not in replies:
                raise RunError(f"client {vehicle} did not answer in round {round_number}")
            if replies[vehicle].has_error():
                raise RunError(f"client {vehicle} failed in round {round_number}:\n{replies[vehicle].error.reason}")
        return dict(sorted(replies.items()))

    @contextmanager
    def _strategy_at_work(self, round_number: int) -> Iterator[None]:
        try:
            with np.errstate(over="ignore", invalid="ignore"):  # Divergence gets its own message.
                yield
        except Exception as error:
            name = self.job.config.strategy.name
            raise RunError(f"strategy {name} failed in round {round_number}:\n{traceback.format_exc()}") from error


def _summed_loss(reply: RecordDict) -> float:
    return payload.examples(reply) * cast(float, reply[payload.METRICS]["train_loss"])
