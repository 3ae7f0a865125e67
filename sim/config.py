"""Every setting of a run, by section. A key that is None is one that the run doesn't use."""

from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import AfterValidator, Field, JsonValue, model_validator

from fedbeam import plugins
from fedbeam.data import partitions
from fedbeam.models.architecture import Architecture
from fedbeam.recipe import Recipe
from fedbeam.site import Description

STRATEGIES = (
    *("fedavg", "prune-aware", "fedprox", "fedavgm", "fedadam", "fedyogi", "scaffold"),
    *("median", "trimmed-mean", "krum", "central", "local"),
)
REFERENCES = ("central", "local")
FAULTS = ("nan", "labels", "sign-flip", "free-rider")
MAX_ROUNDS = 100_000

WHERE_IT_RUNS = ("run.engine", "run.ray_address", "run.workers", "run.report", "run.tensorboard")
"""Keys that change no result, so a run may resume under other values."""


def _strategy_name(name: str) -> str:
    if name not in STRATEGIES and not plugins.is_plugin(name):
        raise ValueError(f"unknown strategy; choose from {', '.join(STRATEGIES)}, or give package.module:Class")
    return name


def _partition_scheme(scheme: str) -> str:
    partitions.parse(scheme)
    return scheme


def parse_densities(text: str) -> list[float]:
    densities = [_share(part) or 0.0 for part in text.split("/")]
    if not all(densities):
        raise ValueError("give shares above 0 and up to 1, as in 1/0.5/0.25")
    return densities


def parse_fault(text: str) -> tuple[str, float]:
    kind, _, share = text.partition(":")
    if kind not in FAULTS or (fraction := _share(share)) is None:
        raise ValueError(f"give KIND:FRACTION, as in nan:0.1, where KIND is one of {', '.join(FAULTS)}")
    return kind, fraction


def _share(text: str) -> float | None:
    try:
        return float(text) if 0 <= float(text) <= 1 else None
    except ValueError:
        return None


Densities = Annotated[
    str, Field(coerce_numbers_to_str=True), AfterValidator(lambda text: parse_densities(text) and text)
]
Fault = Annotated[str, AfterValidator(lambda text: parse_fault(text) and text)]


class Run(Description):
    rounds: int = Field(default=60, gt=0, le=MAX_ROUNDS, description="rounds of training")
    seed: int = Field(
        default=0, ge=0, lt=2**63, description="decides the partition, the initial model and all sampling"
    )
    label: str | None = Field(
        default=None, coerce_numbers_to_str=True, description="the run's name in tables and figures"
    )
    stop_at: float | None = Field(default=None, gt=0, le=1, description="stop once validation accuracy reaches this")
    stop_metric: Literal["top1", "top5", "top10"] = Field(
        default="top10", description="the accuracy that stop_at watches"
    )
    snr_db: float = Field(
        default=10.0, ge=-100, le=100, description="the median row's best-beam SNR, for the `rate` metrics"
    )
    device: Literal["auto", "cpu", "cuda"] = Field(default="auto", description="where to compute (auto picks the CPU)")
    engine: Literal["local", "ray"] = Field(default="local", description="where the vehicles run")
    ray_address: str | None = Field(default=None, description="an existing Ray cluster to use")
    workers: int | None = Field(default=None, gt=0, le=4096, description="cores to use (default: all)")
    report: bool = Field(default=True, description="write report.html at the end")
    tensorboard: bool = Field(default=False, description="also log the metrics for TensorBoard")


class Data(Description):
    source: str = Field(default="twin", description="twin, twin:s010, twin:FILE.toml, raymobtime or a path")
    test: str | None = Field(default=None, description="test rows (default: the source's own, or else its last fifth)")
    validation: float = Field(
        default=0.0, ge=0, lt=1, description="the last share of the training rows, to choose settings on"
    )
    train_rows: int | None = Field(
        default=None, gt=0, description="train on only this many of the rows, from the first on"
    )
    beam_order: Literal["auto", "tx-major", "rx-major"] = Field(
        default="auto", description="how files number beam pairs"
    )
    gain_scale: Literal["magnitude", "power", "db"] = Field(
        default="magnitude", description="what files' gains measure"
    )


class Federation(Description):
    clients: int = Field(default=20, gt=0, description="vehicles")
    fraction: float = Field(default=1.0, gt=0, le=1, description="the share of them that trains in each round")
    partition: Annotated[str, AfterValidator(_partition_scheme)] = Field(
        default="iid", description="iid, dirichlet:ALPHA, road, vehicle-type, los or quantity:ALPHA"
    )


class Model(Architecture):
    init: str | None = Field(
        default=None, description="start from a run folder, a .safetensors file or the authors' .h5"
    )
    freeze: str | None = Field(default=None, description="layers that stay as they start, such as convs/attention")

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.model_dump(exclude={"init", "freeze"}))


class Strategy(Description):
    name: Annotated[str, AfterValidator(_strategy_name)] = Field(
        default="fedavg", description=f"{', '.join(STRATEGIES)}, or package.module:Class"
    )
    server_optimizer: Literal["none", "momentum", "adam", "yogi"] | None = Field(
        default=None, description="the server's step"
    )
    server_lr: float | None = Field(default=None, gt=0, description="the server optimiser's learning rate")
    server_momentum: float | None = Field(default=None, ge=0, lt=1, description="its momentum, or β₁")
    mu: float | None = Field(default=None, ge=0, description="the weight of FedProx's proximal term")
    tolerated: float | None = Field(
        default=None, ge=0, lt=0.5, description="faulty share that trimmed-mean and krum allow for"
    )
    sparsity: float | None = Field(
        default=None, ge=0, lt=1, description="the final share of zeros among all parameters"
    )
    pruning: Literal["unstructured", "structured"] | None = Field(
        default=None, description="single weights, or hidden units"
    )
    prune_start: float | None = Field(
        default=None, ge=0, le=1, description="the share of the rounds before the first cut"
    )
    prune_end: float | None = Field(default=None, ge=0, le=1, description="the share of the rounds before the last cut")
    prune_steps: int | None = Field(default=None, gt=0, description="cuts; 1 is one-shot pruning")
    densities: Densities | None = Field(default=None, description="vehicles' budgets, in turn, such as 1/0.5/0.25")
    averaging: Literal["holders", "zero-fill"] | None = Field(default=None, description="how to average across budgets")
    options: dict[str, JsonValue] | None = Field(default=None, description="arguments for your own strategy's class")

    @model_validator(mode="after")
    def _pruning_ends_after_it_starts(self) -> Self:
        if self.prune_start is not None and self.prune_end is not None and self.prune_start > self.prune_end:
            raise ValueError("prune_start must not come after prune_end")
        return self


class Fleet(Description):
    dropout: float = Field(default=0.0, ge=0, lt=1, description="the chance that a chosen vehicle misses a round")
    faulty: Fault | None = Field(default=None, description=f"KIND:FRACTION of vehicles; {', '.join(FAULTS)}")
    samples_per_second: float = Field(default=100.0, gt=0, description="the median vehicle's training speed")
    megabits_per_second: float = Field(default=1.0, gt=0, description="the median vehicle's link rate, either way")
    spread: float = Field(default=0.5, ge=0, le=10, description="the standard deviation of both, in natural logarithms")
    deadline: float | None = Field(default=None, gt=0, description="simulated seconds after which a round closes")
    gps_error: float = Field(default=0.0, ge=0, description="metres of Gaussian error in x and in y")
    lidar_loss: float = Field(
        default=0.0, ge=0, le=1, description="the share of occupied LIDAR columns that go missing"
    )


class Config(Description):
    run: Run
    data: Data
    federation: Federation
    model: Model
    client: Recipe
    strategy: Strategy
    fleet: Fleet

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_none=True))

    def settings(self) -> dict[str, Any]:
        """The keys in use, as `section.key`."""
        sections = self.model_dump(exclude_none=True)
        return {f"{section}.{key}": value for section, keys in sections.items() for key, value in keys.items()}

    def differences(self, earlier: "Config") -> list[str]:
        """In words, each change since `earlier` that could alter a result."""
        now, then = self.settings(), earlier.settings()
        return [
            f"{key} was {then.get(key, 'unset')} and is now {now.get(key, 'unset')}"
            for key in then | now
            if key not in WHERE_IT_RUNS and now.get(key) != then.get(key)
        ]


FIELDS = {
    f"{section}.{key}": field
    for section, model in Config.model_fields.items()
    for key, field in model.annotation.model_fields.items()  # type: ignore[union-attr]
}
