"""The matrix product, and convolution with its two gradients.

The three convolutions are the partial derivatives of one trilinear form over an input `x`
(batch, channels, *extents), filters `w` (filters, channels / groups, *size) and an output `y`
(batch, filters, *positions), so each one's gradients are the other two.
"""

import math
from dataclasses import dataclass
from typing import Any

from hybrid.core.context import Array
from hybrid.core.dispatch import Kind, Primitive, apply
from hybrid.core.errors import OperandError
from hybrid.core.primitives.elementwise import common_dtype, conj
from hybrid.core.primitives.movement import Transpose, transpose
from hybrid.core.primitives.window import Window
from hybrid.core.value import Shaped, Spec, Value


@dataclass(frozen=True)
class Matmul(Primitive):
    """(batch, m, k) @ (batch, k, n) -> (batch, m, n)."""

    kind = Kind.TEMPLATE
    takes_complex = True

    def infer(self, *inputs: Shaped) -> Spec:
        a, b = inputs
        if len(a.shape) != 3 or len(b.shape) != 3 or a.shape[::2] != b.shape[:2]:
            raise OperandError(f"expected (b, m, k) and (b, k, n), got {a.shape} and {b.shape}")
        return Spec((*a.shape[:2], b.shape[2]), common_dtype(inputs))

    def compute(self, xp: Any, *inputs: Array) -> Array:
        return xp.matmul(*inputs)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        a, b = inputs
        return matmul(g, adjoint(b)) if wrt == 0 else matmul(adjoint(a), g)


def matmul(a: Value, b: Value) -> Value:
    return apply(Matmul(), a, b)


FLIP = Transpose((0, 2, 1))  # Of each matrix in a batch.


def flip_matrices(x: Value) -> Value:
    return transpose(x, FLIP.axes)


def adjoint(x: Value) -> Value:
    return flip_matrices(conj(x))


@dataclass(frozen=True)
class _Convolution(Primitive):
    window: Window
    groups: int
    kind = Kind.TEMPLATE

    def _patches(self, xp: Any, x: Array) -> Array:
        """(batch, groups, channels of a group * taps, positions)."""
        window = self.window
        if window.taps == 1 and not any(window.pad):
            ((_, _, source),) = window.overlaps()
            patches = x[source]
        else:
            patches = xp.zeros((*x.shape[:2], window.taps, *window.positions), x.dtype)
            for tap, at, source in window.overlaps():
                patches[:, :, tap][at] = x[source]
        depth = x.shape[1] // self.groups * window.taps
        return patches.reshape(x.shape[0], self.groups, depth, math.prod(window.positions))

    def _filters(self, w: Array) -> Array:
        """(groups, filters of a group, channels of a group * taps)."""
        return w.reshape(self.groups, w.shape[0] // self.groups, math.prod(w.shape[1:]))

    def _outputs(self, y: Array) -> Array:
        """(batch, groups, filters of a group, positions)."""
        return y.reshape(y.shape[0], self.groups, y.shape[1] // self.groups, math.prod(y.shape[2:]))


class Conv(_Convolution):
    """(x, w) -> y."""

    def infer(self, *inputs: Shaped) -> Spec:
        x, w = inputs
        return Spec((x.shape[0], w.shape[0], *self.window.positions), common_dtype(inputs))

    def compute(self, xp: Any, *inputs: Array) -> Array:
        x, w = inputs
        return xp.matmul(self._filters(w), self._patches(xp, x)).reshape(self.infer(x, w).shape)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        x, w = inputs
        if wrt == 0:
            return apply(ConvInputGrad(self.window, self.groups), g, w)
        return apply(ConvFilterGrad(self.window, self.groups), x, g)


class ConvInputGrad(_Convolution):
    """(y, w) -> x, also known as the transposed convolution."""

    def infer(self, *inputs: Shaped) -> Spec:
        y, w = inputs
        shape = (y.shape[0], w.shape[1] * self.groups, *self.window.extents)
        return Spec(shape, common_dtype(inputs))

    def compute(self, xp: Any, *inputs: Array) -> Array:
        y, w = inputs
        x = xp.zeros(self.infer(y, w).shape, y.dtype)
        patches = xp.matmul(self._filters(w).transpose(0, 2, 1), self._outputs(y))
        patches = patches.reshape(*x.shape[:2], self.window.taps, *self.window.positions)
        for tap, at, source in self.window.overlaps():
            x[source] += patches[:, :, tap][at]
        return x

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        y, w = inputs
        if wrt == 0:
            return apply(Conv(self.window, self.groups), g, w)
        return apply(ConvFilterGrad(self.window, self.groups), g, y)


class ConvFilterGrad(_Convolution):
    """(x, y) -> w."""

    def infer(self, *inputs: Shaped) -> Spec:
        x, y = inputs
        shape = (y.shape[1], x.shape[1] // self.groups, *self.window.size)
        return Spec(shape, common_dtype(inputs))

    def compute(self, xp: Any, *inputs: Array) -> Array:
        x, y = inputs
        per_sample = xp.matmul(self._outputs(y), self._patches(xp, x).transpose(0, 1, 3, 2))
        return per_sample.sum(axis=0).reshape(self.infer(x, y).shape)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        x, y = inputs
        if wrt == 0:
            return apply(ConvInputGrad(self.window, self.groups), y, g)
        return apply(Conv(self.window, self.groups), x, g)
