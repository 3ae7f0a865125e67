"""One round of fedbeam against one of tuned stock Flower, on the same job.

    python -m benchmarks.yardstick [--real TRAIN.npz TEST.npz] [--clients 20 1000] [--repeats 3]

The job trains the paper's network on 11,194 rows and scores 9,638: batch 32, one epoch, no curriculum, a new Adam each
round. The rows are the authors' bundles given as --real, repeated to those sizes, or else the twin's. The two programs
take turns, so that a machine's changing mood falls on both.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path

import numpy as np

from benchmarks.loopback import confined
from fedbeam.data import lidar, sources
from fedbeam.data.samples import Samples
from sim.folder import RunFolder

ROWS = {"train": 11_194, "test": 9_638}
JOB = "--batch-size 32 --local-epochs 1 --curriculum off --set client.keep_state=false run.report=false"


def write_bundle(samples: Samples, rows: int, path: Path) -> Path:
    samples = samples[np.arange(rows) % len(samples)]
    voxels = lidar.voxels(samples.site, samples.lidar, samples.position)
    np.savez_compressed(path, POS=samples.position, LIDAR=voxels, Y=np.eye(256)[samples.best_beam])
    return path


def stock_round(train: Path, test: Path, clients: int, rounds: int) -> float:
    script = Path(__file__).with_name("stock_flower.py")
    command = [sys.executable, script, train, test, "--tuned", f"--clients={clients}", f"--rounds={rounds}"]
    printed = subprocess.run(confined(command), capture_output=True, text=True, check=True).stdout
    return json.loads(printed.splitlines()[-1])["round_seconds"]


def our_round(train: Path, test: Path, clients: int, rounds: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        words = [f"--data={train}", f"--test={test}", f"--clients={clients}", f"--rounds={rounds}", f"--out={out}"]
        subprocess.run([sys.executable, "-m", "sim.run", *words, *JOB.split()], capture_output=True, check=True)
        return RunFolder(Path(out)).metrics.seconds[1:].median()


def compare(repeats_by_clients: dict[int, int], real: list[Path] | None, rounds: int = 4) -> None:
    sets = [sources.load(path).train for path in real] if real else sources.load("twin").named().values()
    print("| Clients | Tuned stock Flower, s | fedbeam, s | Ratio (range) |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        files = [
            write_bundle(samples, rows, Path(scratch, f"{name}.npz"))
            for samples, (name, rows) in zip(sets, ROWS.items(), strict=True)
        ]
        for clients, repeats in repeats_by_clients.items():
            pairs = [(stock_round(*files, clients, rounds), our_round(*files, clients, rounds)) for _ in range(repeats)]
            stock, ours = map(statistics.median, zip(*pairs, strict=True))
            ratios = [theirs / mine for theirs, mine in pairs]
            spread = f"{statistics.median(ratios):.1f} ({min(ratios):.1f}–{max(ratios):.1f})"
            print(f"| {clients:,} | {stock:.2f} | {ours:.2f} | {spread} |", flush=True)


def add_real_rows(parser: ArgumentParser) -> None:
    parser.add_argument("--real", nargs=2, type=lambda name: Path(name).absolute(), metavar=("TRAIN.npz", "TEST.npz"))


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    add_real_rows(parser)
    parser.add_argument("--clients", nargs="+", type=int, default=[20])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    compare(dict.fromkeys(arguments.clients, arguments.repeats), arguments.real)
