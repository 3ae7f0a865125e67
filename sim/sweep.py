"""Compare strategies, partitions or any other setting, over seeds. Give several values as a comma list."""

import shutil
import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedbeam.errors import InputError, RunError
from fedbeam.files import write_whole
from sim import cli, options
from sim.config import Config, Data
from sim.folder import FAILURE_FILE, exclusive
from sim.report import report
from sim.reporting.formats import as_text
from sim.settings import CONFIG_FILE

if TYPE_CHECKING:
    from sim.dataset import Dataset
    from sim.sweeping.folder import Manifest, SweepFolder
    from sim.sweeping.plan import Plan

Loader = Callable[[Data], "Dataset"]
Watcher = Callable[[int, dict[str, Any]], None]
"""Takes a run's index and a round's row, from any thread."""


def sweep(
    config: str | Path | None = None,
    *,
    out: str | Path | None = None,
    seeds: int | None = None,
    dry_run: bool = False,
    quiet: bool = False,
    settings: Mapping[str, Any] | None = None,
    **flags: Any,
) -> "SweepFolder":
    """Run every combination of the settings that have several values, as `python -m sim.sweep` does.

    A run that fails raises nothing: see the `status` and `error` columns of the result's `.results`.

    Args:
        config: a TOML file or a preset's name.
        out: a new or empty folder, or that of this sweep to continue it; by default one under runs/.
        seeds: run each combination with the seeds 0 to `seeds` − 1.
        dry_run: check everything, list the runs and estimate their time, but write nothing.
        quiet: print nothing.
        settings: any setting by its key, such as {"client.optimizer": ["adam", "sgd"]}.
        flags: the command's flags, such as strategy=["fedavg", "fedprox"].
    """
    from sim.reporting.study import Study
    from sim.reporting.tables import main_table
    from sim.sweeping.folder import SweepFolder
    from sim.sweeping.plan import make_plan

    plan, load = make_plan(config, {**(settings or {}), **flags}, seeds), _loader()
    if plan.pretraining is not None:
        from sim.sweeping.pretraining import with_pretrained_weights

        plan = with_pretrained_weights(plan, load, dry_run=dry_run, quiet=quiet)
    manifest = _checked(plan, load)
    folder = SweepFolder.claim(manifest.default_path if out is None else Path(out).expanduser(), manifest)
    say = (lambda text: None) if quiet else lambda text: print(text, flush=True)
    done = sum(run.finished for run in folder.runs)
    planned = f"{len(folder.runs):,} runs" if len(folder.runs) > 1 else "1 run"
    say(f"{planned} in {folder.path}" + (f", {done:,} already finished" if done else ""))
    if dry_run:
        from sim.sweeping.estimate import forecast

        say(as_text(forecast(folder.members, load)))
        return folder
    with exclusive(folder.path):
        SweepFolder.claim(folder.path, manifest)  # Another sweep may have taken the folder since.
        folder.write_manifest()
        try:
            _run_unfinished(folder, load, quiet=quiet)
        except (KeyboardInterrupt, OSError) as stop:
            stop.add_note("To go on, give the same command again.")
            raise
        finally:
            folder.write_results()
        say(main_table(Study(folder.members)))
        say(f"Results are in {folder.path}")
        if plan.configs[0].run.report:
            say(f"The report is {report(folder, quiet=True)}")
    return folder


def execute_locally(runs: Sequence[tuple[Config, Path]], load: Loader, watch: Watcher) -> list[str | None]:
    """Take each run to its end in its folder, on this machine's cores. Returns each one's error, or None."""
    from fedbeam.workers import Workers
    from sim import rounds
    from sim.job import prepare

    def attempt(index: int, tell: rounds.Watcher) -> str | None:
        config, path = runs[index]
        return rounds.attempt(prepare(config, load(config.data)), path, workers, tell)

    with Workers(runs[0][0].run.workers) as workers, workers.forked(attempt, len(runs)) as forked:

        def survive(index: int) -> str | None:
            try:
                return forked(index, partial(watch, index))
            except RunError as lost_process:
                return str(lost_process)

        return workers.map(survive, range(len(runs)))


def _loader() -> Loader:
    """`load_dataset`, reading each source once however many runs use all or some of its rows."""
    from sim.dataset import load_dataset

    @cache
    def load(data: Data) -> "Dataset":
        if data.train_rows is not None:
            whole = load(data.model_copy(update={"train_rows": None}))
            if data.train_rows <= len(whole.train):
                return replace(whole, train=whole.train[: data.train_rows])
        return load_dataset(data)

    return load


def _checked(plan: "Plan", load: Loader) -> "Manifest":
    """Whatever is wrong with any run's input is found here, before the first one starts."""
    for config in plan.configs:
        train = load(config.data).train
        if train.gains is None and train.soft_labels is None:
            for key in plan.varied & {"client.beta", "client.soft_labels"}:
                raise InputError(f"sweeping {key} needs gains or soft labels, and {train.origin} has only best beams")

    from sim.job import prepare
    from sim.sweeping.folder import Manifest

    return Manifest.of(plan.title, plan.configs, [prepare(config, load(config.data)).inputs for config in plan.configs])


def _run_unfinished(folder: "SweepFolder", load: Loader, *, quiet: bool) -> None:
    from sim import display, rounds
    from sim.strategy import can_resume

    runs = [(member.config, member.folder.path) for member in folder.members if not member.folder.finished]
    if not runs:
        return
    for config, path in runs:
        if not can_resume(config.strategy.name):
            shutil.rmtree(path / rounds.CHECKPOINT_FOLDER, ignore_errors=True)  # It starts again from round 1.
    played, one_at_a_time = [0] * len(runs), threading.Lock()
    with display.progress("rounds", sum(config.run.rounds for config, _ in runs), quiet=quiet) as show:

        def watch(index: int, row: dict[str, Any]) -> None:
            config, path = runs[index]
            line = display.round_line(row, config, load(config.data).description)
            with one_at_a_time:
                played[index] = row["round"]
                show(sum(played), f"{path.name}: {line}" if row["round"] == config.run.rounds else None)

        if runs[0][0].run.engine == "ray":
            from sim.ray_sweep import execute_on_ray

            errors = execute_on_ray(runs, load, watch)
        else:
            errors = execute_locally(runs, load, watch)
    for (config, path), error in zip(runs, errors, strict=True):
        if error is not None:
            write_whole(path / CONFIG_FILE, config.to_toml())
            write_whole(path / FAILURE_FILE, f"{error.rstrip()}\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="python -m sim.sweep", description=__doc__, allow_abbrev=False)
    options.add_settings(parser)
    parser.add_argument("--seeds", type=int, metavar="N", help="run each combination with the seeds 0 to N-1")
    parser.add_argument("--dry-run", action="store_true", help="check and list the runs, and estimate their time")

    def action(arguments: Namespace) -> None:
        settings = options.given_settings(arguments)
        folder = sweep(
            arguments.config, out=arguments.out, seeds=arguments.seeds, dry_run=arguments.dry_run, settings=settings
        )
        failures = [f"  {member.folder.path}: {member.problem}" for member in folder.members if member.problem]
        if failures and not arguments.dry_run:
            raise RunError("\n".join([f"{len(failures)} of {len(folder.runs)} runs", *failures]))

    return cli.execute(parser, action, argv)


if __name__ == "__main__":
    raise SystemExit(main())
