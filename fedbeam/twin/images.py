"""The image method in the ground plane: where paths that bounce off upright boxes run, whatever is in their way."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedbeam.twin.compiling import compiled
from fedbeam.twin.solids import corner

TOUCH = 1e-6
"""Metres. A ray that goes no deeper than this into a box only touches it."""


class Image(NamedTuple):
    """The base station as mirrored in a chain of faces. It shines through the part of the last face from `a` to `b`."""

    source: complex
    a: complex
    b: complex
    box: int
    parent: int
    bounces: int


@compiled
def mirror_images(solids: NDArray, base_station: complex, bounces: int) -> list[Image]:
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
                if cross(face, lamp.source - a) >= 0:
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


@compiled
def unfold(images: list[Image], last: Image, end: complex, route: NDArray, mirrors: NDArray) -> bool:
    """Whether `last` shines on `end`. If so, `route` gets the path's ends and turns, and `mirrors` each turn's box."""
    if last.bounces and not _shines_on(last, end):
        return False
    image, route[last.bounces + 1] = last, end
    for turn in range(last.bounces, 0, -1):
        back, face = image.source - route[turn + 1], image.b - image.a
        route[turn] = route[turn + 1] + back * (cross(face, image.a - route[turn + 1]) / cross(face, back))
        mirrors[turn], image = image.box, images[image.parent]
    route[0] = image.source
    return True


@compiled
def cross(u: complex, v: complex) -> float:
    """Positive if v points to the left of u."""
    return u.real * v.imag - u.imag * v.real


@compiled
def _shines_on(image: Image, point: complex) -> bool:
    return (
        cross(image.a - image.source, point - image.source) >= 0
        and cross(image.b - image.source, point - image.source) <= 0
        and cross(image.b - image.a, point - image.a) < -TOUCH
    )


@compiled
def _keep_left(a: complex, b: complex, start: complex, direction: complex) -> tuple[complex, complex]:
    """The part of the segment from a to b that lies left of a line. It has no length if there is none."""
    at_a, at_b = cross(direction, a - start), cross(direction, b - start)
    if at_a >= 0 and at_b >= 0:
        return a, b
    if at_a < 0 and at_b < 0:
        return a, a
    cut = a + (b - a) * (at_a / (at_a - at_b))
    return (cut, b) if at_a < 0 else (a, cut)


@compiled
def _out_of_beam(image: Image, box: np.void) -> bool:
    """A quick test: whether a circle around the box lies wholly to one side of the image's beam."""
    right, left, centre = image.a - image.source, image.b - image.source, box["centre"] - image.source
    radius_squared = box["half_length"] ** 2 + box["half_width"] ** 2
    for outside, edge in ((cross(centre, right), right), (cross(left, centre), left)):
        if outside > 0 and outside**2 > radius_squared * (edge.real**2 + edge.imag**2):
            return True
    return False
