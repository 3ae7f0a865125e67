"""Vehicles as Ray tasks. A task carries its vehicles' states there and back, so Ray may run it again anywhere."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import ray
import torch
from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from ray import cloudpickle

from fedbeam.data.samples import Samples
from fedbeam.workers import Workers
from sim import ray_cluster
from sim.grid import SimulatedGrid, answer
from sim.job import Job, vehicles_app

TASKS_A_CORE = 2
"""More than one, so that a fast node takes work from a slow one."""

Work = list[tuple[Message, RecordDict]]
"""Requests or replies, each with its vehicle's state."""

_prepared: dict[str, ClientApp] = {}
"""In a worker: the ClientApp of the run that it last served."""


@contextmanager
def ray_grid(job: Job) -> Iterator["RayGrid"]:
    with ray_cluster.connected([job.config]):
        yield RayGrid(job)


class RayGrid(SimulatedGrid):
    def __init__(self, job: Job) -> None:
        super().__init__([len(rows) for rows in job.shards])
        self._key = uuid.uuid4().hex
        # The object store sends both to each node once. The plan stays packed in all but a worker's first task.
        self._samples = ray.put(job.fleet.sensed(job.dataset.train, "train"))
        self._plan = ray.put(cloudpickle.dumps((job.config, job.model, dict(enumerate(job.shards)))))

    def deliver(self, messages: list[Message]) -> list[Message]:
        work = [(message, self.states[message.metadata.dst_node_id]) for message in messages]
        count = min(len(work), TASKS_A_CORE * max(ray_cluster.cores(), 1))
        tasks = [_answer_all.remote(self._key, self._samples, self._plan, work[first::count]) for first in range(count)]
        for first, answered in ray_cluster.as_completed(tasks):
            work[first::count] = answered
        for reply, state in work:
            self.states[reply.metadata.src_node_id] = state
        return [reply for reply, _ in work]


@ray.remote(max_retries=ray_cluster.RETRIES)
def _answer_all(key: str, samples: Samples, plan: bytes, work: Work) -> Work:
    if key not in _prepared:
        _prepared.clear()
        torch.set_num_threads(1)
        config, model, shards = cloudpickle.loads(plan)
        _prepared[key] = vehicles_app(config, model, samples, shards, Workers(1))
    return [(answer(_prepared[key], message, state), state) for message, state in work]
