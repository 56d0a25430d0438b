"""Running a function of primitives both ways."""

import numpy as np

from hybrid.compiler.plan import Request, compile_plan
from hybrid.core.context import to_host
from hybrid.core.graph import Recorder
from hybrid.core.state import Modes
from hybrid.core.value import from_numpy


def plan_of(function, ctx, *arrays):
    values = [from_numpy(np.array(array, order="C"), ctx) for array in arrays]
    recorder = Recorder()
    with Modes(recorder=recorder):
        result = function(*map(recorder.lift, values))
    graph = recorder.graph(result if isinstance(result, tuple) else [result])
    return compile_plan(graph, Request(ctx, strict=True)), values


def both_ways(function, ctx, *arrays):
    """The first result by NumPy or CuPy, and by the compiled plan."""
    plan, values = plan_of(function, ctx, *arrays)
    results = plan.graph.evaluate(values, ctx)[0], plan(values)[0]
    return [to_host(result.read(), ctx) for result in results]
