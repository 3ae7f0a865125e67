"""What the twin simulates, as users write it in TOML. `s008.toml`, beside this file, explains every key."""

import math
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    ValidationError,
    model_validator,
)

from fedbeam.data.lidar import MAX_LEVELS
from fedbeam.errors import InputError, explain
from fedbeam.files import read_toml
from fedbeam.site import ROSSLYN, Description, Site, Wall

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
MAX_VEHICLES = 2000
"""In one scene. The time to trace a scene grows faster than the square of this number."""

Probability = Annotated[float, Field(ge=0, le=1)]
Elevation = Annotated[float, Field(gt=-90, lt=90)]
Permittivity = Annotated[float, Field(gt=1)]
Rows = Annotated[int, Field(ge=1)]
Interval = tuple[float, float]
Value = TypeVar("Value")
Profile = Annotated[
    tuple[Value, ...],
    Field(min_length=1),
    BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
]
"""Values spread evenly from a lane's start to its end. One number holds for the whole lane."""


class Vehicle(Description):
    share: NonNegativeFloat
    length: Annotated[float, Field(ge=0.5)]
    width: PositiveFloat
    height: PositiveFloat
    cabin: Annotated[float, Field(gt=0, le=1)] = 1.0


class Lane(Description):
    path: Annotated[tuple[tuple[float, float], ...], Field(min_length=2)]
    gap: Profile[PositiveFloat]
    min_gap: NonNegativeFloat = 2.5
    receivers: Profile[Probability]

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if any(here == there for here, there in pairwise(self.path)):
            raise ValueError("the path repeats a point")
        if min(self.gap) < self.min_gap:
            raise ValueError(f"a mean gap of {min(self.gap)} is less than min_gap, {self.min_gap}")
        return self


class Receivers(Description):
    x: Interval
    y: Interval
    mast: NonNegativeFloat
    los_stretch: Interval | None = None


class Radio(Description):
    carrier_ghz: PositiveFloat
    bounces: Annotated[int, Field(ge=0, le=4)]
    rays: Annotated[int, Field(ge=1, le=250)]
    wall_permittivity: Permittivity
    ground_permittivity: Permittivity
    wall_loss_db: NonNegativeFloat
    vehicle_loss_db: NonNegativeFloat


class Lidar(Description):
    above_roof: NonNegativeFloat
    range: PositiveFloat
    azimuths: Annotated[int, Field(ge=1, le=36_000)]
    lasers: Annotated[int, Field(ge=1, le=1024)]
    elevation_degrees: tuple[Elevation, Elevation]


class Scenario(Description):
    name: str
    rows: Rows
    test_rows: Rows
    seed: NonNegativeInt
    site: Site
    scenery: tuple[Wall, ...] = ()
    vehicles: dict[str, Vehicle]
    lanes: Annotated[tuple[Lane, ...], Field(min_length=1)]
    receivers: Receivers
    radio: Radio
    lidar: Lidar

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if not any(vehicle.share for vehicle in self.vehicles.values()):
            raise ValueError("no vehicle has a share above 0")
        shortest = min(vehicle.length for vehicle in self.vehicles.values())
        room = sum(math.dist(*leg) / (shortest + min(lane.gap)) for lane in self.lanes for leg in pairwise(lane.path))
        if room > MAX_VEHICLES:
            raise ValueError(
                f"the lanes hold up to {room:,.0f} vehicles at once; at most {MAX_VEHICLES:,} are supported"
            )
        if self.site.base_station[2] <= 0:
            raise ValueError("site.base_station must be above the ground")
        if self.site.grid.shape[2] > MAX_LEVELS:
            raise ValueError(f"site.grid.shape may have at most {MAX_LEVELS} height levels")
        intervals = {f"receivers.{key}": getattr(self.receivers, key) for key in ("x", "y", "los_stretch")}
        for key, interval in (intervals | {"lidar.elevation_degrees": self.lidar.elevation_degrees}).items():
            if interval and interval[0] > interval[1]:
                raise ValueError(f"{key} must give its lower end first")
        return self


def load_scenario(name_or_path: str | Path) -> Scenario:
    """A built-in scenario by name, or a TOML file. Its `extends` key names another whose keys it overrides."""
    path = _locate(str(name_or_path), Path())
    try:
        return Scenario.model_validate({"name": path.stem} | _read(path, ()))
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)}") from error


def _locate(name: str, folder: Path) -> Path:
    path = BUILT_IN.get(name) or folder / Path(name).expanduser()
    if path.suffix.lower() != ".toml" and not path.is_file():
        raise InputError(f"unknown twin scenario {name!r}; give one of {', '.join(BUILT_IN)} or a .toml file")
    return path


def _read(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in children:
        raise InputError(f"{path} extends itself")
    own = read_toml(path)
    if "extends" not in own:
        return _merge({"site": ROSSLYN.model_dump()}, own)
    parent = _read(_locate(str(own.pop("extends")), path.parent), (*children, path.resolve()))
    parent.pop("name", None)
    return _merge(parent, own)


def _merge(base: Any, override: Any) -> Any:
    """Tables merge key by key; anything else, lists included, is replaced whole."""
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: _merge(base.get(key), value) for key, value in override.items()}
    return override
