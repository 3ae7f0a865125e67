from itertools import product

import numpy as np
import pytest
from scipy.special import fresnel

from fedbeam.site import Wall
from fedbeam.twin import load_scenario
from fedbeam.twin.paths import trace
from fedbeam.twin.solids import boxes, wall_boxes

RADIO = load_scenario("s008").radio.model_copy(update={"rays": 250, "wall_loss_db": 1.0, "vehicle_loss_db": 3.0})
WAVELENGTH = 299_792_458 / 60e9
NOTHING = wall_boxes([])


def rays_to(antenna, solids, base_station=(0.0, 0.0, 4.0), bounces=2):
    """(amplitude, departure, arrival) of each ray, strongest first."""
    rays = trace(RADIO.model_copy(update={"bounces": bounces}), solids, base_station, np.array([antenna], float))
    table = np.concatenate(rays[:3]).T
    table = table[table[:, 0] > 0]
    return table[np.argsort(-table[:, 0])]


def friis(*offset):
    return WAVELENGTH / (4 * np.pi * np.linalg.norm(offset))


def snell_reflection(cosine, permittivity, polarisation):
    incident = np.arccos(abs(cosine))
    refracted = np.arcsin(np.sin(incident) / np.sqrt(permittivity))
    law = {"TE": np.sin, "TM": np.tan}[polarisation]
    return abs(law(incident - refracted) / law(incident + refracted))


def test_an_empty_street_has_a_direct_and_a_ground_ray():
    ground = friis(30, 40, 5.5) * snell_reflection(5.5 / np.hypot(50, 5.5), RADIO.ground_permittivity, "TM")
    angles = np.arctan2(40, 30), np.arctan2(-40, -30)
    np.testing.assert_allclose(rays_to((30, 40, 1.5), NOTHING), [(friis(30, 40, 2.5), *angles), (ground, *angles)])


def paths_in_a_room(corners, start, end, bounces):
    """Try every sequence of walls in three dimensions. In a convex room nothing blocks a path."""
    walls = list(zip(corners, np.roll(corners, -1, axis=0), strict=True))
    for chain in (chain for count in range(bounces + 1) for chain in product(walls, repeat=count)):
        images, normals = [start], [np.cross(b - a, (0, 0, 1)) / np.linalg.norm(b - a) for a, b in chain]
        for (a, _), normal in zip(chain, normals, strict=True):
            images.append(images[-1] - 2 * normal * ((images[-1] - a) @ normal))
        for target in (end, end * (1, 1, -1)):
            point, whole = target, images[-1] - target
            gain = friis(*whole)
            if target[2] < 0:
                gain *= snell_reflection(whole[2] / np.linalg.norm(whole), RADIO.ground_permittivity, "TM")
            for (a, b), normal, image in reversed(list(zip(chain, normals, images[1:], strict=True))):
                towards = image - point
                share = (a - point) @ normal / (towards @ normal)
                point = point + share * towards
                if not (1e-9 < share < 1 and 0 <= (point - a) @ (b - a) <= (b - a) @ (b - a)):
                    break
                cosine = towards @ normal / np.linalg.norm(towards)
                gain *= snell_reflection(cosine, RADIO.wall_permittivity, "TE") * 10 ** (-1 / 20)
            else:
                yield gain, np.arctan2(*(point - start)[1::-1]), np.arctan2(*whole[1::-1])


@pytest.mark.parametrize(("seed", "bounces"), [(0, 1), (1, 2), (2, 2), (3, 3), (4, 4)])
def test_rays_in_a_room_equal_an_exhaustive_search(seed, bounces):
    rng = np.random.default_rng(seed)
    angle = (np.arange(5) + rng.uniform(-0.2, 0.2, 5)) * 2 * np.pi / 5
    corners = np.stack([30 * np.cos(angle), 20 * np.sin(angle), 0 * angle], axis=1)
    walls = [Wall(start=corners[i - 1, :2], end=corners[i, :2], height=9) for i in range(5)]
    start, end = rng.uniform((-8, -8, 1), (8, 8, 5), (2, 3))

    expected = sorted(paths_in_a_room(corners, start, end, bounces), reverse=True)
    assert len(expected) > 4 * bounces
    np.testing.assert_allclose(rays_to(end, wall_boxes(walls), tuple(start), bounces), expected, rtol=1e-7)


def test_a_trucks_side_reflects_and_a_cars_is_too_low():
    def beside(height):
        return rays_to((20, 0, 3.0), boxes(np.array([10 + 6j]), 1, 12, 2, height))

    reflected = (friis(20, 10, 1) * 10 ** (-3 / 20), np.arctan2(5, 10), np.arctan2(5, -10))
    np.testing.assert_allclose(beside(4.3)[1], reflected)
    assert beside(1.6)[1, 0] < reflected[0] / 2


@pytest.mark.parametrize("depth", [0.01, 0.2, 1.0])
@pytest.mark.parametrize("edge", ["top", "side"])
def test_a_blocked_ray_pays_the_fresnel_integrals_loss(edge, depth):
    wall = Wall(start=(10, -50), end=(10, depth if edge == "side" else 50), height=4 + depth if edge == "top" else 50)
    sine, cosine = fresnel(depth * np.sqrt(2 / WAVELENGTH * (1 / 10 + 1 / 30)))
    expected = friis(40) * np.hypot(0.5 - cosine, 0.5 - sine) / np.sqrt(2)
    assert rays_to((40, 0, 4), wall_boxes([wall]))[0, 0] == pytest.approx(expected, rel=0.02)


def test_the_direct_ray_is_clear_when_none_of_its_points_lies_in_a_box():
    rng = np.random.default_rng(0)
    centre, turn = rng.uniform(-30, 30, (25, 2)) @ (1, 1j), np.exp(1j * rng.uniform(0, 7, 25))
    size = rng.uniform((4, 1.5, 1.5), (12, 2.5, 4.5), (25, 3))
    start, antennas = np.array([0, 0, 5.0]), rng.uniform((-40, -40, 1), (40, 40, 4), (60, 3))

    points = start + np.linspace(0, 1, 3000)[:, None, None] * (antennas - start)
    local = ((points[..., :2] @ (1, 1j))[..., None] - centre) / turn
    inside = (abs(local.real) < size[:, 0] / 2) & (abs(local.imag) < size[:, 1] / 2) & (points[..., 2:] < size[:, 2])
    clear = ~inside.any(axis=(0, 2))

    assert 0.2 < clear.mean() < 0.8
    np.testing.assert_array_equal(
        trace(RADIO, boxes(centre, turn, *size.T), tuple(start), antennas).direct_clear, clear
    )


@pytest.mark.parametrize(("roof", "mast", "clear"), [(3.2, 0, True), (4.3, 0, False), (4.3, 0.1, True)])
def test_a_roof_above_the_base_station_shadows_its_own_antenna(roof, mast, clear):
    vehicle = boxes(np.array([50 + 0j]), 1, 12, 2.5, roof)
    assert trace(RADIO, vehicle, (0.0, 0.0, 4.0), np.array([[50, 0, roof + mast]])).direct_clear[0] == clear


def test_only_the_strongest_rays_are_kept():
    walls = wall_boxes([Wall(start=(-50, y), end=(50, y), height=9) for y in (-7, 5)])
    kept = trace(RADIO.model_copy(update={"rays": 4}), walls, (0.0, 0.0, 4.0), np.array([[30, 1, 2.0]])).amplitude[0]
    np.testing.assert_array_equal(np.sort(kept)[::-1], rays_to((30, 1, 2), walls)[:4, 0])
