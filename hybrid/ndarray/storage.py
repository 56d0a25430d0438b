"""The mutable cell behind an NDArray, and the windows that views have on it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hybrid.core import lineage
from hybrid.core.context import Array, array_module, computing_on
from hybrid.core.state import Modes, state
from hybrid.core.value import Origin, Shape, Value, Version
from hybrid.ops.registry import OPERATORS, Attributes, Operator


def run(
    operator: Operator, inputs: Sequence[Value | None], attributes: Attributes, name: str = ""
) -> tuple[list[Value], dict[int, Value]]:
    """Run an operator on values, in sight of the trace if there is one."""
    outputs, updates = operator.run(inputs, attributes)
    if state.trace is not None:
        outputs = state.trace.note(operator, inputs, attributes, name, outputs)
        if (kept := lineage.active.lineage) is not None:
            kept.label([*outputs, *updates.values()], state.trace.operators[-1].name, operator.name)
    return outputs, updates


def run_named(operator: str, *inputs: Value, **attributes: Any) -> Value:
    return run(OPERATORS[operator], inputs, attributes)[0][0]


def claim(value: Value) -> Value:
    """`value` in row-major memory that no other array can write to. Copies only if it must."""
    if value.node is not None:
        return value
    if value.version.owned or not value.read().flags.c_contiguous:
        with computing_on(value.ctx):
            copied = Value(value.shape, value.dtype, value.ctx, value.read().copy(order="C"))
        copied.origin, copied.port = value.origin, value.port
        value = copied
    value.version.owned = True
    return value


class Storage:
    """The current value of an array and of all its views."""

    __slots__ = ("is_shared", "trace", "value")

    def __init__(self, value: Value, trace: Any = None) -> None:
        self.value = claim(value)
        self.trace = trace  # The trace that it belongs to, while that lasts.
        self.is_shared = False  # Another library holds its memory, which must stay where it is.

    @staticmethod
    def owning(value: Value) -> "Storage":
        """For a row-major value whose version is new and owned, so that it needs no claiming."""
        storage = object.__new__(Storage)
        storage.value, storage.trace, storage.is_shared = value, None, False
        return storage

    def share(self) -> None:
        self.is_shared = True
        self.outdate()

    @contextmanager
    def editing(self, offset: int, shape: Shape) -> Iterator[Array]:
        """A stretch of memory to write into, which outdates every value read before."""
        old = self.value
        with computing_on(old.ctx):
            yield old.read().reshape(-1)[offset : offset + math.prod(shape)].reshape(shape)
        self.outdate()

    def outdate(self) -> None:
        """Mark every value read so far as stale, since the memory has changed."""
        old = self.value
        new = Value(old.shape, old.dtype, old.ctx, old.data, Version(owned=True))
        new.origin, new.port = old.origin, old.port
        self.value, old.version.overwritten = new, True

    def overwrite(self, offset: int, shape: Shape, index: Any, update: Value) -> None:
        with self.editing(offset, shape) as stretch:
            if not update.size:
                return
            source, ctx = update.read(), update.ctx
            if ctx.device_type == "gpu" and array_module(ctx).may_share_memory(stretch, source):
                source = source.copy()  # CuPy may use cudaMemcpy, which allows no overlap.
            stretch[index] = source

    def replace(self, new: Value) -> None:
        """Hold `new`, at its own place on the tape. The old value stays whole if it can."""
        if self.is_shared:
            self.overwrite(0, new.shape, ..., new)
            self.value = self.value.with_origin(new.origin, new.port)
        else:
            self.value = claim(new)

    def succeed(self, new: Value) -> None:
        """Hold `new` at the old value's place on the tape, and outdate the old one."""
        old = self.value
        self.value = new.with_origin(old.origin, old.port)
        old.version.overwritten = True


@dataclass
class Window:
    """A view: a row-major stretch of a storage, as in MXNet."""

    offset: int
    value: Value
    base: Value | None  # The storage's value from which `value` was taken.
    detached: bool = False
    leaf: Origin | None = None  # Set by attach_grad() on the view itself.

    def read(self, base: Value) -> Value:
        if base is not self.base:
            from_leaf = base.origin is not None and base.origin.is_leaf
            on_tape = not self.detached and (self.value.origin is not None or not from_leaf)
            with Modes(recording=on_tape):
                stretch = run_named("slice", _flat(base), **self._bounds())
                value = run_named("Reshape", stretch, shape=self.value.shape)
            self.value = value if self.leaf is None else value.with_origin(self.leaf)
            self.base = base
        return self.value

    def merge(self, base: Value, update: Value) -> Value:
        """`base` with `update` in this window."""
        if update.size != base.size:
            update = run_named("_slice_assign", _flat(base), _flat(update), **self._bounds())
        return run_named("reshape_like", update, base)

    def _bounds(self) -> Attributes:
        return {"begin": (self.offset,), "end": (self.offset + self.value.size,)}


def _flat(value: Value) -> Value:
    return run_named("Reshape", value, shape=(-1,))
