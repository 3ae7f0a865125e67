"""The command-line flags that `sim.run` and `sim.sweep` share."""

import tomllib
from argparse import ArgumentParser, Namespace
from typing import Any

from fedbeam.errors import InputError
from sim.config import FIELDS
from sim.defaults import Settings
from sim.settings import FLAGS, OPTIONS, choices, flatten, presets


def add_settings(parser: ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", help=f"a TOML file, a run folder or a preset: {', '.join(presets())}")
    parser.add_argument("--out", metavar="DIR", help="a new or empty folder for the results (default: under runs/)")
    parser.add_argument(
        "--set", nargs="+", action="extend", default=[], metavar="SECTION.KEY=VALUE", help="any setting"
    )
    groups = {section: parser.add_argument_group(section) for section in dict.fromkeys(map(_section, FLAGS.values()))}
    for flag, key in FLAGS.items():
        field = FIELDS[key]
        default = "" if field.default in (None, 0.0) and flag != "seed" else f" (default: {field.default})"
        metavar = "|".join(choices(key)) or flag.rpartition("_")[2].upper()
        groups[_section(key)].add_argument(
            f"--{flag.replace('_', '-')}", metavar=metavar, help=f"{field.description}{default}"
        )


def given_settings(arguments: Namespace) -> Settings:
    """The settings on a command line. Their values are still text, except for the options of a user's strategy."""
    flags = {key: text for flag, key in FLAGS.items() if (text := getattr(arguments, flag)) is not None}
    return assigned_settings(arguments.set) | flags


def assigned_settings(assignments: list[str]) -> Settings:
    settings: Settings = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            hint = "; a preset or file goes before --set" if key in presets() or key.endswith(".toml") else ""
            raise InputError(f"--set {assignment} must have the form section.key=value{hint}")
        settings |= flatten({key: _toml_value(text) if key.startswith(f"{OPTIONS}.") else text.strip()})
    return settings


def _section(key: str) -> str:
    return key.partition(".")[0]


def _toml_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
