"""The paths by which a beam may reach a vehicle, found with the twin's geometry among the faces that it knows of."""

import math

import numpy as np
from numpy.typing import NDArray

from fedbeam.data.samples import Samples
from fedbeam.models.surroundings import Surroundings
from fedbeam.twin.compiling import compiled
from fedbeam.twin.images import TOUCH, cross, mirror_images, unfold
from fedbeam.twin.paths import fresnel
from fedbeam.twin.solids import crossing, wall_boxes

PATHS, BOUNCES = 16, 2
OVERHANG = 1.5
"""Metres by which a path may miss a face and still be a candidate, since no face's ends are known exactly."""
STRIPS, STRIP_WIDTH = 6, 0.6
"""Columns count in strips that run beside a path, half of them to either hand."""
BLIND = 1.0
"""Metres around each antenna, and before each mirror, in which columns are taken for the mast or the mirror itself."""
TOP_ALLOWANCE = 0.25
"""Metres added to a column's top, which was rounded to a level."""
CONCRETE = 5.31

PATH = np.dtype(
    [
        ("promise", "f8"),  # a rough log gain, which only decides what is kept; −∞ where there is no path
        ("departure", "f8"),
        ("arrival", "f8"),
        ("spreading", "f8"),  # the log of the direct path's length over this one's
        ("reflection", "f8"),  # the log of the walls' Fresnel coefficients
        ("walls", "f8"),  # bounces
        ("vehicles", "f8"),
        ("wall_first", "f8"),
        ("wall_margin", "f8"),  # the least of the metres from a bounce to its face's end; negative if it misses
        ("vehicle_margin", "f8"),
        ("headroom", "f8"),  # likewise, to its face's top
        ("face_length", "f8"),  # of the shortest face
        ("walls_crossed", "f8"),
        ("columns", "f8", STRIPS),  # how many reach the path's height, from right to left
        ("obstruction", "f8", STRIPS),  # the greatest h·√(1/d₁ + 1/d₂) among them, as of a knife edge
    ]
)


def candidates(samples: Samples, around: Surroundings) -> NDArray:
    """(N, PATHS) records of PATH: each row's direct path, then its most promising others, in no order."""
    paths = np.zeros((len(samples), PATHS), PATH)
    paths["promise"] = -np.inf
    position = np.ascontiguousarray(samples.position)
    _search(paths, np.zeros(2, PATH), wall_boxes(samples.site.walls), around, samples.site.base_station, position)
    return paths


@compiled
def _search(
    paths: NDArray,
    scratch: NDArray,
    walls: NDArray,
    around: Surroundings,
    mast: tuple[float, float, float],
    antennas: NDArray,
) -> None:
    turns, mirrors = np.empty(BOUNCES + 2, np.complex128), np.empty(BOUNCES + 2, np.int64)
    for row in range(len(antennas)):
        faces = np.concatenate((walls, around.faces[around.first_face[row] : around.first_face[row + 1]]))
        for face in faces:
            face["half_length"] += OVERHANG
        own = slice(around.first_column[row], around.first_column[row + 1])
        images = mirror_images(faces, complex(mast[0], mast[1]), BOUNCES)
        end = complex(antennas[row, 0], antennas[row, 1])
        for last in images:
            if not unfold(images, last, end, turns, mirrors):
                continue
            scratch[0] = scratch[1]
            path, route, length = scratch[0], turns[: last.bounces + 2], max(abs(end - last.source), BLIND)
            out, back, slope = route[1] - route[0], last.source - end, (antennas[row, 2] - mast[2]) / length
            path["departure"], path["arrival"] = math.atan2(out.imag, out.real), math.atan2(back.imag, back.real)
            path["spreading"] = math.log(max(abs(end - route[0]), BLIND) / length)
            _note_bounces(path, route, faces, mirrors, len(walls), mast[2], slope)
            _note_walls(path, route, walls, mast[2], slope)
            _note_columns(path, route, faces, mirrors, around.place[own], around.top[own], mast[2], slope, length)
            path["promise"] = _promise(path) if last.bounces else np.inf

            weakest = 0
            for slot in range(PATHS):
                if paths[row, slot]["promise"] < paths[row, weakest]["promise"]:
                    weakest = slot
            if path["promise"] > paths[row, weakest]["promise"]:
                paths[row, weakest] = path


@compiled
def _promise(path: np.void) -> float:
    squarely_in_the_way = path["columns"][STRIPS // 2 - 1] + path["columns"][STRIPS // 2]
    losses = 0.2 * path["walls"] + 0.5 * path["vehicles"] + 5 * path["walls_crossed"]
    return path["spreading"] + path["reflection"] - losses - 0.6 * math.log1p(squarely_in_the_way)


@compiled
def _leg(route: NDArray, leg: int) -> tuple[float, complex]:
    """Its length and direction."""
    span = max(abs(route[leg + 1] - route[leg]), TOUCH)
    return span, (route[leg + 1] - route[leg]) * (1 / span)


@compiled
def _note_bounces(
    path: np.void, route: NDArray, faces: NDArray, mirrors: NDArray, walls: int, height: float, slope: float
) -> None:
    """The first `walls` of the faces are walls. The path starts at `height`, and climbs by `slope`."""
    path["wall_margin"] = path["vehicle_margin"] = path["headroom"] = path["face_length"] = np.inf
    path["wall_first"] = len(route) > 2 and mirrors[1] < walls
    for turn in range(1, len(route) - 1):
        face, (span, direction) = faces[mirrors[turn]], _leg(route, turn - 1)
        height += slope * span
        half_length = face["half_length"] - OVERHANG
        margin = half_length - abs(route[turn] - face["centre"])
        path["headroom"] = min(path["headroom"], face["height"] - height)
        path["face_length"] = min(path["face_length"], 2 * half_length)
        if mirrors[turn] < walls:
            path["walls"] += 1
            path["wall_margin"] = min(path["wall_margin"], margin)
            path["reflection"] += math.log(fresnel(abs(cross(face["axis"], direction)), CONCRETE, 1.0))
        else:
            path["vehicles"] += 1
            path["vehicle_margin"] = min(path["vehicle_margin"], margin)


@compiled
def _note_walls(path: np.void, route: NDArray, walls: NDArray, height: float, slope: float) -> None:
    for leg in range(len(route) - 1):
        span, direction = _leg(route, leg)
        for wall in walls:
            if cross(wall["axis"], route[leg] - wall["centre"]) * cross(wall["axis"], direction) < 0:
                enter, leave = crossing(wall, route[leg], direction)
                if TOUCH < enter <= leave < span - TOUCH and height + slope * enter < wall["height"]:
                    path["walls_crossed"] += 1
        height += slope * span


@compiled
def _note_columns(
    path: np.void,
    route: NDArray,
    faces: NDArray,
    mirrors: NDArray,
    place: NDArray,
    top: NDArray,
    height: float,
    slope: float,
    length: float,
) -> None:
    travelled = 0.0
    for leg in range(len(route) - 1):
        span, direction = _leg(route, leg)
        for column in range(len(place)):
            local = (place[column] - route[leg]) * direction.conjugate()
            if abs(local.imag) > STRIPS * STRIP_WIDTH / 2:  # Most columns fail here, at little cost.
                continue
            strip, at = local.imag / STRIP_WIDTH + STRIPS / 2, travelled + local.real
            if not (strip < STRIPS and 0 < local.real < span and BLIND < at < length - BLIND):
                continue
            if leg and _belongs_to(faces[mirrors[leg]], place[column], route[leg + 1]):
                continue
            if leg + 2 < len(route) and _belongs_to(faces[mirrors[leg + 1]], place[column], route[leg]):
                continue
            depth, index = top[column] + TOP_ALLOWANCE - height - slope * at, int(strip)
            path["columns"][index] += min(max(1 + 2 * depth, 0), 1)
            obstruction = depth * math.sqrt(1 / at + 1 / (length - at))
            path["obstruction"][index] = max(path["obstruction"][index], obstruction)
        travelled += span


@compiled
def _belongs_to(mirror: np.void, column: complex, in_front: complex) -> bool:
    """Whether a column is in a mirror's plane or behind it, given a point in front of it."""
    side = np.sign(cross(mirror["axis"], in_front - mirror["centre"]))
    return side * cross(mirror["axis"], column - mirror["centre"]) < BLIND
