"""From what users write, in TOML files, flags or keyword arguments, to a complete Config."""

import difflib
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from fedbeam import plugins
from fedbeam.errors import InputError, explain
from fedbeam.files import read_toml
from fedbeam.models.architecture import MODELS
from sim import defaults
from sim.config import FIELDS, Config
from sim.defaults import Settings

FLAGS = {
    "data": "data.source",
    "test": "data.test",
    "validation": "data.validation",
    "beam_order": "data.beam_order",
    **{name: f"federation.{name}" for name in ("clients", "fraction", "partition")},
    "model": "model.name",
    "attention": "model.attention",
    "init": "model.init",
    "freeze": "model.freeze",
    **{name: f"client.{name}" for name in ("local_epochs", "batch_size", "lr", "beta", "curriculum")},
    "strategy": "strategy.name",
    **{name: f"strategy.{name}" for name in ("server_optimizer", "sparsity", "pruning", "densities", "averaging")},
    **{name: f"fleet.{name}" for name in ("dropout", "faulty", "deadline")},
    **{name: f"run.{name}" for name in ("rounds", "seed", "engine", "workers", "device")},
}
"""The settings that have a flag, and a keyword argument of the same name."""

OPTIONS = "strategy.options"
CONFIG_FILE = "config.toml"
PRETRAINED = "pretrained"
"""As model.init: the weights of a sweep's own pre-training run."""
HARMLESS = {"federation.clients": FIELDS["federation.clients"].default}
"""The usual `--clients 20` doesn't stand in the way of `--strategy central`."""


def presets() -> dict[str, Path]:
    """The TOML files of configs/, which a wheel carries as sim/presets/."""
    here = Path(__file__).parent
    folder = here / "presets" if (here / "presets").is_dir() else here.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def read_document(source: str | Path) -> dict[str, Any]:
    """The TOML of a file, a run folder or a preset."""
    path = Path(source).expanduser()
    if path.suffix.lower() in (".npz", ".h5", ".hdf5", ".csv"):
        raise InputError(f"{source} is not a configuration: give it as --data, or weights as --init")
    for candidate in (path, presets().get(str(source)), path / CONFIG_FILE):
        if candidate and candidate.is_file():
            return _essentials(read_toml(candidate))
    raise InputError(f"{source} is neither a TOML file, a run folder nor a preset ({', '.join(presets())})")


def _essentials(document: dict[str, Any]) -> dict[str, Any]:
    """A run's own config.toml less its defaults, so that under other flags it takes those flags' defaults."""
    with suppress(ValidationError, InputError):
        config, settings = Config.model_validate(document), flatten(document)
        if config.model_dump(exclude_none=True) == document:
            for key in list(settings):
                fewer = {name: value for name, value in settings.items() if name != key}
                with suppress(InputError):
                    settings = fewer if configure(fewer) == config else settings
            return settings
    return document


def flatten(document: Mapping[str, Any], prefix: str = "") -> Settings:
    """Nested tables or keyword arguments → settings. Refuses keys that don't exist."""
    settings: Settings = {}
    for name, value in document.items():
        key = prefix + name if prefix.startswith(OPTIONS) else (prefix + name).strip().lower().replace("-", "_")
        key = FLAGS.get(key, key) if not isinstance(value, Mapping) else key
        if isinstance(value, Mapping) and not key.startswith(f"{OPTIONS}."):
            settings |= flatten(value, f"{key}.")
        elif key in FIELDS or key.startswith(f"{OPTIONS}."):
            settings[key] = os.fspath(value) if isinstance(value, os.PathLike) else value
        else:
            last = key.rpartition(".")[2].replace("learning_rate", "lr")
            same_name = [known for known in FIELDS if known.endswith(f".{last}")]
            close = same_name or difflib.get_close_matches(key, [*FIELDS, *FLAGS], n=1)
            raise InputError(f"unknown setting {key}" + (f"; did you mean {' or '.join(close)}?" if close else ""))
    return settings


def configure(settings: Settings, *, drop_unused: bool = False) -> Config:
    """The complete Config. A setting that the strategy or model doesn't use is an error, unless `drop_unused`."""
    options = {key.removeprefix(f"{OPTIONS}."): value for key, value in settings.items() if key not in FIELDS}
    given = {key: typed(key, value) for key, value in settings.items() if key in FIELDS and not is_unset(key, value)}
    given |= {OPTIONS: typed(OPTIONS, options)} if options else {}
    given |= {key: _absolute(given[key]) for key in ("data.source", "data.test", "model.init") if key in given}
    if "model.init" in given:
        given = _architecture_in(given["model.init"], given) | given

    pinned, reasons = defaults.pinned(given)
    for key, value in pinned.items():
        if given.get(key, value) not in (value, HARMLESS.get(key, value)) and not drop_unused:
            flag = next((f"--{flag.replace('_', '-')} ({key})" for flag in FLAGS if FLAGS[flag] == key), key)
            unused = value == FIELDS[key].default
            raise InputError(
                f"{reasons[key]} doesn't use {flag}" if unused else f"{reasons[key]} needs {flag} = {value}"
            )

    sections: dict[str, Settings] = {}
    for key, value in defaults.completed(given | pinned).items():
        section, name = key.split(".")
        sections.setdefault(section, {})[name] = value
    try:
        return Config.model_validate(sections)
    except ValidationError as error:
        raise InputError(explain(error)) from error


def is_unset(key: str, value: Any) -> bool:
    """None, or "none" for an optional setting, since neither TOML nor a command line has a null."""
    optional = key in FIELDS and key != "run.label" and FIELDS[key].default is None and "none" not in choices(key)
    return value is None or (optional and isinstance(value, str) and value.lower() == "none")


def typed(key: str, value: Any) -> Any:
    """A value as its setting's type, so that "0.5" from a flag equals 0.5 from a file."""
    if isinstance(value, list | tuple):
        raise InputError(f"{key} has several values, which makes a sweep: use sim.sweep")
    if isinstance(value, str) and choices(key):
        value = value.strip().lower()
    if isinstance(value, bool) and "on" in choices(key):
        value = "on" if value else "off"
    if isinstance(value, type | FunctionType):
        name = plugins.name_of(value)
        value = next((short for short, path in MODELS.items() if path == name), name)
    try:
        return _adapter(key).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        if isinstance(value, str) and "," in value:
            with suppress(InputError):  # The hint is only for a list whose every value is valid.
                values = [typed(key, part) for part in value.split(",")]
                reason += f". To compare {len(values)} values, use sim.sweep"
        raise InputError(f"{key} = {value!r}: {reason}") from error


def choices(key: str) -> tuple[str, ...]:
    annotation = FIELDS[key].annotation
    return next((get_args(kind) for kind in (annotation, *get_args(annotation)) if get_origin(kind) is Literal), ())


@cache
def _adapter(key: str) -> TypeAdapter:
    field = FIELDS[key]
    kind: Any = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    return TypeAdapter(kind)


def _absolute(source: str) -> str:
    """A path that means the same from any folder, so that config.toml reruns the run."""
    prefix, name = ("twin:", source.removeprefix("twin:")) if source.startswith("twin:") else ("", source)
    is_path = name.lower().endswith(".toml") if prefix else name not in ("", "twin", "raymobtime", PRETRAINED)
    return prefix + str(Path(name).expanduser().absolute()) if is_path else source


def _architecture_in(init: str, given: Settings) -> Settings:
    """The architecture that a weights file names, which is the default for a run that starts from it."""
    from fedbeam.models.saved import read_model

    with suppress(InputError):  # Reported when the run is prepared; a finished run's config must open without it.
        architecture = read_model(init).card.architecture
        if given.get("model.name", architecture.name) == architecture.name:
            return flatten({"model": architecture.model_dump(exclude_none=True)})
    return {}
