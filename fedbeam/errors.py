"""The two ways in which fedbeam fails on purpose. Commands print the message, with no traceback."""

from importlib.util import find_spec

from pydantic import ValidationError


class InputError(ValueError):
    """A file, option or array is unusable. The message names the cause; commands exit 2."""


class RunError(RuntimeError):
    """Work that began on good input could not finish. Commands exit 1."""


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InputError(f'{purpose} needs the {extra} extra: in fedbeam\'s folder, run pip install ".[{extra}]"')


def explain(error: ValidationError) -> str:
    """Pydantic's findings on one line, each under the dotted key that the user wrote."""
    findings = []
    for finding in error.errors():
        key = ".".join(map(str, finding["loc"]))
        reason = finding["msg"].removeprefix("Value error, ")
        if finding["type"] == "extra_forbidden":
            findings.append(f"unknown key {key}")
        elif isinstance(finding["input"], dict):
            findings.append(f"{key}: {reason}" if key else reason)
        else:
            findings.append(f"{key} = {finding['input']!r}: {reason}")
    return "; ".join(findings)
