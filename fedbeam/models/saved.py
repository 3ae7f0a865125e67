"""Model files: safetensors that name their own architecture, and the authors' Keras weights."""

import hashlib
import logging
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal

import safetensors.torch
import torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from fedbeam.errors import InputError, explain
from fedbeam.files import write_whole
from fedbeam.models.architecture import Architecture
from fedbeam.models.size import fit_linear_layers
from fedbeam.site import ROSSLYN, Description, Site

MODEL_FILE, VEHICLES_FOLDER = "model.safetensors", "vehicles"


class ModelCard(Description):
    """What a model file says about itself."""

    format_version: Literal[1] = 1
    architecture: Architecture
    site: Site
    trained_on: str
    synthetic: bool = False


@dataclass(frozen=True)
class SavedModel:
    card: ModelCard
    weights: dict[str, Tensor]

    def build(self, site: Site | None = None) -> nn.Module:
        """The trained network, for data from `site`, which must have the grid and codebooks that it was made for."""
        made_for, site = self.card.site, site or self.card.site
        made_for.check_compatible(site, "the model", "the data")
        if site != made_for:
            logging.getLogger("fedbeam").info("The model was made for another base station, street or walls")
        model = self.card.architecture.build(site)
        fit_linear_layers(model, self.weights)
        try:
            model.load_state_dict(self.weights)
        except RuntimeError as error:
            reason = " ".join(str(error).split())
            raise InputError(f"the weights do not fit the {self.card.architecture.name} model: {reason}") from error
        return model

    def write(self, path: Path) -> None:
        write_whole(path, self._as_bytes())

    def fingerprint(self) -> str:
        return hashlib.sha256(self._as_bytes()).hexdigest()[:16]

    def _as_bytes(self) -> bytes:
        # One metadata entry, because safetensors writes several in random order and equal models should be equal files.
        return as_safetensors(self.weights, {"fedbeam": self.card.model_dump_json()})


def as_safetensors(weights: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """It saves copies, because safetensors refuses tensors that are tied or strided."""
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in weights.items()}
    return safetensors.torch.save(copies, metadata)


def read_model(source: str | PathLike[str]) -> SavedModel:
    """The model in a run folder, a .safetensors file or one of the authors' Keras files."""
    path = Path(source).expanduser()
    if path.is_dir():
        if (path / VEHICLES_FOLDER).is_dir():
            raise InputError(
                f"the vehicles of {path} trained alone; choose one of the models in {path / VEHICLES_FOLDER}"
            )
        if not (path / MODEL_FILE).is_file():
            raise InputError(f"{path} holds no {MODEL_FILE}: it is not the folder of a finished run")
        path /= MODEL_FILE
    if not path.is_file():
        raise InputError(f"there is no model file at {path}")
    return _read_keras(path) if path.suffix.lower() in (".h5", ".hdf5") else _read_safetensors(path)


def _read_keras(path: Path) -> SavedModel:
    from fedbeam.models.keras import read_keras

    attention, arrays = read_keras(path)
    card = ModelCard(architecture=Architecture(attention=attention), site=ROSSLYN, trained_on="Raymobtime s008")
    return SavedModel(card, {name: torch.from_numpy(array) for name, array in arrays.items()})


def _read_safetensors(path: Path) -> SavedModel:
    try:
        with safe_open(path, "pt") as file:
            card, names = (file.metadata() or {}).get("fedbeam"), file.keys()
            weights = {name: file.get_tensor(name) for name in names}
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is damaged, or is not a .safetensors file ({error})") from error
    if card is None:
        raise InputError(f"{path} was not saved by fedbeam: it doesn't name its architecture")
    try:
        return SavedModel(ModelCard.model_validate_json(card), weights)
    except ValidationError as error:
        raise InputError(f"{path} is damaged, or comes from a newer fedbeam: {explain(error)}") from error
