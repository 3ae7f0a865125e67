"""fedbeam's own HDF5 format; docs/data-format.md describes it."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from pydantic import ValidationError

from fedbeam.data.checks import check
from fedbeam.data.readers.guards import read_dataset, reading
from fedbeam.data.samples import ARRAY_FIELDS, Samples, Splits
from fedbeam.errors import InputError, explain
from fedbeam.files import replacing, require_new
from fedbeam.site import Description, Site

FORMAT_VERSION = 1
CHUNK_BYTES = 2**19


class About(Description):
    """What Samples hold besides their arrays."""

    site: Site
    origin: str
    synthetic: bool = False
    estimated: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def write(path: str | Path, data: Samples | Splits) -> None:
    """Save rows in a new file, which appears whole or not at all."""
    path, splits = require_new(path), Splits(data) if isinstance(data, Samples) else data
    # From HDF5 1.10 on, the file's own structure has checksums too.
    with replacing(path) as scratch, h5py.File(scratch, "w", libver=("v110", "v110")) as file:
        file.attrs["fedbeam_format"] = FORMAT_VERSION
        for name, samples in splits.named().items():
            _write_group(file.create_group(name), samples)


def is_hdf5(path: Path) -> bool:
    """By name too, so that a damaged file is called a damaged HDF5 file."""
    return path.is_file() and (path.suffix.lower() in (".h5", ".hdf5") or h5py.is_hdf5(path))


def read(path: str | Path) -> Splits:
    """The checked rows of a file that `write` made."""
    path = Path(path).expanduser()
    with reading(path, "a fedbeam data file"), path.open("rb"), h5py.File(path, "r") as file:
        version = file.attrs.get("fedbeam_format")
        if version is None:
            raise InputError(f"{path} is not a fedbeam data file; for ray-tracing files, name the folder with the CSV")
        if version != FORMAT_VERSION:
            raise InputError(f"{path} has data format {version}, and this fedbeam reads format {FORMAT_VERSION}")
        return Splits(_read_group(file["train"], path), _read_group(file["test"], path) if "test" in file else None)


def _write_group(group: Any, samples: Samples) -> None:
    check(samples)
    about = About(
        site=samples.site,
        origin=samples.origin,
        synthetic=samples.synthetic,
        estimated=tuple(sorted(samples.estimated)),
        notes=samples.notes,
    )
    group.attrs["about"] = np.bytes_(about.model_dump_json().encode())  # variable-length text would have no checksum
    for name, array in samples.arrays().items():
        chunk = (min(len(array), max(1, CHUNK_BYTES // array[:1].nbytes)), *array.shape[1:])
        gzip_level = 1 if name in ("lidar", "soft_labels") else None  # the others hardly shrink
        group.create_dataset(name, data=array, chunks=chunk, compression=gzip_level, fletcher32=True)


def _read_group(group: Any, path: Path) -> Samples:
    try:
        about = About.model_validate_json(bytes(text) if isinstance(text := group.attrs["about"], bytes) else text)
    except ValidationError as error:
        raise InputError(f"{path} describes its rows wrongly: {explain(error)}") from error
    arrays = {name: read_dataset(f"{name} in {path}", group[name]) for name in ARRAY_FIELDS if name in group}
    samples = Samples(**dict(about, estimated=frozenset(about.estimated)), **arrays)  # type: ignore[arg-type]
    check(samples)
    return samples
