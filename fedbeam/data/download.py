"""The s008 and s009 bundles that the paper's authors published, pinned by commit and by hash."""

import hashlib
import logging
import sys
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from filelock import FileLock
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from fedbeam.errors import InputError
from fedbeam.files import cache_folder, replacing

ADDRESS = (
    "https://raw.githubusercontent.com/MatteoEURECOM/LIDAR-mmWave-Beam-Selection/"
    "424295cd01b2d152ef915255fc0c425306aae058/data"
)
GIT_HASHES = {
    "s008_unnormalized_labels.npz": "8747fed6ef42bb86a594560379cbe8dc583687a9",
    "s009_unnormalized_labels.npz": "49196421df26b6adfab1d0850aa65e842d919074",
}
TIMEOUT_SECONDS = 30
MAX_BYTES = 2**30


def bundles() -> list[Path]:
    """The training and test bundles, downloaded unless the cache holds them whole."""
    folder = cache_folder() / "raymobtime"
    folder.mkdir(exist_ok=True)
    paths = [folder / name for name in GIT_HASHES]
    with FileLock(folder / ".lock"):
        wanted = [path for path in paths if not path.exists() or git_hash(path) != GIT_HASHES[path.name]]
        while wanted:
            try:
                _fetch(wanted[0])
            except (OSError, HTTPException) as error:
                addresses = " and ".join(f"{ADDRESS}/{path.name}" for path in wanted)
                reason = getattr(error, "reason", error)
                raise InputError(f"cannot download Raymobtime ({reason}); save {addresses} in {folder}") from error
            del wanted[0]
    return paths


def git_hash(path: Path) -> str:
    """What `git hash-object` prints for the file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(b"blob %d\0" % path.stat().st_size)).hexdigest()


def _fetch(path: Path) -> None:
    logging.getLogger("fedbeam").info(
        "Downloading %s%s", path.name, " again: its hash is wrong" if path.exists() else ""
    )
    columns = (*Progress.get_default_columns(), DownloadColumn())
    progress = Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    with urlopen(f"{ADDRESS}/{path.name}", timeout=TIMEOUT_SECONDS) as response, replacing(path) as scratch, progress:
        task = progress.add_task(path.name, total=response.length)
        with scratch.open("wb") as file:
            while file.tell() < MAX_BYTES and (block := response.read(2**16)):
                progress.advance(task, file.write(block))
        if git_hash(scratch) != GIT_HASHES[path.name]:
            raise OSError(f"{path.name} arrived incomplete or altered")
