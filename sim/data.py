"""Look at data, convert it to fedbeam's format, simulate more of it, or deal it out to vehicles."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedbeam.errors import InputError
from fedbeam.files import require_new
from sim.cli import execute

DEALT_BY = "one vehicle's rows under the partition "
"""How the note begins by which a shard file names its partition."""


def inspect(source: str | Path, picture: str | Path | None = None, **reading: Any) -> None:
    """Check a source, print what it holds and lacks, and draw a few scenes."""
    from fedbeam.data import sources
    from fedbeam.files import cache_folder
    from sim import inspection

    picture = picture and require_new(picture)
    for files in sources.find(source):  # first, because it helps to explain a refusal
        print(inspection.describe_files(files), flush=True)
    splits = sources.load(source, **reading)
    for name, samples in splits.named().items():
        print(inspection.describe(samples, name if splits.test else "all"))
    picture = Path(picture or cache_folder() / f"scenes-{splits.train.fingerprint()}.png")
    inspection.draw(splits.train, picture)
    print(f"All checks passed. Picture: {picture}")


def convert(source: str | Path, out: str | Path, **reading: Any) -> None:
    """Write a source as one HDF5 file."""
    from fedbeam.data import sources, store

    require_new(out)
    splits = sources.load(source, **reading)
    store.write(out, splits)
    counts = " and ".join(f"{len(samples):,}" for samples in splits.named().values())
    print(f"Wrote {counts} rows to {out}")


def generate(scenario: str | Path, out: str | Path, rows: int | None = None, seed: int | None = None) -> None:
    """Write synthetic rows from one of the twin's scenarios, or from a TOML file."""
    from fedbeam import twin
    from fedbeam.data import store

    require_new(out)
    samples = twin.generate(twin.load_scenario(str(scenario).removeprefix("twin:")), rows, seed)
    store.write(out, samples)
    print(f"Wrote {len(samples):,} synthetic rows to {out}")


def shard(
    source: str | Path, out: str | Path, clients: int = 20, partition: str = "iid", seed: int = 0, **reading: Any
) -> None:
    """Write one HDF5 file a vehicle, and test.h5 if the source has test rows."""
    from fedbeam.data import partitions, sources, store

    out = Path(out).expanduser()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already exists and is not an empty folder; choose another")
    if seed < 0:
        raise InputError(f"the seed must be 0 or more, not {seed}")
    partitions.parse(partition)
    splits = sources.load(source, **reading)
    train = replace(splits.train, notes=(DEALT_BY + partition, *splits.train.notes))
    for number, rows in enumerate(partitions.partition(train, partition, clients, seed)):
        store.write(out / f"shard-{number:03d}.h5", train[rows])
    if splits.test:
        store.write(out / "test.h5", splits.test)
    print(f"Wrote {clients:,} shards{' and test.h5' if splits.test else ''} to {out}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="python -m sim.data", description=__doc__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    commands = {}
    for action in (inspect, convert, generate, shard):
        commands[action] = subparsers.add_parser(action.__name__, help=action.__doc__, description=action.__doc__)
        commands[action].set_defaults(action=action)

    for command in (commands[inspect], commands[convert], commands[shard]):
        command.add_argument("source", help="a file, a folder, raymobtime, twin or twin:SCENARIO")
        command.add_argument("--labels", type=Path, metavar="CSV", help="best beams for the (test) rows, one a line")
        command.add_argument(
            "--beam-order",
            choices=("auto", "tx-major", "rx-major"),
            default="auto",
            help="how the files number beam pairs (default: told from the geometry)",
        )
        command.add_argument(
            "--gain-scale",
            type=str.lower,
            choices=("magnitude", "power", "db"),
            default="magnitude",
            help="what their gains measure (default: %(default)s)",
        )
    for command in (commands[convert], commands[generate]):
        command.add_argument("--out", required=True, metavar="FILE.h5", help="a new file")
    commands[inspect].add_argument("--picture", metavar="FILE.png", help="a new file (default: in the cache folder)")
    commands[generate].add_argument(
        "scenario", nargs="?", default="s008", help="s008 (default), s009, s010 or FILE.toml"
    )
    commands[generate].add_argument("--rows", type=int, help="default: the scenario's")
    commands[generate].add_argument("--seed", type=int, help="default: the scenario's")
    commands[shard].add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    commands[shard].add_argument("--clients", type=int, default=20, help="default: %(default)s")
    commands[shard].add_argument("--partition", default="iid", help="as for sim.run (default: %(default)s)")
    commands[shard].add_argument("--seed", type=int, default=0, help="of the partition (default: %(default)s)")
    return execute(parser, _dispatch, argv)


def _dispatch(arguments: Namespace) -> None:
    options = vars(arguments)
    options.pop("action")(**options)


if __name__ == "__main__":
    raise SystemExit(main())
