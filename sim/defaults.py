"""Defaults that depend on other settings, and settings that others rule out.

Every tuned value was chosen on validation rows; docs/results.md says how.
"""

from typing import Any

from fedbeam import plugins
from sim.config import FIELDS, REFERENCES

Settings = dict[str, Any]
"""Values by `section.key`."""

PRUNING = {
    "strategy.sparsity": 0.6,
    "strategy.pruning": "unstructured",
    "strategy.prune_start": 0.25,
    "strategy.prune_end": 0.65,
    "strategy.prune_steps": 25,
}
SERVER_OPTIMIZER_OF = {"fedavgm": "momentum", "fedadam": "adam", "fedyogi": "yogi"}
ADAM: Settings = {"client.optimizer": "adam"}
CENTRAL: Settings = {"strategy.name": "central"}
LOCAL: Settings = {"strategy.name": "local"}
SGD: Settings = {"client.optimizer": "sgd"}
UNDER_SERVER_MOMENTUM = {"strategy.server_momentum": 0.8, "client.lr": 0.015, "client.momentum": 0.5}
PATH_MODELS: list[tuple[Settings, Settings]] = [
    ({}, {"run.rounds": 30, "client.batch_size": 32, "client.curriculum": "off", "client.warmup": 0.0}),
    (ADAM, {"client.lr": 0.03, "client.weight_decay": 0.2, "client.clip_norm": 0.0}),
    (ADAM, {"client.momentum": 0.9, "client.epsilon": 0.003, "client.max_boost": 1.0}),
    (ADAM | CENTRAL, {"client.lr": 0.005, "client.weight_decay": 0.4, "run.rounds": 15}),
]
REFINING = 0.2
"""The share of the usual learning rate for a run that starts from trained weights."""

TUNED: list[tuple[Settings, Settings]] = [
    # Where the left side holds, the right side's defaults apply. Later lines win.
    ({"strategy.name": "prune-aware"}, PRUNING),
    ({"strategy.name": "fedprox"}, {"strategy.mu": 0.01}),
    ({"strategy.name": "trimmed-mean"}, {"strategy.tolerated": 0.25}),
    ({"strategy.name": "krum"}, {"strategy.tolerated": 0.25}),
    ({"strategy.server_optimizer": "momentum"}, UNDER_SERVER_MOMENTUM | {"strategy.server_lr": 1.0}),
    ({"strategy.server_optimizer": "adam"}, UNDER_SERVER_MOMENTUM | {"strategy.server_lr": 0.03}),
    ({"strategy.server_optimizer": "yogi"}, UNDER_SERVER_MOMENTUM | {"strategy.server_lr": 0.03}),
    (CENTRAL, {"client.lr": 0.016, "client.batch_size": 64}),
    (LOCAL, {"client.lr": 0.008}),
    (SGD, {"client.lr": 1.0, "client.keep_state": False, "client.weight_decay": 0.0, "client.max_boost": 1.0}),
    ({"model.name": "paper"}, {"model.attention": "embedded", "model.width": 64}),
    *(({"model.name": name} | when, values) for name in ("hybrid", "position") for when, values in PATH_MODELS),
]

PLAIN = {key: field.default for key, field in FIELDS.items()}


def pinned(given: Settings) -> tuple[Settings, dict[str, str]]:
    """The values that the strategy and model leave no choice about (None for keys they don't use), and why."""
    strategy, model = (str(given.get(key, PLAIN[key])) for key in ("strategy.name", "model.name"))
    own_code, prunes = plugins.is_plugin(strategy), strategy == "prune-aware"
    values: Settings = {}
    reasons: dict[str, str] = {}

    def pin(condition: bool, settings: Settings | list[str], reason: str = f"strategy {strategy}") -> None:
        for key in settings if condition else ():
            if key not in values:
                values[key], reasons[key] = settings[key] if isinstance(settings, dict) else PLAIN[key], reason

    pin(not prunes, [*PRUNING, "strategy.densities", "strategy.averaging"])
    pin("strategy.densities" not in given, ["strategy.averaging"], "a run without --densities")
    pin(strategy != "fedprox", ["strategy.mu"])
    pin(strategy not in ("trimmed-mean", "krum"), ["strategy.tolerated"])
    pin(not own_code, ["strategy.options"])
    pin(strategy in SERVER_OPTIMIZER_OF, {"strategy.server_optimizer": SERVER_OPTIMIZER_OF.get(strategy)})
    pin(strategy in REFERENCES, ["strategy.server_optimizer"])
    optimizer = values.get("strategy.server_optimizer", given.get("strategy.server_optimizer"))
    pin(optimizer in (None, "none"), ["strategy.server_lr", "strategy.server_momentum"], "a server with no optimiser")
    pin(strategy == "scaffold", {"client.optimizer": "sgd"})
    uses_sgd = values.get("client.optimizer", given.get("client.optimizer")) == "sgd"
    pin(uses_sgd, ["client.momentum", "client.epsilon"], "plain SGD")
    pin(strategy in REFERENCES, ["federation.fraction", "fleet.dropout", "fleet.faulty", "fleet.deadline"])
    pin(strategy == "central", {"federation.clients": 1, "federation.partition": "iid"})
    pin(strategy == "local", ["run.stop_at"])
    pin(model != "paper", ["model.attention", "model.width"], f"model {model}")
    return values, reasons


def completed(given: Settings) -> Settings:
    """`given`, with the defaults that go with it."""
    defaults: Settings = PLAIN | {"strategy.server_optimizer": "none"}
    for conditions, values in TUNED:
        if all(given.get(key, defaults[key]) == value for key, value in conditions.items()):
            defaults |= values
    if given.get("strategy.densities") is not None:
        defaults |= {"strategy.sparsity": 0.0, "strategy.averaging": "holders"}
    if given.get("model.init") is not None:
        defaults["client.lr"] = round(REFINING * defaults["client.lr"], 9)
    return defaults | given
