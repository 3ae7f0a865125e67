"""A sweep's runs as Ray tasks, one core each. A task is sent its run's folder, and sends back what it changed."""

import tempfile
from collections.abc import Mapping, Sequence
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
Changes = Mapping[str, bytes | None]
"""New contents, or None for a file that is gone."""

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
        for index, (error, rows, changes) in ray_cluster.as_completed(start(*run) for run in runs):
            with exclusive(path := runs[index][1]):
                _apply(path, changes)
            errors[index] = error
            for row in rows:
                watch(index, row)
    return errors


@ray.remote(max_retries=ray_cluster.RETRIES)
def _run(dataset: Dataset, plan: bytes, files: Files) -> tuple[str | None, list[Row], Changes]:
    config, shards, model, from_our_disk = cloudpickle.loads(plan)
    job = Job(config, dataset, shards, model)
    vars(job).update(from_our_disk)  # These cached properties read files that this node may not have.
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as scratch, Workers(1) as workers:
        _apply(Path(scratch), files)
        error = rounds.attempt(job, Path(scratch), workers, rows.append)
        after = _read(Path(scratch))
    return error, rows[-1:], {name: after.get(name) for name in files | after if after.get(name) != files.get(name)}


def _read(folder: Path) -> Files:
    """Without the lock and half-written files, whose names begin with a dot."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def _apply(folder: Path, changes: Changes) -> None:
    written = {folder / name: content for name, content in changes.items() if content is not None}
    for path in sorted(written, key=lambda path: WRITTEN_IN_TURN.get(path.name, 0)):
        write_whole(path, written[path])
    for superseded in {folder / name for name in changes} - written.keys():
        superseded.unlink(missing_ok=True)
