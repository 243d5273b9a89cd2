"""Seeded training that leaves the caller's random numbers alone."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_GLOBAL_GENERATOR = threading.RLock()


@contextmanager
def seeded(seed: int) -> Iterator[torch.Generator]:
    """Seed torch's own CPU generator, which initialises layers, for the length of the block, and yield it."""
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        yield torch.default_generator.manual_seed(seed)
