"""The one type in which data travels through fedbeam."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedbeam.data import checks, labels
from fedbeam.data.lidar import columns_from_points, compact
from fedbeam.errors import InputError
from fedbeam.site import ROSSLYN, Site

ARRAY_FIELDS = ("position", "lidar", "best_beam", "gains", "soft_labels", "los", "scene")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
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
    """(N,) rows that saw the same traffic share a number."""
    site: Site = ROSSLYN
    origin: str = "arrays"
    """Where the rows came from, in words for reports."""
    synthetic: bool = False
    estimated: frozenset[str] = frozenset()
    """The fields that fedbeam estimated because the source lacks them."""
    notes: tuple[str, ...] = ()
    """How the source was read, such as its beam order and the evidence for it."""

    def __repr__(self) -> str:
        return f"<Samples: {len(self):,} rows of {self.origin}, with {', '.join(self.arrays())}>"

    @staticmethod
    def from_arrays(
        *,
        position: ArrayLike,
        voxels: ArrayLike | None = None,
        points: Iterable[ArrayLike] | None = None,
        gains: ArrayLike | None = None,
        best_beam: ArrayLike | None = None,
        los: ArrayLike | None = None,
        scene: ArrayLike | None = None,
        site: Site = ROSSLYN,
        beam_order: str = "auto",
        gain_scale: str = "magnitude",
        origin: str = "arrays",
    ) -> "Samples":
        """Rows from your own arrays, checked as files are.

        Args:
            position: (N, 3) world metres.
            voxels: (N, X, Y, Z) on the site's grid, 1 for an obstacle. Markers, −1 and −2, are optional.
            points: instead of voxels, N clouds (P, 3) in world metres. A generator is read one cloud at a time.
            gains: (N, beams), (N, Tx, Rx) or (N, Rx, Tx), in `gain_scale`: "magnitude", "power" or "db".
            best_beam: (N,) where there are no gains, or to overrule them.
            beam_order: "tx-major" or "rx-major", for labels from which the geometry cannot tell it.
        """
        samples = Samples(
            position=checks.numbers(position, "position").real.astype(np.float64),
            los=None if los is None else checks.flags(checks.numbers(los, "los"), "los"),
            scene=None if scene is None else np.unique(np.asarray(scene), return_inverse=True)[1],
            site=site,
            origin=origin,
        )
        checks.check(samples)
        if voxels is not None and points is not None:
            raise InputError("give either voxels or points, not both")
        if voxels is not None:
            codes = checks.numbers(voxels, "voxels")
            checks.same_rows({"position": samples.position, "voxels": codes})
            columns, marked = compact(site.grid, np.array_split(codes, 1 + len(codes) // 32), "voxels")
            checks.markers(samples, marked)
            samples = replace(samples, lidar=columns)
        if points is not None:
            samples = replace(samples, lidar=_columns_from_clouds(samples, points))
        if gains is not None:
            values = labels.real(checks.numbers(gains, "gains"))
            samples = labels.with_values(samples, {"gains": values}, beam_order, gain_scale)
        if best_beam is not None:
            samples = labels.with_best_beam(samples, {"best_beam": checks.numbers(best_beam, "best_beam")}, beam_order)
        return samples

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
        scene = np.arange(len(self)) if self.scene is None else self.scene
        _, first_row, number = np.unique(scene, return_index=True, return_inverse=True)
        begins = first_row[number]
        if (np.diff(begins) < 0).any():  # as in a shuffled file, where any cut would part some scene
            return self[np.argsort(begins, kind="stable")].split_tail(share)
        cuts = np.flatnonzero(np.diff(begins)) + 1
        if not len(cuts):
            raise InputError(f"{self.origin} has only one scene, so no rows can be held out")
        cut = cuts[np.abs(cuts - len(self) * (1 - share)).argmin()]
        return self[:cut], self[cut:]


def _columns_from_clouds(samples: Samples, points: Iterable[ArrayLike]) -> NDArray:
    clouds, scans = iter(points), []
    for row, (vehicle, given) in enumerate(zip(samples.position, clouds, strict=False)):
        cloud = checks.numbers(given, "points")
        if cloud.shape[1:] != (3,):
            raise InputError(f"points has shape {cloud.shape} in row {row:,}; expected (P, 3)")
        scans.append(columns_from_points(samples.site.grid, cloud, vehicle))
    checks.same_rows({"position": samples.position, "points": range(len(scans) + sum(1 for _ in clouds))})
    if not any(scan.any() for scan in scans):
        raise InputError("no cloud has points near its vehicle; points must be in world metres")
    return np.stack(scans)


@dataclass(frozen=True)
class Splits:
    """What a data source holds. `test` is None where the source sets no rows aside."""

    train: Samples
    test: Samples | None = None

    def named(self) -> dict[str, Samples]:
        return {"train": self.train} if self.test is None else {"train": self.train, "test": self.test}
