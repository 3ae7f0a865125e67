"""A physical twin of Raymobtime's street: traffic, radio paths and LIDAR scans, so that fedbeam needs no download."""

import hashlib
from dataclasses import replace

from fedbeam.caching import code_fingerprint
from fedbeam.data.samples import Samples, Splits
from fedbeam.errors import InputError
from fedbeam.twin.scenario import Scenario, load_scenario

__all__ = ["Scenario", "cache_key", "generate", "load_scenario", "splits"]

_SOURCES = ("twin/*.py", "beams.py", "site.py", "seeding.py", "data/lidar.py")
"""The code on which generated rows depend."""


def generate(scenario: Scenario, rows: int | None = None, seed: int | None = None) -> Samples:
    """Simulate rows, by default as many as the scenario says. Fewer rows are the first of more, on any cores."""
    rows, seed = scenario.rows if rows is None else rows, scenario.seed if seed is None else seed
    if rows < 1:
        raise InputError(f"cannot generate {rows} rows; ask for at least 1")
    if seed < 0:
        raise InputError(f"the twin's seed must be 0 or more, not {seed}")
    return _simulate(scenario, rows, seed, "train")


def splits(spec: str) -> Splits:
    """The rows of `twin`, `twin:NAME` or `twin:FILE.toml`. Test scenes are drawn apart from all training scenes."""
    training, testing = _scenarios(spec)
    train, test = generate(training), _simulate(testing, testing.test_rows, testing.seed, "test")
    first_free = train.require("scene", "the twin")[-1] + 1
    return Splits(train, replace(test, scene=test.require("scene", "the twin") + first_free))


def cache_key(spec: str) -> str:
    """A hash of all that `splits(spec)` depends on: its scenarios and the twin's code."""
    scenarios = "".join(scenario.model_dump_json() for scenario in _scenarios(spec))
    return hashlib.sha256((scenarios + code_fingerprint(*_SOURCES)).encode()).hexdigest()[:16]


def _scenarios(spec: str) -> tuple[Scenario, Scenario]:
    """The scenarios of the training and the test rows."""
    if spec == "twin":
        s009 = load_scenario("s009")
        return load_scenario("s008"), s009.model_copy(update={"test_rows": s009.rows})
    scenario = load_scenario(spec.removeprefix("twin:"))
    return scenario, scenario


def _simulate(scenario: Scenario, rows: int, seed: int, part: str) -> Samples:
    from fedbeam.twin.simulation import simulate  # Numba is slow to import

    return simulate(scenario, rows, seed, part)
