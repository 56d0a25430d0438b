"""Measuring the choices of algorithm that the cost model finds close.

Rivals are timed inside the whole plan, since what the other kernels leave in the caches decides.
"""

import collections
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hybrid.compiler.cpu import CpuBackend
from hybrid.compiler.cpu.costs import Algorithm
from hybrid.compiler.cpu.executable import CpuExecutable
from hybrid.compiler.cpu.select import Pack, cheapest, problem_of
from hybrid.compiler.pipeline import Compiled, Request, run_passes
from hybrid.compiler.templates import PhasedConv, SplitFilterGrad
from hybrid.compiler.views import Buffer
from hybrid.core.graph import Graph

_CLOSE = 1.5  # A rival's estimate is at most this many times the best.
_RUNS = 7


def compile_tuned(graph: Graph, request: Request) -> Compiled:
    """Trial `i` gives each convolution its `i`th rival, so there are as few as the most rivals."""
    rivals: dict[Hashable, list[Algorithm]] = {}
    seconds: dict[Hashable, dict[Algorithm, float]] = collections.defaultdict(dict)
    trial = 0

    def take_turn(problem: Hashable, estimates: dict[Algorithm, float]) -> Algorithm:
        ranked = sorted(estimates, key=estimates.__getitem__)
        close = [x for x in ranked if estimates[x] <= _CLOSE * estimates[ranked[0]]]
        return rivals.setdefault(problem, close)[trial % len(rivals[problem])]

    while trial < max([1, *map(len, rivals.values())]):
        compiled = run_passes(graph, request, CpuBackend(take_turn))
        if all(len(close) == 1 for close in rivals.values()):
            return compiled
        for problem, time in _measure(graph, compiled).items():
            if trial < len(close := rivals.get(problem, [])):
                seconds[problem][close[trial]] = time
        trial += 1
    winners = []

    def take_winner(problem: Hashable, estimates: dict[Algorithm, float]) -> Algorithm:
        winners.append(cheapest(problem, seconds[problem] or estimates))
        return winners[-1]

    return replace(run_passes(graph, request, CpuBackend(take_winner)), algorithms=winners)


def repeating(algorithms: Sequence[Sequence[Any]]) -> CpuBackend:
    """A back end that makes the same choices again, for one graph."""
    remaining = iter(algorithms)
    return CpuBackend(lambda problem, estimates: Algorithm(*next(remaining)))


def _measure(graph: Graph, compiled: Compiled) -> dict[Hashable, float]:
    """The seconds of each convolution, with the packing of its filters."""
    call, once = compiled.call, compiled.once
    assert isinstance(call.executable, CpuExecutable) and call.kernels is not None
    # An input may be an index that an earlier plan has clipped, and zero is always in range.
    # They are written, since untouched zeros would all be one page, and always in the cache.
    inputs = [np.full(node.size, 0, node.dtype) for node in graph.inputs]
    hoisted = once.executable([inputs[i] for i in once.reads]) if once else []
    arrays = [inputs[i] for i in call.reads] + hoisted
    times = np.min([call.executable.timed(arrays)[1] for _ in range(_RUNS)], axis=0)
    packing: dict[Buffer, float] = collections.defaultdict(float)
    totals: dict[Hashable, float] = collections.defaultdict(float)
    for kernel, time in zip(call.kernels, times, strict=True):
        primitive = kernel.template and kernel.template.primitive
        if isinstance(primitive, Pack):
            packing[kernel.body.stores[0][1].buffer] = time
        elif isinstance(primitive, PhasedConv | SplitFilterGrad):
            problem = problem_of(primitive, *kernel.operands)
            totals[problem] += time + packing[kernel.operands[-1].buffer]
    return totals
