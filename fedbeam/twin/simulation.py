"""From a scenario to Samples: draw traffic, trace the rays to each receiver, and scan its surroundings."""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count

import numpy as np
from numpy.typing import NDArray

from fedbeam import beams
from fedbeam.cores import available_cores, available_memory
from fedbeam.data.checks import row_formats
from fedbeam.data.samples import Samples
from fedbeam.errors import InputError
from fedbeam.seeding import stream
from fedbeam.twin.paths import trace
from fedbeam.twin.scan import scan
from fedbeam.twin.scenario import Scenario
from fedbeam.twin.solids import wall_boxes
from fedbeam.twin.traffic import Traffic, draw_traffic

BATCH = 32
"""Scenes that share a random stream and a thread."""
PATIENCE = 100
"""Batches in a row without a receiver, after which a scenario is taken to have none."""


def simulate(scenario: Scenario, rows: int, seed: int, part: str) -> Samples:
    """The first `rows` rows of the endless sequence of scenes that `seed` and `part` name."""
    arrays = _allocate(scenario, rows)

    def fill(first_row: int, first_scene: int, batch: list[Traffic], rng: np.random.Generator) -> None:
        for number, traffic in enumerate(batch, first_scene):
            if traffic.receives.any() and first_row < rows:
                seen = observe(scenario, traffic, rng)
                own = slice(first_row, first_row := first_row + len(seen["position"]))
                arrays["scene"][own] = number
                for name, values in seen.items():
                    arrays[name][own] = values[: rows - own.start]

    cores = available_cores()
    with ThreadPoolExecutor(cores) as pool:
        pending: deque[Future] = deque()
        for job in _batches(scenario, rows, seed, part):
            pending.append(pool.submit(fill, *job))
            if len(pending) > 2 * cores:  # few enough that Ctrl-C is prompt and memory stays flat
                pending.popleft().result()
        for future in pending:
            future.result()
    return Samples(
        **arrays,  # type: ignore[arg-type]
        best_beam=arrays["gains"].argmax(axis=1),
        site=scenario.site,
        origin=f"twin of {scenario.name}",
        synthetic=True,
    )


def observe(scenario: Scenario, traffic: Traffic, rng: np.random.Generator) -> dict[str, NDArray]:
    """The position, LIDAR columns, gains and LOS flag of each receiver in one scene."""
    site, receivers = scenario.site, np.flatnonzero(traffic.receives)
    walls, position = wall_boxes(site.walls + scenario.scenery), traffic.position[receivers]

    antennas = np.add(position, (0, 0, scenario.receivers.mast))
    rays = trace(scenario.radio, np.concatenate([walls, traffic.bodies]), site.base_station, antennas)
    heading = np.angle(traffic.bodies["axis"][receivers, None])
    tx, rx = beams.beam_coordinates(site.arrays, rays.departure, rays.arrival, heading)
    phase = np.exp(2j * np.pi * rng.random(tx.shape))  # Raymobtime draws the phases too

    los = rays.direct_clear
    if stretch := scenario.receivers.los_stretch:
        along, _ = site.street.coordinates(position)
        los = los & (stretch[0] <= along) & (along <= stretch[1])

    outlines, owner = traffic.outlines()
    return {
        "position": position,
        "gains": beams.channel_gains(site.arrays, rays.amplitude * phase, tx, rx),
        "los": los,
        "lidar": np.stack(
            [
                scan(scenario.lidar, site.grid, np.concatenate([walls, outlines[owner != own]]), traffic.position[own])
                for own in receivers
            ]
        ),
    }


def _batches(
    scenario: Scenario, rows: int, seed: int, part: str
) -> Iterator[tuple[int, int, list[Traffic], np.random.Generator]]:
    """Each batch's first row, first scene number, traffic and random stream, until there are `rows` receivers."""
    first_row = barren = 0
    for number in count():
        rng = stream(seed, f"twin {part}", number)
        batch = draw_traffic(scenario, BATCH, rng)
        yield first_row, number * BATCH, batch, rng
        found = sum(int(traffic.receives.sum()) for traffic in batch)
        first_row, barren = first_row + found, 0 if found else barren + 1
        if first_row >= rows:
            return
        if barren == PATIENCE:
            raise InputError(
                f"scenario {scenario.name} had no receiver in {PATIENCE * BATCH} scenes; "
                "check that its lanes have receivers and pass through receivers.x and receivers.y"
            )


def _allocate(scenario: Scenario, rows: int) -> dict[str, NDArray]:
    formats = row_formats(scenario.site)
    fields = {name: formats[name] for name in ("position", "lidar", "gains", "los", "scene")}
    needed = rows * sum(math.prod(shape) * dtype.itemsize for shape, dtype in fields.values())
    if needed > available_memory():
        raise InputError(
            f"{rows:,} rows of scenario {scenario.name} need {needed / 1e9:,.1f} GB, "
            f"and this machine has {available_memory() / 1e9:.1f} GB"
        )
    return {name: np.empty((rows, *shape), dtype) for name, (shape, dtype) in fields.items()}
