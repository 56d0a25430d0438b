"""Sliding windows over the spatial axes of (batch, channels, *spatial) arrays, and pooling."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from hybrid.core.context import Array
from hybrid.core.dispatch import Kind, Primitive, apply
from hybrid.core.value import Shape, Shaped, Spec, Value


@dataclass(frozen=True)
class Window:
    """Along each axis, tap `t` of position `o` is at `o * stride - pad + t * dilate`.

    There are `positions` of them. Taps outside the `extents` of the input are skipped.
    """

    extents: Shape
    positions: Shape
    size: Shape
    stride: Shape
    dilate: Shape
    pad: Shape

    @property
    def taps(self) -> int:
        return math.prod(self.size)

    def overlaps(self) -> Iterator[tuple[int, tuple[Any, ...], tuple[Any, ...]]]:
        """For each tap: its number, the positions where it is inside, and the inputs it meets."""
        axes = zip(
            self.extents, self.positions, self.size, self.stride, self.dilate, self.pad, strict=True
        )
        per_axis = [
            [_overlap(extent, positions, stride, t * dilate - pad) for t in range(size)]
            for extent, positions, size, stride, dilate, pad in axes
        ]
        for tap, pairs in enumerate(itertools.product(*per_axis)):
            yield tap, (..., *(at for at, _ in pairs)), (..., *(source for _, source in pairs))


def _overlap(extent: int, positions: int, stride: int, shift: int) -> tuple[slice, slice]:
    first = max(0, -(shift // stride))
    end = min(positions, (extent - 1 - shift) // stride + 1)
    if end <= first:
        return slice(0), slice(0)
    return slice(first, end), slice(first * stride + shift, (end - 1) * stride + shift + 1, stride)


@dataclass(frozen=True)
class Pool(Primitive):
    """Reduces each window. `argmax` gives the number of the first largest tap, as a float.

    `sum` takes such numbers as an optional second input, and then counts only the tap named.
    """

    how: Literal["sum", "max", "argmax"]
    window: Window
    kind = Kind.TEMPLATE

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec(inputs[0].shape[:2] + self.window.positions, inputs[0].dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        x, *chosen = inputs
        shape = x.shape[:2] + self.window.positions
        result = xp.full(shape, 0 if self.how == "sum" else -math.inf, x.dtype)
        best_tap = xp.full(shape, -1, x.dtype) if self.how == "argmax" else None
        for tap, at, source in self.window.overlaps():
            if self.how == "sum":
                result[at] += xp.where(chosen[0][at] == tap, x[source], 0) if chosen else x[source]
                continue
            if best_tap is not None:
                best_tap[at] = xp.where(x[source] > result[at], tap, best_tap[at])
            result[at] = xp.maximum(result[at], x[source])
        return result if best_tap is None else best_tap

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value | None:
        if wrt == 1 or self.how == "argmax":
            return None
        x, *chosen = inputs
        if self.how == "max":
            chosen = [apply(Pool("argmax", self.window), x)]
        return apply(Unpool(self.window), g, *chosen)


@dataclass(frozen=True)
class Unpool(Primitive):
    """The transpose of a `sum` pool: adds each value to its window, or to the tap named."""

    window: Window
    kind = Kind.TEMPLATE

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec(inputs[0].shape[:2] + self.window.extents, inputs[0].dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        y, *chosen = inputs
        result = xp.zeros(y.shape[:2] + self.window.extents, y.dtype)
        for tap, at, source in self.window.overlaps():
            result[source] += xp.where(chosen[0][at] == tap, y[at], 0) if chosen else y[at]
        return result

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value | None:
        return None if wrt == 1 else apply(Pool("sum", self.window), g, *inputs[1:])
