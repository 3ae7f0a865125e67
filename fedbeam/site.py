"""What stays fixed from scene to scene: base station, arrays, street, walls and the LIDAR grid.

Lengths are metres in world coordinates. Angles are radians anticlockwise from +x, or degrees where the name says so.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from fedbeam.errors import InputError


class Description(BaseModel):
    """An immutable record that users may write as TOML, so a misspelt key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class VoxelGrid(Description):
    """Voxel (i, j, k) is centred on origin + (i, j, k) · cell."""

    origin: tuple[float, float, float]
    cell: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    shape: tuple[PositiveInt, PositiveInt, PositiveInt]

    def voxel_of(self, points: ArrayLike) -> NDArray[np.intp]:
        """Points (..., 3) → nearest voxels (..., 3). Whatever lies outside piles into the border, as in Raymobtime."""
        nearest = np.rint((np.asarray(points) - self.origin) / self.cell)
        return np.clip(nearest, 0, np.subtract(self.shape, 1)).astype(np.intp)


class Street(Description):
    """A straight street. Traffic right of its centre line drives along `bearing_degrees`, the rest against it."""

    centre: tuple[float, float]
    bearing_degrees: float

    def coordinates(self, position: NDArray) -> tuple[NDArray, NDArray]:
        """Positions (..., 2 or 3) → metres along the street from its centre, and metres right of its centre line."""
        bearing = np.radians(self.bearing_degrees)
        x, y = position[..., 0] - self.centre[0], position[..., 1] - self.centre[1]
        return x * np.cos(bearing) + y * np.sin(bearing), x * np.sin(bearing) - y * np.cos(bearing)

    def heading(self, position: NDArray) -> NDArray:
        """The direction of travel of vehicles at `position` (..., 2 or 3)."""
        _, right = self.coordinates(position)
        return np.radians(self.bearing_degrees) + np.where(right > 0, 0.0, np.pi)


class Wall(Description):
    """A vertical face that stands on the ground."""

    start: tuple[float, float]
    end: tuple[float, float]
    height: PositiveFloat


class Arrays(Description):
    """Half-wavelength linear arrays, each with a DFT codebook of as many beams as it has elements."""

    tx: PositiveInt = 32
    rx: PositiveInt = 8
    tx_axis_degrees: float = 0.0
    rx_mirrored: bool = Field(
        default=True, description="The Rx axis is 180° − heading, as in Raymobtime, not the heading"
    )

    @property
    def beams(self) -> int:
        return self.tx * self.rx


class Site(Description):
    base_station: tuple[float, float, float]
    grid: VoxelGrid
    street: Street
    arrays: Arrays = Arrays()
    walls: tuple[Wall, ...] = ()

    def check_compatible(self, other: "Site", name: str, other_name: str) -> None:
        """One network serves two sites only if they have the same grid and codebooks. The names are for the message."""
        for part, ours, theirs in (("LIDAR grid", self.grid, other.grid), ("codebook", self.arrays, other.arrays)):
            if ours != theirs:
                raise InputError(f"{name} has another {part} ({ours}) than {other_name} ({theirs})")


ROSSLYN = Site(
    base_station=(746.0, 560.0, 4.0),
    grid=VoxelGrid(origin=(744.0, 429.0, 0.0), cell=(1.15, 1.25, 1.0), shape=(20, 200, 10)),
    street=Street(centre=(755.0, 560.0), bearing_degrees=94.03),
    walls=(
        Wall(start=(751.5, 458.0), end=(745.6, 543.7), height=12),
        Wall(start=(739.9, 543.9), end=(738.4, 564.7), height=18),
        Wall(start=(738.7, 577.3), end=(734.4, 635.3), height=44),
        Wall(start=(777.9, 449.2), end=(768.7, 602.7), height=9),
        Wall(start=(770.8, 616.4), end=(765.7, 658.8), height=11),
        Wall(start=(710.1, 692.7), end=(757.0, 690.5), height=23),
        Wall(start=(761.1, 694.7), end=(765.0, 690.3), height=67),
        Wall(start=(765.0, 690.3), end=(772.9, 689.8), height=67),
    ),
)
"""The street of Raymobtime's s008, s009 and s010."""
