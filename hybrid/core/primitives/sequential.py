"""Primitives whose steps depend on each other: running sums, sorting and greedy choices."""

from dataclasses import dataclass
from typing import Any

from hybrid.core.context import Array
from hybrid.core.dispatch import Kind, Primitive, apply
from hybrid.core.dtypes import FLOAT32, FLOAT64, HALVES, INT64, is_complex, is_float, math_dtype
from hybrid.core.primitives.elementwise import cast, compose, imag, real
from hybrid.core.primitives.generated import constant
from hybrid.core.primitives.indexed import around
from hybrid.core.primitives.movement import along, reshape, take_slice
from hybrid.core.value import Shaped, Spec, Value


@dataclass(frozen=True)
class CumSum(Primitive):
    """Running sums along the middle one of three axes."""

    kind = Kind.ROUTINE

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec(inputs[0].shape, inputs[0].dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        (x,) = inputs
        return xp.cumsum(x, axis=1, dtype=FLOAT64 if is_float(x.dtype) else INT64).astype(x.dtype)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        backwards = along(g.shape, 1, range(g.shape[1])[::-1])
        return take_slice(apply(self, take_slice(g, backwards)), backwards)


@dataclass(frozen=True)
class ArgSort(Primitive):
    """The first `keep` positions in sorted order, along the middle one of three axes."""

    descending: bool
    keep: int
    kind = Kind.ROUTINE

    def infer(self, *inputs: Shaped) -> Spec:
        before, _, after = inputs[0].shape
        return Spec((before, self.keep, after), INT64)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        (x,) = inputs
        if self.descending:  # Reversing twice leaves equal elements in their first order.
            order = x.shape[1] - 1 - xp.argsort(x[:, ::-1], axis=1, kind="stable")[:, ::-1]
        else:
            order = xp.argsort(x, axis=1, kind="stable")
        return order[:, : self.keep].astype(INT64)


@dataclass(frozen=True)
class Suppress(Primitive):
    """Boxes (batch, n, 4), groups (batch, n, 1) and a threshold (1, 1, 1) -> the positions of the
    first `most` boxes that are kept, (batch, most, 1).
    """

    most: int
    kind = Kind.ROUTINE

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec((inputs[0].shape[0], self.most, 1), INT64)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        boxes, groups, threshold = inputs
        kept = xp.full((len(boxes), self.most, 1), -1, INT64)
        for image in range(len(boxes)):
            corners, group = boxes[image].transpose(1, 0).copy(), groups[image, :, 0]
            areas = _area(xp, corners[:2], corners[2:])
            rest = xp.arange(len(group))[group >= 0]
            for rank in range(self.most):
                if not len(rest):
                    break
                best, rest = int(rest[0]), rest[1:]
                kept[image, rank] = best
                one, others = corners[:, best : best + 1], xp.take(corners, rest, axis=1)
                shared = _area(xp, xp.maximum(one[:2], others[:2]), xp.minimum(one[2:], others[2:]))
                overlaps = shared / (areas[best] + areas[rest] - shared) > threshold[0, 0]
                rest = rest[~(overlaps & (group[rest] == group[best]))]
        return kept


def _area(xp: Any, low: Array, high: Array) -> Array:
    width, height = xp.maximum(high - low, low.dtype.type(0))
    return width * height


@dataclass(frozen=True)
class Match(Primitive):
    """Scores (batch, rows, columns) -> the row of each column (batch, 1, columns), or -1."""

    most: int
    kind = Kind.ROUTINE

    def infer(self, *inputs: Shaped) -> Spec:
        batch, _, columns = inputs[0].shape
        return Spec((batch, 1, columns), INT64)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        (scores,) = inputs
        never = scores.dtype.type("-inf")
        matched = xp.full(self.infer(scores).shape, -1, INT64)
        for image, free in enumerate(xp.where(scores > never, scores, never)):
            for _ in range(min(self.most, *free.shape)):
                row, column = divmod(int(free.argmax()), free.shape[1])
                if free[row, column] == never:
                    break
                matched[image, 0, column] = row
                free[row], free[:, column] = never, never
        return matched


def _in_three_axes(x: Value, axis: int) -> Value:
    return reshape(cast(x, FLOAT32) if x.dtype in HALVES else x, around(x.shape, axis))


def cumsum(x: Value, axis: int) -> Value:
    if is_complex(x.dtype):
        return compose(cumsum(real(x), axis), cumsum(imag(x), axis))
    return cast(reshape(apply(CumSum(), _in_three_axes(x, axis)), x.shape), x.dtype)


def argsort(x: Value, axis: int, descending: bool = False, keep: int | None = None) -> Value:
    """Positions in sorted order, as int64. Ties keep their order, and NaN is the greatest.

    Asking only for the first `keep` takes time in proportion to the length.
    """
    keep = x.shape[axis] if keep is None else min(keep, x.shape[axis])
    order = apply(ArgSort(descending, keep), _in_three_axes(x, axis))
    return reshape(order, (*x.shape[:axis], keep, *x.shape[axis + 1 :]))


def suppress(boxes: Value, groups: Value, threshold: float) -> Value:
    """Non-maximum suppression of (batch, n, 4) corner boxes, best first.

    The result (batch, n) lists the positions of the boxes that are kept, and then -1.
    A box is kept unless its group (batch, n) is negative, or its intersection over union with an
    earlier kept box of its group exceeds `threshold`.
    """
    boxes = cast(boxes, math_dtype(boxes.dtype))
    limit = reshape(constant(threshold, boxes.dtype, boxes.ctx), (1, 1, 1))
    column = reshape(cast(groups, INT64), (*groups.shape, 1))
    return reshape(apply(Suppress(groups.shape[1]), boxes, column, limit), groups.shape)


def match(scores: Value, most: int | None = None) -> Value:
    """Greedy matching on (batch, rows, columns) -> (batch, columns): each one's row, or -1.

    The highest score among free rows and columns pairs them, up to `most` times. Ties go to the
    first in row-major order. Minus infinity and NaN never pair.
    """
    batch, _, columns = scores.shape
    primitive = Match(columns if most is None else most)
    return reshape(apply(primitive, cast(scores, math_dtype(scores.dtype))), (batch, columns))
