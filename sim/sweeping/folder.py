"""A sweep's folder: its run folders, the manifest that lists them, and results.csv."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from fedbeam.errors import InputError, explain
from fedbeam.files import write_whole
from sim import naming
from sim.config import Config
from sim.folder import RunFolder, is_vacant, write_rows
from sim.reporting.formats import inert
from sim.reporting.study import Member, data_caveats

if TYPE_CHECKING:
    import pandas as pd

MANIFEST_FILE, RESULTS_FILE = "sweep.json", "results.csv"


class PlannedRun(BaseModel):
    folder: str = Field(pattern=r"^[a-z0-9][a-z0-9.-]*$")
    config: Config
    inputs: dict[str, str]
    """Fingerprints of its data, plug-ins and initial weights."""


class Manifest(BaseModel):
    format_version: Literal[1] = 1
    title: str | None
    runs: list[PlannedRun]

    @classmethod
    def of(cls, title: str | None, configs: Sequence[Config], inputs: Sequence[dict[str, str]]) -> "Manifest":
        runs: dict[str, PlannedRun] = {}
        for config, name, fingerprints in zip(configs, naming.names(naming.traits(configs)), inputs, strict=True):
            folder = f"{naming.slug(f'{name} {config.federation.partition}')}-seed{config.run.seed}"
            folder += f"-{len(runs)}" if folder in runs else ""
            runs[folder] = PlannedRun(folder=folder, config=config, inputs=fingerprints)
        return cls(title=title, runs=list(runs.values()))

    @property
    def default_path(self) -> Path:
        """It follows from the settings alone, so the same command finds its sweep again."""
        digest = hashlib.sha256("".join(sorted(self._by_identity)).encode()).hexdigest()[:8]
        return Path("runs", f"sweep-{digest}")

    @property
    def _by_identity(self) -> dict[str, PlannedRun]:
        return {naming.identity(run.config): run for run in self.runs}

    def differences(self, earlier: "Manifest") -> list[str]:
        """In words, each change since `earlier` that could alter a result."""
        now, then = self._by_identity, earlier._by_identity
        if now.keys() == then.keys():
            pairs = [(now[run].inputs, then[run].inputs) for run in now]
            return sorted({f"{name} changed" for a, b in pairs for name in a | b if a.get(name) != b.get(name)})
        new, old = (naming.values_by_key([run.config for run in each.runs]) for each in (self, earlier))
        changes = [
            f"{key} was {', '.join(old.get(key, ['unset']))} and is now {', '.join(new.get(key, ['unset']))}"
            for key in old | new
            if set(old.get(key, [])) != set(new.get(key, []))
        ]
        odd = (then | now)[min(now.keys() ^ then.keys())]
        return changes or [f"the settings are combined differently, as in {odd.folder}"]


def read_manifest(path: Path) -> Manifest:
    try:
        return Manifest.model_validate_json((path / MANIFEST_FILE).read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{path / MANIFEST_FILE} is damaged, or comes from another version of fedbeam: {explain(error)[:200]}"
        ) from error


@dataclass(frozen=True)
class SweepFolder:
    """A sweep, finished or not."""

    path: Path
    manifest: Manifest

    def __fspath__(self) -> str:
        return str(self.path)

    @classmethod
    def claim(cls, path: Path, wanted: Manifest) -> "SweepFolder":
        """Refuse a folder that holds anything but this very sweep. Nothing is written yet."""
        if is_vacant(path):
            return cls(path, wanted)
        if not (path / MANIFEST_FILE).is_file():
            raise InputError(f"{path} is not empty, and fedbeam never overwrites: choose another --out")
        stored = read_manifest(path)
        if changes := wanted.differences(stored):
            raise InputError(f"cannot continue the sweep in {path}: {'; '.join(changes)}. Choose another --out")
        folders = {naming.identity(run.config): run.folder for run in stored.runs}
        runs = [run.model_copy(update={"folder": folders[naming.identity(run.config)]}) for run in wanted.runs]
        return cls(path, Manifest(title=wanted.title, runs=runs))

    def __repr__(self) -> str:
        return f"SweepFolder({str(self.path)!r}, {len(self.runs)} runs)"

    @cached_property
    def runs(self) -> list[RunFolder]:
        return [RunFolder(self.path / run.folder) for run in self.manifest.runs]

    @property
    def members(self) -> list[Member]:
        return [Member(run.config, folder) for run, folder in zip(self.manifest.runs, self.runs, strict=True)]

    @property
    def results(self) -> "pd.DataFrame":
        """A row for each run, as in results.csv."""
        import pandas as pd

        return pd.DataFrame(self._rows())

    def write_manifest(self) -> None:
        write_whole(self.path / MANIFEST_FILE, self.manifest.model_dump_json(indent=1) + "\n")

    def write_results(self) -> None:
        write_rows(self.path / RESULTS_FILE, [{key: inert(row[key]) for key in row} for row in self._rows()])

    def _rows(self) -> list[dict[str, Any]]:
        members = self.members
        settings = [naming.decisive(each.config, [naming.STRATEGY, naming.PARTITION, naming.SEED]) for each in members]
        keys = dict.fromkeys(key for each in settings for key in each)
        varied = [key for key in keys if len({repr(each.get(key)) for each in settings}) > 1]
        names = naming.names(naming.traits([member.config for member in members]))
        return [
            {
                "name": name,
                "strategy": member.config.strategy.name,
                "partition": member.config.federation.partition,
                "seed": member.config.run.seed,
                **{key: own.get(key) for key in varied},
                "status": member.status,
                "client_optimizer": member.optimizer,
                **(_outcome(member.folder.summary) if member.folder.finished else {}),
                "folder": member.folder.path.name,
                "error": member.problem,
            }
            for member, name, own in zip(members, names, settings, strict=True)
        ]


def _outcome(summary: dict[str, Any]) -> dict[str, Any]:
    return {
        **summary["final"],
        **{f"total_{name}": total for name, total in summary["totals"].items()},
        **{"model_bytes" if name == "bytes" else name: size for name, size in summary["model"].items()},
        **{name: summary["partition"][name] for name in ("label_skew", "size_skew")},
        "train_rows": summary["data"]["train"]["rows"],
        "synthetic": summary["synthetic"],
        "notes": " ".join(data_caveats([summary])) or None,
    }
