"""Timing rivals side by side."""

import statistics
import time
from collections.abc import Callable, Mapping

_BURST_SECONDS = 0.3


def race(steps: Mapping[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """Each one's seconds: the median of its quietest burst. They take turns, so noise hits all."""
    bursts: dict[str, list[float]] = {name: [] for name in steps}
    for step in steps.values():
        step()
    for _ in range(rounds):
        for name, step in steps.items():
            time.sleep(0.1)  # The last rival's threads may still spin.
            times, end = [], time.perf_counter() + _BURST_SECONDS
            while len(times) < 2 or time.perf_counter() < end:
                start = time.perf_counter()
                step()
                times.append(time.perf_counter() - start)
            bursts[name].append(statistics.median(times))
    return {name: min(medians) for name, medians in bursts.items()}
