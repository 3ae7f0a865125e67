"""Write the report of runs or sweeps: one offline page, with each figure and table in files of its own."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from fedbeam.errors import InputError
from sim import cli
from sim.folder import RunFolder, new_folder
from sim.settings import CONFIG_FILE

if TYPE_CHECKING:
    from sim.reporting.study import Study

BURST = (32, 5.0, 20.0)


def report(
    *folders: str | PathLike[str],
    out: str | Path | None = None,
    target: float | None = None,
    burst: Sequence[float] = BURST,
    quiet: bool = False,
) -> Path:
    """Write report.html, as `python -m sim.report` does, and return its path.

    Args:
        folders: of runs or sweeps, or what `run` and `sweep` return.
        out: the report's folder; by default the one given, or a new one under runs/ if there are several.
        target: the top-10 accuracy, as a fraction, to which rounds, bytes and simulated time are counted.
        burst: how beams are tried: so many, in a burst of so many milliseconds, every so many milliseconds.
        quiet: print nothing.
    """
    from sim.reporting import page, shelf, tables

    if target is not None and not 0 < target <= 1:
        raise InputError(f"--target is a fraction, such as 0.9, not {target:g}")
    if len(burst) != 3 or not (burst[0] >= 1 and burst[0] % 1 == 0 and 0 < burst[1] <= burst[2] < float("inf")):
        raise InputError("--burst takes a number of beams, the burst's milliseconds, and a period at least that long")
    paths = [Path(folder).expanduser() for folder in folders]
    study = read_study(paths)
    files = page.render(study, target, tables.Burst(int(burst[0]), *burst[1:]))
    place = Path(out).expanduser() if out is not None else paths[0] if len(paths) == 1 else new_folder("report")
    shelf.shelve(place, files)
    if not quiet:
        print(tables.main_table(study))
        print(f"The report is {place / shelf.PAGE_FILE}")
    return place / shelf.PAGE_FILE


def read_study(paths: Sequence[Path]) -> "Study":
    from sim.reporting.study import Member, Study
    from sim.sweeping.folder import MANIFEST_FILE, SweepFolder, read_manifest

    members, title = [], None
    for path in paths:
        if (path / MANIFEST_FILE).is_file():
            sweep = SweepFolder(path, read_manifest(path))
            members += sweep.members
            title = sweep.manifest.title
        elif (path / CONFIG_FILE).is_file():
            members.append(Member(RunFolder(path).config, RunFolder(path)))
        else:
            raise InputError(f"{path} is not the folder of a run or a sweep")
    if not members:
        raise InputError("a report needs the folder of at least one run or sweep")
    return Study(members, title if len(paths) == 1 else None)


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="python -m sim.report", description=__doc__, allow_abbrev=False)
    parser.add_argument("folders", nargs="+", metavar="DIR", help="folders of runs or sweeps, to report on together")
    parser.add_argument("--out", metavar="DIR", help="the report's folder (default: DIR, or under runs/ for several)")
    parser.add_argument("--target", type=float, metavar="SHARE", help="count rounds, bytes and time to this top-10")
    parser.add_argument(
        "--burst",
        type=float,
        nargs=3,
        default=BURST,
        metavar=("BEAMS", "MS", "PERIOD_MS"),
        help="how the base station tries beams (default: 32 5 20)",
    )

    def action(arguments: Namespace) -> None:
        report(*arguments.folders, out=arguments.out, target=arguments.target, burst=arguments.burst)

    return cli.execute(parser, action, argv)


if __name__ == "__main__":
    raise SystemExit(main())
