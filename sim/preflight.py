"""Whatever can be wrong with a job's input, found before any training."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from fedbeam.cores import available_memory
from fedbeam.data.samples import Samples
from fedbeam.errors import InputError, require_extra
from fedbeam.models.inputs import batch, inputs_for
from strategies import PruneAware
from strategies.pruning import zeros_for

if TYPE_CHECKING:
    from sim.job import Job

MEMORY_SHARE = 0.7
"""How much of the machine's memory clients' states and replies may take."""


def checked(job: Job) -> Job:
    config, dataset = job.config, job.dataset
    if config.run.tensorboard:
        require_extra("tensorboard", "run.tensorboard", "tensorboard")
    if config.run.engine == "ray":
        require_extra("ray", "--engine ray", "ray")
    if config.run.engine == "ray" and config.run.device == "cuda":
        raise InputError("--engine ray trains on CPUs only; leave out --device cuda")
    if config.client.curriculum != "off":
        dataset.train.require("los", "the curriculum (--curriculum off does without it)")
    if config.fleet.lidar_loss:
        dataset.train.require("lidar", "fleet.lidar_loss")
    if config.run.stop_at is not None and dataset.validation is None:
        raise InputError("run.stop_at needs --validation, because runs never stop on test rows")
    if not np.isfinite(job.replicas.initial).all():
        raise InputError("the model starts with non-finite values; register a constant mask with persistent=False")
    with job.replicas.holding(job.replicas.initial) as replica:
        replica.set_training(False)
        for samples in filter(len, (dataset.train, dataset.test)):  # A deployed server has no training rows.
            _check_scores(config.model.name, replica.model, samples[:2])
    _check_pruning(job)
    _check_memory(job)
    return job


def _check_scores(name: str, model: nn.Module, samples: Samples) -> None:
    inputs, expected = batch(inputs_for(model, samples), slice(None)), (len(samples), samples.site.arrays.beams)
    try:
        with torch.no_grad():
            shape = tuple(model(*inputs).shape)
    except (TypeError, RuntimeError, AttributeError) as error:
        shapes = " and ".join(str(tuple(tensor.shape)) for tensor in inputs)
        raise InputError(f"model {name} cannot score inputs of shape {shapes}: {error}") from error
    if shape != expected:
        raise InputError(f"model {name} gives scores of shape {shape} where {expected} are needed: one for each beam")


def _check_pruning(job: Job) -> None:
    strategy, replicas, name = job.new_strategy(), job.replicas, job.config.model.name
    if not isinstance(strategy, PruneAware):
        return
    parameters, size = replicas.parameter_count + replicas.frozen_count, replicas.layout.size
    wanted = max(strategy.schedule.sparsity, 1 - min(strategy.densities))
    barest = strategy.selector(replicas.layout, replicas.initial, np.ones(size, np.bool_), size)
    if zeros_for(wanted, parameters) > (most := (~barest).sum()):
        raise InputError(
            f"{job.config.strategy.pruning} pruning can remove at most {most / parameters:.1%} "
            f"of model {name}'s parameters, not {wanted:.1%}"
            + ("" if most else "; for structured pruning a model must name its hidden_layers")
        )
    shrunk = job.saved_model(replicas.initial * barest).build().eval()
    _check_scores(f"{name}, once units of its hidden_layers are removed,", shrunk, job.dataset.test[:2])


def _check_memory(job: Job) -> None:
    config = job.config
    clients, cohort = config.federation.clients, job.cohort_size
    keeps_adam = config.client.optimizer == "adam" and config.client.keep_state
    vectors_kept = 2 * keeps_adam + {"scaffold": 2, "local": 1}.get(config.strategy.name, 0)
    ever_trained = min(clients, cohort * config.run.rounds)
    needed = job.replicas.initial.nbytes * (ever_trained * vectors_kept + 3 * cohort)
    if needed > MEMORY_SHARE * available_memory():
        raise InputError(
            f"the state and replies of {clients:,} clients need {needed / 1e9:.1f} GB, and this machine has "
            f"{available_memory() / 1e9:.1f} GB; use fewer clients, a smaller --fraction or client.keep_state=false"
        )
