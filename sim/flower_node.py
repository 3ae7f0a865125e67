"""The project's ClientApp under Flower's own runtimes: it tells the server who it is, and then trains as anywhere else.

A node whose node-config names a `shard` reads that file and no other. A node without one, as in Flower's simulation,
takes its part of the run's `data.source`.
"""

from functools import lru_cache
from typing import cast

import numpy as np
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from pydantic import BaseModel

from fedbeam.data import partitions
from fedbeam.errors import InputError
from fedbeam.site import Site
from sim.config import Config, Data
from sim.data import DEALT_BY
from sim.dataset import describe, load_dataset, read_source

READING, INTRODUCTION, SETUP = "reading", "introduction", "setup"

client_app = ClientApp()


class Shard(BaseModel):
    """All that the server learns of a vehicle's rows."""

    description: dict
    site: Site
    beam_counts: list[int]
    partition: str | None
    """The scheme by which `sim.data shard` dealt the rows, if it did."""


class Introduction(BaseModel):
    vehicle: int
    vehicles: int
    shard: Shard | None


@client_app.query()
def introduce(message: Message, context: Context) -> Message:
    node, shard = context.node_config, None
    if not all(isinstance(node.get(key), int) for key in ("partition-id", "num-partitions")):
        raise InputError("a SuperNode's --node-config needs whole numbers for partition-id and num-partitions")
    if "shard" in node:
        samples = read_source(str(node["shard"]), Data.model_validate(dict(message.content[READING]))).train
        shard = Shard(
            description=describe(samples),
            site=samples.site,
            beam_counts=partitions.beam_counts(samples, [np.arange(len(samples))])[0].tolist(),
            partition=next((note.removeprefix(DEALT_BY) for note in samples.notes if note.startswith(DEALT_BY)), None),
        )
    introduction = Introduction(vehicle=int(node["partition-id"]), vehicles=int(node["num-partitions"]), shard=shard)
    return Message(RecordDict({INTRODUCTION: ConfigRecord({"json": introduction.model_dump_json()})}), reply_to=message)


@client_app.train()
def train(message: Message, context: Context) -> Message:
    if SETUP in message.content:  # Only a vehicle's first request has it.
        context.state[SETUP] = message.content.pop(SETUP)
    setup, node = context.state.config_records[SETUP], context.node_config
    own_shard = (int(node["partition-id"]), str(node["shard"])) if "shard" in node else None
    return _vehicles_app(cast(str, setup["config"]), cast(bytes, setup["weights"]), own_shard)(message, context)


@lru_cache(maxsize=1)  # Flower's simulation keeps its processes; a SuperNode starts one for each message.
def _vehicles_app(config_json: str, weights: bytes, own_shard: tuple[int, str] | None) -> ClientApp:
    import safetensors.torch
    import torch

    from fedbeam.models.saved import ModelCard, SavedModel
    from fedbeam.workers import Workers
    from sim.job import fleet_of, ready_to_train, vehicles_app

    torch.set_num_threads(1)
    config = Config.model_validate_json(config_json)
    if own_shard:
        vehicle, source = own_shard
        samples = read_source(source, config.data).train
        shards = {vehicle: np.arange(len(samples))}
    else:
        rows, federation = load_dataset(config.data).train, config.federation
        shards = dict(enumerate(partitions.partition(rows, federation.partition, federation.clients, config.run.seed)))
        samples = fleet_of(config).sensed(rows, "train")
    card = ModelCard(architecture=config.model.architecture, site=samples.site, trained_on=samples.origin)
    model = ready_to_train(config, SavedModel(card, safetensors.torch.load(weights)).build())
    return vehicles_app(config, model, samples, shards, Workers(1))
