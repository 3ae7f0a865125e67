"""A run that is ready to start. Whatever can be wrong with its input is found here, before any training."""

from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property

import numpy as np
import torch
from flwr.clientapp import ClientApp
from numpy.typing import NDArray
from torch import nn

from fedbeam import plugins
from fedbeam.client import Vehicle, client_app
from fedbeam.cores import available_memory
from fedbeam.data.partitions import Shards, beam_counts, partition
from fedbeam.data.samples import Samples
from fedbeam.errors import InputError, require_extra
from fedbeam.models.inputs import batch, inputs_for
from fedbeam.models.saved import read_model
from fedbeam.models.size import hidden_layers
from fedbeam.replicas import Replicas
from fedbeam.training import Trainer
from fedbeam.workers import Workers
from sim.config import Config
from sim.dataset import Dataset
from sim.fleet import Fleet
from sim.strategy import build_strategy
from strategies import FedAvg, PruneAware
from strategies.cohort import Cohort
from strategies.pruning import zeros_for

MEMORY_SHARE = 0.7
"""How much of the machine's memory clients' states and replies may take."""


@dataclass(frozen=True)
class Job:
    config: Config
    dataset: Dataset
    shards: Shards
    model: nn.Module
    """As it starts. Training works on copies."""

    @cached_property
    def fleet(self) -> Fleet:
        return fleet_of(self.config)

    @property
    def cohort_size(self) -> int:
        return Cohort(self.config.federation.fraction).size(self.config.federation.clients)

    @cached_property
    def replicas(self) -> Replicas:
        return Replicas(self.model)

    @cached_property
    def inputs(self) -> dict[str, str]:
        """Fingerprints of all that the results depend on besides the configuration."""
        config = self.config
        inputs = {f"the {split} data": rows["fingerprint"] for split, rows in self.dataset.description.items()}
        for name in filter(plugins.is_plugin, (config.strategy.name, config.model.name)):
            inputs[f"the source of {name}"] = plugins.fingerprint(name)
        if config.model.init is not None:
            inputs["the initial weights"] = read_model(config.model.init).fingerprint()
        return inputs

    @cached_property
    def trained_on(self) -> str:
        """All the data that the final model will have seen, in words."""
        init, origin = self.config.model.init, self.dataset.train.origin
        return origin if init is None else f"{read_model(init).card.trained_on}, then {origin}"

    def beam_counts(self) -> NDArray[np.int64]:
        return beam_counts(self.dataset.train, self.shards)

    def new_strategy(self) -> FedAvg:
        trained = self.replicas.layout.shapes
        prunable = [pair for pair in hidden_layers(self.model) if all(f"{name}.weight" in trained for name in pair)]
        return build_strategy(self.config, self.replicas.buffers, prunable, [len(rows) for rows in self.shards])

    def client_app(self, workers: Workers) -> ClientApp:
        samples = self.fleet.sensed(self.dataset.train, "train")
        return vehicles_app(self.config, self.model, samples, dict(enumerate(self.shards)), workers)


def fleet_of(config: Config) -> Fleet:
    return Fleet(config.fleet, config.federation.clients, config.run.seed)


def vehicles_app(
    config: Config, model: nn.Module, samples: Samples, shards: dict[int, NDArray], workers: Workers
) -> ClientApp:
    """The ClientApp of the vehicles that hold `shards` of `samples`. A node's `partition-id` says which it is."""
    fleet, lone = fleet_of(config), config.federation.clients == 1
    trainer = Trainer(model, fleet.mislabelled(samples, shards), config.client, workers, lone_client=lone)
    vehicles = {
        number: Vehicle(number, rows, trainer, config.run.seed, config.run.rounds) for number, rows in shards.items()
    }
    return client_app(lambda context: vehicles[int(context.node_config["partition-id"])], fleet.mods())


def prepare(config: Config, dataset: Dataset) -> Job:
    shards = partition(dataset.train, config.federation.partition, config.federation.clients, config.run.seed)
    return checked(Job(config, dataset, shards, initial_model(config, dataset.train)))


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
    for samples in filter(len, (dataset.train, dataset.test)):  # A deployed server has no training rows.
        _check_output(job, samples)
    _check_pruning(job)
    _check_memory(job)
    return job


def initial_model(config: Config, samples: Samples) -> nn.Module:
    """The model of round 0."""
    architecture = config.model.architecture
    if config.model.init is None:
        model = architecture.build(samples.site, config.run.seed)
    else:
        saved = read_model(config.model.init)
        for key, value in saved.card.architecture.model_dump(exclude_none=True).items():
            if (ours := getattr(architecture, key)) != value:
                raise InputError(f"the --init weights have model.{key} = {value}, but this run has {ours}")
        model = saved.build(samples.site)
    return ready_to_train(config, model)


def ready_to_train(config: Config, model: nn.Module) -> nn.Module:
    """`model` on the run's device, with its frozen layers marked."""
    parameters = dict(model.named_parameters())
    for layer in config.model.freeze.split("/") if config.model.freeze else ():
        if not (frozen := [name for name in parameters if fnmatch(f"{name}.", f"{layer}.*")]):
            layers = ", ".join(dict.fromkeys(name.partition(".")[0] for name in parameters))
            raise InputError(f"model.freeze names {layer!r}, but the model's layers are {layers}")
        for name in frozen:
            parameters[name].requires_grad_(False)
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise InputError(f"model {config.model.name} has no parameters left to train")
    if config.run.device == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda was asked for, but PyTorch finds no CUDA device")
    return model.to("cuda" if config.run.device == "cuda" else "cpu", torch.float32)


def _check_output(job: Job, samples: Samples) -> None:
    name, expected = job.config.model.name, (len(samples[:2]), samples.site.arrays.beams)
    with job.replicas.holding(job.replicas.initial) as replica, torch.no_grad():
        replica.set_training(False)
        inputs = batch(inputs_for(replica.model, samples[:2]), slice(None))
        try:
            shape = tuple(replica.model(*inputs).shape)
        except (TypeError, RuntimeError, AttributeError) as error:
            shapes = " and ".join(str(tuple(tensor.shape)) for tensor in inputs)
            raise InputError(f"model {name} cannot score inputs of shape {shapes}: {error}") from error
    if shape != expected:
        raise InputError(f"model {name} gives scores of shape {shape} where {expected} are needed: one for each beam")


def _check_pruning(job: Job) -> None:
    strategy, layout = job.new_strategy(), job.replicas.layout
    if isinstance(strategy, PruneAware):
        parameters = job.replicas.parameter_count
        wanted = max(strategy.schedule.sparsity, 1 - min(strategy.densities))
        most = (~strategy.selector(layout, job.replicas.initial, np.ones(layout.size, np.bool_), layout.size)).sum()
        if zeros_for(wanted, parameters) > most:
            raise InputError(
                f"{job.config.strategy.pruning} pruning can remove at most {most / parameters:.1%} "
                f"of model {job.config.model.name}'s trained parameters, not {wanted:.1%}"
                + ("" if most else "; for structured pruning a model must name its hidden_layers")
            )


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
