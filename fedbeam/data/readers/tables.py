"""The coordinates CSV and label CSVs, also as spreadsheets save them."""

import csv
import math
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedbeam.data.readers.guards import reading
from fedbeam.errors import InputError

MAX_BYTES = 2**30
DELIMITERS = ",;\t"
TRUTH = {"1": True, "1.0": True, "1,0": True, "true": True, "0": False, "0.0": False, "0,0": False, "false": False}


def _number(text: str) -> float:
    value = float(text.replace(",", "."))
    if not math.isfinite(value):
        raise ValueError(text)
    return value


def _index(text: str) -> int:
    value = _number(text)
    if not (value.is_integer() and 0 <= value < 2**31):
        raise ValueError(text)
    return int(value)


COLUMNS: dict[str, tuple[Callable[[str], object], str]] = {
    "Val": (lambda text: {"v": True, "i": False}[text.lower()], "V or I"),
    "EpisodeID": (_index, "a whole number"),
    "SceneID": (_index, "a whole number"),
    "VehicleArrayID": (_index, "a whole number"),
    "VehicleName": (str, "a name"),
    "x": (_number, "a number"),
    "y": (_number, "a number"),
    "z": (_number, "a number"),
    "LOS": (lambda text: TRUTH[text.lower().removeprefix("los=")], "LOS=0 or LOS=1"),
}


def read_coordinates(path: Path) -> dict[str, NDArray]:
    """The valid rows of each of `COLUMNS` that the file has. It must have x, y and z."""
    lines = _lines(path)
    with reading(path, "a CSV file", csv.Error):
        start, delimiter, header = _header(path, lines)
        if twice := next((name for name in COLUMNS if header.count(name.lower()) > 1), None):
            raise InputError(f"{path} has more than one column named {twice}")
        places = {name: header.index(name.lower()) for name in COLUMNS if name.lower() in header}
        columns: dict[str, list] = {name: [] for name in places}
        rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        for cells in rows:
            if not "".join(cells).strip():
                continue
            line = start + rows.line_num
            if len(cells) <= max(places.values()) or "".join(cells[len(header) :]).strip():
                raise InputError(f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}")
            for name, place in places.items():
                parse, expected = COLUMNS[name]
                try:
                    value = parse(cells[place].strip())
                except (ValueError, KeyError):
                    raise InputError(f"{path}, line {line}: {name} is {cells[place][:40]!r}, not {expected}") from None
                if name == "Val" and not value:  # it comes first, so nothing of an invalid row is kept
                    break
                columns[name].append(value)
    if not columns["x"]:
        raise InputError(f"{path} has no valid rows")
    return {name: np.array(values, object if name == "VehicleName" else None) for name, values in columns.items()}


def read_labels(path: Path) -> NDArray[np.int64]:
    """One beam number a line. Text above the first number is a title or a header."""
    beams: list[int] = []
    for line, text in enumerate(_lines(path), 1):
        cell = text.strip(DELIMITERS + '" \n\xa0')
        if cell and (beams or re.match(r"[-+.]?\d", cell)):
            try:
                beams.append(_index(cell))
            except ValueError:
                raise InputError(f"{path}, line {line}: {cell[:40]!r} is not one whole beam number") from None
    if not beams:
        raise InputError(f"{path} has no labels; expected one beam number a line")
    return np.array(beams, np.int64)


def _lines(path: Path) -> list[str]:
    with reading(path, "a CSV file"):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit for CSV files, {MAX_BYTES // 2**30} GiB")
        with path.open(encoding="utf-8-sig", errors="replace") as file:  # all that matters is ASCII
            lines = file.readlines()
    if lines and "\0" in lines[0]:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV in UTF-8")
    return lines


def _header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names x, y and z: its number, its delimiter and its cells."""
    for number, line in enumerate(lines[:100], 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            header = [re.sub(r"[\s_]", "", cell).lower() for cell in cells]
            if {"x", "y", "z"} <= set(header):
                return number, delimiter, header
    raise InputError(f"{path} is not a coordinates CSV: it has no header with the columns x, y and z")
