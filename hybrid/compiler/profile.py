"""Timing each kernel of the plans that run."""

import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from hybrid.compiler.kernel import Kernel


class Timing(NamedTuple):
    kernel: Kernel
    seconds: float
    start: float  # By `time.perf_counter`.


def just_ended(kernels: Sequence[Kernel], seconds: Sequence[float]) -> Iterator[Timing]:
    starts = itertools.accumulate(seconds, initial=time.perf_counter() - sum(seconds))
    return map(Timing, kernels, seconds, starts)


class _Active(threading.local):
    timings: list[Timing] | None = None


active = _Active()


@contextmanager
def profile() -> Iterator[list[Timing]]:
    """A list that gets every kernel which this thread runs inside `with`."""
    before, active.timings = active.timings, []
    try:
        yield active.timings
    finally:
        active.timings = before
