"""Primitives that go by an array of indices. Gather and scatter-add are each other's gradient."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybrid.core.context import Array
from hybrid.core.dispatch import Kind, Primitive, apply
from hybrid.core.dtypes import FLOAT32, HALVES, INT64, is_complex, is_float
from hybrid.core.errors import IndexRangeError, OperandError, user_line
from hybrid.core.primitives import elementwise as e
from hybrid.core.primitives.gradient import detach
from hybrid.core.primitives.movement import broadcast, reshape
from hybrid.core.primitives.reduction import reduce
from hybrid.core.value import Shape, Shaped, Spec, Value


def _with(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def around(shape: Shape, axis: int) -> Shape:
    """`shape` as three axes: those before `axis`, itself, and those after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


@dataclass(frozen=True)
class Gather(Primitive):
    """(x, index) -> x[..., index, ...] along `axis`. The other axes broadcast."""

    axis: int
    kind = Kind.GATHER

    def infer(self, *inputs: Shaped) -> Spec:
        x, index = inputs
        if len(x.shape) != len(index.shape):
            raise OperandError(f"indices of shape {index.shape} do not fit {x.shape}")
        if x.shape[self.axis] == 0:
            raise OperandError(f"cannot take from axis {self.axis} of {x.shape}, which is empty")
        one_each = Spec(_with(x.shape, self.axis, 1), x.dtype)
        return Spec(e.broadcast_shapes([one_each, index]), x.dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        x, index = inputs
        if index.size == index.shape[self.axis]:  # Whole rows, which is many times quicker.
            return xp.take(x, index.reshape(-1), axis=self.axis)
        shape = self.infer(x, index).shape
        x = xp.broadcast_to(x, _with(shape, self.axis, x.shape[self.axis]))
        return xp.take_along_axis(x, xp.broadcast_to(index, shape), self.axis)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        x, index = inputs
        return _scatter_add(g, index, self.axis, x.shape[self.axis])


@dataclass(frozen=True)
class ScatterAdd(Primitive):
    """(a, n, b) updates and indices -> (a, size, b): the sum of the updates sent to each place."""

    size: int
    kind = Kind.ROUTINE

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec(_with(inputs[0].shape, 1, self.size), inputs[0].dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        updates, index = inputs
        before, _, after = updates.shape
        places = (xp.arange(before).reshape(-1, 1, 1) * self.size + index) * after
        # CuPy adds atomically only to wide types.
        wide = updates.dtype if is_float(updates.dtype) else np.dtype("uint64")
        totals = xp.zeros(before * self.size * after, wide)
        xp.add.at(totals, (places + xp.arange(after)).reshape(-1), updates.astype(wide).reshape(-1))
        return totals.astype(updates.dtype).reshape(before, self.size, after)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        return apply(Gather(1), g, inputs[1])


@dataclass(frozen=True)
class CheckRange(Primitive):
    """(x, lowest, highest) -> x, unless those two are outside `allowed`.

    A plan goes on with `x`, which must be harmless either way, and raises when it has ended.
    """

    allowed: range
    operator: str
    line: str
    kind = Kind.CHECK

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec(inputs[0].shape, inputs[0].dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        self.check(*inputs[1:])
        return inputs[0].copy()

    def check(self, *extremes: Array) -> None:
        for index in (extreme.item() for extreme in extremes):
            if not self.allowed.start <= index < self.allowed.stop:
                shown = int(index) if math.isfinite(index) else index
                raise IndexRangeError(
                    f"{self.operator}: index {shown} is out of range for an axis of size "
                    f"{self.allowed.stop}\n  at {self.line}"
                )


def _clipped(index: Value, size: int) -> Value:
    return e.minimum(e.maximum(e.cast(index, INT64), 0), size - 1)


def checked_index(index: Value, size: int, operator: str, from_end: bool = False) -> Value:
    """`index` as int64, raising if any is out of range. With `from_end`, -1 is the last."""
    # Floats are judged as floats: what NaN or 1e30 becomes as an integer depends on the processor.
    whole = e.trunc(detach(index)) if is_float(index.dtype) else e.cast(index, INT64)
    index = e.cast(index, INT64)
    if index.size == 0:
        return index
    lowest, highest = (reduce(how, whole, range(index.ndim)) for how in ("min", "max"))
    check = CheckRange(range(-size if from_end else 0, size), operator, user_line())
    return apply(
        check, e.where(index < 0, index + size, index) if from_end else index, lowest, highest
    )


def gather(x: Value, index: Value, axis: int) -> Value:
    """NumPy's `take_along_axis`: equal ranks, and the other axes broadcast. Indices are clipped.

    The gradient has the broadcast shape before it is summed, so put a batch of indices into one
    shared `x` along `axis`, not along an axis of its own.
    """
    return apply(Gather(axis), x, _clipped(index, x.shape[axis]))


def scatter_add(updates: Value, index: Value, axis: int, size: int) -> Value:
    """Zeros with `size` along `axis`, plus each update at its index, which is clipped.

    `index` has the rank of `updates`, and broadcasts to it.
    """
    if size == 0 and updates.size:
        raise OperandError("cannot scatter into an empty axis")
    return _scatter_add(updates, _clipped(index, size), axis, size)


def _scatter_add(updates: Value, index: Value, axis: int, size: int) -> Value:
    if is_complex(updates.dtype):
        real, imaginary = (_scatter_add(f(updates), index, axis, size) for f in (e.real, e.imag))
        return e.compose(real, imaginary)
    shape = around(updates.shape, axis)
    flat = reshape(e.cast(updates, FLOAT32) if updates.dtype in HALVES else updates, shape)
    totals = apply(ScatterAdd(size), flat, reshape(broadcast(index, updates.shape), shape))
    return e.cast(reshape(totals, _with(updates.shape, axis, size)), updates.dtype)
