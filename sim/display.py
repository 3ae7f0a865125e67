"""What a run shows while it works: a line a round, under a progress bar where there is a terminal."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from fedbeam.metrics import REPORTED_K
from sim.config import Config

Description = Mapping[str, Mapping[str, Any]]


@contextmanager
def progress(label: str, total: int, *, quiet: bool = False) -> Iterator[Callable[[int, str | None], None]]:
    """Yields show(done, line), which moves the bar and prints the line above it, if there is one."""
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=quiet)
    columns = TextColumn(label, markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "left"
    with Progress(*columns, console=console, transient=True, disable=quiet or not console.is_terminal) as bar:
        task, began = bar.add_task(label, total=total), False

        def show(done: int, line: str | None = None) -> None:
            nonlocal began
            if not began:
                bar.reset(task, completed=done - 1)  # Work resumed from disk says nothing about the pace.
                began = True
            bar.update(task, completed=done)
            if line is not None:
                console.print(line)

        yield show


def introduction(config: Config, data: Description) -> str:
    federation, client = config.federation, config.client
    vehicles = f"{federation.clients:,} {federation.partition} clients" if federation.clients > 1 else "one client"
    lines = [
        f"{config.strategy.name}, {vehicles}, model {config.model.name}, {optimizer_words(config)} at {client.lr:g}, "
        f"curriculum {client.curriculum}, {_rounds(config.run.rounds)}, seed {config.run.seed}",
        *(f"{split}: {rows_words(rows)}" for split, rows in data.items()),
        *data_notes(data),
    ]
    return "\n".join(lines)


def optimizer_words(config: Config) -> str:
    if config.client.optimizer == "sgd":
        return "stateless SGD"
    return "Adam with kept state" if config.client.keep_state else "Adam renewed each round"


def rows_words(rows: Mapping[str, Any]) -> str:
    return f"{rows['rows']:,} rows of {rows['origin']}" + (" (synthetic)" if rows["synthetic"] else "")


def data_notes(data: Description) -> list[str]:
    """What readers must know about fields that the data lacks."""
    notes = []
    if any("los" in rows["estimated"] for rows in data.values()):
        notes.append('The data has no LOS flags, so LOS means "direct ray clear", estimated from the LIDAR heights.')
    if "train" in data and not {"gains", "soft_labels"} & set(data["train"]["fields"]):
        notes.append("The training rows have no gains, so the loss is the hard term alone.")
    if "gains" not in data["test"]["fields"]:
        notes.append("The test rows have no gains, so throughput is unavailable.")
    return notes


def scores_words(row: Mapping[str, Any], prefix: str = "", suffix: str = "") -> str:
    """Such as "top-1/5/10 52.1 84.0 90.2%  throughput 70.3 90.8 94.7%"."""

    def percentages(name: str) -> str:
        shares = [row[f"{prefix}{name}{k}{suffix}"] for k in REPORTED_K]
        return "unavailable" if None in shares else " ".join(f"{100 * share:4.1f}" for share in shares) + "%"

    return f"top-{'/'.join(map(str, REPORTED_K))} {percentages('top')}  throughput {percentages('throughput')}"


def round_line(row: Mapping[str, Any], config: Config, data: Description) -> str:
    """With validation rows, it shows those: they are what settings may be chosen on."""
    split, prefix = ("validation", "val_") if "validation" in data else ("test", "")
    rounds = config.run.rounds
    parts = [f"round {row['round']:>{len(str(rounds))}}/{rounds}"]
    if row["top1"] is not None:
        parts.append(("validation " if prefix else "") + scores_words(row, prefix))
    parts.append(f"λ {row['lambda']:.2f}")
    if config.strategy.sparsity is not None:
        parts.append(f"sparsity {row['sparsity']:.0%}")
    parts += [f"{count} {how}" for how in ("dropped", "late", "rejected") if (count := row[f"clients_{how}"])]
    if row["rejected_for"]:
        parts[-1] += f" ({row['rejected_for']})"
    if not row["clients_trained"]:
        parts.append("nobody trained")
    parts.append(f"{row['seconds']:.2f} s")
    return "  ".join(parts) + ("  synthetic" if data[split]["synthetic"] else "")


def scores_table(row: Mapping[str, Any], name: str, rows: Mapping[str, Any], prefix: str = "") -> list[str]:
    """A split's scores over all its rows, then over each LOS condition that it has."""
    clear, blocked = ("direct ray clear", "blocked") if "los" in rows["estimated"] else ("LOS", "NLOS")
    groups = {"": name + (" (synthetic)" if rows["synthetic"] else ""), "_los": f"  {clear}", "_nlos": f"  {blocked}"}
    return [
        f"{label:<23}{scores_words(row, prefix, suffix)}"
        for suffix, label in groups.items()
        if row[f"{prefix}top1{suffix}"] is not None
    ]


def conclusion(summary: Mapping[str, Any]) -> str:
    final, totals, data = summary["final"], summary["totals"], summary["data"]
    lines = scores_table(final, "test", data["test"])
    if "validation" in data:
        lines += scores_table(final, "validation", data["validation"], "val_")
    if alone := summary["test"].get("alone"):
        lines.append(
            f"These are means over vehicles; top-1 runs from {min(alone['top1']):.1%} to {max(alone['top1']):.1%}."
        )
    lines.append(
        f"{_rounds(final['round'])} in {totals['seconds']:.0f} s; "
        f"{totals['bytes_up'] / 1e6:.1f} MB up, {totals['bytes_down'] / 1e6:.1f} MB down"
    )
    if totals["clients_rejected"]:
        lines.append(f"{totals['clients_rejected']:,} replies were left out as non-finite or malformed.")
    return "\n".join(lines)


def _rounds(count: int) -> str:
    return "1 round" if count == 1 else f"{count} rounds"
