"""Users' own models and strategies, named as `package.module:attribute`."""

import hashlib
import inspect
import pkgutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fedbeam.errors import InputError

LIBRARIES = ("fedbeam", "strategies", "flwr", "torch", *sys.stdlib_module_names)
"""Upgrading these must not strand a run."""


def is_plugin(name: str) -> bool:
    return ":" in name


def load(path: str) -> Any:
    if "" not in sys.path:
        sys.path.append("")  # `python -m sim.run` finds modules in the working folder, so `fedbeam run` must too.
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise InputError(f"cannot import {path}: {error}") from error


def fingerprint(path: str, parts: Iterable[type] = ()) -> str:
    """A hash of the source files that define a plug-in, the classes that it is made of, and their bases."""
    plugin = load(path)
    sources = [base for part in {plugin, *parts} for base in getattr(part, "__mro__", [part])]
    modules = {sys.modules[path.partition(":")[0]], *map(inspect.getmodule, sources)}
    modules = {module for module in modules if module and module.__name__.partition(".")[0] not in LIBRARIES}
    files = sorted(Path(file) for module in modules if (file := getattr(module, "__file__", None)))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files if file.is_file())).hexdigest()[:16]
