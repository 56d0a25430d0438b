"""Reductions. They keep the reduced axes, at size 1."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from hybrid.core.context import Array
from hybrid.core.dispatch import Kind, Primitive, apply
from hybrid.core.dtypes import COMPLEX128, FLOAT64, INT64, is_complex, is_float
from hybrid.core.errors import OperandError
from hybrid.core.primitives import elementwise as e
from hybrid.core.primitives.movement import broadcast, reshape
from hybrid.core.value import Shape, Shaped, Spec, Value

Reduction = Literal["sum", "prod", "max", "min"]
_STEPS = {"sum": e.add, "prod": e.mul, "max": e.maximum, "min": e.minimum}


@dataclass(frozen=True)
class Reduce(Primitive):
    how: Reduction
    axes: tuple[int, ...]
    kind = Kind.REDUCE

    @property
    def name(self) -> str:
        return self.how

    @property
    def takes_complex(self) -> bool:
        return self.how == "sum"

    @property
    def step(self) -> e.Formula:
        """What takes one more element into the running result."""
        return _STEPS[self.how]

    def infer(self, *inputs: Shaped) -> Spec:
        (x,) = inputs
        if self.how in ("max", "min") and any(x.shape[axis] == 0 for axis in self.axes):
            raise OperandError(f"axes {self.axes} of {x.shape} are empty, so have no {self.how}")
        return Spec(tuple(1 if i in self.axes else n for i, n in enumerate(x.shape)), x.dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        (x,) = inputs
        if self.how in ("max", "min"):
            return getattr(xp, self.how)(x, axis=self.axes, keepdims=True)
        wide = FLOAT64 if is_float(x.dtype) else INT64  # float32 loses count over millions.
        wide = COMPLEX128 if is_complex(x.dtype) else wide
        return getattr(xp, self.how)(x, axis=self.axes, dtype=wide, keepdims=True).astype(x.dtype)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        (x,) = inputs
        if self.how == "sum":
            return broadcast(g, x.shape)
        if self.how != "prod":
            return e.where(e.equal(x, out), g, 0)  # Every tied element gets all of it.
        # The product of the others is out / x only where no factor is zero.
        is_zero = e.equal(x, 0)
        zero, factors = e.cast(is_zero, x.dtype), e.where(is_zero, 1, x)
        others = reduce("prod", factors, self.axes) / factors
        return e.where(e.equal(reduce("sum", zero, self.axes), zero), g * others, 0)


def reduce(how: Reduction, x: Value, axes: Iterable[int]) -> Value:
    axes = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    return apply(Reduce(how, axes), x) if axes else x


def mean(x: Value, axes: tuple[int, ...]) -> Value:
    return reduce("sum", x, axes) / math.prod(x.shape[axis] for axis in axes)


def reduce_to(x: Value, shape: Shape) -> Value:
    """Sum over the axes along which `shape` was broadcast to `x.shape`."""
    if x.shape == shape:
        return x
    padded = (1,) * (x.ndim - len(shape)) + shape
    return reshape(reduce("sum", x, (i for i, n in enumerate(padded) if n == 1)), shape)
