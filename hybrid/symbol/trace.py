"""Tracing: running a forward pass on stand-ins, which builds both graphs in step.

Nothing is computed, but the real inputs are at hand. So when the code does something that no
graph can hold, the trace works out its values so far and lets that same call go on eagerly.
"""

from __future__ import annotations

import gc
import random
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hybrid.core import primitives as p
from hybrid.core.context import Context
from hybrid.core.dispatch import apply
from hybrid.core.errors import user_line
from hybrid.core.graph import Graph, Node, Recorder, node_behind
from hybrid.core.state import Modes, state
from hybrid.core.value import Origin, Value
from hybrid.ndarray.ndarray import NDArray
from hybrid.ndarray.storage import Storage, Window, claim
from hybrid.ops.registry import Attributes, Operator
from hybrid.symbol.graph import Entry, OpNode
from hybrid.symbol.names import operator_node_name
from hybrid.symbol.traced import Boundary, Traced

Role = Literal["argument", "capture", "constant"]


@dataclass
class Source:
    """An array from outside the trace, and what stands in for it.

    A capture is a parameter or any other array that the code reached by itself. Plans read it
    afresh on every call. A constant was made by `nd.array` during the trace.
    """

    role: Role
    array: NDArray
    position: int  # Among the graph's inputs.
    storage: Storage
    boundary: Boundary | None
    variable: OpNode
    written: bool = False
    written_on_tape: bool = False
    attached: str | None = None  # The `grad_req` that the code gave to `attach_grad`.


class Trace:
    def __init__(
        self, ctx: Context, on_break: Callable[[str, str], None], is_replayed: bool = True
    ) -> None:
        """`on_break(reason, line)` hears why the trace stops, and may raise instead.

        A trace that `is_replayed` takes the place of later calls of the code.
        """
        self.ctx, self.recorder, self.is_replayed = ctx, Recorder(), is_replayed
        self.sources: list[Source] = []
        self.broken = False
        self.broke_on_shared_memory = False  # A fault of this one call, not of the code.
        self.watched: list[Any] = []  # The blocks and parameters that it went through.
        self.needs_distinct_inputs = False  # Its result would differ if two shared memory.
        self.size_reads: list[tuple[int, str]] = []  # (operators before it, line)
        self.operators: list[OpNode] = []
        self._on_break = on_break
        self._captures: dict[int, Source] = {}
        self._by_stand_in: dict[Storage, Source] = {}
        self._by_memory: dict[Storage, list[Source]] = {}
        self._entries: dict[Node, Entry] = {}
        self._arrays: list[weakref.ref[Traced]] = []
        self._generators = _global_generators()

    def active(self) -> Modes:
        return Modes(trace=self, recorder=self.recorder, resumed=False)

    def outside(self) -> AbstractContextManager[None]:
        return outside_trace()

    # What arrays and operators tell the trace.

    def wrap(self, storage: Storage, window: Window | None) -> NDArray:
        array = Traced(storage, window)
        self._arrays.append(weakref.ref(array))
        return array

    def name(self, name: str | None, operator: str) -> str:
        return operator_node_name(name, operator)

    def note(
        self,
        operator: Operator,
        inputs: Sequence[Value | None],
        attributes: Attributes,
        name: str,
        outputs: Sequence[Value],
    ) -> list[Value]:
        """Add an operator to the operator graph. Each output gets a node of its own."""
        entries = [self.entry(value) for value in inputs if value is not None]
        node = OpNode(operator, name or self.name(None, operator.name), attributes, entries)
        self.operators.append(node)
        distinct = []
        for index, value in enumerate(outputs):
            if value.node in self._entries:
                value = apply(p.Reshape(value.shape), value)
            self._entries[node_behind(value)] = (node, index)
            distinct.append(value)
        return distinct

    def entry(self, value: Value) -> Entry:
        """`value` in the operator graph. What no operator made is a variable with no name."""
        node = node_behind(value)
        while node not in self._entries and isinstance(node.primitive, p.CustomGradient):
            node = node.inputs[0]
        return self._entries.get(node) or (OpNode(None, ""), 0)

    def argument(self, array: NDArray) -> NDArray:
        return self.wrap(self._add_source("argument", array).storage, None)

    def constant(self, value: Value) -> NDArray:
        if value.ctx is not self.ctx:
            self.interrupt(f"makes an array on {value.ctx}, away from its inputs")
            return NDArray._wrap(value)
        return self.wrap(self._add_source("constant", NDArray(Storage(value))).storage, None)

    def capture(self, array: NDArray) -> NDArray:
        if id(array) not in self._captures:
            if array.context is not self.ctx:
                self.interrupt(f"uses an array on {array.context}, away from its inputs")
            elif any(other.written for other in self._by_memory.get(array._storage, ())):
                self._interrupt_for_sharing()
            if self.broken:
                return array
            self._captures[id(array)] = self._add_source("capture", array)
        return self.wrap(self._captures[id(array)].storage, None)

    def _add_source(self, role: Role, array: NDArray) -> Source:
        with Modes(trace=None, recorder=None):
            real = array._read()
        position, value = len(self.recorder.inputs), self.recorder.lift(real)
        boundary = value.origin = None if real.origin is None else Boundary(real.origin.is_leaf)
        variable = OpNode(None, f"{role}{len(self.sources)}")
        source = Source(role, array, position, Storage(value, self), boundary, variable)
        self.sources.append(source)
        self._by_stand_in[source.storage] = source
        self._by_memory.setdefault(array._storage, []).append(source)
        self._entries[node_behind(value)] = (variable, 0)
        return source

    def will_write(self, storage: Storage, on_tape: bool) -> None:
        source = self._by_stand_in.get(storage)
        if source is None or self.broken:
            return
        if len(self._by_memory[source.array._storage]) > 1:
            self._interrupt_for_sharing()
            return
        source.written, source.written_on_tape = True, source.written_on_tape or on_tape
        self.needs_distinct_inputs = True

    def attach_to_input(self, array: NDArray, grad_req: str) -> bool:
        """Whether `array` is an argument, which each call then attaches before it runs the plan."""
        source = self._by_stand_in.get(array._live()._storage)
        if source is None or source.role == "constant" or self.broken:
            return False
        if array._window is not None and array._storage.trace is self:
            return False  # A view that the code made, as `detach()` does.
        node = self.recorder.inputs[source.position]
        steps = (node_behind(value) for value in self.recorder.values)
        if source.role != "argument":
            self.interrupt("attaches a gradient to an array that is no argument")
        elif len(self._by_memory[source.array._storage]) > 1:
            self.broke_on_shared_memory = True
            self.interrupt("attaches a gradient to an argument that shares memory with another")
        elif source.written or any(step.recorded and node in step.inputs for step in steps):
            self.interrupt("attaches a gradient to an argument that it has already used")
        else:
            source.attached, self.needs_distinct_inputs = grad_req, True
            source.boundary = None if grad_req == "null" else Boundary(is_leaf=True)
            source.storage.value = source.storage.value.with_origin(source.boundary)
        return not self.broken

    def will_differentiate(self, variables: Sequence[Value]) -> None:
        """A gradient with respect to an input must not miss a path that lies outside the block."""
        inputs: set[Origin | None] = {v.origin for v in variables if isinstance(v.origin, Boundary)}
        inputs -= {s.boundary for s in self.sources if s.attached}  # These start here.
        if not inputs or self.broken:
            return
        self.needs_distinct_inputs = True
        computed = {s.boundary for s in self.sources if s.boundary and not s.boundary.is_leaf}
        shared = any(len(sharing) > 1 for sharing in self._by_memory.values())
        if shared or any(inputs - {boundary} for boundary in computed):
            self.interrupt("differentiates by an input from which another may have been computed")

    def look_at(self, array: NDArray) -> Value:
        """The real numbers of `array`. This ends the trace unless they are always the same."""
        value = array._read()
        if not self.broken:
            graph = Graph(self.recorder.inputs, [node_behind(value)])
            constants = {graph.inputs[s.position] for s in self.sources if s.role == "constant"}
            if not any(graph.uses(node) for node in graph.inputs if node not in constants):
                return graph.evaluate(self.recorder.given, self.ctx)[0]
            self.interrupt("reads the value of an array")
        return array._read()

    # What the trace cannot be told, and has to find out.

    def drew_global_random(self) -> bool:
        """Whether Python's or NumPy's global generator has moved since this was last asked."""
        before, self._generators = self._generators, _global_generators()
        return before != self._generators

    def survivors(self) -> list[Traced]:
        """The stand-ins to which someone still holds a reference."""
        if any(reference() is not None for reference in self._arrays):
            gc.collect()
        return [array for reference in self._arrays if (array := reference()) is not None]

    def release(self) -> None:
        """Drop what refers back to the trace, which would otherwise wait for a collection."""
        for held in (self.sources, self._captures, self._by_stand_in, self._by_memory):
            held.clear()
        self.recorder.values.clear()

    # Ending early.

    def interrupt(self, reason: str, line: str | None = None) -> None:
        self._on_break(reason, line or user_line())
        self.go_eager()

    def go_eager(self) -> None:
        """Make everything so far real, and let the call go on eagerly."""
        self.broken = True
        state.trace, state.recorder, state.resumed = None, None, True
        self.recorder.materialize()
        for source in self.sources:
            real = self.recorder.given[source.position]
            if source.attached:
                source.array.attach_grad(source.attached)
                real = source.array._read()
            if source.boundary is not None:
                source.boundary.inputs = (real,)
            if source.written:
                write_back(source.array, source.storage.value, source.written_on_tape)
        for reference in self._arrays:
            if (array := reference()) is not None:
                self._make_real(array)

    def _interrupt_for_sharing(self) -> None:
        self.broke_on_shared_memory = True
        self.interrupt("writes to an array that shares memory with another of its inputs")

    def _make_real(self, array: NDArray) -> None:
        array.__class__ = NDArray
        source = self._by_stand_in.get(array._storage)
        if source is None:
            if array._storage.trace is self:
                array._storage.value, array._storage.trace = claim(array._storage.value), None
            return
        real = source.array
        array._storage = real._storage
        if array._window is None:
            array.__dict__ = real.__dict__  # So a later attach_grad() reaches the caller's array.
        else:
            array._window.offset += 0 if real._window is None else real._window.offset
            array._window.base = None if source.written else real._storage.value


def write_back(array: NDArray, value: Value, on_tape: bool) -> None:
    """Apply a write that was traced. The backward pass may still need the old value."""
    with Modes(recording=on_tape):
        array._write(value, keep_old=True)


def _global_generators() -> tuple[object, ...]:
    _, words, *position = np.random.get_state()
    return random.getstate(), np.asarray(words).tobytes(), *position


def outside_trace(may_draw: bool = True) -> AbstractContextManager[None]:
    """Run code that is no part of the forward pass, such as an initializer.

    If it `may_draw` from Python's or NumPy's global generator, the trace is not to blame for that.
    """
    if state.trace is not None and may_draw:
        return _excusing_draws(state.trace)
    return Modes(trace=None, recorder=None, recording=False)


@contextmanager
def _excusing_draws(trace: Trace) -> Iterator[None]:
    drew_before = trace.drew_global_random()
    with outside_trace(may_draw=False):
        yield
    trace._generators = () if drew_before else _global_generators()
