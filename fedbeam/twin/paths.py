"""Radio paths by the image method: direct, off walls and vehicles' sides, and each of these off the ground too.

All reflectors but the ground are vertical, so paths are found in the ground plane and then unfolded to get heights.
A path that meets a box is not dropped; it pays the knife-edge loss of the easiest way over or around the box.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedbeam.twin.compiling import compiled
from fedbeam.twin.images import TOUCH, cross, mirror_images, unfold
from fedbeam.twin.scenario import Radio
from fedbeam.twin.solids import corner, crossing

SPEED_OF_LIGHT = 299_792_458.0


class Rays(NamedTuple):
    """The strongest rays to each antenna, in no order. Angles are azimuths pointing away from either end."""

    amplitude: NDArray[np.float64]
    """(N, rays) field gain; zero for absent rays."""
    departure: NDArray[np.float64]
    arrival: NDArray[np.float64]
    direct_clear: NDArray[np.bool_]
    """(N,) whether the direct path meets no box."""


class Materials(NamedTuple):
    wavelength: float
    wall_permittivity: float
    ground_permittivity: float
    wall_gain: float
    vehicle_gain: float


def trace(radio: Radio, solids: NDArray, base_station: tuple[float, float, float], antennas: NDArray) -> Rays:
    """The rays from the base station to `antennas` (N, 3) among `solids`."""
    materials = Materials(
        SPEED_OF_LIGHT / (radio.carrier_ghz * 1e9),
        radio.wall_permittivity,
        radio.ground_permittivity,
        10 ** (-radio.wall_loss_db / 20),
        10 ** (-radio.vehicle_loss_db / 20),
    )
    amplitude, departure, arrival = np.zeros((3, len(antennas), radio.rays))
    rays = Rays(amplitude, departure, arrival, np.zeros(len(antennas), bool))
    _trace(rays, materials, solids, base_station, antennas, radio.bounces)
    return rays


@compiled
def _trace(
    rays: Rays, materials: Materials, solids: NDArray, mast: tuple[float, float, float], antennas: NDArray, bounces: int
) -> None:
    images = mirror_images(solids, complex(mast[0], mast[1]), bounces)
    route, mirrors = np.empty(bounces + 2, np.complex128), np.empty(bounces + 2, np.int64)
    for row in range(len(antennas)):
        end, end_height = complex(antennas[row, 0], antennas[row, 1]), antennas[row, 2]
        for last in images:
            if not unfold(images, last, end, route, mirrors):
                continue
            legs, length = last.bounces + 1, max(abs(end - last.source), TOUCH)
            for sign in (1.0, -1.0):  # a bounce off the ground mirrors the antenna's height
                rise = sign * end_height - mast[2]
                gain, clear = _gain(materials, solids, route, mirrors, legs, mast[2], rise, length)
                if legs == 1 and sign > 0:
                    rays.direct_clear[row] = clear
                weakest = 0
                for ray in range(rays.amplitude.shape[1]):
                    if rays.amplitude[row, ray] < rays.amplitude[row, weakest]:
                        weakest = ray
                if gain > rays.amplitude[row, weakest]:
                    out, back = route[1] - route[0], last.source - end
                    rays.amplitude[row, weakest] = gain
                    rays.departure[row, weakest] = math.atan2(out.imag, out.real)
                    rays.arrival[row, weakest] = math.atan2(back.imag, back.real)


@compiled
def _gain(
    materials: Materials,
    solids: NDArray,
    route: NDArray,
    mirrors: NDArray,
    legs: int,
    start_height: float,
    rise: float,
    length: float,
) -> tuple[float, bool]:
    """The field gain λ/(4πd) · ∏|Γ| · ∏(knife edges) of a path, and whether it meets no box."""
    distance = math.hypot(length, rise)
    gain, clear, travelled = materials.wavelength / (4 * math.pi * distance), True, 0.0
    if start_height + rise < 0:
        permittivity = materials.ground_permittivity
        gain *= fresnel(-rise / distance, permittivity, permittivity)

    for leg in range(legs):
        span = max(abs(route[leg + 1] - route[leg]), TOUCH)
        direction = (route[leg + 1] - route[leg]) * (1 / span)
        if leg:
            mirror = solids[mirrors[leg]]
            if abs(start_height + rise * travelled / length) > mirror["height"]:
                return 0.0, False
            if mirror["half_width"]:
                gain *= materials.vehicle_gain
            else:
                incidence = abs(cross(mirror["axis"], direction)) * length / distance
                gain *= materials.wall_gain * fresnel(incidence, materials.wall_permittivity, 1.0)

        for box in solids:
            if abs(cross(direction, box["centre"] - route[leg])) > box["half_length"] + box["half_width"]:
                continue
            enter, leave = crossing(box, route[leg], direction)
            if not (enter <= leave and leave > TOUCH and enter < span - TOUCH):
                continue
            over = 0.0
            for edge in (travelled + max(enter, 0.0), travelled + min(leave, span)):
                depth = box["height"] - abs(start_height + rise * edge / length)
                if depth > TOUCH:
                    over = max(over, _obstruction(depth, edge, length, materials.wavelength))
            if over:
                left = right = 0.0
                for index in range(4):
                    local = (corner(box, index) - route[leg]) * direction.conjugate()
                    around = _obstruction(local.imag, travelled + local.real, length, materials.wavelength)
                    left, right = max(left, around), max(right, -around)
                gain, clear = gain * _knife_edge(min(over, left, right)), False
        travelled += span
    return gain, clear


@compiled
def fresnel(cosine: float, permittivity: float, weight: float) -> float:
    """|Γ| at an angle from the normal. Antennas are vertical: `weight` is 1 for walls (TE), ε for the ground (TM)."""
    root = math.sqrt(permittivity - 1 + cosine**2)
    return abs(weight * cosine - root) / (weight * cosine + root)


@compiled
def _obstruction(depth: float, at: float, length: float, wavelength: float) -> float:
    """ν = h·√(2/λ · (1/d₁ + 1/d₂)) of an edge that reaches `depth` across a path, `at` metres along it."""
    return depth * math.sqrt(2 / wavelength * (1 / max(at, wavelength) + 1 / max(length - at, wavelength)))


@compiled
def _knife_edge(obstruction: float) -> float:
    """The field gain behind an edge, from the loss J(ν) = 6.9 + 20·log₁₀(√((ν − 0.1)² + 1) + ν − 0.1) dB."""
    return 10 ** (-6.9 / 20) / (math.hypot(obstruction - 0.1, 1) + obstruction - 0.1)
