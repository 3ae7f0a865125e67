"""Rows that are slow to make, kept in our own format until anything that they came from changes."""

import hashlib
import logging
from collections.abc import Callable, Iterable
from pathlib import Path

from filelock import FileLock

from fedbeam.data import store
from fedbeam.data.samples import Splits
from fedbeam.errors import InputError
from fedbeam.files import cache_folder

PACKAGE = Path(__file__).parents[1]


def cached(request: object, state: object, build: Callable[[], Splits]) -> Splits:
    """What `build` returns. Each `request` keeps one entry, valid while `state` and the reading code stay the same."""
    code = [
        path.read_bytes() for path in sorted([*PACKAGE.glob("data/**/*.py"), PACKAGE / "beams.py", PACKAGE / "site.py"])
    ]
    folder = cache_folder() / "samples" / _digest(request)
    folder.mkdir(parents=True, exist_ok=True)
    entry = folder / f"{_digest((state, code))}.h5"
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


def file_state(paths: Iterable[Path]) -> list[tuple]:
    """Changes whenever one of the files does. Unlike the modification time, ctime cannot be set back."""
    stats = ((path, path.stat()) for path in paths)
    return [(str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino) for path, stat in stats]


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]
