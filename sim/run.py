"""Train one federation, and score it every round."""

import logging
import os
import shlex
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedbeam.errors import InputError
from sim import cli, options
from sim.config import Config
from sim.defaults import Settings
from sim.folder import RunFolder, is_vacant, new_folder
from sim.report import report
from sim.settings import CONFIG_FILE, configure, flatten, read_document


def run(
    config: str | Path | RunFolder | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    quiet: bool = False,
    settings: Mapping[str, Any] | None = None,
    **flags: Any,
) -> RunFolder:
    """Run one experiment, as `python -m sim.run` does.

    Args:
        config: a TOML file, a run folder to repeat, or a preset's name.
        out: a new or empty folder; by default one under runs/.
        resume: go on from the last checkpoint in `out`.
        quiet: print nothing.
        settings: any setting by its key, such as {"client.optimizer": "sgd"}.
        flags: the command's flags, such as clients=20. `data` and `test` may also be Samples.
    """
    from sim.dataset import as_source, load_dataset

    config = None if config is None else os.fspath(config)
    if resume and out is None:
        if config is None or not Path(config).is_dir():
            raise InputError("--resume needs --out, the folder of the run to continue")
        config, out = None, config
    path = None if out is None else Path(out).expanduser()
    given = {} if config is None else _run_settings(config)
    given |= flatten({key: as_source(value) for key, value in {**(settings or {}), **flags}.items()})
    complete = _resumed(path, given) if resume and path else configure(given)
    dataset = load_dataset(complete.data)

    # Imported only now, so that most bad input is refused before PyTorch loads.
    from fedbeam.workers import Workers
    from sim import display, rounds
    from sim.job import prepare

    say = (lambda text: None) if quiet else lambda text: print(text, flush=True)
    with Workers(complete.run.workers) as workers:
        job = prepare(complete, dataset)
        path = path or new_folder(f"{complete.strategy.name}-{complete.federation.partition}")
        rounds.check_folder(job, path, resume=resume)
        say(display.introduction(complete, dataset.description))
        try:
            with display.progress("round", complete.run.rounds, quiet=quiet) as show:

                def watch(row: dict[str, Any]) -> None:
                    show(row["round"], display.round_line(row, complete, dataset.description))

                folder = rounds.execute(job, path, workers, watch, resume=resume)
        except (KeyboardInterrupt, OSError) as stop:
            if (path / CONFIG_FILE).exists():
                stop.add_note(f"To go on: python -m sim.run --resume --out {shlex.quote(str(path))}")
            raise
    say(display.conclusion(folder.summary))
    say(f"Results are in {path}")
    if complete.run.report:
        say(f"The report is {report(folder, quiet=True)}")
    return folder


def _run_settings(source: str | Path) -> Settings:
    document = read_document(source)
    if "sweep" in document:
        raise InputError(f"{source} describes a sweep: use python -m sim.sweep")
    return flatten(document)


def _resumed(path: Path, given: Settings) -> Config:
    """The configuration in `path`, under any that is given again. `check_folder` then refuses real differences."""
    if (path / CONFIG_FILE).is_file():
        stored = RunFolder(path).config
        earlier = flatten(stored.model_dump(exclude_none=True))
        changed = configure(earlier | given, drop_unused=True)
        return changed if changed.differences(stored) else configure(earlier | given)
    if not given or not is_vacant(path):
        raise InputError(f"there is no run to resume in {path}")
    logging.getLogger("fedbeam").info("There is no checkpoint yet, so the run starts from round 1")
    return configure(given)


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="python -m sim.run", description=__doc__, allow_abbrev=False)
    options.add_settings(parser)
    parser.add_argument("--seeds", help=SUPPRESS)
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint in --out")

    def action(arguments: Namespace) -> None:
        if arguments.seeds:
            raise InputError("--seeds makes a sweep: use python -m sim.sweep, or --seed for one run")
        run(arguments.config, out=arguments.out, resume=arguments.resume, settings=options.given_settings(arguments))

    return cli.execute(parser, action, argv)


if __name__ == "__main__":
    raise SystemExit(main())
