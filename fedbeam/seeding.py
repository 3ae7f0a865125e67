"""Random streams that depend on nothing but their name, so no worker count, engine or restart can shift them."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    """The generator for one purpose, such as ("training", round, client), under a run's seed."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *indices)))
