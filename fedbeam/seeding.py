"""Random streams that depend on nothing but their name, so no worker count, engine or restart can shift them."""

import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_TORCH_GENERATOR = threading.RLock()


def stream(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    """The generator for one purpose, such as ("training", round, client), under a run's seed."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *indices)))


@contextmanager
def torch_stream(rng: np.random.Generator) -> Iterator[None]:
    """Make PyTorch draw from `rng`. Its generator is shared by all threads, so they take turns in this block."""
    import torch

    with _TORCH_GENERATOR:
        before = torch.get_rng_state()
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        try:
            yield
        finally:
            torch.set_rng_state(before)
