"""The organisers' files of one episode each: obstacle grids, raw scans and traced rays.

The coordinates CSV, `table`, says which of an episode's receivers are rows.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path
from zipfile import Path as Member
from zipfile import ZipFile

import h5py
import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from fedbeam.beams import beam_coordinates, channel_gains
from fedbeam.data import lidar
from fedbeam.data.readers import npz
from fedbeam.data.readers.guards import admit, read_dataset, reading
from fedbeam.data.readers.layout import File
from fedbeam.errors import InputError, require_extra
from fedbeam.seeding import stream
from fedbeam.site import ROSSLYN

Table = dict[str, NDArray]

POWER_DBM, DEPARTURE_AZIMUTH, ARRIVAL_AZIMUTH, RX_ORIENTATION = 0, 3, 5, 8
"""Columns of a ray file. Angles are in degrees."""


def obstacle_voxels(files: list[File], table: Table) -> Iterator[NDArray]:
    """Blocks (n, X, Y, Z) of voxel codes, in row order."""
    for _, rows, (path,) in _episodes(files, table):
        scenes = np.concatenate(list(npz.blocks(path, "obstacles_matrix_array")))
        yield _receivers(scenes[None] if scenes.ndim == 4 else scenes, table, rows, path)


def ray_gains(files: list[File], table: Table) -> NDArray[np.float32]:
    """Gains (N, Tx, Rx). The organisers gave each ray a random phase and kept no seed; ours follow from the episode."""
    arrays = ROSSLYN.arrays
    gains = np.empty((len(table["x"]), arrays.beams), np.float32)
    for episode, rows, (path,) in _episodes(files, table):
        with reading(path, "a ray-tracing file"), h5py.File(path, "r") as file:
            traced = read_dataset(str(path), file["allEpisodeData"]).astype(np.float64)
        if traced.ndim != 4 or traced.shape[-1] <= RX_ORIENTATION:
            raise InputError(f"{path} has shape {traced.shape}; expected (scenes, receivers, rays, 9)")
        phase = _receivers(stream(0, "ray phases", episode).uniform(0, 2 * np.pi, traced.shape[:3]), table, rows, path)
        rays = _receivers(traced, table, rows, path)[
            ..., [POWER_DBM, DEPARTURE_AZIMUTH, ARRIVAL_AZIMUTH, RX_ORIENTATION]
        ]
        present = ~np.isnan(rays[..., 0])
        if not present.any(axis=1).all() or not np.isfinite(rays[present]).all():
            raise InputError(f"{path} has no rays, or incomplete ones, for a receiver that the CSV calls valid")
        power, departure, arrival, orientation = np.moveaxis(np.nan_to_num(rays), -1, 0)
        heading = np.radians(90 - orientation)  # the orientation runs clockwise from north
        tx, rx = beam_coordinates(arrays, np.radians(departure), np.radians(arrival), heading)
        gains[rows] = channel_gains(arrays, present * 10 ** (power / 20) * np.exp(1j * phase), tx, rx)
    return gains.reshape(-1, arrays.tx, arrays.rx)


def scan_columns(files: list[File], table: Table, position: NDArray) -> NDArray:
    """Columns (N, X, Y) from one point cloud a vehicle."""
    require_extra("scans", "reading .pcd scans", "pypcd4")
    grid = ROSSLYN.grid
    columns = np.empty((len(position), *grid.shape[:2]), lidar.column_type(grid.shape[2]))
    for episode, rows, paths in _episodes(files, table):
        with ExitStack() as open_archives:
            scans: dict[str, Path | Member] = {}
            for path in sorted(paths, key=lambda path: path.suffix.lower() == ".pcd"):  # unzipped scans win
                if path.suffix.lower() == ".pcd":
                    scans[path.name] = path
                    continue
                with reading(path, "a zip file"):
                    archive = open_archives.enter_context(ZipFile(path))
                    scans |= {Path(name).name: Member(archive, name) for name in archive.namelist()}
            names = _scan_names(_column(table, "VehicleName")[rows], set(scans), f"episode {episode} ({paths[0]})")
            for row, name in zip(rows, names, strict=True):
                columns[row] = lidar.columns_from_points(grid, _points(scans[name]), position[row])
                if not columns[row].any():
                    raise InputError(f"{scans[name]} has no points near its vehicle; scans must be in world metres")
    return columns


def _episodes(files: list[File], table: Table) -> Iterator[tuple[int, NDArray, list[Path]]]:
    """Each run of rows from one episode, in order: the episode, its rows and its files."""
    paths, episode, kind = defaultdict(list), _column(table, "EpisodeID"), files[0].kind
    for file in files:
        paths[file.episode].append(file.path)
    if missing := sorted(set(episode.tolist()) - paths.keys()):
        raise InputError(
            f"the {kind} in {files[0].path.parent} lack {len(missing):,} of the CSV's episodes, first {missing[0]}"
        )
    runs = np.split(np.arange(len(episode)), np.flatnonzero(np.diff(episode)) + 1)
    for rows in track(runs, kind, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()):
        yield int(episode[rows[0]]), rows, paths[episode[rows[0]]]


def _column(table: Table, name: str) -> NDArray:
    if name not in table:
        raise InputError(f"the coordinates CSV has no column {name}, which matches its rows to the episodes' files")
    return table[name]


def _receivers(scenes: NDArray, table: Table, rows: NDArray, path: Path) -> NDArray:
    """From an episode's array (scenes, receivers, ...), the entries of `rows`."""
    try:
        return scenes[_column(table, "SceneID")[rows], _column(table, "VehicleArrayID")[rows]]
    except IndexError:
        raise InputError(f"{path} has shape {scenes.shape}, and lacks a scene or receiver that the CSV names") from None


def _scan_names(vehicles: NDArray, present: set[str], where: str) -> list[str]:
    """One of the organisers' scripts names scans by the id as a number, so that flow1.10 becomes flow1.1."""
    names = []
    for vehicle in vehicles:
        name = f"{vehicle}00000.pcd"
        if name not in present:
            name = re.sub(r"(\.\d+?)0*$", r"\1", vehicle) + "00000.pcd"
        if name not in present:
            raise InputError(f"{where} has no scan {vehicle}00000.pcd")
        if name in names:
            raise InputError(f"{name} of {where} fits more than one row of the CSV")
        names.append(name)
    return names


def _points(scan: Path | Member) -> NDArray[np.float64]:
    from pypcd4 import PointCloud

    with reading(str(scan), "a point cloud"):
        size = scan.stat().st_size if isinstance(scan, Path) else scan.root.getinfo(scan.at).file_size
        admit(str(scan), (size,), np.dtype(np.uint8))
        content = scan.read_bytes()
        if declared := re.search(rb"^POINTS\s+(\d+)", content, re.MULTILINE):
            admit(str(scan), (int(declared[1]), 3), np.dtype(np.float64))
        cloud = PointCloud.from_fileobj(BytesIO(content))
        if cloud.pc_data.size != cloud.metadata.points:
            raise InputError(f"{scan} is truncated: it has {cloud.pc_data.size:,} of {cloud.metadata.points:,} points")
        return np.column_stack([cloud.pc_data[axis] for axis in "xyz"]).astype(np.float64)
