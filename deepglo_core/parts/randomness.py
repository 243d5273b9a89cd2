"""Seeded training that leaves the caller's random numbers alone."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_GLOBAL_GENERATORS = threading.RLock()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's own generators, which initialisation and dropout draw on, for the length of the block."""
    with _GLOBAL_GENERATORS, torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield
