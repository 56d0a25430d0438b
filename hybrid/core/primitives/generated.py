"""Primitives with no inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hybrid.core import dtypes
from hybrid.core.context import Array, Context
from hybrid.core.dispatch import Kind, Primitive, apply
from hybrid.core.dtypes import INT64, DType
from hybrid.core.state import state
from hybrid.core.value import Shaped, Spec, Value


@dataclass(frozen=True)
class Constant(Primitive):
    """One number, of rank 0. It is held as bytes, which tell -0.0 from 0.0 and equate NaNs."""

    encoded: bytes
    dtype: DType
    kind = Kind.GENERATED

    @staticmethod
    def of(number: complex, dtype: DType) -> "Constant":
        return Constant(dtypes.scalar(number, dtype).tobytes(), dtype)

    @property
    def number(self) -> Any:
        return np.frombuffer(self.encoded, self.dtype)[0]

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec((), self.dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        return xp.full((), self.number, self.dtype)

    def __str__(self) -> str:
        return f"constant[{self.number}]"


@dataclass(frozen=True)
class Iota(Primitive):
    """0, 1, ..., size - 1."""

    size: int
    kind = Kind.GENERATED

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec((self.size,), INT64)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        return xp.arange(self.size, dtype=INT64)


def constant(number: complex, dtype: DType, ctx: Context) -> Value:
    held = dtypes.scalar(number, dtype)
    if state.recorder is None and ctx.device_type == "cpu":
        return Value((), dtype, ctx, np.asarray(held))
    return apply(Constant(held.tobytes(), dtype), ctx=ctx)


def iota(size: int, ctx: Context) -> Value:
    return apply(Iota(size), ctx=ctx)
