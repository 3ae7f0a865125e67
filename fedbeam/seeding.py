"""Random streams that depend on nothing but their name, so no worker count, engine or restart can shift them."""

import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_TORCH_GENERATORS = threading.RLock()


def stream(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    """The generator for one purpose, such as ("training", round, client), under a run's seed."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *indices)))


@contextmanager
def torch_stream(rng: np.random.Generator) -> Iterator[None]:
    """Make PyTorch draw from `rng`. Its generators are shared by all threads, so they take turns in this block."""
    with _TORCH_GENERATORS:
        before, seed = torch_states(), int(rng.integers(2**63))
        for generator in before:
            generator.manual_seed(seed)
        try:
            yield
        finally:
            for generator, state in before.items():
                generator.set_state(state)


def torch_states() -> dict[Any, Any]:
    """The states of the CPU's generator and, once CUDA is in use, of each GPU's."""
    import torch

    return {generator: generator.get_state() for generator in (torch.default_generator, *torch.cuda.default_generators)}
