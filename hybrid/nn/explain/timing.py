"""Timing each kernel of a block's calls."""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from hybrid.compiler.profile import Timing, profile
from hybrid.core.context import wait_for_devices
from hybrid.nn.explain.explanation import Explanation, Kernel
from hybrid.nn.explain.gathering import Gatherer
from hybrid.nn.explain.watching import watching

if TYPE_CHECKING:
    from hybrid.nn.block import Block

_WARM_UP_RUNS = 2


class Row(NamedTuple):
    kernel: Kernel
    launches: int  # In one call.
    seconds: float  # Of all of them: the median over the calls.


class _Run(NamedTuple):
    start: float
    seconds: float
    kernels: list[tuple[Kernel, Timing]]


@dataclass
class Profile:
    explanation: Explanation
    rows: list[Row]
    seconds: float  # Of a whole call while no kernel is timed: the median.
    _runs: list[_Run]

    def chrome_trace(self) -> str:
        """In the Trace Event Format, whose times are microseconds."""

        def event(name: str, kind: str, start: float, seconds: float, **args: Any) -> object:
            times = {"ts": (start - self._runs[0].start) * 1e6, "dur": seconds * 1e6}
            return {"name": name, "cat": kind, "ph": "X", **times, "pid": 0, "tid": 0, "args": args}

        events = []
        for number, run in enumerate(self._runs):
            events.append(event(f"call {number}", "call", run.start, run.seconds))
            for kernel, timing in run.kernels:
                fields = ("number", "shape", "method", "layers", "flops", "bytes")
                args = {name: getattr(kernel, name) for name in fields}
                events.append(event(kernel.name, "kernel", timing.start, timing.seconds, **args))
        return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})


def time_kernels(block: Block, args: Sequence[Any], runs: int) -> Profile:
    with watching(block, args, {}) as watch:
        gatherer = Gatherer(watch)

        def call() -> tuple[float, float]:
            start = time.perf_counter()
            block(*args)
            wait_for_devices()
            return start, time.perf_counter() - start

        plain = [call()[1] for _ in range(_WARM_UP_RUNS + runs)][_WARM_UP_RUNS:]
        timed = []
        for _ in range(runs):
            with profile() as timings:
                span = call()
            # A large eager operator runs as a kernel too, which is in no plan of the block's.
            known = [t for t in timings if id(t.kernel) in gatherer.described]
            timed.append(_Run(*span, [(gatherer.described[id(t.kernel)], t) for t in known]))
    kernels = gatherer.explanation.kernels
    times: dict[Kernel, list[list[float]]] = {k: [[] for _ in timed] for k in kernels}
    for number, run in enumerate(timed):
        for kernel, timing in run.kernels:
            times[kernel][number].append(timing.seconds)
    rows = [Row(k, len(own[0]), statistics.median(map(sum, own))) for k, own in times.items()]
    return Profile(gatherer.explanation, rows, statistics.median(plain), timed)
