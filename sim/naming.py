"""Names for runs, made of the few settings that tell them apart."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from sim.config import FIELDS, REFERENCES, WHERE_IT_RUNS, Config
from sim.defaults import Settings
from sim.settings import OPTIONS, flatten

LABEL, STRATEGY, SEED, PARTITION = "run.label", "strategy.name", "run.seed", "federation.partition"

CAUSES = (
    *(LABEL, STRATEGY, "data.source", "data.test", "model.name", "model.init", "data.train_rows"),
    *("strategy.server_optimizer", "strategy.densities", "strategy.pruning", "client.optimizer"),
)
"""Other settings' defaults follow from these, so these come first in a name and the others are then not needed."""

HARDSHIPS = ("fleet.dropout", "fleet.faulty", "fleet.deadline", "fleet.gps_error", "fleet.lidar_loss")
"""A run that alone suffers one of these says so, even if something else already sets it apart."""

PATHS = ("data.source", "data.test", "model.init")
WORDS = {"data.source": "data", "model.name": "model"}


def decisive(config: Config, without: Iterable[str] = ()) -> Settings:
    """The settings that results depend on, with each option of a user's strategy under its own key."""
    left_out = {*WHERE_IT_RUNS, *without}
    return {key: value for key, value in flatten(config.model_dump(exclude_none=True)).items() if key not in left_out}


def identity(config: Config, without: Iterable[str] = ()) -> str:
    return json.dumps(decisive(config, without), sort_keys=True, default=str)


def values_by_key(configs: Sequence[Config]) -> dict[str, list[str]]:
    settings = [decisive(config) for config in configs]
    keys = dict.fromkeys(key for each in settings for key in each)
    return {key: list(dict.fromkeys(str(each[key]) for each in settings if key in each)) for key in keys}


def traits(configs: Sequence[Config]) -> list[Settings]:
    """For each run: its label or strategy, and what else sets it apart, other than seed and partition."""
    settings = [decisive(config, without=[SEED, PARTITION]) for config in configs]
    found = [{LABEL: each[LABEL]} if LABEL in each else {STRATEGY: each[STRATEGY]} for each in settings]
    for key in dict.fromkeys([*CAUSES, *FIELDS, *(key for each in settings for key in each)]):
        namesakes = defaultdict(list)
        for index, so_far in enumerate(found):
            namesakes[repr(so_far)].append(index)
        for group in namesakes.values():
            if len({repr(settings[index].get(key)) for index in group}) > 1:
                for index in group:
                    found[index][key] = settings[index].get(key)
    for key in HARDSHIPS:
        if len({each.get(key) for each in settings if each[STRATEGY] not in REFERENCES}) > 1:
            for own, each in zip(found, settings, strict=True):
                own |= {key: each[key]} if each.get(key) and LABEL not in own else {}
    return found


def names(all_traits: Sequence[Settings]) -> list[str]:
    """Such as "prune-aware, sparsity 0.6". Paths are cut to their last part where that is enough."""
    short = [", ".join(_phrase(key, value, short=True) for key, value in each.items()) for each in all_traits]
    if len(set(short)) == len(set(map(repr, all_traits))):
        return short
    return [", ".join(_phrase(key, value, short=False) for key, value in each.items()) for each in all_traits]


def word(key: str) -> str:
    return WORDS.get(key, key.removeprefix(OPTIONS).partition(".")[2].replace("_", " "))


def _phrase(key: str, value: Any, *, short: bool) -> str:
    if value is None:
        return {"data.train_rows": "all rows", "fleet.faulty": "clean"}.get(key, f"no {word(key)}")
    if key in (LABEL, STRATEGY, "strategy.pruning"):
        return value
    if short and key in PATHS:
        value = Path(value).name
    return f"{word(key)} {value:g}" if short and isinstance(value, float) else f"{word(key)} {value}"


def slug(text: str) -> str:
    """Text as part of a folder's name."""
    kept = "".join(c if c.isascii() and (c.isalnum() or c == ".") else " " for c in text.lower())
    return "-".join(kept.split())[:80].strip(".-") or "run"
