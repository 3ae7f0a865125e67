"""Candidate paths as a network's inputs, each scaled to about ±1."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fedbeam import beams
from fedbeam.data.samples import Samples
from fedbeam.models.candidates import STRIPS, candidates
from fedbeam.models.surroundings import Surroundings

PERIODS = (256, 128, 64, 32)
"""Metres, of the waves along the street with which a network can learn what the site's description leaves out."""
FEATURES = 17 + 5 + 2 * len(PERIODS) + 2 * STRIPS
ROWS_AT_ONCE = 1024


def path_inputs(samples: Samples, surroundings: Callable[[Samples], Surroundings]) -> tuple[NDArray, ...]:
    """Features (N, PATHS, FEATURES), fractional Tx and Rx beams (N, PATHS, 2), and absent paths (N, PATHS)."""
    parts = (samples[first : first + ROWS_AT_ONCE] for first in range(0, len(samples), ROWS_AT_ONCE))
    inputs = [_inputs(part, candidates(part, surroundings(part))) for part in parts]
    return tuple(np.concatenate(arrays) for arrays in zip(*inputs, strict=True))


def _inputs(samples: Samples, paths: NDArray) -> tuple[NDArray, ...]:
    street = samples.site.street
    heading = street.heading(samples.position)[:, None]
    tx, rx = beams.beam_coordinates(samples.site.arrays, paths["departure"], paths["arrival"], heading)
    pointing = np.stack([tx, rx], axis=-1, dtype=np.float32)
    columns = [*_route(paths, np.radians(street.bearing_degrees), pointing), *_vehicle(samples), *_blockers(paths)]
    features = np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=np.float16)
    return features, pointing, paths["promise"] == -np.inf


def _route(paths: NDArray, bearing: float, pointing: NDArray) -> list[NDArray]:
    """Each (N, PATHS). What concerns bounces is zero for a path that has none."""
    departure, arrival = ((paths[name] - bearing).astype(np.float32) for name in ("departure", "arrival"))
    return [
        paths["walls"] + paths["vehicles"] == 0,
        *(paths[name] for name in ("walls", "vehicles", "wall_first", "walls_crossed", "reflection")),
        2 * paths["spreading"],
        *(np.tanh(paths[name] / 1.5) - 1 for name in ("wall_margin", "vehicle_margin")),
        paths["headroom"].clip(-1, 2) - 2,
        paths["face_length"].clip(0, 20) / 10 - 2,
        *(2 * np.sin(departure), np.cos(departure), 2 * np.sin(arrival), np.cos(arrival)),
        *np.cos(2 * np.pi * pointing).transpose(2, 0, 1),  # 1 on a beam's axis, and −1 where two share the power
    ]


def _vehicle(samples: Samples) -> list[NDArray]:
    """Each (N, 1): its height, and where it is."""
    along, right = samples.site.street.coordinates(samples.position[:, None])
    x, y, z = (samples.position - samples.site.base_station).T[..., None]
    waves = [wave(2 * np.pi * along / period) / 2 for period in PERIODS for wave in (np.sin, np.cos)]
    return [samples.position[:, 2:] - 2.5, z > 0, along / 60, right / 5, np.log((1 + np.hypot(x, y)) / 40), *waves]


def _blockers(paths: NDArray) -> list[NDArray]:
    """Each (N, PATHS). A blocker is as bad to either hand, so the strips are turned to put the fuller hand last."""
    strips = np.stack([paths["columns"], 4 * paths["obstruction"]], dtype=np.float32)
    turned = (strips[0] * np.linspace(-1, 1, STRIPS, dtype=np.float32)).sum(axis=-1, keepdims=True) < 0
    return [
        strip for kind in np.log1p(np.where(turned, strips[..., ::-1], strips)) for strip in kind.transpose(2, 0, 1)
    ]
