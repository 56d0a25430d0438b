"""Boxes as four coordinate arrays, and the formulas that the detection operators share."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self, TypeAlias

from hybrid.core import primitives as p
from hybrid.core.dtypes import FLOAT32
from hybrid.core.value import Value

BoxFormat: TypeAlias = Literal["corner", "center"]


def columns(rows: Value, start: int, count: int) -> list[Value]:
    """`count` entries of the last axis, each keeping that axis at size 1."""
    regions = (
        p.along(rows.shape, rows.ndim - 1, range(start + i, start + i + 1)) for i in range(count)
    )
    return [p.take_slice(rows, region) for region in regions]


def join(parts: Sequence[Value]) -> Value:
    """Columns side by side. They broadcast against each other."""
    shape = p.broadcast_shapes(parts)
    return p.concat([p.broadcast(part, shape) for part in parts], len(shape) - 1)


def row_of(numbers: Sequence[float], like: Value) -> Value:
    return p.concat([p.full((1,), number, like.dtype, like.ctx) for number in numbers], 0)


class Centred(NamedTuple):
    x: Value
    y: Value
    width: Value
    height: Value

    @classmethod
    def read(cls, rows: Value, form: BoxFormat, start: int = 0) -> "Centred":
        found = columns(rows, start, 4)
        return cls(*found) if form == "center" else Corners(*found).centred()

    def corners(self) -> "Corners":
        across, down = self.width / 2, self.height / 2
        return Corners(self.x - across, self.y - down, self.x + across, self.y + down)

    def offsets_to(self, target: Self) -> list[Value]:
        """The shift in units of this box's size, and the logarithm of the change in size."""
        return [
            (target.x - self.x) / self.width,
            (target.y - self.y) / self.height,
            p.log(target.width / self.width),
            p.log(target.height / self.height),
        ]

    def moved_by(self, offsets: Sequence[Value]) -> "Centred":
        """The inverse of `offsets_to`."""
        return Centred(
            offsets[0] * self.width + self.x,
            offsets[1] * self.height + self.y,
            p.exp(offsets[2]) * self.width,
            p.exp(offsets[3]) * self.height,
        )


class Corners(NamedTuple):
    left: Value
    top: Value
    right: Value
    bottom: Value

    @classmethod
    def read(cls, rows: Value, form: BoxFormat = "corner", start: int = 0) -> "Corners":
        found = columns(rows, start, 4)
        return cls(*found) if form == "corner" else Centred(*found).corners()

    def centred(self) -> Centred:
        width, height = self.right - self.left, self.bottom - self.top
        return Centred(self.left + width / 2, self.top + height / 2, width, height)

    def area(self) -> Value:
        return p.relu(self.right - self.left) * p.relu(self.bottom - self.top)


def pairwise_iou(first: Corners, second: Corners) -> Value:
    """Intersection over union of boxes (..., n, 1) with boxes (..., m, 1) -> (..., n, m)."""
    other = Corners(*(p.move_axis(side, -1, -2) for side in second))
    width = p.relu(p.minimum(first.right, other.right) - p.maximum(first.left, other.left))
    shared = width * p.relu(p.minimum(first.bottom, other.bottom) - p.maximum(first.top, other.top))
    return p.where(shared <= 0, 0, shared / (first.area() + other.area() - shared))


def take_rows(rows: Value, index: Value) -> Value:
    """Rows (batch, n, width) at the places (batch, m) -> (batch, m, width)."""
    return p.gather(rows, p.reshape(index, (*index.shape, 1)), 1)


def true_first(mask: Value, keep: int | None = None) -> Value:
    """The places along axis 1, those where `mask` holds before the others, each in order."""
    return p.argsort(p.cast(mask, FLOAT32), 1, descending=True, keep=keep)


def partners(rows: Value, count: int) -> Value:
    """From each column's row (batch, columns), each of `count` rows' column. -1 means none."""
    numbers = p.where(rows >= 0, p.iota(rows.shape[1], rows.ctx) + 1, 0)
    return p.scatter_add(numbers, rows, 1, count) - 1
