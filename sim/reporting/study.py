"""Runs, arranged for comparison: arms by partitions, with the seeds of each together."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from statistics import fmean
from typing import Any

from fedbeam.errors import InputError
from sim import naming
from sim.config import REFERENCES, Config
from sim.defaults import Settings
from sim.display import data_notes, optimizer_words, rows_words
from sim.folder import PREFIXES, RunFolder

MOST_ARMS_SHOWN = 8


@dataclass(frozen=True)
class Member:
    """A run, which may have failed or not yet begun."""

    config: Config
    folder: RunFolder

    @property
    def status(self) -> str:
        if self.folder.finished:
            return "finished"
        if (failure := self.folder.failure) is None:
            return "unfinished"
        return "diverged" if failure.startswith("the run diverged") else "failed"

    @property
    def problem(self) -> str | None:
        """Why it failed, on one line: of a traceback, the first and the last."""
        lines = [] if self.folder.finished else (self.folder.failure or "").splitlines()
        return " ".join(lines[:1] + lines[1:][-1:]) or None

    @property
    def optimizer(self) -> str:
        return optimizer_words(self.config)


@dataclass(eq=False)
class Cell:
    """The seeds of one arm under one partition."""

    arm: str
    traits: Settings
    partition: str | None
    """None for `central`, which belongs under every partition."""
    members: list[Member] = field(default_factory=list)

    @property
    def config(self) -> Config:
        return self.members[0].config

    @property
    def is_reference(self) -> bool:
        return self.config.strategy.name in REFERENCES

    @property
    def optimizer(self) -> str:
        return self.members[0].optimizer

    @cached_property
    def by_seed(self) -> dict[int, RunFolder]:
        """The runs that finished."""
        return {member.config.run.seed: member.folder for member in self.members if member.folder.finished}

    @property
    def runs(self) -> list[RunFolder]:
        return list(self.by_seed.values())

    @property
    def losses(self) -> str:
        """Such as "1 of 3 diverged"; empty if all finished."""
        lost = Counter(member.status for member in self.members if member.status != "finished")
        return ", ".join(f"{count} of {len(self.members)} {status}" for status, count in lost.items())

    def values(self, *path: str) -> list[Any]:
        """An entry of each finished run's summary. Empty if any of them doesn't know it."""
        found: list[Any] = [run.summary for run in self.runs]
        for key in path:
            found = [(each or {}).get(key) for each in found]
        return [] if None in found else found

    def scores(self, split: str, metric: str) -> list[float]:
        """A metric of the last round, in percent."""
        return [100 * share for share in self.values("final", PREFIXES[split] + metric)]


class Study:
    def __init__(self, members: Sequence[Member], title: str | None = None) -> None:
        self.title, self.members = title, _distinct(members)
        all_traits = naming.traits([member.config for member in self.members])
        cells: dict[tuple[str, str | None], Cell] = {}
        for member, traits, arm in zip(self.members, all_traits, naming.names(all_traits), strict=True):
            partition = None if member.config.strategy.name == "central" else member.config.federation.partition
            cells.setdefault((arm, partition), Cell(arm, traits, partition)).members.append(member)
        self.arms = list(dict.fromkeys(cell.arm for cell in sorted(cells.values(), key=lambda cell: cell.is_reference)))
        self.partitions = list(dict.fromkeys(partition for _, partition in cells if partition)) or ["all rows"]
        self.cells = sorted(cells.values(), key=lambda cell: self.arms.index(cell.arm))
        self.finished = [cell for cell in self.cells if cell.runs]
        self.summaries = [run.summary for cell in self.finished for run in cell.runs]
        validated = self.summaries and all("validation" in summary for summary in self.summaries)
        self.split = "validation" if validated else "test"
        """The rows that the report leads with. Settings are chosen on validation rows, so those come first."""

    def under(self, partition: str) -> list[Cell]:
        return [cell for cell in self.finished if cell.partition in (partition, None)]

    def name(self, cell: Cell) -> str:
        return f"{cell.arm}, {cell.partition}" if cell.partition and len(self.partitions) > 1 else cell.arm

    def knows(self, split: str, metric: str) -> bool:
        return any(cell.scores(split, metric) for cell in self.finished)

    def top1(self, cell: Cell) -> float:
        return fmean(cell.scores(self.split, "top1"))

    @cached_property
    def shown(self) -> list[Cell]:
        """The cells that fit in a figure: of too many arms, the first, the references and the best."""
        ranked = sorted(self.finished, key=lambda c: (c.arm != self.arms[0], not c.is_reference, -self.top1(c)))
        arms = list(dict.fromkeys(cell.arm for cell in ranked))[:MOST_ARMS_SHOWN]
        return [cell for cell in self.finished if cell.arm in arms]

    @property
    def omitted(self) -> str:
        """The end of a caption, on what `shown` leaves out."""
        crowded = f" Of {len(self.arms)} arms, it shows the first, the references and the best."
        lost = any(cell.losses for cell in self.cells)
        return crowded * (len(self.shown) < len(self.finished)) + " Runs that did not finish are left out." * lost

    @cached_property
    def deals(self) -> list[Cell]:
        """A cell for each way in which the training rows were dealt to vehicles."""
        deals: dict[tuple, Cell] = {}
        for cell in self.finished:
            if cell.config.federation.clients > 1:
                rows = cell.values("data", "train", "fingerprint")[0]
                deals.setdefault((cell.partition, cell.config.federation.clients, rows), cell)
        return list(deals.values())

    @cached_property
    def caveats(self) -> list[str]:
        return data_caveats(self.summaries)

    @property
    def mark(self) -> str:
        """For figures: "synthetic data", "partly synthetic data" or nothing."""
        synthetic = [rows["synthetic"] for summary in self.summaries for rows in summary["data"].values()]
        return "partly " * (not all(synthetic)) + "synthetic data" if any(synthetic) else ""

    @property
    def los_words(self) -> tuple[str, str]:
        estimated = any("los" in summary["data"][self.split]["estimated"] for summary in self.summaries)
        return ("direct ray clear (estimated)", "blocked (estimated)") if estimated else ("LOS", "NLOS")

    def baselines(self, split: str) -> dict[str, dict[str, float | None]]:
        """The metrics of the ways to rank beams without a network, once for each set of held-out rows.

        Where the runs differ in their training rows or GPS error, the names say whose the baselines had.
        """

        def conditions(cell: Cell) -> tuple[str, str, str]:
            train, held_out = (cell.values("data", name)[0] for name in ("train", split))
            gps_error = cell.config.fleet.gps_error
            return f" from {train['rows']:,} rows", f" on {rows_words(held_out)}", f" with GPS error {gps_error:g} m"

        varies = [len(set(words)) > 1 for words in zip(*map(conditions, self.finished), strict=True)]
        sources: dict[str, Cell] = {}
        for cell in sorted(self.finished, key=lambda cell: -cell.values("data", "train", "rows")[0]):
            sources.setdefault(cell.values("data", split, "fingerprint")[0], cell)
        return {
            name + "".join(compress(conditions(cell), varies)): metrics
            for cell in sources.values()
            for name, metrics in cell.values(split, "references")[0].items()
        }


def data_caveats(summaries: Iterable[Mapping[str, Any]], *, in_full: bool = False) -> list[str]:
    """What every table must say of its data. The top of the page says it `in_full`."""
    lacks = data_notes if in_full else _brief_notes
    each = [_synthetic_note(summary["data"]) + lacks(summary["data"]) for summary in summaries]
    return [
        note if all(note in notes for notes in each) else f"In some runs: {note[0].lower()}{note[1:]}"
        for note in dict.fromkeys(note for notes in each for note in notes)
    ]


def _brief_notes(data: Mapping[str, Mapping[str, Any]]) -> list[str]:
    estimated, gainless = (
        any("los" in rows["estimated"] for rows in data.values()),
        "gains" not in data["test"]["fields"],
    )
    return ["Line of sight is estimated."] * estimated + ["Without gains, throughput is unavailable."] * gainless


def _synthetic_note(data: Mapping[str, Mapping[str, Any]]) -> list[str]:
    splits = [split for split, rows in data.items() if rows["synthetic"]]
    if len(splits) == len(data):
        return ["The data is synthetic."]
    return [f"The {' and '.join(splits)} rows are synthetic."] if splits else []


def _distinct(members: Sequence[Member]) -> list[Member]:
    """A run that was made twice is still one seed. Seeds of one arm must have had the same data and code."""
    distinct: dict[str, Member] = {}
    first_of_arm: dict[str, RunFolder] = {}
    for member in members:
        key, folder = naming.identity(member.config), member.folder
        if key not in distinct or not distinct[key].folder.finished:
            distinct[key] = member
        if folder.finished:
            first = first_of_arm.setdefault(naming.identity(member.config, [naming.SEED, naming.PARTITION]), folder)
            for name, fingerprint in folder.summary["inputs"].items():
                if first.summary["inputs"].get(name, fingerprint) != fingerprint:
                    raise InputError(f"{first.path} and {folder.path} have the same settings, but {name} changed")
    return list(distinct.values())
