"""The round loop, from a folder's last checkpoint to its results."""

import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from flwr.serverapp import Grid

from fedbeam.errors import InputError, RunError
from fedbeam.files import write_whole
from fedbeam.payload import Vector
from fedbeam.workers import Workers
from sim.checkpoint import Checkpoint
from sim.config import Config
from sim.folder import FAILURE_FILE, METRICS_FILE, RunFolder, exclusive, is_vacant, write_rows
from sim.grid import LocalGrid, SimulatedGrid
from sim.job import Job
from sim.results import write_results
from sim.scoring import Scorer
from sim.server import Row, Server
from sim.settings import CONFIG_FILE
from sim.strategy import can_resume
from sim.tensorboard import also_logged
from strategies import Local

CHECKPOINT_FOLDER = "checkpoint"
DIVERGED_AFTER = 3
"""Rounds running in which every reply was rejected."""

Watcher = Callable[[Row], None]


def check_folder(job: Job, path: Path, *, resume: bool) -> None:
    """Refuse a folder that holds anything, unless it is this very job's and `resume` is set."""
    if is_vacant(path):
        return
    if not (resume and (path / CONFIG_FILE).is_file()):
        hint = "; --resume continues the run in it" if (path / CONFIG_FILE).is_file() else ""
        raise InputError(f"{path} is not empty, and fedbeam never overwrites: choose another --out{hint}")
    folder, before = RunFolder(path), Checkpoint(path / CHECKPOINT_FOLDER, job.inputs).manifest
    inputs = folder.summary["inputs"] if folder.finished else before.inputs
    changes = job.config.differences(folder.config) or [
        f"{name} changed" for name in job.inputs | inputs if job.inputs.get(name) != inputs.get(name)
    ]
    if changes:
        raise InputError(f"cannot resume {path}: {'; '.join(changes)}")
    if before.history and not folder.finished and not can_resume(job.config.strategy.name):
        raise InputError(
            f"cannot resume {path}: {job.config.strategy.name} offers no way to save its state "
            "(it needs its own state_dict and load_state_dict methods)"
        )


def execute(
    job: Job, path: Path, workers: Workers, watch: Watcher, *, resume: bool = False, grid: Grid | None = None
) -> RunFolder:
    """Run `job` to its end in the folder `path`, showing each round to `watch`. Its engine makes the default `grid`."""
    check_folder(job, path, resume=resume)  # Before the lock file appears in a folder that may be somebody's own.
    with exclusive(path):
        check_folder(job, path, resume=resume)
        if not RunFolder(path).finished:
            if not (path / CONFIG_FILE).exists():
                write_whole(path / CONFIG_FILE, job.config.to_toml())
            (path / FAILURE_FILE).unlink(missing_ok=True)
            try:
                logged = also_logged(watch, path) if job.config.run.tensorboard else nullcontext(watch)
                with _grid(job, workers, grid) as nodes, logged as watcher:
                    _play(job, path, nodes, workers, watcher)
            except RunError as error:
                write_whole(path / FAILURE_FILE, f"{error}\n")
                raise
    return RunFolder(path)


def attempt(job: Job, path: Path, workers: Workers, watch: Watcher) -> str | None:
    """Start or continue one of a sweep's runs, with its vehicles in this process. Returns its error, if it fails."""
    try:
        execute(job, path, workers, watch, resume=True, grid=_local_grid(job, workers))
    except (InputError, OSError):
        raise  # A damaged folder or a full disk is not one run's failure.
    except Exception as error:
        return str(error) if isinstance(error, RunError) else traceback.format_exc()
    return None


def _local_grid(job: Job, workers: Workers) -> LocalGrid:
    return LocalGrid(job.client_app(workers), [len(rows) for rows in job.shards], workers)


@contextmanager
def _grid(job: Job, workers: Workers, given: Grid | None) -> Iterator[Grid]:
    if given is not None:
        yield given
    elif job.config.run.engine == "ray":
        from sim.ray_engine import ray_grid

        with ray_grid(job) as grid:
            yield grid
    else:
        with _local_grid(job, workers).in_processes(job.cohort_size) as local:
            yield local


def _play(job: Job, path: Path, grid: Grid, workers: Workers, watch: Watcher) -> None:
    server, scorer = Server(job, grid), Scorer(job, workers)
    checkpoint = Checkpoint(path / CHECKPOINT_FOLDER, job.inputs)
    history = checkpoint.manifest.history
    if history:
        server.weights, strategy_state = checkpoint.read_server()
        server.strategy.load_state_dict(strategy_state)
        if isinstance(grid, SimulatedGrid):
            checkpoint.read_clients(grid.states)
        write_rows(path / METRICS_FILE, history)

    while not _is_over(job.config, history):
        started, number = time.perf_counter(), len(history) + 1
        costs = server.play(number)
        scored = _models(server) if number == job.config.run.rounds or not isinstance(server.strategy, Local) else []
        tasks: list[Callable] = [partial(scorer.metrics, scored), partial(_save, server, checkpoint, number)]
        scores, _ = workers.map(lambda task: task(), tasks)
        row = {"round": number, **scores, "sparsity": scorer.sparsity(_models(server)[0]), **costs}
        checkpoint.commit(row | {"seconds": round(time.perf_counter() - started, 4)})
        write_rows(path / METRICS_FILE, history)
        watch(history[-1])
    write_results(path, job, scorer, _models(server), history)


def _models(server: Server) -> list[Vector]:
    """The models to score: the server's, or each vehicle's where they train alone."""
    if isinstance(server.strategy, Local):
        return [server.strategy.models.get(vehicle, server.weights) for vehicle in range(len(server.job.shards))]
    return [server.weights]


def _save(server: Server, checkpoint: Checkpoint, round_number: int) -> None:
    checkpoint.write_server(round_number, server.weights, server.strategy.state_dict())
    if isinstance(server.grid, SimulatedGrid):
        checkpoint.write_clients(round_number, server.grid.states, server.contacted)


def _is_over(config: Config, history: Sequence[Row]) -> bool:
    """Whether the run has ended well. Raises RunError if it has ended badly."""
    answered = [row for row in history if row["clients_trained"] or row["clients_rejected"]]
    streak = next((age for age, row in enumerate(reversed(answered)) if row["clients_trained"]), len(answered))
    is_last = len(history) == config.run.rounds
    if streak >= DIVERGED_AFTER or (streak and is_last):
        raise RunError(
            f"the run diverged: since round {answered[-streak]['round']}, every reply has been rejected "
            f"({answered[-1]['rejected_for']}). If no vehicles are faulty, try a lower --lr"
        )
    if is_last and not answered:
        raise RunError("no vehicle's update ever arrived: all dropped out, missed the deadline or sat out")
    target = config.run.stop_at
    return is_last or bool(history and target and history[-1][f"val_{config.run.stop_metric}"] >= target)
