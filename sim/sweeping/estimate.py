"""How long a sweep will take, from a short trial of each kind of run on a few of its rows."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from fedbeam.cores import available_cores
from fedbeam.curriculum import admitted_share
from fedbeam.workers import Workers
from sim import naming, rounds
from sim.config import Config, Data
from sim.dataset import Dataset
from sim.job import prepare
from sim.reporting.formats import Entry, Number, Table
from sim.reporting.study import Member
from sim.settings import configure

FIRST_ROWS = 32
TRIAL_SECONDS = 0.5
TRAINING_COST = 3
"""Training on a row takes about as long as scoring this many."""
TIMED_BY = ("model.name", "model.attention", "model.width", "client.batch_size", "client.local_epochs", "run.device")


def forecast(members: Sequence[Member], load: Callable[[Data], Dataset]) -> Table:
    """Each run with the time that it still needs, and the total."""
    timings: dict[str, float] = {}
    seconds = []
    for member in members:
        config, dataset = member.config, load(member.config.data)
        kind = repr([config.settings().get(key) for key in TIMED_BY] + [config.data, config.federation.clients])
        if member.folder.finished:
            seconds.append(0.0)
            continue
        if kind not in timings:
            timings[kind] = _seconds_a_round(config, dataset)
        seconds.append(timings[kind] * _full_rounds(config, dataset))
    cores = min(members[0].config.run.workers or available_cores(), available_cores())
    names = naming.names(naming.traits([member.config for member in members]))
    rows: list[list[Entry]] = [
        [name, each.config.federation.partition, str(each.config.run.seed), each.status, Number(left, style=".0f")]
        for each, name, left in zip(members, names, seconds, strict=True)
    ]
    minutes = sum(seconds) / cores / 60
    total = (
        f"{minutes / 60:.1f} h" if minutes > 90 else f"{minutes:.0f} min" if minutes > 2 else f"{60 * minutes:.0f} s"
    )
    note = f"Estimated time: about {total} on {cores} idle {'cores' if cores > 1 else 'core'}. Nothing was written."
    return Table("plan", "The plan", ["run", "partition", "seed", "status", "core-seconds"], [note], rows=rows)


def _seconds_a_round(config: Config, dataset: Dataset) -> float:
    """On one core, with every row. A very small trial decides how large the real one can be."""
    share = min(1, FIRST_ROWS / len(dataset.train))
    share = min(1, share * max(1, TRIAL_SECONDS / max(_trial(config, dataset, share), 1e-3)))
    return _trial(config, dataset, share) / share


def _trial(config: Config, dataset: Dataset, share: float) -> float:
    """The processor time of FedAvg's second round, on this share of the rows and the vehicles."""
    train, validation, test = (
        rows and rows[: max(1, round(share * len(rows)))] for rows in (dataset.train, dataset.validation, dataset.test)
    )
    assert train and test
    settings = {key: value for key, value in config.settings().items() if key in TIMED_BY} | {
        "federation.clients": max(1, round(share * config.federation.clients)),
        "client.curriculum": "off",
        "client.lr": 1e-6,
        "run.rounds": 2,
    }
    job, clock = prepare(configure(settings), Dataset(train, validation, test)), []
    with TemporaryDirectory() as scratch, Workers(1) as workers:
        rounds.execute(job, Path(scratch), workers, lambda row: clock.append(time.process_time()))
    return clock[1] - clock[0]


def _full_rounds(config: Config, dataset: Dataset) -> float:
    """The run's work, in rounds that train on every row. The curriculum and absent vehicles leave some out."""
    count, los, trained = config.run.rounds, dataset.train.los, config.federation.fraction * (1 - config.fleet.dropout)
    if los is not None:
        held_back = float(los.mean() if config.client.curriculum == "anti" else 1 - los.mean())
        admitted = fmean(admitted_share(config.client.curriculum, number + 1, count) for number in range(count))
        trained *= 1 - held_back * (1 - admitted)
    training = TRAINING_COST * config.client.local_epochs * len(dataset.train)
    scoring = len(dataset.test) + len(dataset.validation or ())
    # The results score each model once more, and `local` has a model for each vehicle but scores its last round only.
    scorings = 2 * config.federation.clients if config.strategy.name == "local" else count + 1
    return (count * trained * training + scorings * scoring) / (training + scoring)
