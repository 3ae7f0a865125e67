"""Flower Grids whose nodes this process minds. Node ids are the vehicles' numbers."""

import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Self

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from fedbeam.processes import Tell
from fedbeam.workers import Workers

Work = list[tuple[Message, RecordDict]]
"""Requests or replies, each with its vehicle's state."""


def answer_all(app: ClientApp, work: Work) -> Work:
    return [(answer(app, message, state), state) for message, state in work]


def answer(app: ClientApp, message: Message, state: RecordDict) -> Message:
    """Run a node's ClientApp, which updates `state`. As in Flower, an exception becomes an error reply."""
    node = message.metadata.dst_node_id
    try:
        return app(message, Context(message.metadata.run_id, node, {"partition-id": node}, state, {}))
    except Exception:
        return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, traceback.format_exc()), reply_to=message)


def identify() -> None:
    """Outside Flower's own runtimes, nobody has set the identity that every new Message reads."""
    try:
        _ = TaskIdentity.run_id
    except RuntimeError:
        TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = 0, 0, SUPERLINK_NODE_ID


class SimulatedGrid(Grid):
    """Keeps each node's state, so that it can be checkpointed. Subclasses say where the ClientApp runs."""

    def __init__(self, shard_sizes: Sequence[int]) -> None:
        identify()
        self.states = [RecordDict() for _ in shard_sizes]
        self._shard_sizes = shard_sizes
        self._run = Run.create_empty(0)
        self._unread: dict[str, Message] = {}

    def most_tasks(self) -> int:
        """Into how many tasks a round is cut at most. More balance the cores better; fewer cost less."""
        raise NotImplementedError

    def dispatch(self, tasks: list[Work]) -> list[Work]:
        """`answer_all` of each task, in any order."""
        raise NotImplementedError

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        # Largest shards first, so that no core starts a long job while the others finish.
        ordered = sorted(messages, key=lambda message: -self._shard_sizes[message.metadata.dst_node_id])
        work = [(message, self.states[message.metadata.dst_node_id]) for message in ordered]
        count = min(len(work), self.most_tasks())
        answered = list(chain.from_iterable(self.dispatch([work[first::count] for first in range(count)])))
        for reply, state in answered:
            self.states[reply.metadata.src_node_id] = state
        return [reply for reply, _ in answered]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        replies = {uuid.uuid4().hex: reply for reply in self.send_and_receive(messages)}
        self._unread |= replies
        return list(replies)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._unread.pop(message_id) for message_id in message_ids if message_id in self._unread]

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> range:
        return range(len(self.states))

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run


class LocalGrid(SimulatedGrid):
    """Runs the ClientApp on this machine's cores; with one worker, in the calling thread."""

    TASKS_A_CORE = 16

    def __init__(self, app: ClientApp, shard_sizes: Sequence[int], workers: Workers) -> None:
        super().__init__(shard_sizes)
        self._workers = workers
        self._answer: Callable[[Work, Tell], Work] = lambda work, tell: answer_all(app, work)

    @contextmanager
    def in_processes(self, at_once: int) -> Iterator[Self]:
        """While this lasts, the other cores' vehicles run in processes, not threads."""
        in_threads = self._answer
        with self._workers.forked(in_threads, at_once) as self._answer:
            yield self
        self._answer = in_threads

    def most_tasks(self) -> int:
        return self.TASKS_A_CORE * self._workers.count

    def dispatch(self, tasks: list[Work]) -> list[Work]:
        return self._workers.map(lambda work: self._answer(work, print), tasks)
