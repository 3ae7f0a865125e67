"""From settings with several values to the runs of a sweep."""

import math
import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from fedbeam.errors import InputError, explain
from fedbeam.site import Description
from sim import defaults
from sim.config import FIELDS, WHERE_IT_RUNS, Config
from sim.dataset import as_source
from sim.defaults import Settings
from sim.naming import LABEL, PATHS, SEED, identity
from sim.settings import OPTIONS, configure, flatten, is_unset, read_document, typed

MAX_RUNS = 10_000
SHARED_WITH_PRETRAINING = ("model.name", "model.attention", "model.width", "run.rounds", "run.workers", "run.device")

Axes = dict[str, list[Any]]
"""Each key's values."""


class SweepTable(Description):
    """The `[sweep]` table of a TOML file."""

    title: str | None = None
    seeds: int | None = Field(default=None, gt=0, le=MAX_RUNS)
    arms: tuple[dict[str, Any], ...] = ()
    pretraining: dict[str, Any] | None = None
    """A run to make first. Arms start from it with model.init = "pretrained"."""


@dataclass(frozen=True)
class Plan:
    title: str | None
    configs: list[Config]
    """Seed by seed, so that a sweep that is stopped early has whole comparisons."""
    varied: set[str]
    pretraining: Config | None


def make_plan(source: str | Path | None, given: Mapping[str, Any], seeds: int | None) -> Plan:
    """Every distinct run. An arm's settings override the file's, and `given` overrides both."""
    document = {} if source is None else read_document(source)
    table, overrides = _sweep_table(document.pop("sweep", {})), _axes(given)
    if seeds is not None and SEED in overrides:
        raise InputError("give either --seeds, how many, or --seed, which ones")
    overrides |= _seed_axis(_sweep_table({"seeds": seeds}))
    arms = [_axes(document) | _seed_axis(table) | _axes(arm) | overrides for arm in table.arms or ({},)]
    if (count := sum(math.prod(map(len, axes.values())) for axes in arms)) > MAX_RUNS:
        raise InputError(f"this sweep has {count:,} combinations, and the limit is {MAX_RUNS:,}")

    asked = [dict(zip(axes, values, strict=True)) for axes in arms for values in product(*axes.values())]
    configs = [configure(settings, drop_unused=True) for settings in asked]
    _check_all_used(asked, configs)
    distinct: dict[str, Config] = {}
    for config in configs:
        distinct.setdefault(identity(config, without=[LABEL]), config)
    varied = {key for key in FIELDS if len({repr(settings.get(key)) for settings in asked}) > 1}
    if fixed := varied.intersection(WHERE_IT_RUNS):
        raise InputError(f"{min(fixed)} changes no result, so it takes one value for the whole sweep")
    by_seed = sorted(distinct.values(), key=lambda config: config.run.seed)
    return Plan(table.title, by_seed, varied, _pretraining(table, overrides))


def _pretraining(table: SweepTable, overrides: Axes) -> Config | None:
    if table.pretraining is None:
        return None
    shared = {
        key: values[0] for key, values in overrides.items() if key in SHARED_WITH_PRETRAINING and len(values) == 1
    }
    return configure({LABEL: "pre-training", "run.report": False} | flatten(table.pretraining) | shared)


def _sweep_table(table: Any) -> SweepTable:
    try:
        return SweepTable.model_validate(table)
    except ValidationError as error:
        raise InputError(f"sweep: {explain(error)}") from error


def _seed_axis(table: SweepTable) -> Axes:
    return {} if table.seeds is None else {SEED: list(range(table.seeds))}


def _axes(document: Mapping[str, Any]) -> Axes:
    axes = {
        key: [None if is_unset(key, each) else as_source(each) for each in _split(key, value)]
        for key, value in flatten(document).items()
    }
    for key, values in axes.items():
        if not values or "" in values:
            raise InputError(f"{key} has an empty value")
    return axes


def _split(key: str, value: Any) -> list[Any]:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return list(value)
    if not isinstance(value, str) or "," not in value or key == LABEL:
        return [value]
    if key in PATHS:
        return list(_paths(value.split(",")))
    if key in FIELDS:
        return [part.strip() for part in value.split(",")]
    with suppress(tomllib.TOMLDecodeError):  # Nothing says what type a user's own option has.
        return tomllib.loads(f"values = [{value}]")["values"]
    return [value]


def _paths(parts: list[str]) -> Iterator[str]:
    """A comma belongs to a name if a file or folder of that name exists."""
    while parts:
        names = [",".join(parts[:count]).strip() for count in range(len(parts), 0, -1)]
        name = next((name for name in names if os.path.lexists(Path(name.removeprefix("twin:")).expanduser())), None)
        yield (name := name or names[-1])
        parts = parts[name.count(",") + 1 :]


def _check_all_used(asked: Sequence[Settings], configs: Sequence[Config]) -> None:
    used, ignored = set(), {}
    for settings, config in zip(asked, configs, strict=True):
        pinned, reasons = defaults.pinned(config.settings())
        for key, value in settings.items():
            field = key if key in FIELDS else OPTIONS
            if field not in pinned:
                used.add(key)
            elif field == OPTIONS or typed(key, value) not in (pinned[key], FIELDS[key].default):
                ignored[key] = reasons[field]
    for key, reason in ignored.items():
        if key not in used:
            raise InputError(f"no run of this sweep uses {key}: {reason} leaves no choice of it")
