"""A run's state after its last whole round.

Each round adds one file for the server and one for the clients that it contacted. The manifest then names the
files that count, and replacing it is the one step that commits the round; a crash or a full disk before that step
leaves the previous round intact.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from flwr.app import RecordDict
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from fedbeam.errors import InputError, explain
from fedbeam.files import replacing, write_whole
from fedbeam.payload import Vector, record, values

MANIFEST, HISTORY = "manifest.json", "history.jsonl"


class Manifest(BaseModel):
    format_version: Literal[1] = 1
    inputs: dict[str, str]
    """Fingerprints of the data and code that the run began with."""
    rounds: int = 0
    client_rounds: dict[int, int] = {}
    """For each client with a state, the round whose file holds it."""


class Checkpoint:
    def __init__(self, folder: Path, inputs: dict[str, str]) -> None:
        self._folder = folder
        self.manifest = Manifest(inputs=inputs)
        if (folder / MANIFEST).exists():
            try:
                self.manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
            except ValidationError as error:
                raise InputError(
                    f"{folder} is damaged, or comes from a newer fedbeam: {explain(error)[:200]}"
                ) from error

    def write_server(self, round_number: int, weights: Vector, strategy_state: dict[str, NDArray]) -> None:
        state = {f"strategy/{name}": array for name, array in strategy_state.items()}
        self._write("server", round_number, {"weights": weights} | state)

    def write_clients(self, round_number: int, states: Sequence[RecordDict], changed: Iterable[int]) -> None:
        arrays = {
            f"{client}/{part}/{name}": values(array).reshape(array.shape)
            for client in changed
            for part, arrays in states[client].array_records.items()
            for name, array in arrays.items()
        }
        if arrays:
            self._write("clients", round_number, arrays)
        self.manifest.client_rounds |= {int(key.partition("/")[0]): round_number for key in arrays}

    def commit(self, row: dict[str, Any]) -> None:
        with (self._folder / HISTORY).open("a") as history:
            print(json.dumps(row), file=history, flush=True)
            os.fsync(history.fileno())
        self.manifest.rounds += 1
        write_whole(self._folder / MANIFEST, self.manifest.model_dump_json())
        needed = {self._path("clients", number) for number in set(self.manifest.client_rounds.values())}
        needed |= {self._path("server", row["round"]), self._folder / MANIFEST, self._folder / HISTORY}
        for path in set(self._folder.iterdir()) - needed:
            path.unlink()

    def recover_history(self) -> list[dict[str, Any]]:
        """Each committed round's metrics. Whatever an unfinished round had added is cut off."""
        path, rounds = self._folder / HISTORY, self.manifest.rounds
        lines = path.read_bytes().splitlines(keepends=True)[:rounds] if path.exists() else []
        try:
            history = [json.loads(lines[index]) for index in range(rounds)]
        except (ValueError, IndexError) as error:
            raise InputError(f"the checkpoint {path} is missing or damaged") from error
        if path.exists():
            os.truncate(path, sum(map(len, lines)))
        return history

    def read_server(self) -> tuple[Vector, dict[str, NDArray]]:
        arrays = self._read("server", self.manifest.rounds)
        return arrays.pop("weights"), {name.removeprefix("strategy/"): array for name, array in arrays.items()}

    def read_clients(self, states: Sequence[RecordDict]) -> None:
        for round_number in set(self.manifest.client_rounds.values()):
            parts: dict[tuple[int, str], dict[str, NDArray]] = defaultdict(dict)
            for key, array in self._read("clients", round_number).items():
                client, part, name = key.split("/", 2)
                parts[int(client), part][name] = array
            for (number, part), arrays in parts.items():
                if self.manifest.client_rounds[number] == round_number:
                    states[number][part] = record(arrays)

    def _path(self, side: str, round_number: int) -> Path:
        return self._folder / f"{side}-{round_number}.safetensors"

    def _write(self, side: str, round_number: int, arrays: dict[str, NDArray]) -> None:
        try:
            with replacing(self._path(side, round_number)) as scratch:
                save_file({name: np.require(array, requirements="C") for name, array in arrays.items()}, scratch)
        except SafetensorError as error:
            raise OSError(f"cannot write the checkpoint in {self._folder}: {error}") from error

    def _read(self, side: str, round_number: int) -> dict[str, NDArray]:
        path = self._path(side, round_number)
        try:
            return load_file(path)
        except (SafetensorError, OSError) as error:
            raise InputError(f"the checkpoint {path} is missing or damaged ({error})") from error
