"""The project's ServerApp, which `flwr run` starts: the usual round loop, over Flower's nodes."""

import hashlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from numpy.typing import NDArray

from fedbeam.data.samples import Samples
from fedbeam.errors import InputError
from fedbeam.workers import Workers
from sim import display, rounds
from sim.config import Config
from sim.dataset import Dataset, describe, load_dataset, read_source, rows_to_score
from sim.defaults import PLAIN, Settings
from sim.flower_grid import NumberedGrid, enrol
from sim.flower_node import Introduction, Shard
from sim.folder import is_vacant, new_folder
from sim.job import Job, initial_model, prepare
from sim.options import assigned_settings
from sim.preflight import checked
from sim.settings import configure, flatten, read_document

NEED_ALL_ROWS = ("data.validation", "data.train_rows", "fleet.gps_error", "fleet.lidar_loss")

server_app = ServerApp()


@server_app.main()
def main(grid: Grid, context: Context) -> None:
    preset, assignments, out, timeout = (context.run_config[key] for key in ("config", "set", "out", "timeout"))
    given = flatten(read_document(str(preset))) if preset else {}
    given |= assigned_settings(shlex.split(str(assignments)))
    data = configure(given).data  # Most bad input is refused before the wait for nodes.
    if out and not is_vacant(Path(str(out)).expanduser()):
        raise InputError(f"{out} is not empty, and fedbeam never overwrites: choose another out")

    print(f"Waiting up to {float(timeout):g} s for the vehicles", flush=True)
    vehicles = enrol(grid, data, float(timeout))
    with Workers(1) as workers:
        job = job_for(given, list(vehicles.values()))
        # The folder's checkpoint lacks the vehicles' states. This makes --resume refuse it.
        job.inputs["where the vehicles' states are"] = "on Flower's nodes"
        config, description = job.config, job.dataset.description
        path = Path(str(out)).expanduser() if out else new_folder(f"{config.strategy.name}-flower")
        print(display.introduction(config, description), flush=True)
        folder = rounds.execute(
            job,
            path,
            workers,
            lambda row: print(display.round_line(row, config, description), flush=True),
            grid=NumberedGrid(job, grid, list(vehicles), float(timeout)),
        )
    print(display.conclusion(folder.summary), f"Results are in {path.absolute()}", sep="\n", flush=True)


def job_for(given: Settings, vehicles: Sequence[Introduction]) -> Job:
    """The job that `given` describes, for the vehicles that have come."""
    shards = [vehicle.shard for vehicle in vehicles if vehicle.shard]
    facts: Settings = {"federation.clients": len(vehicles)}
    if len(schemes := {shard.partition for shard in shards}) == 1 and None not in schemes:
        facts["federation.partition"] = schemes.pop()
    config = configure(facts | given)
    for key, fact in facts.items():
        if (asked := config.settings()[key]) != fact:
            raise InputError(f"this run has {key} = {asked}, but the SuperNodes have {fact}")
    if not shards:
        return prepare(config, load_dataset(config.data))
    if len(shards) < len(vehicles):
        lacking = [vehicle.vehicle for vehicle in vehicles if not vehicle.shard]
        raise InputError(f"some SuperNodes name a shard in their --node-config, but not partition-id {lacking}")
    return _deployed(config, shards)


@dataclass(frozen=True)
class _DeployedDataset(Dataset):
    """`train` has the vehicles' site, origin and fields, but no rows."""

    shards: Sequence[Shard]

    @cached_property
    def description(self) -> dict[str, dict[str, Any]]:
        parts = [shard.description for shard in self.shards]
        fingerprint = hashlib.sha256("".join(part["fingerprint"] for part in parts).encode()).hexdigest()[:16]
        train = describe(self.train) | {"rows": sum(part["rows"] for part in parts), "fingerprint": fingerprint}
        return {"train": train, "test": describe(self.test)}


@dataclass(frozen=True)
class _DeployedJob(Job):
    dataset: _DeployedDataset

    def beam_counts(self) -> NDArray[np.int64]:
        return np.array([shard.beam_counts for shard in self.dataset.shards])


def _deployed(config: Config, shards: Sequence[Shard]) -> Job:
    """A job whose training rows stay with the vehicles."""
    data, parts = config.data, [shard.description for shard in shards]
    for key in NEED_ALL_ROWS:
        if config.settings().get(key) != PLAIN[key]:
            raise InputError(f"{key} needs all training rows in one place, and the SuperNodes keep their own")
    if data.test is None:
        raise InputError("the SuperNodes keep their own rows, so the server needs data.test, such as shards/test.h5")
    test = rows_to_score(read_source(data.test, data))
    test.require("best_beam", "scoring")
    seen = {test.fingerprint(): "the server's test file"}
    for number, shard in enumerate(shards):
        name = f"the shard of partition-id {number}"
        shard.site.check_compatible(test.site, name, test.origin)
        if (first := seen.setdefault(shard.description["fingerprint"], name)) != name:
            raise InputError(f"{name} has the same rows as {first}")

    fields: dict[str, Any] = {name: np.empty(0) for name in set.intersection(*(set(part["fields"]) for part in parts))}
    train = Samples(
        **fields,
        site=shards[0].site,
        origin=", ".join(dict.fromkeys(part["origin"] for part in parts)),
        synthetic=any(part["synthetic"] for part in parts),
        estimated=frozenset(name for part in parts for name in part["estimated"]),
    )
    config = config.model_copy(update={"data": data.model_copy(update={"source": "the SuperNodes' shards"})})
    rows = [np.arange(part["rows"]) for part in parts]
    return checked(
        _DeployedJob(config, _DeployedDataset(train, None, test, shards), rows, initial_model(config, train))
    )
