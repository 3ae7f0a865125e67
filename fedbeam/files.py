"""Files that are either whole or absent, and the folder for those that can be made again."""

import os
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from fedbeam.errors import InputError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path`, in one step, if the block succeeds."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def require_new(path: str | Path) -> Path:
    """A name for a user's output. fedbeam never overwrites."""
    path = Path(path).expanduser()
    if os.path.lexists(path):
        raise InputError(f"{path} already exists; choose another name")
    return path


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


def cache_folder() -> Path:
    """`$FEDBEAM_CACHE`, or the user's cache folder."""
    folder = Path(os.environ.get("FEDBEAM_CACHE") or platformdirs.user_cache_dir("fedbeam")).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    return folder
