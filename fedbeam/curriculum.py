"""The paper's curriculum (Section III-D): start with line-of-sight rows and admit the harder ones in stages."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

Curriculum = Literal["on", "off", "anti"]

STAGES = 5


def admitted_share(curriculum: Curriculum, round_number: int, rounds: int) -> float:
    """λ = ⌊5(r − 1)/R⌋/4 in round r of R. It is 1 without a curriculum, or with fewer rounds than stages."""
    if curriculum == "off" or rounds < STAGES:
        return 1.0
    return STAGES * (round_number - 1) // rounds / (STAGES - 1)


def admit(los: NDArray[np.bool_], curriculum: Curriculum, share: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Which rows to train on: a random `share` of the NLOS ones and all others. The anti-curriculum swaps the roles."""
    held_back = np.flatnonzero(los if curriculum == "anti" else ~los)
    count = int(share * len(held_back) + rng.random())  # Rounding at random is unbiased even for tiny shards.
    admitted = np.ones(len(los), np.bool_)
    admitted[rng.permutation(held_back)[count:]] = False
    return admitted
