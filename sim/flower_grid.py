"""Flower's nodes, whose ids are random, as the vehicles 0, 1, 2 … that the round loop knows."""

import time
from collections.abc import Iterable
from typing import cast

from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from fedbeam.errors import InputError, RunError
from fedbeam.models.saved import as_safetensors
from sim.config import Data
from sim.flower_node import INTRODUCTION, READING, SETUP, Introduction
from sim.grid import SimulatedGrid
from sim.job import Job

POLL_SECONDS = 0.2


def enrol(grid: Grid, data: Data, timeout: float) -> dict[int, Introduction]:
    """Every vehicle's introduction by its node's id, in the order of the vehicles' numbers."""
    known: dict[int, Introduction] = {}
    reading = ConfigRecord(data.model_dump(include={"beam_order", "gain_scale"}))
    deadline, expected = time.monotonic() + timeout, 1
    while len(known) < expected:
        if time.monotonic() > deadline:
            here = sorted(each.vehicle for each in known.values())
            who = f"only {len(known)} of {expected} vehicles (partition-id {here})" if known else "no SuperNode"
            raise RunError(f"{who} connected within {timeout:g} s")
        time.sleep(POLL_SECONDS)
        nodes = [node for node in grid.get_node_ids() if node not in known]
        queries = [Message(RecordDict({READING: reading}), node, MessageType.QUERY) for node in nodes]
        for node, reply in zip(nodes, _exchange(grid, queries, timeout), strict=True):
            if reply is None:
                raise RunError(f"SuperNode {node} did not introduce itself within {timeout:g} s")
            if reply.has_error():
                raise RunError(f"SuperNode {node} cannot take part: {reply.error.reason}")
            known[node] = Introduction.model_validate_json(cast(str, reply.content[INTRODUCTION]["json"]))
            expected = known[node].vehicles
    claims = sorted((each.vehicle, each.vehicles) for each in known.values())
    if claims != [(number, expected) for number in range(expected)]:
        raise InputError(
            "the SuperNodes need the same num-partitions, and each its own partition-id from 0 on, but they have "
            + ", ".join(f"{number} of {count}" for number, count in claims)
        )
    return dict(sorted(known.items(), key=lambda item: item[1].vehicle))


class NumberedGrid(SimulatedGrid):
    """Relays each vehicle's messages to its node. The nodes keep their own state, so `states` stays empty."""

    def __init__(self, job: Job, grid: Grid, nodes: list[int], timeout: float) -> None:
        super().__init__(job.shard_sizes)
        self._grid, self._nodes, self._timeout = grid, nodes, timeout
        # Rounds carry only what training changes, so frozen layers have to come with the configuration.
        weights = as_safetensors(job.model.state_dict())
        self._setup = ConfigRecord({"config": job.config.model_dump_json(), "weights": weights})
        self._set_up: set[int] = set()

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        messages, replies = list(messages), []
        relayed = _exchange(self._grid, [self._readdressed(message) for message in messages], self._timeout)
        for message, reply in zip(messages, relayed, strict=True):
            if reply is None:
                raise RunError(f"client {message.metadata.dst_node_id} did not answer within {self._timeout:g} s")
            replies.append(Message(reply.error if reply.has_error() else reply.content, reply_to=message))
        return replies

    def _readdressed(self, message: Message) -> Message:
        vehicle, content = message.metadata.dst_node_id, RecordDict({**message.content})
        if vehicle not in self._set_up:
            self._set_up.add(vehicle)
            content[SETUP] = self._setup
        return Message(content, self._nodes[vehicle], message.metadata.message_type)


def _exchange(grid: Grid, messages: list[Message], timeout: float) -> list[Message | None]:
    """The reply to each message, or None. Flower's `send_and_receive` looks for replies only every three seconds."""
    ids = list(grid.push_messages(messages))
    if len(ids) != len(messages) or not all(ids):
        raise RunError("the SuperLink refused a message: a SuperNode has left, or the model is too large")
    replies: dict[str, Message] = {}
    deadline = time.monotonic() + timeout
    while (waiting := [each for each in ids if each not in replies]) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        replies |= {reply.metadata.reply_to_message_id: reply for reply in grid.pull_messages(waiting)}
    return [replies.get(each) for each in ids]
