"""The tables of how well the runs choose beams."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedbeam.metrics import CURVE_K, REPORTED_K
from sim.reporting.comparisons import COMPARED_K, Comparison
from sim.reporting.formats import Entry, Number, Table, as_text
from sim.reporting.statistics import mean_and_margin
from sim.reporting.study import Cell, Study

MAIN_METRICS = ("top1", "top10")
ENOUGH_THROUGHPUT = 0.95


@dataclass(frozen=True)
class Burst:
    """How the base station tries beams: `beams` of them in a burst of `milliseconds`, once every `period`."""

    beams: int
    milliseconds: float
    period: float

    def time_for(self, beams: int) -> float:
        """Milliseconds until the last of `beams` has been tried."""
        whole, rest = divmod(beams - 1, self.beams)
        return whole * self.period + (rest + 1) * self.milliseconds / self.beams


def metric_words(metric: str) -> str:
    """Such as "top-5" for top5, and "T(5)" for throughput5."""
    return metric.replace("top", "top-") if metric.startswith("top") else f"T({metric.removeprefix('throughput')})"


def over_seeds(values: Sequence[float], style: str = ".1f") -> Number:
    if not len(values):
        return Number()
    mean, margin = mean_and_margin(values)
    return Number(float(mean), None if margin is None else float(margin), style)


def framed(study: Study, table: Table) -> Table:
    """With what every table must say: the client optimiser, and the data's caveats. Its rows end in the optimiser."""
    optimizers = {member.optimizer for member in study.members}
    if len(optimizers) > 1:
        groups = [*table.groups, ""] if table.groups else ()
        return replace(
            table, columns=[*table.columns, "client optimiser"], groups=groups, notes=[*table.notes, *study.caveats]
        )
    return replace(
        table,
        rows=[row[:-1] for row in table.rows],
        references=[row[:-1] for row in table.references],
        notes=[*table.notes, f"Client optimiser: {optimizers.pop()}.", *study.caveats],
    )


def by_cell(study: Study, table: Table, entries: Callable[[Cell], Sequence[Entry]], cells: Sequence[Cell]) -> Table:
    """`table`, with a row for each of `cells`."""
    rows = [
        [study.name(cell) + (f" ({cell.losses})" if cell.losses else ""), *entries(cell), cell.optimizer]
        for cell in cells
    ]
    groups = ["", *table.groups] if table.groups else ()
    return framed(study, replace(table, columns=["run", *table.columns], groups=groups, rows=rows))


def interval_note(study: Study) -> str:
    several = any(len(cell.runs) > 1 for cell in study.finished)
    return "Means ± 95% t intervals over seeds." if several else "One seed, so no intervals."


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
        scores = [_score(cells.get(partition, cells.get(None)), split, metric) for partition, metric in columns]
        seeds = "/".join(dict.fromkeys(str(len(cell.runs)) for cell in cells.values()))
        rows[first.is_reference].append([arm, *scores, seeds, first.optimizer])
    baselines: list[list[Entry]] = [
        [name, *(_percent(known, metric) for _, metric in columns), "", "no network"]
        for name, known in study.baselines(split).items()
    ]
    notes = [interval_note(study)]
    if "throughput1" in metrics:
        notes.append("T(k) is the throughput ratio with the best of k beams.")
    if any(cell.config.strategy.name == "local" for cell in study.finished):
        notes.append("For local: the mean over vehicles that train alone, and their range.")
    if len({summary["data"][split]["fingerprint"] for summary in study.summaries}) > 1:
        notes.append("These runs were not all scored on the same rows.")
    table = Table(
        "accuracy" if split == "test" else "validation-accuracy",
        f"Accuracy on the {split} rows after the last round, in percent",
        ["run", *(metric_words(metric) for _, metric in columns), "seeds"],
        notes,
        ["", *(partition for partition, _ in columns), ""] if len(study.partitions) > 1 else (),
        rows[False] or rows[True],
        (rows[True] if rows[False] else []) + baselines,
    )
    return framed(study, table)


def main_table(study: Study) -> str:
    """For the terminal."""
    return as_text(accuracy(study, study.split)) if study.finished else "No run has finished."


def _score(cell: Cell | None, split: str, metric: str) -> Number:
    if cell is None:
        return Number()
    notes = [cell.losses] * (metric == "top1")
    if alone := cell.values(split, "alone", metric):
        notes.append(f"{100 * np.min(alone):.0f}–{100 * np.max(alone):.0f}")
    return replace(over_seeds(cell.scores(split, metric)), note="; ".join(filter(None, notes)))


def _percent(metrics: Mapping[str, float | None], name: str) -> Number:
    return Number(None if (share := metrics[name]) is None else 100 * share)


def differences(study: Study, comparisons: Sequence[Comparison]) -> Table | None:
    if not comparisons:
        return None
    rows: dict[tuple[Cell, Cell], list[Entry]] = {}
    for each in comparisons:
        against = each.control.arm if each.cell.partition == each.control.partition else study.name(each.control)
        found, p = each.difference, each.adjusted_p
        rows.setdefault((each.cell, each.control), [study.name(each.cell), against]).extend(
            [
                Number(found.mean, found.margin, "+.1f", each.verdict, strong=each.verdict != "inconclusive"),
                Number(p, style=".3f" if p is None or p >= 0.001 else ".0e"),
            ]
        )
    seeds = {(each.cell, each.control): each.seeds for each in comparisons}
    table = Table(
        "differences",
        f"Paired differences on the {study.split} rows, in points",
        ["run", "against", *(["difference", "p"] * len(COMPARED_K)), "seeds"],
        [
            "Each 95% interval is for its difference alone, and allows for seeds and for the sampling of rows.",
            f"A verdict needs p < 0.05 after Holm's correction for all {len(comparisons)} differences.",
            *["Pairs with one seed or a failed run get neither."] * any(c.adjusted_p is None for c in comparisons),
        ],
        ["", "", *(f"top-{k}" for k in COMPARED_K for _ in range(2)), ""],
        [[*row, str(seeds[pair]), " / ".join(dict.fromkeys(c.optimizer for c in pair))] for pair, row in rows.items()],
    )
    return framed(study, table)


def line_of_sight(study: Study) -> Table | None:
    split = study.split
    conditions = {
        suffix: words
        for suffix, words in zip(("_los", "_nlos"), study.los_words, strict=True)
        if study.knows(split, f"top1{suffix}")
    }
    metrics = [*MAIN_METRICS, *["throughput10"] * study.knows(split, "throughput10")]
    table = Table(
        "line-of-sight",
        f"Accuracy by line of sight on the {split} rows, in percent",
        [metric_words(metric) for _ in conditions for metric in metrics],
        [interval_note(study)],
        [words for words in conditions.values() for _ in metrics],
    )

    def entries(cell: Cell) -> list[Entry]:
        return [over_seeds(cell.scores(split, metric + suffix)) for suffix in conditions for metric in metrics]

    return by_cell(study, table, entries, study.finished) if conditions else None


def radio(study: Study, burst: Burst) -> Table | None:
    split = study.split
    cells = [cell for cell in study.finished if cell.values(split, "radio")]
    snr = " or ".join(dict.fromkeys(f"{cell.config.run.snr_db:g}" for cell in cells))
    table = Table(
        "radio",
        f"Radio measures on the {split} rows",
        ["within 1 dB, %", "loss, dB", "rate, %", "beams", "sweep, ms", "time saved, %"],
        [
            interval_note(study),
            f"Rate is the share of the best beam's capacity where the median row has an SNR of {snr} dB.",
            f"A sweep tries {burst.beams} beams in a {burst.milliseconds:g} ms burst every {burst.period:g} ms; "
            "time saved is against trying every pair.",
        ],
        [*["the first pick"] * 3, *[f"for {ENOUGH_THROUGHPUT:.0%} throughput"] * 3],
    )

    def entries(cell: Cell) -> list[Entry]:
        first_pick = [
            over_seeds([100 * share for share in cell.values(split, "radio", "within_1_db")]),
            over_seeds(cell.values(split, "radio", "loss_db")),
            over_seeds(cell.scores(split, "rate1")),
        ]
        enough = np.array(cell.values(split, "curves", "throughput")) >= ENOUGH_THROUGHPUT
        if not enough.any(axis=1).all():
            return [*first_pick, Number(note=f"over {CURVE_K[-1]}"), Number(), Number()]
        beams, arrays = [CURVE_K[first] for first in enough.argmax(axis=1)], cell.values("site", "arrays")[0]
        times, exhaustive = [burst.time_for(count) for count in beams], burst.time_for(arrays["tx"] * arrays["rx"])
        saved = [100 * (1 - time / exhaustive) for time in times]
        return [*first_pick, over_seeds(beams), over_seeds(times), over_seeds(saved)]

    return by_cell(study, table, entries, cells) if cells else None
