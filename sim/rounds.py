"""The round loop, from a folder's last checkpoint to its results."""

import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import takewhile
from pathlib import Path

from flwr.serverapp import Grid

from fedbeam.errors import InputError, RunError
from fedbeam.files import write_whole
from fedbeam.payload import Vector
from fedbeam.workers import Workers
from sim.checkpoint import Checkpoint
from sim.config import Config
from sim.folder import FAILURE_FILE, METRICS_FILE, RunFolder, append_row, exclusive, is_vacant, write_rows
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
    if before.rounds and not folder.finished and not can_resume(job.config.strategy.name):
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
    return LocalGrid(job.client_app(workers), job.shard_sizes, workers)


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
    history = checkpoint.recover_history()
    if history:
        server.weights, strategy_state = checkpoint.read_server()
        server.strategy.load_state_dict(strategy_state)
        if isinstance(grid, SimulatedGrid):
            checkpoint.read_clients(grid.states)
        write_rows(path / METRICS_FILE, history)
    else:
        (path / METRICS_FILE).unlink(missing_ok=True)

    while not _is_over(job.config, history):
        started, number = time.perf_counter(), len(history) + 1
        costs = server.play(number)
        scored = _models(server) if number == job.config.run.rounds or not job.trains_alone else []
        tasks: list[Callable] = [partial(scorer.metrics, scored), partial(_save, server, checkpoint, number)]
        scores, _ = workers.map(lambda task: task(), tasks)
        row = {"round": number, **scores, "sparsity": scorer.sparsity(_models(server)[0]), **costs}
        row["seconds"] = round(time.perf_counter() - started, 4)
        checkpoint.commit(row)
        history.append(row)
        append_row(path / METRICS_FILE, row)
        watch(row)
    if scorer.gives_nan(_models(server)[0]):
        raise RunError("the run diverged: the final model's scores are NaN")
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
    answered = (row for row in reversed(history) if row["clients_trained"] or row["clients_rejected"])
    rejected = list(takewhile(lambda row: not row["clients_trained"], answered))
    is_last = len(history) == config.run.rounds
    never_trained = is_last and not any(row["clients_trained"] for row in history)
    # With faulty vehicles, a small cohort's last round may be all theirs by chance.
    if len(rejected) >= DIVERGED_AFTER or (rejected and is_last and (never_trained or not config.fleet.faulty)):
        raise RunError(
            f"the run diverged: since round {rejected[-1]['round']}, every reply has been rejected "
            f"({rejected[0]['rejected_for']}). If no vehicles are faulty, try a lower --lr"
        )
    if never_trained:
        raise RunError("no usable update ever arrived: all vehicles dropped out, missed the deadline or sat out")
    if is_last and not any(row["aggregated"] for row in history):
        raise RunError(f"strategy {config.strategy.name} never returned a model, so nothing was learned")
    if is_last or not history or config.run.stop_at is None:
        return is_last
    pruned = round(history[-1]["sparsity"], 9) >= (config.strategy.sparsity or 0)
    return pruned and history[-1][f"val_{config.run.stop_metric}"] >= config.run.stop_at
