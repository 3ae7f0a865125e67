"""The strategy that a configuration asks for, put together from its parts."""

from collections.abc import Sequence
from typing import Any

from flwr.serverapp.strategy import Strategy

from fedbeam import plugins
from fedbeam.errors import InputError
from fedbeam.models.size import hidden_layers
from fedbeam.replicas import Replicas
from sim.config import Config, parse_densities
from strategies import FedAvg, FedProx, Local, PruneAware, Scaffold, averaging, optimizers, pruning
from strategies.cohort import Cohort
from strategies.foreign import Foreign

SERVER_OPTIMIZERS = {"momentum": optimizers.Momentum, "adam": optimizers.Adam, "yogi": optimizers.Yogi}


def build_strategy(config: Config, replicas: Replicas, shard_sizes: Sequence[int]) -> FedAvg:
    buffers = replicas.buffers
    chosen: Any = config.strategy  # Every key that this strategy uses has a value.
    parts: dict[str, Any] = {"cohort": Cohort(config.federation.fraction, config.run.seed), "buffers": buffers}
    if chosen.server_optimizer in SERVER_OPTIMIZERS:
        parts["optimizer"] = SERVER_OPTIMIZERS[chosen.server_optimizer](chosen.server_lr, chosen.server_momentum)
    match chosen.name:
        case "prune-aware":
            schedule = pruning.Schedule(
                chosen.sparsity, config.run.rounds, chosen.prune_start, chosen.prune_end, chosen.prune_steps
            )
            trained, structured = replicas.layout.shapes, chosen.pruning == "structured"
            pairs = [
                pair for pair in hidden_layers(replicas.model) if all(f"{name}.weight" in trained for name in pair)
            ]
            selector = pruning.WeakestUnits(pairs) if structured else pruning.SmallestWeights(buffers)
            budgets = parse_densities(chosen.densities or "1")
            return PruneAware(
                schedule, selector, budgets, chosen.averaging or "holders", replicas.frozen_count, **parts
            )
        case "fedprox":
            return FedProx(chosen.mu, **parts)
        case "scaffold":
            total = sum(shard_sizes)
            return Scaffold({node: size / total for node, size in enumerate(shard_sizes)}, **parts)
        case "median":
            return FedAvg(rule=averaging.median, **parts)
        case "trimmed-mean":
            return FedAvg(rule=averaging.TrimmedMean(chosen.tolerated), **parts)
        case "krum":
            return FedAvg(rule=averaging.Krum(chosen.tolerated), **parts)
        case "local":
            return Local(**parts)
        case path if plugins.is_plugin(path):
            return _users_own(path, chosen.options or {}, parts)
    return FedAvg(**parts)


def can_resume(name: str) -> bool:
    """Whether a strategy can save its state. What a user's class inherits from ours knows nothing of what it adds."""
    if not plugins.is_plugin(name):
        return True
    methods = (getattr(plugins.load(name), method, None) for method in ("state_dict", "load_state_dict"))
    return all(method and not method.__module__.startswith("strategies.") for method in methods)


def _users_own(path: str, options: dict[str, Any], parts: dict[str, Any]) -> FedAvg:
    kind = plugins.load(path)
    if not (isinstance(kind, type) and issubclass(kind, Strategy)):
        raise InputError(f"{path} is not a subclass of flwr.serverapp.strategy.Strategy")
    if "optimizer" in parts and not issubclass(kind, FedAvg):
        raise InputError(f"{path} makes its own steps, so it doesn't use --server-optimizer")
    try:
        return kind(**parts, **options) if issubclass(kind, FedAvg) else Foreign(kind(**options), **parts)
    except (TypeError, ValueError) as error:
        raise InputError(f"cannot make {path}: {error}. Give its arguments as strategy.options.NAME=VALUE") from error
