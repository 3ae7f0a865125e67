"""Time each reader on a small and a large input, in fresh processes: python -m benchmarks.readers (Linux).

The inputs are the twin's rows, repeated, in the forms that the tests write. Times are those of `load`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from fedbeam import twin
from fedbeam.data import lidar
from tests.data import layouts

S008_ROWS = 11_194
DISTINCT_ROWS = 1_000
LOAD = """
import re, sys, time
from fedbeam.data.sources import load
wall, cpu = time.perf_counter(), time.process_time()
load(sys.argv[1])
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(f"{time.perf_counter() - wall:.2f} | {time.process_time() - cpu:.2f} | {int(peak) * 1024 / 1e6:,.0f}")
"""


def twin_rows() -> layouts.Rows:
    samples = twin.generate(twin.load_scenario("s008"), DISTINCT_ROWS, seed=0)
    voxels = lidar.voxels(samples.site, samples.lidar, samples.position)
    return layouts.Rows(samples.position, voxels, samples.gains.reshape(-1, 32, 8), samples.los)


def write_bundle(folder: Path, rows: layouts.Rows, count: int) -> None:
    """Block by block, since ten times s008's voxels take 4.5 GB."""
    arrays = {"POS": rows.position, "LIDAR": rows.voxels, "Y": rows.gains.mT.reshape(-1, 256).astype(float)}
    with ZipFile(folder / "bundle.npz", "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": (count, *array.shape[1:])}
                np.lib.format.write_array_header_1_0(member, header)
                for start in range(0, count, len(array)):
                    member.write(array[: count - start].tobytes())


def write_with_table(folder: Path, rows: layouts.Rows, form: str) -> None:
    layouts.write_table(folder, rows)
    if form == "baseline arrays":
        layouts.write_baseline(folder, rows, "train")
    elif form == "obstacle files":
        layouts.write_obstacles(folder, rows)
    elif form == "ray files":
        layouts.write_rays(folder, layouts.made_up_rays(rows, 25))
    elif form == "zipped scans":
        layouts.write_scans(folder, rows, zipped=True)
    else:
        layouts.write_labels(folder / "labels.csv", rows.best)


SIZES = {
    "bundle": (S008_ROWS, 10 * S008_ROWS),
    "baseline arrays": (DISTINCT_ROWS, S008_ROWS),
    "obstacle files": (DISTINCT_ROWS, S008_ROWS),
    "ray files": (DISTINCT_ROWS, S008_ROWS),
    "zipped scans": (DISTINCT_ROWS, S008_ROWS),
    "CSV and labels": (DISTINCT_ROWS, S008_ROWS),
}


def measure(folder: Path, cache: Path) -> str:
    environment = os.environ | {"FEDBEAM_CACHE": str(cache)}
    return subprocess.check_output([sys.executable, "-c", LOAD, folder], env=environment, text=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SIZES, action="append", help="a form to time (default: all)")
    forms, rows = parser.parse_args().only or SIZES, twin_rows()
    print("| Form | Rows | Convert, s | CPU s | Peak MB | Reopen, s | CPU s | Peak MB |\n|---" + "|--:" * 7 + "|")
    for form in forms:
        for count in SIZES[form]:
            with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as cache:
                if form == "bundle":
                    write_bundle(Path(source), rows, count)
                else:
                    write_with_table(Path(source), rows[np.arange(count) % len(rows)], form)
                cold, warm = (measure(Path(source), Path(cache)) for _ in range(2))
                print(f"| {form} | {count:,} | {cold} | {warm} |", flush=True)


if __name__ == "__main__":
    main()
