"""The tables of what the runs cost, and of the conditions under which they ran."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from sim import naming
from sim.folder import PREFIXES
from sim.reporting.formats import Entry, Number, Table
from sim.reporting.study import Cell, Study
from sim.reporting.tables import by_cell, framed, interval_note, metric_words, over_seeds

TARGET_SHARE = 0.95
"""The default target is this share of the best federated result."""
ABSENCES = ("dropped", "late", "rejected")


def _mean(values: Sequence[float], unit: float = 1, style: str = ",.0f") -> Number:
    return Number(fmean(values) / unit, style=style)


def costs(study: Study) -> Table:
    table = Table(
        "costs",
        "Traffic and model size",
        ["up", "down", "last round up", "parameters", "non-zero", "multiply-adds", "kB"],
        ["Means over seeds. Traffic is that of all vehicles; multiply-adds are for one row, and skip zero weights."],
        [*["traffic, MB"] * 3, *["final model"] * 4],
    )

    def entries(cell: Cell) -> list[Entry]:
        traffic = [("totals", "bytes_up"), ("totals", "bytes_down"), ("final", "bytes_up")]
        return [
            *(Number() if cell.is_reference else _mean(cell.values(*path), 1e6, ",.2f") for path in traffic),
            *(_mean(cell.values("model", name)) for name in ("parameters", "nonzero_parameters", "multiply_adds")),
            _mean(cell.values("model", "bytes"), 1e3),
        ]

    return by_cell(study, table, entries, study.finished)


def to_target(study: Study, target: float | None) -> Table | None:
    """`target` is a top-10 accuracy. Without it, the runs' own `stop_at` serves, or a level just below the best."""
    cells, metric = [cell for cell in study.finished if not cell.is_reference], "top10"
    if not cells:
        return None
    stops = {(cell.config.run.stop_metric, cell.config.run.stop_at) for cell in cells}
    notes = [interval_note(study), "Simulated time follows each vehicle's compute speed and link rate."]
    if target is None and len(stops) == 1 and cells[0].config.run.stop_at:
        metric, target = stops.pop()
    if target is None:
        target = math.floor(TARGET_SHARE * max(fmean(cell.scores(study.split, metric)) for cell in cells)) / 100
        notes.append(f"The target is {TARGET_SHARE:.0%} of the best federated result, rounded down.")
    title = f"Until {metric_words(metric)} accuracy on the {study.split} rows first reaches {100 * target:g}%"

    def entries(cell: Cell) -> list[Entry]:
        histories = [run.metrics for run in cell.runs]
        reached = [np.flatnonzero(rounds[PREFIXES[study.split] + metric] >= target) for rounds in histories]
        if missed := sum(not len(rounds) for rounds in reached):
            note = "never" if missed == len(reached) else f"missed in {missed} of {len(reached)}"
            return [Number(note=note), Number(), Number()]
        spent = [rounds[: first[0] + 1] for rounds, first in zip(histories, reached, strict=True)]
        return [
            over_seeds([len(rounds) for rounds in spent], ".1f" if len(spent) > 1 else ".0f"),
            over_seeds([(rounds.bytes_up + rounds.bytes_down).sum() / 1e6 for rounds in spent], ",.1f"),
            over_seeds([rounds.simulated_seconds.sum() for rounds in spent], ",.0f"),
        ]

    return by_cell(study, Table("target", title, ["rounds", "MB, both ways", "simulated s"], notes), entries, cells)


def replies(study: Study) -> Table | None:
    cells = [cell for cell in study.finished if not cell.is_reference]
    table = Table(
        "replies",
        "Faulty vehicles, and replies that did not count",
        ["faulty vehicles", *ABSENCES, "rejected for"],
        ["Totals of a run, averaged over seeds. A reply is rejected only if it is non-finite or malformed."],
    )

    def counts(cell: Cell) -> list[Number]:
        faulty = _mean([len(vehicles) for vehicles in cell.values("partition", "faulty")])
        return [faulty, *(_mean(cell.values("totals", f"clients_{how}"), style=",.1f") for how in ABSENCES)]

    def entries(cell: Cell) -> list[Entry]:
        reasons = {
            reason for run in cell.runs for text in run.metrics.rejected_for.dropna() for reason in text.split("; ")
        }
        return [*counts(cell), "; ".join(sorted(reasons))]

    eventful = any(count.value for cell in cells for count in counts(cell))
    return by_cell(study, table, entries, cells) if eventful else None


def skew(study: Study) -> Table | None:
    rows: list[list[Entry]] = []
    for cell in study.deals:
        sizes = np.array(cell.values("partition", "samples"))
        counts = [Number(count, style=",") for count in (sizes.shape[1], int(sizes.min()), int(sizes.max()))]
        skews = [_mean(cell.values("partition", name), style=".2f") for name in ("label_skew", "size_skew")]
        rows.append([str(cell.partition), *counts, *skews, cell.optimizer])
    notes = [
        "Label skew is the total-variation distance between a vehicle's best beams and everyone's; small IID shards "
        "score above 0 by chance. Size skew is the shard sizes' coefficient of variation."
    ]
    columns = ["partition", "vehicles", "fewest rows", "most rows", "label skew", "size skew"]
    return framed(study, Table("partitions", "How skewed the data is", columns, notes, rows=rows)) if rows else None


def problems(study: Study) -> Table | None:
    rows = [
        [study.name(cell), str(member.config.run.seed), member.status, member.problem or "", cell.optimizer]
        for cell in study.cells
        for member in cell.members
        if not member.folder.finished
    ]
    title = f"{len(rows)} of {len(study.members)} runs did not finish"
    notes = ["They count in no mean."]
    return framed(study, Table("problems", title, ["run", "seed", "status", "why"], notes, rows=rows)) if rows else None


def settings(study: Study) -> Table:
    values = naming.values_by_key([member.config for member in study.members])
    rows = [[key, ", ".join(each)] for key, each in values.items()]
    return Table(
        "settings", "Every setting, with the values that it takes", ["key", "values"], study.caveats, rows=rows
    )
