"""Putting a report's files in a folder without harming anything else there."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from fedbeam.errors import InputError
from fedbeam.files import write_whole

PAGE_FILE, FILES_FOLDER = "report.html", "report"
INDEX_FILE = f"{FILES_FOLDER}/.written.json"


class Index(BaseModel):
    format_version: Literal[1] = 1
    hashes: dict[Annotated[str, Field(pattern=r"^report(\.html|/[a-z0-9][a-z0-9.-]*)$")], set[str]] = {}
    """What each file held when a report wrote it. One that holds anything else has become the user's."""


def shelve(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write `files`, replacing or removing those of an earlier report unless they have been edited."""
    earlier = _read_index(folder / INDEX_FILE).hashes

    def is_ours(name: str) -> bool:
        return (folder / name).is_file() and _digest((folder / name).read_bytes()) in earlier.get(name, ())

    for name in files:
        if os.path.lexists(folder / name) and not is_ours(name):
            raise InputError(
                f"{folder / name} is not as a report left it, and fedbeam never overwrites: "
                "move it, or give sim.report another --out"
            )
    try:
        (folder / FILES_FOLDER).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {folder / FILES_FOLDER}: {error.strerror}") from error
    for name in filter(is_ours, earlier.keys() - files.keys()):
        (folder / name).unlink()
    # First, and with the earlier hashes, so that whichever version an interruption leaves is known as ours.
    hashes = {name: {_digest(content), *earlier.get(name, ())} for name, content in files.items()}
    write_whole(folder / INDEX_FILE, Index(hashes=hashes).model_dump_json())
    for name, content in files.items():
        write_whole(folder / name, content)


def _read_index(path: Path) -> Index:
    try:
        return Index.model_validate_json(path.read_bytes()) if path.is_file() else Index()
    except ValidationError as error:
        raise InputError(f"{path} is damaged, or comes from a newer fedbeam: give sim.report another --out") from error


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
