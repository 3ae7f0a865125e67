import numpy as np
import pytest

from fedbeam import beams
from fedbeam.site import ROSSLYN, Arrays


@pytest.mark.parametrize(("tx", "rx"), [(32, 8), (64, 4)])
def test_gains_equal_the_organisers_matrix_product(tx, rx):
    rng = np.random.default_rng(0)
    departure, arrival = rng.uniform(-np.pi, np.pi, (2, 6))
    amplitude, heading = rng.normal(size=6) + 1j * rng.normal(size=6), 1.2

    def steering(angle, elements):
        return np.exp(-1j * np.pi * np.arange(elements) * np.cos(angle)) / np.sqrt(elements)

    def codebook(elements):
        return np.exp(-2j * np.pi * np.outer(np.arange(elements), np.arange(elements)) / elements)

    rays = zip(amplitude, departure, arrival - (np.pi - heading), strict=True)
    channel = sum(g * np.outer(steering(r, rx).conj(), steering(t, tx)) for g, t, r in rays)
    channel *= np.sqrt(tx * rx) * np.linalg.norm(amplitude) / amplitude.sum()
    expected = np.abs(codebook(rx).conj().T @ channel @ codebook(tx))

    arrays = Arrays(tx=tx, rx=rx)
    gains = beams.channel_gains(
        arrays, amplitude[None], *beams.beam_coordinates(arrays, departure[None], arrival[None], np.array(heading))
    )
    np.testing.assert_allclose(gains[0], expected.T.ravel(), rtol=1e-5)


def test_the_direct_beam_is_the_strongest_of_a_lone_direct_ray():
    position = np.random.default_rng(0).uniform((748, 440), (765, 670), (200, 2))
    tx, rx = beams.direct_path(ROSSLYN, position)
    gains = beams.channel_gains(ROSSLYN.arrays, np.ones((200, 1)), tx[:, None], rx[:, None])
    np.testing.assert_array_equal(gains.argmax(1), beams.direct_beam(ROSSLYN, position))


def test_the_direct_beam_wins_in_three_quarters_of_real_rows(real_data):
    bundle = np.load(real_data / "s010_train.npz")
    best = beams.from_rx_major(ROSSLYN.arrays, bundle["Y"]).argmax(1)
    assert np.mean(best == beams.direct_beam(ROSSLYN, bundle["POS"])) == pytest.approx(0.74, abs=0.01)
