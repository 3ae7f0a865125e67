"""A sweep's runs as Ray tasks, one core each. A task is sent its run's folder, and sends it back finished."""

import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import ray
from ray import cloudpickle

from fedbeam.files import write_whole
from fedbeam.workers import Workers
from sim import ray_cluster, rounds
from sim.checkpoint import MANIFEST
from sim.config import Config
from sim.dataset import Dataset
from sim.folder import SUMMARY_FILE, exclusive
from sim.job import Job, prepare
from sim.server import Row
from sim.settings import CONFIG_FILE

if TYPE_CHECKING:
    from sim.sweep import Loader, Watcher

Files = dict[str, bytes]
"""A folder's contents, by relative path."""

WRITTEN_IN_TURN = {CONFIG_FILE: -1, MANIFEST: 1, SUMMARY_FILE: 2}
"""As in a run itself, a file that vouches for others comes after them."""


def execute_on_ray(runs: Sequence[tuple[Config, Path]], load: "Loader", watch: "Watcher") -> list[str | None]:
    """Take each run to its end on the cluster, and bring its folder home. Returns each one's error, or None."""
    errors: list[str | None] = [None] * len(runs)
    stored = cache(lambda data: ray.put(load(data)))

    def start(config: Config, path: Path) -> ray.ObjectRef:
        job = prepare(config, load(config.data))
        rounds.check_folder(job, path, resume=True)
        from_our_disk = {"inputs": job.inputs, "trained_on": job.trained_on}
        plan = cloudpickle.dumps((config, job.shards, job.model, from_our_disk))
        return _run.remote(stored(config.data), plan, _read(path))

    with ray_cluster.connected([config for config, _ in runs]):
        for index, (error, rows, files) in ray_cluster.as_completed(start(*run) for run in runs):
            with exclusive(path := runs[index][1]):
                _write(path, files)
            errors[index] = error
            for row in rows[-1:]:
                watch(index, row)
    return errors


@ray.remote(max_retries=ray_cluster.RETRIES)
def _run(dataset: Dataset, plan: bytes, files: Files) -> tuple[str | None, list[Row], Files]:
    config, shards, model, from_our_disk = cloudpickle.loads(plan)
    job = Job(config, dataset, shards, model)
    vars(job).update(from_our_disk)  # These cached properties read files that this node may not have.
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as scratch, Workers(1) as workers:
        _write(Path(scratch), files)
        error = rounds.attempt(job, Path(scratch), workers, rows.append)
        return error, rows, _read(Path(scratch))


def _read(folder: Path) -> Files:
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in _files_in(folder)}


def _write(folder: Path, files: Files) -> None:
    paths = {folder / name: content for name, content in files.items()}
    for path in sorted(paths, key=lambda path: WRITTEN_IN_TURN.get(path.name, 0)):
        path.parent.mkdir(exist_ok=True)
        write_whole(path, paths[path])
    for superseded in _files_in(folder) - paths.keys():
        superseded.unlink()


def _files_in(folder: Path) -> set[Path]:
    """Without the lock and half-written files, whose names begin with a dot."""
    return {path for path in folder.rglob("[!.]*") if path.is_file()}
