"""A hybridized block's plans: one per kind of call, traced when that kind is first seen."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from hybrid import compiler
from hybrid.core.context import current_context
from hybrid.core.errors import NotCompiledError, NotCompiledWarning, user_line
from hybrid.core.graph import without_collection
from hybrid.core.random import next_key
from hybrid.core.replicas import count_replicas
from hybrid.core.state import state
from hybrid.core.value import Value
from hybrid.ndarray import NDArray
from hybrid.nn import blame, revision
from hybrid.nn.arguments import Loan, NotPlain, describe, fill, hollow
from hybrid.nn.revision import Revised, Snapshot
from hybrid.nn.shortcut import MISSED, Shortcut
from hybrid.symbol.trace import Trace, write_back

if TYPE_CHECKING:
    from hybrid.nn.hybrid_block import HybridBlock

_MOST_PLANS = 64
_NOT_RUN = object()


def _place_on_tape(value: Value) -> bool | None:
    return None if value.origin is None else value.origin.is_leaf


def _is_own(array: NDArray) -> bool:
    return array._storage.trace is not None


class _Program:
    """A finished trace: a compiled function, and how to get its inputs and hand out its results."""

    def __init__(self, trace: Trace, result: Any, outputs: list[Value], **options: Any) -> None:
        self._result, self._ctx, self._keys = result, trace.ctx, trace.recorder.keys
        self._count = len(trace.recorder.inputs)
        # Arguments come first among the inputs. The other arrays are read afresh on each call.
        others = [source for source in trace.sources if source.role != "argument"]
        self._positions = [source.position for source in others]
        self._arrays = [source.array for source in others]
        self._places = [_place_on_tape(trace.recorder.given[at]) for at in self._positions]
        self._needs_distinct_inputs = trace.needs_distinct_inputs
        written = [
            (i, s) for i, s in enumerate(trace.sources) if s.written and s.role != "constant"
        ]
        self._writes = [(i, source.written_on_tape) for i, source in written]
        self._attached = [(s.position, s.attached) for s in trace.sources if s.attached]
        tracked = [value.origin is not None for value in trace.recorder.given]
        for position, grad_req in self._attached:
            tracked[position] = grad_req != "null"
        outputs = outputs + [source.storage.value for _, source in written]
        self.function = compiler.compile_function(
            trace.recorder.graph(outputs),
            trace.ctx,
            tracked=tracked,
            # What is worked out from these alone is kept for as long as they do not change.
            stable={s.position: s.array for s in others if s.role == "constant" or not s.written},
            **options,
        )

    def inputs(self, arguments: list[NDArray]) -> list[Value] | None:
        """The function's inputs for a call, or None if the trace does not hold for it."""
        values = [array._read() for array in self._arrays]
        if list(map(_place_on_tape, values)) != self._places:
            return None
        if self._needs_distinct_inputs:
            everything = (*arguments, *self._arrays)
            if len({array._storage for array in everything}) != len(everything):
                return None
        inputs: list[Any] = [array._read() for array in arguments]
        if not self._keys:
            return inputs + values
        inputs += [None] * (self._count - len(inputs))
        for position, value in zip(self._positions, values, strict=True):
            inputs[position] = value
        for position in self._keys:
            inputs[position] = next_key(self._ctx)
        return inputs

    def run(self, arguments: list[NDArray], inputs: list[Value]) -> Any:
        for position, grad_req in self._attached:
            arguments[position].attach_grad(grad_req)
            inputs[position] = arguments[position]._read()
        outputs = self.function(inputs)
        returned = len(outputs) - len(self._writes)
        if self._writes:
            sources = (*arguments, *self._arrays)
            for (index, on_tape), value in zip(self._writes, outputs[returned:], strict=True):
                write_back(sources[index], value, on_tape)
        return fill(self._result, [NDArray._wrap(value) for value in outputs[:returned]])

    def shortcut(
        self, args: Sequence[Any], inputs: list[Value], result: Any, revised: int
    ) -> Shortcut | None:
        """A quicker way to repeat the call just made, if it only mapped arrays to arrays."""
        container = type(result) if type(result) in (list, tuple) else None
        results = [result] if container is None else result
        is_plain = all(type(x) is NDArray and not x._read().origin for x in (*args, *results))
        if not is_plain or self._keys or self._writes or self._needs_distinct_inputs:
            return None
        if not args:  # The default context then chooses the plan.
            return None
        captured = [(x._storage, x._storage.value) for x in self._arrays]
        if [value.version for _, value in captured] != [x.version for x in inputs[len(args) :]]:
            return None  # Another thread has written to one during the call.
        run = self.function.plan.bind(inputs, len(args))
        return run and Shortcut(run, args, captured, results, container, revised)


@dataclass
class _Entry:
    program: _Program | None  # None if this kind of call cannot be traced.
    watched: list[Revised]
    snapshot: Snapshot


class PlanCache:
    def __init__(self, strict: bool, tune: bool = False, tf32: bool | None = None) -> None:
        self._strict, self._tune, self._tf32 = strict, tune, tf32
        self._entries: dict[Hashable, _Entry] = {}
        self._lock = threading.RLock()
        self._shared = compiler.Shared()
        self._last: _Program | None = None
        self._shortcut: Shortcut | None = None
        self.example: tuple[Any, list[Value]] | None = None  # A recent call, with no data.

    def __reduce__(self) -> tuple[Any, ...]:
        return PlanCache, (self._strict, self._tune, self._tf32)  # A copy traces for itself.

    def call(self, block: HybridBlock, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if (shortcut := self._shortcut) is not None:
            if not kwargs and (result := shortcut.call(args)) is not MISSED:
                return result
            self._shortcut = self._last = None
        revised = revision.latest
        arrays: list[NDArray] = []
        try:
            key = _key(args, kwargs, arrays)
        except NotPlain as kind:
            self._report(block, f"is given a {kind}, which may change unseen", user_line())
            return block._run(args, kwargs)
        entry, inputs = self._find(key, arrays)
        if entry is None:
            # A shard whose trace breaks goes on eagerly, and may then wait for the other shards.
            with self._lock if state.shard is None else nullcontext():
                entry, inputs = self._find(key, arrays)  # Another thread may have traced it.
                if entry is None:
                    entry, inputs, result = self._trace(block, key, args, kwargs, is_call=True)
                    if result is not _NOT_RUN:
                        return result
        if entry.program is not None:
            result = entry.program.run(arrays, inputs)
            if entry.program is self._last and not kwargs and not state.recording:
                self._shortcut = entry.program.shortcut(args, inputs, result, revised)
            self._last = entry.program
            return result
        result = block._run(args, kwargs)
        if not entry.snapshot.is_current():  # Keeping an array on itself is no reason to retry.
            entry.snapshot = Snapshot(entry.watched)
        return result

    def plan(
        self, block: HybridBlock, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> compiler.Plan:
        arrays: list[NDArray] = []
        key = _key(args, kwargs, arrays)
        with self._lock:
            entry, _ = self._find(key, arrays)
            if entry is None or entry.program is None:
                entry, _, _ = self._trace(block, key, args, kwargs, is_call=False)
        assert entry.program is not None
        return entry.program.function.plan

    @property
    def _is_strict(self) -> bool:
        return self._strict or compiler.strict_by_default()

    def _find(self, key: Hashable, arrays: list[NDArray]) -> tuple[_Entry | None, list[Value]]:
        entry = self._entries.get(key)
        if entry is None or not entry.snapshot.is_current():
            return None, []
        inputs = [] if entry.program is None else entry.program.inputs(arrays)
        return (None, []) if inputs is None else (entry, inputs)

    @without_collection()
    def _trace(
        self,
        block: HybridBlock,
        key: Hashable,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        is_call: bool,
    ) -> tuple[_Entry, list[Value], Any]:
        """The new entry, and either the inputs for its first run or the eager result."""
        strict = self._is_strict or not is_call
        nest, arrays = hollow((args, kwargs))
        specs = [Value(a._spec.shape, a._spec.dtype, a.context) for a in arrays]
        ctx = arrays[0].context if arrays else current_context()
        trace = Trace(ctx, partial(self._report, block, strict=strict))
        with trace.active():
            given = fill(nest, list(map(trace.argument, arrays)))
            loan = Loan((args, kwargs), given)
            result, returned = hollow(block._run(*given))
            if not trace.broken and loan.is_changed:
                trace.interrupt("changes a list or a dict that it was given")
            loan.give_back()
            del given, loan
            if not trace.broken and any(array.context is not ctx for array in arrays):
                trace.interrupt("is given arrays on several devices")
            if not trace.broken and any(array._variable for array in returned if _is_own(array)):
                trace.interrupt("returns an array to which it attached a gradient")
            if not trace.broken:
                outputs = [array._read() for array in returned]
                del returned  # Whatever is alive after this, the user's code has kept.
                if kept := trace.survivors():
                    trace.interrupt(*blame.find_keeper(kept[0], trace.watched))
                    returned = list(map(NDArray._wrap, outputs))
        self.example = nest, specs
        watched = _watched(block, trace)
        tf32 = compiler.tf32_by_default() if self._tf32 is None else self._tf32
        options = {"strict": strict, "shared": self._shared, "tune": self._tune, "tf32": tf32}
        program = None if trace.broken else _Program(trace, result, outputs, **options)
        entry = _Entry(program, watched, Snapshot(watched))
        if program is not None or not trace.broke_on_shared_memory:
            current = [(k, e) for k, e in self._entries.items() if e.snapshot.is_current()]
            self._entries = dict([*current[1 - _MOST_PLANS :], (key, entry)])
        if is_call and not trace.broken and trace.recorder.known:
            # A user's Function has run to show its shapes, and must not run twice in one call.
            with trace.active():
                trace.go_eager()
                returned = list(map(NDArray._wrap, outputs))
        trace.release()
        return entry, trace.recorder.given, fill(result, returned) if trace.broken else _NOT_RUN

    def _report(self, block: HybridBlock, reason: str, line: str, strict: bool = False) -> None:
        what = f"the code at {line} {reason}"
        if strict or self._is_strict:
            raise NotCompiledError(f"{type(block).__name__} cannot be compiled: {what}")
        # The block at fault is tried again on its own, below each of its ancestors.
        if (reason, line) not in block.__dict__.setdefault("_reported", set()):
            for _, below in block._descendants():
                below.__dict__.setdefault("_reported", set()).add((reason, line))
            message = f"{type(block).__name__} runs eagerly, with its children compiled: {what}"
            filename, _, number = line.rpartition(":")
            warnings.warn_explicit(message, NotCompiledWarning, filename, int(number))


def _key(args: Sequence[Any], kwargs: dict[str, Any], arrays: list[NDArray]) -> Hashable:
    nest = describe(args, arrays), describe(kwargs, arrays) if kwargs else None
    values = [array._read() for array in arrays]
    kinds = [(value.shape, value.dtype, value.ctx, _place_on_tape(value)) for value in values]
    modes = state.training, state.recording, count_replicas()
    return nest, modes, tuple(kinds) or current_context()


def _watched(block: HybridBlock, trace: Trace) -> list[Revised]:
    blocks = {below: None for _, below in block._descendants()}
    parameters = [
        p for below in blocks for p in (*below.params.values(), *below._reg_params.values())
    ]
    items = (revision.settings, *blocks, *parameters, *trace.watched)
    return list({id(item): item for item in items}.values())
