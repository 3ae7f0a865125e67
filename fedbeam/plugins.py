"""Users' own models and strategies, named as `package.module:attribute`."""

import dis
import hashlib
import inspect
import pkgutil
import sys
import warnings
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from fedbeam.errors import InputError

LIBRARIES = ("fedbeam", "strategies", "flwr", "torch", *sys.stdlib_module_names)
"""Upgrading these must not strand a run."""

_first_met: dict[Path, tuple[object, bytes]] = {}


def is_plugin(name: str) -> bool:
    return ":" in name


def name_of(plugin: type | FunctionType) -> str:
    """The name under which a run's folder, and other processes, will find it."""
    name = f"{plugin.__module__}:{plugin.__qualname__}"
    if "<" in name or load(name) is not plugin:
        raise InputError(f"{name} cannot be found again: define it at a module's top level, under a name of its own")
    return name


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
    found = {sys.modules[path.partition(":")[0]], *map(inspect.getmodule, sources)}
    modules = {module for module in found if module and module.__name__.partition(".")[0] not in LIBRARIES}
    specs = {Path(file): module.__spec__ for module in modules if (file := getattr(module, "__file__", None))}
    code = b"".join(_source_in_use(file, specs[file]) for file in sorted(specs) if file.is_file())
    if sys.modules["__main__"] in modules:  # A notebook has no file, and a script may define one name many times.
        code += repr(list(_outline(plugin, set()))).encode()
    return hashlib.sha256(code).hexdigest()[:16]


def _source_in_use(file: Path, spec: ModuleSpec | None) -> bytes:
    """The file as it was when its module was imported: Python goes on running that, until a reload renews `spec`."""
    source = file.read_bytes()
    if spec is None:  # a script, which runs afresh each time
        return source
    if file not in _first_met or _first_met[file][0] is not spec:
        compiled = Path(spec.cached or file)  # The import brought this up to date, if it may write.
        edited = not sys.dont_write_bytecode and compiled.is_file() and compiled.stat().st_mtime < file.stat().st_mtime
        _first_met[file] = spec, compiled.read_bytes() if edited else source
    if _first_met[file][1] != source:
        warnings.warn(f"{file} has changed since it was imported; reload it, or the old code runs", stacklevel=1)
    return _first_met[file][1]


def _outline(value: object, seen: set[object]) -> Iterator[object]:
    """Beyond any source file: a definition's bytecode, with the constants and definitions that it reads."""
    parts: Iterable[object] = ()
    if isinstance(value, int | float | str | bytes):
        yield value
    elif isinstance(value, tuple):
        parts = value
    elif isinstance(value, CodeType):
        steps = {(step.opname, step.argval) for step in dis.get_instructions(value) if step.opname.endswith("_GLOBAL")}
        read = sorted(name for _, name in steps if ("STORE_GLOBAL", name) not in steps)  # Not a user's counters.
        parts = value.co_code, value.co_names, value.co_consts, *map(vars(sys.modules["__main__"]).get, read)
    elif isinstance(value, type | FunctionType) and value.__module__ == "__main__" and value not in seen:
        seen.add(value)
        if isinstance(value, type):
            parts = value.__bases__, *(member for name, member in vars(value).items() if name != "__firstlineno__")
        else:
            parts = value.__code__, value.__defaults__, *(value.__kwdefaults__ or {}).values()
    for part in parts:
        yield from _outline(part, seen)
