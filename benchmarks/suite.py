"""Every feature's time, through the commands and the Python functions, on rows that nothing was tuned on.

    python -m benchmarks.suite [SECTION ...] [--real TRAIN.npz TEST.npz]

Run it on an idle machine. It prints Markdown tables.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import count
from pathlib import Path

import numpy as np
from flwr.app import RecordDict

from benchmarks import networks, yardstick
from benchmarks.loopback import confined
from fedbeam import twin
from fedbeam.client import OPTIMIZER
from fedbeam.data import store
from fedbeam.data.partitions import partition
from fedbeam.data.samples import Samples, Splits
from fedbeam.files import write_whole
from fedbeam.payload import record
from fedbeam.workers import Workers
from sim.checkpoint import Checkpoint
from sim.config import STRATEGIES
from sim.evaluate import evaluate
from sim.export import export
from sim.folder import RunFolder
from sim.report import report
from sim.run import run
from sim.sweep import sweep

SIZES = {"small": 500, "large": 5_000}
Rows = Iterator[list[object]]
_names = count()


def fresh(suffix: str = "") -> Path:
    return Path(f"{next(_names)}{suffix}").absolute()


@cache
def rows(number: int, seed: int = 7) -> Samples:
    return twin.generate(twin.load_scenario("s010"), number, seed)


@cache
def data_file(number: int) -> Path:
    store.write(path := fresh(".h5"), Splits(rows(number), rows(min(number // 5, 1000), seed=8)))
    return path


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def command(*words: object) -> list[str]:
    return [sys.executable, "-m", *map(str, words)]


def quietly(words: list[str]) -> None:
    subprocess.run(words, check=True, capture_output=True)


def short_run(number: int, **flags: object) -> RunFolder:
    plain = {"rounds": 3, "curriculum": "off", "run.report": False}
    return run(data=data_file(number), out=fresh(), quiet=True, settings=plain | flags)


def round_seconds(number: int, **flags: object) -> float:
    return short_run(number, **flags).metrics.seconds[1:].mean()


def strategies() -> Rows:
    """Seconds a round, with 20 clients"""
    yield ["Strategy", *(f"{number:,} rows" for number in SIZES.values())]
    variants = {name: {"strategy": name} for name in (*STRATEGIES, "flwr.serverapp.strategy:FedAvg")} | {
        "prune-aware, structured": {"strategy": "prune-aware", "pruning": "structured"},
        "prune-aware, budgets": {"strategy": "prune-aware", "densities": "1/0.5/0.25"},
    }
    for name, flags in variants.items():
        yield [name, *(round_seconds(number, **flags) for number in SIZES.values())]


def scaling() -> Rows:
    """Seconds a round on 5,000 rows, with its evaluation and checkpoint"""
    yield ["Job", "One core", "All cores"]
    jobs = {
        "1 client": {"strategy": "central"},
        "1 client, hybrid": {"strategy": "central", "model": "hybrid"},
        "20 clients": {},
        "1,000 clients": {"clients": 1000},
        "1,000 stateless clients": {"clients": 1000, "client.keep_state": False},
        **{f"batch {size}": {"batch_size": size} for size in (8, 256)},
        **{name: {"model": name} for name in ("hybrid", "mashhadi")},
    }
    for name, flags in jobs.items():
        yield [name, *(round_seconds(SIZES["large"], workers=workers, **flags) for workers in (1, None))]


def functions() -> Rows:
    """Seconds for a Python call"""
    yield ["Function", *(f"{number:,} rows" for number in SIZES.values())]
    runs = {number: short_run(number) for number in SIZES.values()}
    calls: dict[str, Callable[[int], object]] = {
        "generate the twin": lambda number: rows(number, seed=9),
        **{
            f"partition {scheme}, 500 clients": lambda number, scheme=scheme: partition(rows(number), scheme, 500, 0)
            for scheme in ("iid", "dirichlet:0.01", "road", "vehicle-type", "los", "quantity:0.1")
        },
        "evaluate": lambda number: evaluate(runs[number].path, rows(number)),
        "evaluate, with predictions": lambda number: evaluate(runs[number].path, rows(number), predictions=fresh()),
        "sweep: four runs of three rounds": lambda number: sweep(
            data=data_file(number), rounds=3, seeds=4, out=fresh(), quiet=True, settings={"run.report": False}
        ),
        "report": lambda number: report(runs[number], quiet=True),
        "export": lambda number: export(runs[number].path, fresh(".onnx")),
    }
    for name, call in calls.items():
        yield [name, *(timed(partial(call, number)) for number in SIZES.values())]


def checkpoints() -> Rows:
    """Seconds for the Adam states of the paper's network, beside a plain write of as many bytes"""
    yield ["Clients", "Save", "Plain write", "Read"]
    moments = {name: np.ones(30_928, np.float32) for name in ("mean", "mean_square")}
    for clients in (1, 20, 1000):
        states, checkpoint = [RecordDict({OPTIMIZER: record(moments)}) for _ in range(clients)], Checkpoint(fresh(), {})
        yield [
            clients,
            timed(partial(checkpoint.write_clients, 1, states, range(clients))),
            timed(partial(write_whole, fresh(), b"".join(map(np.ndarray.tobytes, moments.values())) * clients)),
            timed(partial(checkpoint.read_clients, states)),
        ]


def commands() -> Rows:
    """Seconds for a command"""
    yield ["Command", "Seconds"]
    yield ["`sim.run --help`", timed(partial(quietly, command("sim.run", "--help")))]
    first_round = partial(_until_round_one, command("sim.run", "--clients", 20))
    empty_caches = {"NUMBA_CACHE_DIR": str(fresh()), "FEDBEAM_CACHE": str(fresh())}
    yield ["`sim.run` until round 1 ends, the first time: the twin and all compilation", first_round(empty_caches)[1]]
    yield ["until round 1 starts, with warm caches", first_round(empty_caches)[0]]
    job = ["--data", data_file(SIZES["large"]), "--rounds", 3, "--set", "run.report=false"]
    alone = [command("sim.run", *job, "--seed", seed, "--out", fresh()) for seed in range(4)]
    yield ["four runs of three rounds, one after another", timed(lambda: list(map(quietly, alone)))]
    yield ["the same as a sweep", timed(partial(quietly, command("sim.sweep", *job, "--seeds", 4, "--out", fresh())))]
    for engine in ("local", "ray"):
        quietly(confined(command("sim.run", *job, "--engine", engine, "--out", out := fresh())))
        yield [f"a round under `--engine {engine}`", RunFolder(out).metrics.seconds[1:].mean()]


def _until_round_one(words: list[str], environment: dict[str, str]) -> tuple[float, float]:
    """The seconds until it starts, and until it ends."""
    started = time.perf_counter()
    words = [*words, "--rounds", "1", "--set", "run.report=false", "--out", str(out := fresh())]
    with subprocess.Popen(words, env=os.environ | environment, stdout=subprocess.PIPE, text=True) as process:
        ended = next(time.perf_counter() for line in process.stdout if line.startswith("round"))
        process.communicate()
    return ended - started - RunFolder(out).metrics.seconds[0], ended - started


def memory() -> Rows:
    """10,000 stateless clients, 100 a round, on 200,000 rows: MB of the run's processes, shared pages counted once"""
    yield ["Round", "MB"]
    quietly(command("sim.data", "generate", "--rows", 200_000, "--out", file := fresh(".h5")))
    fleet = ["--clients", 10_000, "--fraction", 0.01, "--rounds", 200, "--set", "client.keep_state=false"]
    words = command("sim.run", "--data", file, "--test", data_file(SIZES["large"]), *fleet, "--out", fresh())
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        for number, _ in enumerate((line for line in process.stdout if line.startswith("round")), 1):
            if number in (10, 100, 190):
                children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
                yield [number, round(sum(map(_megabytes, [process.pid, *children])))]
    yield ["peak of any one process", round(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)]


def _megabytes(process: int | str) -> float:
    return int(Path(f"/proc/{process}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) * 1024 / 1e6


def print_table(section: Callable[[], Rows]) -> None:
    print(f"{section.__doc__}\n")
    for index, row in enumerate(section()):
        print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row), "|", flush=True)
        if index == 0:
            print("|---" * len(row) + "|")


def compare_networks() -> None:
    with Workers(1):
        networks.compare()


TABLES = strategies, scaling, functions, checkpoints, commands, memory
SECTIONS = {
    "yardstick": partial(yardstick.compare, {20: 3, 1000: 2}),
    "networks": compare_networks,
    **{table.__name__: partial(print_table, table) for table in TABLES},
    "readers": partial(subprocess.run, command("benchmarks.readers"), cwd=Path(__file__).parents[1], check=True),
}

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)} (default: all)")
    yardstick.add_real_rows(parser)
    arguments = parser.parse_args()
    chosen, SECTIONS["yardstick"] = arguments.sections or list(SECTIONS), partial(SECTIONS["yardstick"], arguments.real)
    if unknown := set(chosen) - SECTIONS.keys():
        parser.error(f"unknown section {min(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["FEDBEAM_CACHE"] = scratch
        for name in chosen:
            print(f"\n## {name}\n", flush=True)
            SECTIONS[name]()
