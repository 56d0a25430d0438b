"""A compiled graph as one step on the autograd tape, differentiable to any order."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hybrid.compiler import settings
from hybrid.compiler.cpu.host import has_compiler
from hybrid.compiler.differentiate import Gradients, choose_saved, differentiate, tracked_sources
from hybrid.compiler.hoist import Shared
from hybrid.compiler.plan import Plan, Request, compile_plan, row_major
from hybrid.core.context import Context
from hybrid.core.dtypes import DType, is_inexact
from hybrid.core.graph import Graph, Node, graph_of_function, without_collection
from hybrid.core.random import drawing_from, next_key
from hybrid.core.state import state
from hybrid.core.value import Origin, Shape, Spec, Value

Key = tuple[tuple[int, ...], tuple[int, ...]]  # (outputs with a gradient, inputs that want one)


class Function:
    """Runs `graph` on values, of which those marked in `tracked` are on the tape."""

    def __init__(
        self,
        graph: Graph,
        ctx: Context,
        tracked: Sequence[bool],
        strict: bool,
        stable: Mapping[int, Any] | None = None,
        shared: Shared | None = None,
        **options: bool,
    ) -> None:
        """`options` are those of a `Request`."""
        self._graph, self._ctx, self._strict, self._options = graph, ctx, strict, options
        self.sources = tracked_sources(graph, tracked)
        self._is_recorded = any(self.sources)
        self._saved: list[Node] = []
        self._trial: dict[Key, Gradients] = {}
        if self._is_recorded:  # From every output: enough for any backward pass, and the usual one.
            pairs = enumerate(zip(graph.outputs, self.sources, strict=True))
            seeded = tuple(i for i, (node, sources) in pairs if sources and is_inexact(node.dtype))
            key = seeded, tuple(sorted(set().union(*self.sources)))
            self._trial[key] = differentiate(graph, ctx, *key)
            self._saved = choose_saved(graph, self._trial[key])
        # Weights that are being trained change between any two calls.
        stable = {} if self._is_recorded or stable is None else stable
        request = Request(ctx, strict, stable, shared or Shared(), {}, len(self._saved), **options)
        self.plan = compile_plan(Graph(graph.inputs, (*graph.outputs, *self._saved)), request)
        self.backward_plans: dict[Key, tuple[Plan, list[int]]] = {}
        self._derivatives: dict[tuple[Key, tuple[bool, ...]], tuple[Function, list[int]]] = {}

    def with_owners(self, stable: Mapping[int, Any]) -> Function:
        """The same code for other stable inputs, at the same positions."""
        twin = copy.copy(self)
        twin.plan = self.plan.with_owners(stable)
        return twin

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        results = self.plan(inputs)
        if not self._is_recorded:
            return results
        count = len(self.sources)
        call = _Call(self, inputs, results[count:])
        return [
            x.with_origin(call if self.sources[i] else None, i)
            for i, x in enumerate(results[:count])
        ]

    def backward(self, key: Key, values: Sequence[Value]) -> dict[int, Value]:
        """Gradients by input, from the call's inputs, its saved values and the seeds."""
        if key not in self.backward_plans:
            self.backward_plans[key] = self._compile_backward(key)
        plan, positions = self.backward_plans[key]
        return dict(zip(positions, plan(values), strict=True))

    @without_collection()
    def _compile_backward(self, key: Key) -> tuple[Plan, list[int]]:
        gradients = self._trial.pop(key, None) or differentiate(self._graph, self._ctx, *key)
        inputs = (*self._graph.inputs, *self._saved, *gradients.seeds)
        strides = dict(enumerate(self.plan.private_strides, len(self._graph.inputs)))
        request = Request(self._ctx, self._strict, {}, Shared(), strides, 0, **self._options)
        plan = compile_plan(Graph(inputs, [*gradients.by_input.values()]), request)
        return plan, list(gradients.by_input)

    def recorded_backward(self, key: Key, values: Sequence[Value]) -> dict[int, Value]:
        """The same from the inputs and seeds alone, as a function that is itself on the tape."""
        tracked = tuple(value.origin is not None for value in values)
        if (key, tracked) not in self._derivatives:
            gradients = differentiate(self._graph, self._ctx, *key, recorded=True)
            graph = Graph((*self._graph.inputs, *gradients.seeds), [*gradients.by_input.values()])
            function = Function(
                graph, self._ctx, tracked, self._strict, None, None, **self._options
            )
            self._derivatives[key, tracked] = function, list(gradients.by_input)
        function, positions = self._derivatives[key, tracked]
        return dict(zip(positions, function(values), strict=True))


class _Call(Origin):
    """One call on the tape. What it saved belongs to it, so calls never disturb each other."""

    def __init__(self, function: Function, inputs: Sequence[Value], saved: list[Value]) -> None:
        super().__init__(inputs)
        self._function, self._saved = function, saved

    def sources(self, port: int) -> list[int]:
        return self._function.sources[port]

    def pull(self, grads: Mapping[int, Value], needed: Sequence[bool]) -> list[Value | None]:
        inputs = self.inputs or ()
        seeded = tuple(port for port in sorted(grads) if is_inexact(grads[port].dtype))
        key = seeded, tuple(i for i, need in enumerate(needed) if need)
        seeds = [row_major(grads[port]) for port in seeded]
        if state.recording:
            found = self._function.recorded_backward(key, [*inputs, *seeds])
        else:
            found = self._function.backward(key, [*inputs, *self._saved, *seeds])
        return [found.get(i) for i in range(len(inputs))]

    def release(self) -> None:
        self.inputs, self._saved = None, []


def jit(function: Callable[..., Sequence[Value]]) -> Callable[..., tuple[Value, ...]]:
    """Compile a function of values for each set of shapes, if there is a compiler.

    It may draw random numbers, and stays off the tape.
    """

    @functools.lru_cache(maxsize=1024)
    def plan_for(ctx: Context, *specs: tuple[Shape, DType]) -> Plan | None:
        if ctx.device_type == "cpu" and not has_compiler():
            return None
        with drawing_from(0):  # The keys that tracing takes are only stand-ins.
            graph = graph_of_function(function, list(map(Spec._make, specs)), ctx)
        return compile_plan(graph, Request(ctx, settings.strict_by_default()))

    def run(*values: Value) -> tuple[Value, ...]:
        ctx, plan = values[0].ctx, None
        if state.recorder is None and all(value.ctx is ctx for value in values):
            plan = plan_for(ctx, *[(value.shape, value.dtype) for value in values])
        if plan is None:
            return tuple(function(*values))
        keys = [next_key(ctx) for _ in plan.graph.inputs[len(values) :]]
        return tuple(plan([*map(row_major, values), *keys]))

    return run
