"""A run that is ready to start: its data, shards and initial model, checked by `sim.preflight`."""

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
from fedbeam.data.partitions import Shards, beam_counts, partition
from fedbeam.data.samples import Samples
from fedbeam.errors import InputError
from fedbeam.models.saved import ModelCard, SavedModel, read_model
from fedbeam.models.size import without_empty_units
from fedbeam.payload import Vector
from fedbeam.replicas import Replicas
from fedbeam.training import Trainer
from fedbeam.workers import Workers
from sim.config import Config
from sim.dataset import Dataset
from sim.fleet import Fleet
from sim.preflight import checked
from sim.strategy import build_strategy
from strategies import FedAvg, Local
from strategies.cohort import Cohort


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
    def shard_sizes(self) -> list[int]:
        return [len(rows) for rows in self.shards]

    @property
    def cohort_size(self) -> int:
        return Cohort(self.config.federation.fraction).size(self.config.federation.clients)

    @cached_property
    def trains_alone(self) -> bool:
        return isinstance(self.new_strategy(), Local)

    @cached_property
    def replicas(self) -> Replicas:
        return Replicas(self.model)

    @cached_property
    def inputs(self) -> dict[str, str]:
        """Fingerprints of all that the results depend on besides the configuration."""
        config = self.config
        inputs = {f"the {split} data": rows["fingerprint"] for split, rows in self.dataset.description.items()}
        for name in filter(plugins.is_plugin, (config.strategy.name, config.model.name)):
            layers = self.model.modules() if name == config.model.name else ()
            inputs[f"the source of {name}"] = plugins.fingerprint(name, map(type, layers))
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
        return build_strategy(self.config, self.replicas, self.shard_sizes)

    def saved_model(self, weights: Vector) -> SavedModel:
        config, train = self.config, self.dataset.train
        card = ModelCard(
            architecture=config.model.architecture,
            site=train.site,
            trained_on=self.trained_on,
            synthetic=train.synthetic,
        )
        with self.replicas.holding(weights) as replica:
            structured = config.strategy.pruning == "structured"
            tensors = without_empty_units(replica.model) if structured else replica.model.state_dict()
            return SavedModel(card, {name: tensor.clone() for name, tensor in tensors.items()})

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
    return client_app(
        lambda context: vehicles[int(context.node_config["partition-id"])], fleet.mods(trainer.replicas.buffers)
    )


def prepare(config: Config, dataset: Dataset) -> Job:
    shards = partition(dataset.train, config.federation.partition, config.federation.clients, config.run.seed)
    return checked(Job(config, dataset, shards, initial_model(config, dataset.train)))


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
