"""Which files under a path hold which rows, told from their names wherever they lie."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fedbeam.data.readers import npz
from fedbeam.errors import InputError

MAX_FILES = 1_000_000
TRAIN_SCENARIO, TEST_SCENARIO = "s008", "s009"
PARTS = ("", "train", "validation", "test")

# Kinds of file. A bundle may have any name, so it is known by its arrays.
BUNDLE, TABLE, LABELS = "bundle", "coordinates CSV", "label CSV"
COORDINATES, VOXELS, BEAMS = "coordinate arrays", "LIDAR arrays", "beam outputs"
OBSTACLES, SCANS, RAYS = "obstacle files", "scans", "ray-tracing files"
NAMES = {
    SCANS: re.compile(r"scans_run(\d+)(?:\.zip|/.*\.pcd)"),
    RAYS: re.compile(r".*_e(\d+)\.(?:hdf5|h5)"),
    OBSTACLES: re.compile(r"obstacles_e_(\d+)\.npz"),
    LABELS: re.compile(r".*label.*\.csv"),
    TABLE: re.compile(r".*coord.*\.csv"),
    COORDINATES: re.compile(r"coord_(?:input_)?(?:train|validation|test)\b.*\.npz"),
    VOXELS: re.compile(r"lidar_(?:input_)?(?:train|validation|test)\b.*\.npz"),
    BEAMS: re.compile(r"beams?_output_(?:train|validation|test)\b.*\.npz"),
}
SUPERSEDES = {VOXELS: (OBSTACLES, SCANS), OBSTACLES: (SCANS,), BEAMS: (RAYS, LABELS)}
"""The organisers made the later forms from the earlier, so where both are present the finished one is read."""
BUNDLED = {"LIDAR": VOXELS, "Y": BEAMS}
"""The kind of file that each of a bundle's arrays stands for."""


@dataclass(frozen=True)
class File:
    path: Path
    kind: str
    scenario: str | None = None
    part: str = ""
    episode: int | None = None


@dataclass(frozen=True)
class Fileset:
    """The files of one set of rows, by kind and in row order."""

    name: str
    used: dict[str, list[File]]
    unused: dict[str, list[File]]

    def paths(self, kind: str) -> list[Path]:
        return [file.path for file in self.used.get(kind, ())]


def discover(path: Path) -> list[Fileset]:
    """The training files at `path`, then the test files if it has both."""
    if not path.is_dir():
        file = File(path, _lone_kind(path))
        return [Fileset(path.name, {file.kind: [file]}, {})]
    files = list(_walk(path))
    if not files:
        raise InputError(
            f"{path} holds no Raymobtime files, such as CoordVehiclesRxPerScene_s008.csv or lidar_train.npz"
        )
    scenarios = {file.scenario for file in files if file.scenario}
    if len(scenarios) > 1:
        official = [file for file in files if file.scenario in (TRAIN_SCENARIO, TEST_SCENARIO, None)]
        labelled = any(file.kind in (BUNDLE, BEAMS, RAYS, LABELS) for file in official)
        if not {TRAIN_SCENARIO, TEST_SCENARIO} <= scenarios or (len(scenarios) > 2 and not labelled):
            raise InputError(f"{path} holds {', '.join(sorted(scenarios))}; name the file or folder of one of them")
        files = official
    roles = [_role(file, scenarios) for file in files]
    folder = path.resolve().name
    two = len(scenarios) > 1 or {"train", "test"} <= {file.part for file in files}
    if not two or not {"train", "test"} <= set(roles):
        return [_fileset(folder, files)]
    if None in roles:
        unplaced = files[roles.index(None)].path
        raise InputError(f"{unplaced} could belong to the training or the test rows; put it in a folder s008 or s009")
    return [
        _fileset(f"{folder} ({side})", [file for file, role in zip(files, roles, strict=True) if role == side])
        for side in ("train", "test")
    ]


def _lone_kind(path: Path) -> str:
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return TABLE
    if path.suffix.lower() == ".toml":
        raise InputError(f"{path} is not data; if it describes a scene, give twin:{path}")
    keys = npz.keys(path)
    if "POS" not in keys and "coordinates" not in keys:
        held = ", ".join(sorted(keys)[:5]) or "nothing"
        raise InputError(
            f"{path} holds {held}, but no positions (POS); name the folder that has it and the coordinates"
        )
    return BUNDLE if "POS" in keys else COORDINATES


def _walk(root: Path) -> Iterator[File]:
    seen, count = set(), 0
    for folder, subfolders, names in os.walk(root, followlinks=True):
        here = Path(folder)
        if here.resolve() in seen:
            subfolders.clear()
            continue
        seen.add(here.resolve())
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
        if (count := count + len(names)) > MAX_FILES:
            raise InputError(f"{root} holds more than {MAX_FILES:,} files; name the data's own folder")
        parents = [name.lower() for name in reversed(here.relative_to(root).parts)]
        scenario = next(filter(None, map(_scenario, parents)), None)
        run = next((name for name in parents if name.startswith("scans_run")), "")
        for name in sorted(names):
            if not name.startswith(".") and "noisy" not in name and (file := _recognise(here / name, scenario, run)):
                yield file


def _recognise(path: Path, scenario: str | None, run: str) -> File | None:
    name = path.name.lower()
    scenario = _scenario(name) or scenario
    word = re.search(r"(?<![a-z])(train|val|validation|test)(?![a-z])", name)
    part = next(part for part in PARTS if part.startswith(word[1])) if word else ""
    for kind, pattern in NAMES.items():
        if match := pattern.fullmatch(f"{run}/{name}" if name.endswith(".pcd") else name):
            return File(path, kind, scenario, part, int(match[1]) if match.groups() else None)
    return File(path, BUNDLE, scenario, part) if name.endswith(".npz") and "POS" in npz.keys(path) else None


def _scenario(name: str) -> str | None:
    named = set(re.findall(r"(?<![a-z])s0\d\d(?!\d)", name))
    return named.pop() if len(named) == 1 else None


def _role(file: File, scenarios: set[str]) -> str | None:
    """s009 tests, unless it is the only scenario and the file's own name says otherwise."""
    overruled = file.part and len(scenarios) == 1
    if file.part == "test" or (file.scenario == TEST_SCENARIO and not overruled):
        return "test"
    return "train" if file.scenario or file.part else None


def _fileset(name: str, files: list[File]) -> Fileset:
    kinds = defaultdict(list)
    for file in sorted(files, key=lambda file: PARTS.index(file.part)):
        kinds[file.kind].append(file)
    bundled = {BUNDLED[key]: file for file in kinds.get(BUNDLE, ()) for key in BUNDLED if key in npz.keys(file.path)}
    for rival, bundle in bundled.items():
        if rival in kinds:
            raise _ambiguous(bundle, kinds[rival][0])
    superseded = {earlier for kind in (*kinds, *bundled) for earlier in SUPERSEDES.get(kind, ())}
    used = {kind: _distinct(found) for kind, found in kinds.items() if kind not in superseded}
    scenario = next((file.scenario for file in files if file.scenario), None)
    name = f"{scenario} in {name}" if scenario and scenario not in name else name
    return Fileset(name, used, {kind: found for kind, found in kinds.items() if kind in superseded})


def _distinct(files: list[File]) -> list[File]:
    """Files of one kind, less exact copies. Files that differ may not claim the same rows."""
    kept: dict[tuple, File] = {}
    for file in files:
        part = file.part if files[0].part and file.kind != TABLE else ""  # a file that names no part holds them all
        first = kept.setdefault((part, file.episode, file.path.name if file.kind == SCANS else ""), file)
        if first is not file and not filecmp.cmp(first.path, file.path, shallow=False):
            raise _ambiguous(first, file)
    return list(kept.values())


def _ambiguous(one: File, other: File) -> InputError:
    return InputError(
        f"both {one.path} and {other.path} fit the same rows; name a file or folder with only one of them"
    )
