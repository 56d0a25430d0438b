"""Timing each kernel of the plans that run on the CPU."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hybrid.compiler.kernel import Kernel


class Timing(NamedTuple):
    kernel: Kernel
    seconds: float


class _Active(threading.local):
    timings: list[Timing] | None = None


active = _Active()


@contextmanager
def profile() -> Iterator[list[Timing]]:
    """A list that gets every kernel which this thread runs on the CPU inside `with`."""
    before, active.timings = active.timings, []
    try:
        yield active.timings
    finally:
        active.timings = before
