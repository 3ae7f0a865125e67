"""The tables of a report."""

from collections.abc import Sequence

from fedbeam.metrics import REPORTED_K
from sim.reporting.formats import Entry, Number, Table
from sim.reporting.statistics import mean_and_margin
from sim.reporting.study import Cell, Study

MAIN_METRICS = ("top1", "top10")


def metric_words(metric: str) -> str:
    """Such as "top-5" for top5, and "T(5)" for throughput5."""
    return metric.replace("top", "top-") if metric.startswith("top") else f"T({metric.removeprefix('throughput')})"


def over_seeds(values: Sequence[float], note: str = "", style: str = ".1f") -> Number:
    if not values:
        return Number(note=note)
    mean, margin = mean_and_margin(values)
    return Number(float(mean), None if margin is None else float(margin), style, note)


def accuracy(study: Study, split: str) -> Table:
    """The main table: arms by partitions."""
    metrics = list(MAIN_METRICS)
    if len(study.partitions) == 1:
        metrics = [f"{name}{k}" for name in ("top", "throughput") for k in REPORTED_K if study.knows(split, f"{name}1")]
    columns = [(partition, metric) for partition in study.partitions for metric in metrics]
    rows: dict[bool, list[list[Entry]]] = {False: [], True: []}
    for arm in study.arms:
        cells = {cell.partition: cell for cell in study.cells if cell.arm == arm}
        first = next(iter(cells.values()))
        scores = [
            _score(cells.get(partition, cells.get(None)), split, metric, noted=metric == metrics[0])
            for partition, metric in columns
        ]
        seeds = "/".join(dict.fromkeys(str(len(cell.members)) for cell in cells.values()))
        rows[first.is_reference].append([arm, *scores, seeds, first.members[0].optimizer])
    baselines: list[list[Entry]] = [
        [name, *(_percent(known[metric]) for _, metric in columns), "", "no network"]
        for name, known in study.baselines(split).items()
    ]
    return Table(
        "accuracy" if split == "test" else "validation-accuracy",
        f"Accuracy on the {split} rows after the last round, in percent",
        ["run", *(metric_words(metric) for _, metric in columns), "seeds", "client optimiser"],
        rows[False] or rows[True],
        [*_legend(study, metrics), *study.caveats],
        ["", *(partition for partition, _ in columns), "", ""] if len(study.partitions) > 1 else (),
        (rows[True] if rows[False] else []) + baselines,
    )


def _score(cell: Cell | None, split: str, metric: str, *, noted: bool) -> Number:
    if cell is None:
        return Number()
    return over_seeds(cell.scores(split, metric), cell.losses if noted else "")


def _percent(share: float | None) -> Number:
    return Number(None if share is None else 100 * share)


def _legend(study: Study, metrics: Sequence[str] = ()) -> list[str]:
    several = any(len(cell.runs) > 1 for cell in study.finished)
    notes = ["Means ± 95% t intervals over seeds." if several else "One seed, so no intervals."]
    if "throughput1" in metrics:
        notes.append("T(k) is the throughput ratio with the best of k beams.")
    if any(cell.config.strategy.name == "local" for cell in study.finished):
        notes.append("For local, the mean over vehicles that train alone.")
    return notes
