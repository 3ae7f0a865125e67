"""The one type in which data travels through fedbeam."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedbeam.errors import InputError
from fedbeam.site import ROSSLYN, Site

ARRAY_FIELDS = ("position", "lidar", "best_beam", "gains", "soft_labels", "los", "scene")


@dataclass(frozen=True, eq=False, kw_only=True)
class Samples:
    """N rows, each one vehicle at one moment. A field that the source doesn't give is None."""

    position: NDArray[np.float64]
    """(N, 3) the antenna, in world metres."""
    lidar: NDArray[np.unsignedinteger] | None = None
    """(N, X, Y) columns; see `fedbeam.data.lidar`."""
    best_beam: NDArray[np.int64] | None = None
    """(N,) numbered tx · (Rx beams) + rx."""
    gains: NDArray[np.float32] | None = None
    """(N, beams) the channel's magnitude under each beam pair."""
    soft_labels: NDArray[np.float32] | None = None
    """(N, beams) thresholded, normalised magnitudes: good as training targets, but no measure of throughput."""
    los: NDArray[np.bool_] | None = None
    """(N,) whether the vehicle has a line of sight to the base station."""
    scene: NDArray[np.int64] | None = None
    """(N,) rows that saw the same traffic share a number, and are neighbours."""
    site: Site = ROSSLYN
    origin: str = "arrays"
    """Where the rows came from, in words for reports."""
    synthetic: bool = False
    estimated: frozenset[str] = frozenset()
    """The fields that fedbeam estimated because the source lacks them."""
    notes: tuple[str, ...] = ()
    """How the source was read, such as its beam order and the evidence for it."""

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, rows: slice | NDArray) -> Self:
        return replace(self, **{name: array[rows] for name, array in self.arrays().items()})  # type: ignore[arg-type]

    def arrays(self) -> dict[str, NDArray]:
        """The known per-row fields, by name."""
        return {name: array for name in ARRAY_FIELDS if (array := getattr(self, name)) is not None}

    def require(self, field: str, purpose: str) -> NDArray:
        """A field without which `purpose` is impossible."""
        if (array := getattr(self, field)) is None:
            raise InputError(f"{purpose} needs {field.replace('_', ' ')} data, and {self.origin} has none")
        return array

    def fingerprint(self) -> str:
        """A hash of everything that results can depend on."""
        digest = hashlib.sha256(self.site.model_dump_json().encode())
        for name, array in self.arrays().items():
            digest.update(f"{name}{array.dtype}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def split_tail(self, share: float) -> tuple[Self, Self]:
        """The first rows, and the last `share` of them in one block. Neighbours share traffic, so scenes stay whole."""
        cuts = np.arange(1, len(self)) if self.scene is None else np.flatnonzero(np.diff(self.scene)) + 1
        if not len(cuts):
            raise InputError(f"{self.origin} has only one scene, so no rows can be held out")
        cut = cuts[np.abs(cuts - len(self) * (1 - share)).argmin()]
        return self[:cut], self[cut:]


def concatenate(parts: Sequence[Samples]) -> Samples:
    """The rows of `parts`, in order, with the fields that all of them know and the first one's description."""
    arrays = [part.arrays() for part in parts]
    joined = {
        name: np.concatenate([known[name] for known in arrays]) if all(name in known for known in arrays) else None
        for name in ARRAY_FIELDS
    }
    estimated = frozenset().union(*(part.estimated for part in parts))
    return replace(parts[0], estimated=estimated, **joined)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Splits:
    """What a data source holds. `test` is None where the source sets no rows aside."""

    train: Samples
    test: Samples | None = None

    def named(self) -> dict[str, Samples]:
        return {"train": self.train} if self.test is None else {"train": self.train, "test": self.test}
