"""Rows that are slow to make, kept in our own format until anything that they came from changes."""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from fedbeam.data import store
from fedbeam.data.readers.guards import reading
from fedbeam.data.samples import Splits
from fedbeam.errors import InputError
from fedbeam.files import cache_folder


def cached(request: object, state: object, build: Callable[[], Splits]) -> Splits:
    """What `build` returns. Each `request` keeps one entry, valid while `state` stays the same."""
    folder = cache_folder() / "samples" / _digest(request)
    folder.mkdir(parents=True, exist_ok=True)
    entry = folder / f"{_digest(state)}.h5"
    with FileLock(folder / "lock"):  # of two runs that start together, one builds and the other then reads
        if entry.exists():
            try:
                return store.read(entry)
            except InputError:
                logging.getLogger("fedbeam").info("Rebuilding a damaged cache entry")
        splits = build()
        for outdated in folder.glob("*.h5*"):
            outdated.unlink()
        store.write(entry, splits)
        return splits


def file_state(path: Path) -> tuple:
    """Changes whenever the file does. Unlike the modification time, ctime cannot be set back."""
    with reading(path, "a file"):
        stat = path.stat()
    return path.name, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]
