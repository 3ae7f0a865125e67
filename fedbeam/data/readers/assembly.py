"""Join the files of one set of rows into Samples, checking each file against the others."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedbeam.data import checks, labels, lidar
from fedbeam.data.readers import episodes, npz, tables
from fedbeam.data.readers.episodes import Table
from fedbeam.data.readers.layout import (
    BEAMS,
    BUNDLE,
    COORDINATES,
    LABELS,
    OBSTACLES,
    RAYS,
    SCANS,
    TABLE,
    VOXELS,
    Fileset,
)
from fedbeam.data.samples import Samples
from fedbeam.errors import InputError
from fedbeam.site import ROSSLYN

ROOF_METRES = {2: 1.59, 3: 3.2, 4: 4.3}
"""The antenna's height on a car, a bus and a truck, by the voxel level of the vehicle's marker."""
SAME_PLACE_METRES = 0.1

Column = tuple[list[Path], str]
"""An array's key, and the .npz files whose rows make it up."""


def assemble(files: Fileset, beam_order: str, gain_scale: str) -> Samples:
    table = tables.read_coordinates(files.paths(TABLE)[0]) if TABLE in files.used else {}
    if not table and (kind := next((kind for kind in (OBSTACLES, SCANS, RAYS) if kind in files.used), None)):
        raise InputError(f"{files.name} has {kind}, but no CoordVehiclesRxPerScene CSV to say which receivers are rows")
    position = _positions(files, table)
    flat = position.shape[1] == 2
    samples = Samples(
        position=np.column_stack([position, np.full(len(position), ROOF_METRES[2])]) if flat else position,
        scene=table.get("EpisodeID"),
        los=_los(files, table),
        origin=files.name,
        estimated=frozenset({"height"} if flat else ()),
    )
    checks.check(samples)
    samples = _with_lidar(samples, files, table)

    if values := _column(files, "Y", BEAMS, "output_classification"):
        samples = labels.with_values(samples, _parts(values, labels.real), beam_order, gain_scale)
    elif RAYS in files.used:
        gains = episodes.ray_gains(files.used[RAYS], table)
        samples = labels.with_values(samples, {f"the rays of {files.name}": gains}, beam_order, "magnitude")
        samples = replace(samples, estimated=samples.estimated | {"gains", "best_beam"})
    return with_label_files(samples, files.paths(LABELS), beam_order) if LABELS in files.used else samples


def with_label_files(samples: Samples, paths: list[Path], beam_order: str) -> Samples:
    samples = labels.with_best_beam(samples, {path.name: tables.read_labels(path) for path in paths}, beam_order)
    return replace(samples, estimated=samples.estimated - {"best_beam"})


def _positions(files: Fileset, table: Table) -> NDArray[np.float64]:
    """(N, 3), or (N, 2) where no file gives heights. All files that give positions must agree."""
    given = {files.paths(TABLE)[0].name: np.column_stack([table[axis] for axis in "xyz"])} if table else {}
    for column in ((files.paths(BUNDLE), "POS"), (files.paths(COORDINATES), "coordinates")):
        if column[0]:
            given[_name(column)] = _read(column, lambda block: block.real.astype(np.float64))
    if not given:
        raise InputError(f"{files.name} has no positions: it needs the CoordVehiclesRxPerScene CSV or coord_*.npz")
    checks.same_rows(given)
    first_name, first = next(iter(given.items()))
    for name, position in given.items():
        if position.shape[1:] not in ((2,), (3,)):
            raise InputError(f"{name} has shape {position.shape}; expected x, y and perhaps z in each row")
        checks.refuse(~np.isfinite(position).all(axis=1), f"{name} has non-finite positions")
        apart = np.abs(position[:, :2] - first[:, :2]).max(axis=1) > SAME_PLACE_METRES
        checks.refuse(apart, f"{name} and {first_name} give different positions")
    return first


def _los(files: Fileset, table: Table) -> NDArray[np.bool_] | None:
    if "LOS" in table or not (column := _column(files, "LOS")):
        return table.get("LOS")
    return checks.flags(_read(column), _name(column))


def _with_lidar(samples: Samples, files: Fileset, table: Table) -> Samples:
    if column := _column(files, "LIDAR", VOXELS, "input"):
        name, blocks = _name(column), _blocks(column)
    elif OBSTACLES in files.used:
        name, blocks = f"an obstacle file of {files.name}", episodes.obstacle_voxels(files.used[OBSTACLES], table)
    elif SCANS in files.used:
        return replace(samples, lidar=episodes.scan_columns(files.used[SCANS], table, samples.position))
    else:
        return samples
    columns, marked = lidar.compact(ROSSLYN.grid, blocks, name)
    checks.same_rows({f"the positions of {files.name}": samples.position, name: columns})
    if "height" in samples.estimated:
        roof = np.interp(marked[:, 2], list(ROOF_METRES), list(ROOF_METRES.values()))
        samples = replace(samples, position=np.column_stack([samples.position[:, :2], roof]))
    checks.markers(samples, marked)
    return replace(samples, lidar=columns)


def _column(files: Fileset, bundle_key: str, kind: str = "", key: str = "") -> Column | None:
    """Where a field is: under `bundle_key` in the authors' bundles, or under `key` in official files of `kind`."""
    if any(bundle_key in npz.keys(path) for path in files.paths(BUNDLE)):
        return files.paths(BUNDLE), bundle_key
    return (files.paths(kind), key) if kind in files.used else None


def _name(column: Column) -> str:
    paths, key = column
    return f"{key} in {' + '.join(path.name for path in paths)}"


def _blocks(column: Column) -> Iterator[NDArray]:
    paths, key = column
    return chain.from_iterable(npz.blocks(path, key) for path in paths)


def _parts(column: Column, convert: Callable[[NDArray], NDArray]) -> labels.Parts:
    paths, key = column
    return {_name(([path], key)): np.concatenate([*map(convert, npz.blocks(path, key))]) for path in paths}


def _read(column: Column, convert: Callable[[NDArray], NDArray] = np.asarray) -> NDArray:
    return labels.joined(_parts(column, convert))[1]
