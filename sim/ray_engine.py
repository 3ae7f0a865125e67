"""Vehicles as Ray tasks. A task carries its vehicles' states there and back, so Ray may run it again anywhere."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import ray
import torch
from flwr.clientapp import ClientApp
from ray import cloudpickle

from fedbeam.data.samples import Samples
from fedbeam.workers import Workers
from sim import ray_cluster
from sim.grid import SimulatedGrid, Work, answer_all
from sim.job import Job, vehicles_app

TASKS_A_CORE = 2
"""More than one, so that a fast node takes work from a slow one."""

_prepared: dict[str, ClientApp] = {}
"""In a worker: the ClientApp of the run that it last served."""


@contextmanager
def ray_grid(job: Job) -> Iterator["RayGrid"]:
    with ray_cluster.connected([job.config]):
        yield RayGrid(job)


class RayGrid(SimulatedGrid):
    def __init__(self, job: Job) -> None:
        super().__init__(job.shard_sizes)
        self._key = uuid.uuid4().hex
        # The object store sends both to each node once. The plan stays packed in all but a worker's first task.
        self._samples = ray.put(job.fleet.sensed(job.dataset.train, "train"))
        self._plan = ray.put(cloudpickle.dumps((job.config, job.model, dict(enumerate(job.shards)))))

    def most_tasks(self) -> int:
        return TASKS_A_CORE * max(ray_cluster.cores(), 1)

    def dispatch(self, tasks: list[Work]) -> list[Work]:
        started = [_answer_all.remote(self._key, self._samples, self._plan, work) for work in tasks]
        return [answered for _, answered in ray_cluster.as_completed(started)]


@ray.remote(max_retries=ray_cluster.RETRIES)
def _answer_all(key: str, samples: Samples, plan: bytes, work: Work) -> Work:
    if key not in _prepared:
        _prepared.clear()
        torch.set_num_threads(1)
        config, model, shards = cloudpickle.loads(plan)
        _prepared[key] = vehicles_app(config, model, samples, shards, Workers(1))
    return answer_all(_prepared[key], work)
