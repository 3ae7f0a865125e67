"""From ray directions to beam pairs, with Raymobtime's arrays and codebooks.

A beam pair is always numbered tx · (Rx beams) + rx, as in the organisers' label files.
"""

import numpy as np
from numpy.typing import NDArray

from fedbeam.site import Arrays, Site


def rx_axis(arrays: Arrays, heading: NDArray) -> NDArray:
    """The direction, in radians, of the array on a vehicle that drives along `heading`."""
    return np.pi - heading if arrays.rx_mirrored else heading


def beam_coordinates(arrays: Arrays, departure: NDArray, arrival: NDArray, heading: NDArray) -> tuple[NDArray, NDArray]:
    """The fractional Tx and Rx beams that point along a ray: −(N/2)·cos θ, with θ measured from the array's axis.

    `departure` and `arrival` are world azimuths in radians, pointing away from the base station and from the vehicle.
    """
    tx = -arrays.tx / 2 * np.cos(departure - np.radians(arrays.tx_axis_degrees))
    rx = -arrays.rx / 2 * np.cos(arrival - rx_axis(arrays, heading))
    return tx, rx


def direct_path(site: Site, position: NDArray) -> tuple[NDArray, NDArray]:
    """The fractional Tx and Rx beams, each (N,), along the straight line to vehicles at `position` (N, 2 or 3)."""
    departure = np.arctan2(position[:, 1] - site.base_station[1], position[:, 0] - site.base_station[0])
    return beam_coordinates(site.arrays, departure, departure + np.pi, site.street.heading(position))


def nearest_pair(arrays: Arrays, tx: NDArray, rx: NDArray) -> NDArray[np.int64]:
    """The number of the beam pair closest to fractional beams. DFT codebooks wrap around."""
    return np.rint(tx).astype(np.int64) % arrays.tx * arrays.rx + np.rint(rx).astype(np.int64) % arrays.rx


def direct_beam(site: Site, position: NDArray) -> NDArray[np.int64]:
    """The beam pair (N,) along the straight line to each vehicle."""
    return nearest_pair(site.arrays, *direct_path(site, position))


def from_rx_major(arrays: Arrays, values: NDArray) -> NDArray:
    """Reorder the last axis of `values` from rx · (Tx beams) + tx, which the paper's authors use, to our numbering."""
    return values.reshape(*values.shape[:-1], arrays.rx, arrays.tx).swapaxes(-1, -2).reshape(values.shape)


def channel_gains(arrays: Arrays, amplitude: NDArray, tx: NDArray, rx: NDArray) -> NDArray[np.float32]:
    """The magnitude |W_rᴴ H W_t| of every beam pair, (N, beams), as the organisers compute it.

    H[r, t] = c · Σ g · conj(a_rx[r]) · a_tx[t] over the rays, where a[n] = exp(−jπn·cos θ)/√N,
    c = √(N_tx · N_rx) · ‖g‖ / Σg, and W[m, n] = exp(−j2πmn/N).

    Args:
        amplitude: (N, rays) complex gains g; zero for absent rays. Each row needs at least one ray.
        tx, rx: (N, rays) finite fractional beams, from `beam_coordinates`.
    """

    def response(beam: NDArray, elements: int) -> NDArray:
        return np.fft.fft(np.exp(2j * np.pi / elements * beam[..., None] * np.arange(elements)))

    pairs = (amplitude[..., None] * response(tx, arrays.tx)).mT @ response(rx, arrays.rx).conj()
    scale = np.linalg.norm(amplitude, axis=1) / np.abs(amplitude.sum(axis=1))
    return (np.abs(pairs).reshape(len(pairs), arrays.beams) * scale[:, None]).astype(np.float32)
