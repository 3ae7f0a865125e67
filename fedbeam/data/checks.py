"""Guards against data that would still train, and give nonsense. Messages count rows from 0."""

from __future__ import annotations

from collections.abc import Mapping, Sized
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedbeam.data import beam_order
from fedbeam.data.lidar import column_type
from fedbeam.errors import InputError
from fedbeam.site import Site, VoxelGrid

if TYPE_CHECKING:
    from fedbeam.data.samples import Samples

SCENE_MARGIN = 25.0
"""Metres by which a vehicle may lie outside the LIDAR grid."""
ZERO_SHARE = 0.05
"""Measured gains are hardly ever exactly zero, so more zeros than this share were put there by a threshold."""
COINCIDENT_SHARE, COINCIDENT_RUN = 0.2, 8
"""Waiting vehicles share positions, but not in more of the test rows than this share, nor this many rows running."""


def check(samples: Samples) -> None:
    """Refuse rows whose fields don't fit each other or their site."""
    name, site = samples.origin, samples.site
    _layout(samples)
    _in_scene(site.grid, samples.position, name)
    if samples.lidar is not None and int(samples.lidar.max()) >> site.grid.shape[2]:
        raise InputError(f"the LIDAR of {name} has obstacles above the grid's {site.grid.shape[2]} levels")
    for field in ("gains", "soft_labels"):
        if (values := getattr(samples, field)) is not None:
            beam_values(values, f"{field} of {name}")
    if samples.gains is not None and are_targets(samples.gains):
        raise InputError(f"the gains of {name} are one-hot, thresholded or normalised; pass them as soft_labels")
    if samples.best_beam is not None:
        beam_numbers(samples.best_beam, site.arrays.beams, f"best_beam of {name}")
        # Labels need not follow the geometry here, since a user may have vouched for them. They must not contradict it.
        evidence = beam_order.weigh(site, samples.position, samples.best_beam)
        beam_order.settle(evidence, beam_order.TX_MAJOR, None, name)


def check_disjoint(train: Samples, test: Samples) -> None:
    """Refuse test rows that also occur in training: the same position, with the same scan or gains where known."""
    field = next((name for name in ("lidar", "gains") if name in train.arrays().keys() & test.arrays().keys()), None)
    places = [samples.position[:, :2].astype(np.float32, order="C").view(np.int64)[:, 0] for samples in (train, test)]
    shared = np.isin(places[1], places[0])
    if field:
        known, tested = getattr(train, field), getattr(test, field)
        seen = {(places[0][row], hash(known[row].tobytes())) for row in np.flatnonzero(np.isin(places[0], places[1]))}
        shared[shared] = [(places[1][row], hash(tested[row].tobytes())) in seen for row in np.flatnonzero(shared)]
    elif shared.mean() <= COINCIDENT_SHARE and np.convolve(shared, np.ones(COINCIDENT_RUN)).max() < COINCIDENT_RUN:
        return
    if shared.any():
        raise InputError(
            f"{shared.sum():,} of the {len(test):,} test rows of {test.origin} also occur among the training rows "
            f"of {train.origin}, first row {shared.argmax():,}"
        )


def same_rows(arrays: Mapping[str, Sized]) -> None:
    if len({len(array) for array in arrays.values()}) > 1:
        counts = ", ".join(f"{len(array):,} in {name}" for name, array in arrays.items())
        raise InputError(f"row counts differ: {counts}")


def markers(samples: Samples, marked: NDArray) -> None:
    """The voxels (N, 3) that scans mark as the vehicle must be those of the positions. Scans may mark none at all."""
    if (marked >= 0).any():
        # One voxel of slack, for positions that were rounded after the scan was made.
        apart = np.abs(marked - samples.site.grid.voxel_of(samples.position)).max(axis=1) > 1
        refuse(apart, f"the LIDAR of {samples.origin} marks the vehicle (−2) away from its position")


def beam_numbers(beam: NDArray, beams: int, name: str) -> None:
    if beam.ndim != 1:
        raise InputError(f"{name} has shape {beam.shape}; expected one beam number a row")
    refuse(~np.isin(beam, np.arange(beams)), f"{name} is not a whole number from 0 to {beams - 1}")


def numbers(values: ArrayLike, name: str) -> NDArray:
    """A caller's `values` as an array."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"the rows of {name} differ in shape") from None
    if array.dtype.kind not in "biufc" or not array.ndim:
        raise InputError(f"{name} must be an array of numbers, not {array.dtype} of shape {array.shape}")
    return array


def flags(values: NDArray, name: str) -> NDArray[np.bool_]:
    """Zeros and ones, (N,) or (N, 1), as booleans (N,)."""
    if values.shape[1:] not in ((), (1,)) or not np.isin(values, (0, 1)).all():
        raise InputError(f"{name} must hold one flag a row, 0 or 1")
    return values.ravel() == 1


def beam_values(values: NDArray, name: str) -> None:
    lowest, highest = values.min(axis=1), values.max(axis=1)
    refuse(np.isnan(highest) | np.isinf(highest), f"{name} has non-finite values")
    refuse(lowest < 0, f"{name} has negative values (for decibels, set the gain scale to db)")
    refuse(highest == 0, f"{name} is all zero")


def are_targets(values: NDArray) -> bool:
    """Whether values (N, beams) were thresholded or normalised for training, which no measured gains are."""
    with np.errstate(all="ignore"):
        norms = values.sum(axis=1), np.einsum("nb,nb->n", values, values), values.max(axis=1)
    thresholded = int(np.count_nonzero(values)) < values.size * (1 - ZERO_SHARE)
    return thresholded or any(np.allclose(norm, 1, atol=1e-4) for norm in norms)


def row_formats(site: Site) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    """The shape and type of one row of each field of Samples."""
    return {
        "position": ((3,), np.dtype(np.float64)),
        "lidar": (site.grid.shape[:2], column_type(site.grid.shape[2])),
        "best_beam": ((), np.dtype(np.int64)),
        "gains": ((site.arrays.beams,), np.dtype(np.float32)),
        "soft_labels": ((site.arrays.beams,), np.dtype(np.float32)),
        "los": ((), np.dtype(np.bool_)),
        "scene": ((), np.dtype(np.int64)),
    }


def _layout(samples: Samples) -> None:
    expected = row_formats(samples.site)
    for field, array in samples.arrays().items():
        shape, dtype = expected[field]
        if not isinstance(array, np.ndarray) or not array.ndim or array.shape[1:] != shape or array.dtype != dtype:
            raise InputError(
                f"{field} of {samples.origin} must be a {dtype} array with rows of shape {shape}, "
                f"not {getattr(array, 'dtype', type(array).__name__)} of shape {np.shape(array)}"
            )
    same_rows({f"{field} of {samples.origin}": array for field, array in samples.arrays().items()})
    if not len(samples):
        raise InputError(f"{samples.origin} has no rows")


def _in_scene(grid: VoxelGrid, position: NDArray, name: str) -> None:
    refuse(~np.isfinite(position).all(axis=1), f"{name} has non-finite positions")
    low = np.array(grid.origin)
    high = low + np.multiply(grid.shape, grid.cell)
    outside = ((position < low - SCENE_MARGIN) | (position > high + SCENE_MARGIN)).any(axis=1)
    example = ", ".join(f"{value:g}" for value in position[outside.argmax()])
    scene = ", ".join(f"{axis} {start:g} to {end:g}" for axis, start, end in zip("xyz", low, high, strict=True))
    refuse(outside, f"{name} has positions such as ({example}), in other units or outside the scene ({scene} m),")


def refuse(bad: NDArray, fault: str) -> None:
    """Report `fault` if any row is `bad`."""
    if bad.any():
        raise InputError(f"{fault} in {bad.sum():,} of {len(bad):,} rows, first row {bad.argmax():,}")
