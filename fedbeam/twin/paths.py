"""Radio paths by the image method: direct, off walls and vehicles' sides, and each of these off the ground too.

All reflectors but the ground are vertical, so paths are found in the ground plane and then unfolded to get heights.
A path that meets a box is not dropped; it pays the knife-edge loss of the easiest way over or around the box.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fedbeam.twin.scenario import Radio
from fedbeam.twin.solids import corner, crossing

SPEED_OF_LIGHT = 299_792_458.0
TOUCH = 1e-6
"""Metres. A ray that goes no deeper than this into a box only touches it."""


class Rays(NamedTuple):
    """The strongest rays to each antenna, in no order. Angles are azimuths pointing away from either end."""

    amplitude: NDArray[np.float64]
    """(N, rays) field gain; zero for absent rays."""
    departure: NDArray[np.float64]
    arrival: NDArray[np.float64]
    direct_clear: NDArray[np.bool_]
    """(N,) whether the direct path meets no box."""


class Image(NamedTuple):
    """The base station as mirrored in a chain of faces. It shines through the part of the last face from `a` to `b`."""

    source: complex
    a: complex
    b: complex
    box: int
    parent: int
    bounces: int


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


@njit(cache=True, nogil=True)
def _trace(
    rays: Rays, materials: Materials, solids: NDArray, mast: tuple[float, float, float], antennas: NDArray, bounces: int
) -> None:
    images = _images(solids, complex(mast[0], mast[1]), bounces)
    route, mirrors = np.empty(bounces + 2, np.complex128), np.empty(bounces + 2, np.int64)
    for row in range(len(antennas)):
        end, end_height = complex(antennas[row, 0], antennas[row, 1]), antennas[row, 2]
        for last in images:
            if last.bounces and not _shines_on(last, end):
                continue
            legs, image = last.bounces + 1, last
            route[legs] = end
            for turn in range(last.bounces, 0, -1):
                back, face = image.source - route[turn + 1], image.b - image.a
                route[turn] = route[turn + 1] + back * (_cross(face, image.a - route[turn + 1]) / _cross(face, back))
                mirrors[turn], image = image.box, images[image.parent]
            route[0] = image.source

            length = max(abs(end - last.source), TOUCH)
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


@njit(cache=True, nogil=True)
def _cross(u: complex, v: complex) -> float:
    """Positive if v points to the left of u."""
    return u.real * v.imag - u.imag * v.real


@njit(cache=True, nogil=True)
def _shines_on(image: Image, point: complex) -> bool:
    return (
        _cross(image.a - image.source, point - image.source) >= 0
        and _cross(image.b - image.source, point - image.source) <= 0
        and _cross(image.b - image.a, point - image.a) < -TOUCH
    )


@njit(cache=True, nogil=True)
def _keep_left(a: complex, b: complex, start: complex, direction: complex) -> tuple[complex, complex]:
    """The part of the segment from a to b that lies left of a line. It has no length if there is none."""
    at_a, at_b = _cross(direction, a - start), _cross(direction, b - start)
    if at_a >= 0 and at_b >= 0:
        return a, b
    if at_a < 0 and at_b < 0:
        return a, a
    cut = a + (b - a) * (at_a / (at_a - at_b))
    return (cut, b) if at_a < 0 else (a, cut)


@njit(cache=True, nogil=True)
def _images(solids: NDArray, base_station: complex, bounces: int) -> list[Image]:
    """The base station, then its images. Each face is cut to what the previous image lights, which keeps them few."""
    images, parent = [Image(base_station, 0j, 0j, -1, -1, 0)], 0
    while parent < len(images) and images[parent].bounces < bounces:
        lamp = images[parent]
        for index, box in enumerate(solids):
            if index == lamp.box or (lamp.bounces and _out_of_beam(lamp, box)):
                continue
            for side in range(4):
                a, b = corner(box, side), corner(box, side + 1)
                face = b - a
                if _cross(face, lamp.source - a) >= 0:
                    continue
                if lamp.bounces:
                    a, b = _keep_left(a, b, lamp.source, lamp.a - lamp.source)
                    a, b = _keep_left(a, b, lamp.source, lamp.source - lamp.b)
                    a, b = _keep_left(a, b, lamp.b, lamp.a - lamp.b)
                if a != b:
                    source = a + (lamp.source - a).conjugate() * face / face.conjugate()
                    images.append(Image(source, a, b, index, parent, lamp.bounces + 1))
        parent += 1
    return images


@njit(cache=True, nogil=True)
def _out_of_beam(image: Image, box: np.void) -> bool:
    """A quick test: whether a circle around the box lies wholly to one side of the image's beam."""
    right, left, centre = image.a - image.source, image.b - image.source, box["centre"] - image.source
    radius_squared = box["half_length"] ** 2 + box["half_width"] ** 2
    for outside, edge in ((_cross(centre, right), right), (_cross(left, centre), left)):
        if outside > 0 and outside**2 > radius_squared * (edge.real**2 + edge.imag**2):
            return True
    return False


@njit(cache=True, nogil=True)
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
        gain *= _fresnel(-rise / distance, permittivity, permittivity)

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
                incidence = abs(_cross(mirror["axis"], direction)) * length / distance
                gain *= materials.wall_gain * _fresnel(incidence, materials.wall_permittivity, 1.0)

        for box in solids:
            if abs(_cross(direction, box["centre"] - route[leg])) > box["half_length"] + box["half_width"]:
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


@njit(cache=True, nogil=True)
def _fresnel(cosine: float, permittivity: float, weight: float) -> float:
    """|Γ| at an angle from the normal. Antennas are vertical: `weight` is 1 for walls (TE), ε for the ground (TM)."""
    root = math.sqrt(permittivity - 1 + cosine**2)
    return abs(weight * cosine - root) / (weight * cosine + root)


@njit(cache=True, nogil=True)
def _obstruction(depth: float, at: float, length: float, wavelength: float) -> float:
    """ν = h·√(2/λ · (1/d₁ + 1/d₂)) of an edge that reaches `depth` across a path, `at` metres along it."""
    return depth * math.sqrt(2 / wavelength * (1 / max(at, wavelength) + 1 / max(length - at, wavelength)))


@njit(cache=True, nogil=True)
def _knife_edge(obstruction: float) -> float:
    """The field gain behind an edge, from the loss J(ν) = 6.9 + 20·log₁₀(√((ν − 0.1)² + 1) + ν − 0.1) dB."""
    return 10 ** (-6.9 / 20) / (math.hypot(obstruction - 0.1, 1) + obstruction - 0.1)
