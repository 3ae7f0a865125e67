"""A run folder: claiming one for writing, and reading its results."""

import csv
import io
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from fedbeam.errors import InputError
from fedbeam.files import PARTIAL_SUFFIX, read_toml, write_whole
from sim.config import Config
from sim.settings import CONFIG_FILE

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray
    from torch import nn

FORMAT_VERSION = 1
METRICS_FILE, SUMMARY_FILE, DETAILS_FILE, FAILURE_FILE = "metrics.csv", "summary.json", "details.npz", "failure.txt"
LOCK_FILE = ".lock"
PREFIXES = {"test": "", "validation": "val_"}
"""What each split's columns in metrics.csv begin with."""


def new_folder(name: str) -> Path:
    """A folder under runs/ that nobody else has."""
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{''.join(c if c.isalnum() or c in '.-' else '-' for c in name)}"
    Path("runs").mkdir(exist_ok=True)
    for attempt in count(1):
        try:
            (path := Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")).mkdir()
            break
        except FileExistsError:
            continue
    return path


def is_vacant(path: Path) -> bool:
    """Whether `path` is absent, or holds nothing but what a process killed at its very start leaves behind."""
    if not path.is_dir():
        return not os.path.lexists(path)
    return all(entry.name == LOCK_FILE or entry.match(f".*{PARTIAL_SUFFIX}") for entry in path.iterdir())


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Make the folder and keep other processes out of it. The system frees the lock however this process ends."""
    lock = FileLock(path / LOCK_FILE, blocking=False)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise InputError(f"another process is writing to {path}") from error
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}") from error
    try:
        for leftover in path.glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        yield
    finally:
        lock.release()


def write_rows(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    """A CSV file in which unknown values are empty."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list({column: None for row in rows for column in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_whole(path, text.getvalue())


def append_row(path: Path, row: dict[str, Any]) -> None:
    """One more line for a file of `write_rows`, or its first."""
    if path.exists():
        with path.open("a", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(row.values())
    else:
        write_rows(path, [row])


@dataclass(init=False, unsafe_hash=True)
class RunFolder:
    """What a run left behind. Each part is read when first asked for. It serves wherever its path does."""

    path: Path

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def finished(self) -> bool:
        return (self.path / SUMMARY_FILE).exists()

    @property
    def failure(self) -> str | None:
        """Why the run failed, if it did."""
        return (self.path / FAILURE_FILE).read_text("utf-8") if (self.path / FAILURE_FILE).exists() else None

    @cached_property
    def config(self) -> Config:
        with self._reading(CONFIG_FILE) as path:
            return Config.model_validate(read_toml(path))

    @cached_property
    def summary(self) -> dict[str, Any]:
        with self._reading(SUMMARY_FILE) as path:
            summary = json.loads(path.read_bytes())
            if summary["format_version"] > FORMAT_VERSION:
                raise InputError(f"{self.path} was written by a newer fedbeam; upgrade to read it")
        return summary

    @property
    def final(self) -> dict[str, Any]:
        """The last round's metrics."""
        return self.summary["final"]

    @cached_property
    def metrics(self) -> "pd.DataFrame":
        """A row for each round."""
        import pandas as pd

        with self._reading(METRICS_FILE) as path:
            return pd.read_csv(path)

    @cached_property
    def details(self) -> "dict[str, NDArray]":
        """The final model's outcome on each held-out row, and who held each training row."""
        import numpy as np

        with self._reading(DETAILS_FILE) as path, np.load(path) as arrays:
            return dict(arrays)

    def model(self) -> "nn.Module":
        from fedbeam.models.saved import read_model

        return read_model(self.path).build().eval()

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except InputError:
            raise
        except Exception as error:
            reason = " ".join(str(error).split())
            raise InputError(f"{self.path / name} is missing or damaged ({reason})") from error
