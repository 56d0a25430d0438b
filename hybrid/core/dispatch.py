"""What a primitive is, and the one point through which every primitive runs."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hybrid.core.context import Array, Context, array_module, computing_on, current_context
from hybrid.core.dtypes import FLOAT32, is_bfloat16, is_inexact
from hybrid.core.errors import OperandError
from hybrid.core.state import state
from hybrid.core.value import Origin, Shaped, Spec, Value


class Kind(enum.Enum):
    """All that the compiler's layout and fusion know about a primitive."""

    INPUT = enum.auto()  # Given by the caller.
    GENERATED = enum.auto()  # Known from its position alone, so it needs no memory.
    ELEMENTWISE = enum.auto()
    VIEW = enum.auto()  # The input's memory under other strides.
    ASSEMBLE = enum.auto()  # Its inputs, written into regions of one array.
    REDUCE = enum.auto()
    TEMPLATE = enum.auto()  # A tuned kernel whose results pass through a `store` hook.
    GATHER = enum.auto()  # Elementwise, but for a load from a computed place.
    ROUTINE = enum.auto()  # A kernel that writes its result in an order of its own.
    CHECK = enum.auto()  # Its first input, or an error that depends on the others.
    OPAQUE = enum.auto()  # Has no kernel.


class Primitive:
    """A shape rule, a NumPy/CuPy computation and a gradient. Equal primitives act alike."""

    kind: Kind

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def takes_complex(self) -> bool:
        """One that computes says so itself, since its gradient must conjugate."""
        return self.kind in (Kind.VIEW, Kind.ASSEMBLE, Kind.GATHER, Kind.CHECK)

    def infer(self, *inputs: Shaped) -> Spec:
        raise NotImplementedError

    def compute(self, xp: Any, *inputs: Array) -> Array:
        raise NotImplementedError

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value | None:
        """The gradient of input `wrt`, or None for zero. The walk undoes broadcasting."""
        return None

    def grads(
        self, needed: Sequence[bool], g: Value, out: Value, *inputs: Value
    ) -> Sequence[Value | None]:
        return [self.grad(i, g, out, *inputs) if need else None for i, need in enumerate(needed)]


class Application(Origin):
    """The tape's record of one primitive."""

    __slots__ = ("primitive", "result")

    def __init__(self, primitive: Primitive, inputs: Sequence[Value], result: Value) -> None:
        super().__init__(inputs)
        self.primitive = primitive
        # A twin that is off the tape: a reference cycle would keep activations until a collection.
        self.result: Value | None = result.with_origin(None)

    def pull(self, grads: Mapping[int, Value], needed: Sequence[bool]) -> Sequence[Value | None]:
        assert self.inputs is not None and self.result is not None
        needed = [need and is_inexact(x.dtype) for need, x in zip(needed, self.inputs, strict=True)]
        return self.primitive.grads(needed, grads[0], self.result.with_origin(self), *self.inputs)

    def release(self) -> None:
        self.inputs = self.result = None


# Quicker ways than `compute`, which the compiler adds. Each gives an array, or None to decline.
EXECUTORS: dict[type[Primitive], Callable[[Primitive, Sequence[Value]], Array]] = {}


_COMPUTING = (Kind.ELEMENTWISE, Kind.REDUCE, Kind.TEMPLATE, Kind.ROUTINE)


def _compute_widened(primitive: Primitive, xp: Any, inputs: Sequence[Value]) -> Array:
    """NumPy and CuPy have gaps in bfloat16, and NumPy would round a sum at every step."""
    arrays = [x.read().astype(FLOAT32) if is_bfloat16(x.dtype) else x.read() for x in inputs]
    return xp.asarray(primitive.compute(xp, *arrays))


def apply(primitive: Primitive, *inputs: Value, ctx: Context | None = None) -> Value:
    """Compute `primitive`, or add it to the graph being traced, and put it on the tape."""
    ctx = inputs[0].ctx if inputs else ctx or current_context()
    tracked = has_bfloat16 = False
    for value in inputs:
        if value.ctx is not ctx:
            raise OperandError(
                f"inputs are on {ctx} and on {value.ctx}; move one with as_in_context()"
            )
        if value.dtype.kind == "c" and not primitive.takes_complex:
            raise OperandError(
                f"{primitive.name} does not take complex numbers; use real(), imag() or abs() first"
            )
        tracked = tracked or value.origin is not None
        has_bfloat16 = has_bfloat16 or (value.dtype is not FLOAT32 and is_bfloat16(value.dtype))
    shape, dtype = primitive.infer(*inputs)
    if state.recorder is not None:
        result = state.recorder.add(primitive, inputs, Spec(shape, dtype), ctx)
    elif primitive.kind is Kind.VIEW and shape and ctx.device_type == "cpu":
        data = primitive.compute(np, *[value.read() for value in inputs])
        result = Value(shape, dtype, ctx, data, inputs[0].version)
    else:
        xp = array_module(ctx)
        executor = EXECUTORS.get(type(primitive))
        with computing_on(ctx):
            if has_bfloat16 and primitive.kind in _COMPUTING:
                data = _compute_widened(primitive, xp, inputs).astype(dtype)
            elif executor is None or (data := executor(primitive, inputs)) is None:
                data = primitive.compute(xp, *[value.read() for value in inputs])
            if not shape:
                data = xp.asarray(data)  # NumPy gives a scalar for rank 0.
        shares_memory = primitive.kind is Kind.VIEW
        result = Value(shape, dtype, ctx, data, inputs[0].version if shares_memory else None)
    if tracked and state.recording:
        result.origin = Application(primitive, inputs, result)
    return result
