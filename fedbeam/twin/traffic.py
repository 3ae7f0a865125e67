"""Snapshots of traffic: in each lane, vehicles of random types follow one another at random gaps."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedbeam.twin.scenario import Lane, Scenario
from fedbeam.twin.solids import boxes

BONNET = 0.65
"""The height of a vehicle's bonnet and boot, as a share of its roof's."""


class Traffic(NamedTuple):
    """The V vehicles of one scene."""

    bodies: NDArray
    """(V,) boxes, as radio waves meet them."""
    cabin: NDArray[np.float64]
    """(V,) the share of the length that has the full height."""
    position: NDArray[np.float64]
    """(V, 3) the middle of the roof."""
    receives: NDArray[np.bool_]

    def outlines(self) -> tuple[NDArray, NDArray]:
        """The finer boxes that a LIDAR sees (cabins, bonnets, boots), and the vehicle that each belongs to."""
        cabins, stepped = self.bodies.copy(), np.flatnonzero(self.cabin < 1)
        cabins["half_length"] *= self.cabin
        owner = np.tile(stepped, 2)
        ends = self.bodies[owner]
        ends["centre"] += (
            np.repeat([1, -1], len(stepped)) * ends["axis"] * ends["half_length"] * (1 + self.cabin[owner]) / 2
        )
        ends["half_length"] *= (1 - self.cabin[owner]) / 2
        ends["height"] *= BONNET
        return np.concatenate([cabins, ends]), np.concatenate([np.arange(len(cabins)), owner])


def draw_traffic(scenario: Scenario, scenes: int, rng: np.random.Generator) -> list[Traffic]:
    """Independent scenes."""
    kinds = scenario.vehicles.values()
    share, length, width, height, cabin = np.array([(v.share, v.length, v.width, v.height, v.cabin) for v in kinds]).T
    lanes = [_fill_lane(lane, share / share.sum(), length, scenes, rng) for lane in scenario.lanes]
    scene, kind, centre, axis, receives = (np.concatenate(field) for field in zip(*lanes, strict=True))

    position = np.stack([centre.real, centre.imag, height[kind]], axis=1)
    low, high = np.transpose([scenario.receivers.x, scenario.receivers.y])
    receives &= ((low <= position[:, :2]) & (position[:, :2] <= high)).all(axis=1)
    bodies = boxes(centre, axis, length[kind], width[kind], height[kind])
    members = (np.flatnonzero(scene == number) for number in range(scenes))
    return [Traffic(bodies[own], cabin[kind[own]], position[own], receives[own]) for own in members]


def _fill_lane(
    lane: Lane, share: NDArray, length: NDArray, scenes: int, rng: np.random.Generator
) -> tuple[NDArray, ...]:
    """Each vehicle's scene, kind, centre, direction, and whether it carries a receiver."""
    points = np.array([complex(*point) for point in lane.path])
    steps = np.diff(points)
    milestones = np.concatenate([[0], np.abs(steps).cumsum()])

    def profile(values: tuple[float, ...], along: NDArray) -> NDArray:
        return np.interp(along, np.linspace(0, milestones[-1], len(values)), values)

    # The queue begins well before the lane does, so that no place in the lane is favoured.
    front = -rng.uniform(2, 4, scenes) * (length.max() + lane.gap[0])
    kinds, middles = [], []
    while front.min() < milestones[-1]:
        kind = np.searchsorted(share.cumsum()[:-1], rng.random(scenes), side="right")
        front += lane.min_gap + rng.standard_exponential(scenes) * (profile(lane.gap, front) - lane.min_gap)
        front += length[kind]
        kinds.append(kind)
        middles.append(front - length[kind] / 2)
    along = np.array(middles)
    present = (along >= 0) & (along < milestones[-1])
    along = along[present]

    step = steps[np.searchsorted(milestones, along, side="right") - 1]
    centre, receives = np.interp(along, milestones, points), rng.random(len(along)) < profile(lane.receivers, along)
    return np.nonzero(present)[1], np.array(kinds)[present], centre, step / np.abs(step), receives
