"""Where shuffling and the loader's workers get their random numbers."""

from __future__ import annotations

import random
from collections.abc import Iterator

import numpy as np

from hybrid.core import random as streams
from hybrid.core.context import cpu


def _from_own_stream() -> int:
    return int(streams.next_key(cpu()).read()) % 2**63


def new_seed() -> int:
    """A number that `random.seed` fixes. Until that is called, NumPy's global seed fixes it."""
    if streams.is_seeded():
        return _from_own_stream()
    return int(np.random.randint(2**63, dtype=np.int64))


def permutation(length: int) -> np.ndarray:
    """A shuffled range. Until `random.seed` is called, it is the one that MXNet would draw."""
    if streams.is_seeded():
        return np.random.default_rng(_from_own_stream()).permutation(length)
    return np.random.permutation(length)


def batch_seeds() -> Iterator[int]:
    """A seed for each batch of an epoch, so that it does not matter which worker loads it."""
    generator = np.random.default_rng(new_seed())
    while True:
        yield int(generator.integers(2**63))


def seed_process(seed: int) -> None:
    """Restart this library's generator, NumPy's and Python's, each with numbers of its own."""
    streams.seed(seed)
    # Both are Mersenne twisters, which equal words would start in equal states.
    np.random.seed([seed % 2**32, seed >> 32, 1])
    random.seed(seed)


def seed_thread(seed: int) -> None:
    """Restart this thread's stream. NumPy's and Python's generators belong to the process."""
    if streams.is_seeded():
        streams.set_state((seed, 0))
