"""Where a value lives: a buffer, and strides into it."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hybrid.core import primitives as p
from hybrid.core.dispatch import Primitive
from hybrid.core.dtypes import DType
from hybrid.core.graph import Node
from hybrid.core.value import Shape


class Role(enum.Enum):
    INPUT = enum.auto()
    OUTPUT = enum.auto()
    TEMPORARY = enum.auto()  # Placed in the call's arena.
    CONSTANT = enum.auto()  # One number. It is data, not source, so a new value needs no build.
    ZEROED = enum.auto()  # Kept with the constants. Its kernel leaves it at zero again.
    PASSED = enum.auto()  # Between a pair of kernels, a block at a time, in a thread's scratch.
    COUNTER = enum.auto()  # Has no memory: each element equals its own offset.


@dataclass(eq=False)
class Buffer:
    role: Role
    dtype: DType
    size: int
    constant: bytes = b""

    @property
    def itemsize(self) -> int:
        return 1 if self.role is Role.COUNTER else self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize


class View(NamedTuple):
    """Offset and strides count elements."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    def moved(self, movement: p.Movement) -> View | None:
        """The view after a movement, or None if strides cannot express it."""
        moved = movement.restride(self.shape, self.strides)
        if moved is None:
            return None
        return View(self.buffer, self.offset + moved[0], movement.infer(self).shape, moved[1])

    def sliced(self, region: p.Region) -> View:
        offset, strides = p.Slice(region).restride(self.shape, self.strides)
        return View(self.buffer, self.offset + offset, tuple(map(len, region)), strides)

    def broadcast(self, shape: Shape) -> View:
        _, strides = p.Broadcast(shape).restride(self.shape, self.strides)
        return View(self.buffer, self.offset, shape, strides)

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from outermost to innermost. Those that do not move follow their neighbour."""
        keys, key = [], math.inf
        for extent, stride in zip(self.shape, self.strides, strict=True):
            key = abs(stride) if extent > 1 and stride else key
            keys.append(-key)
        return tuple(sorted(range(len(keys)), key=keys.__getitem__))

    @property
    def is_whole_and_row_major(self) -> bool:
        dense = dense_strides(self.shape, range(len(self.shape)))
        pairs = zip(self.shape, self.strides, dense, strict=True)
        fits = self.offset == 0 and math.prod(self.shape) == self.buffer.size
        return fits and all(n == 1 or stride == wanted for n, stride, wanted in pairs)


def dense_strides(shape: Shape, order: Sequence[int]) -> Shape:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * shape[axis]
    return tuple(strides)


def new_view(dtype: DType, shape: Shape, order: Sequence[int], role: Role = Role.TEMPORARY) -> View:
    return View(Buffer(role, dtype, math.prod(shape)), 0, shape, dense_strides(shape, order))


def has_adjacent(x: Node, axis: int) -> bool:
    """Whether its elements along `axis` are neighbours, if it shows row-major memory."""
    moves: list[Primitive] = []
    while isinstance(x.primitive, p.Movement) or x.primitive is p.conjugate:
        moves, x = [x.primitive, *moves], x.inputs[0]
    view: View | None = new_view(x.dtype, x.shape, tuple(range(len(x.shape))))
    for move in moves:
        view = view.moved(move) if view and isinstance(move, p.Movement) else view
    return view is not None and view.strides[axis] == 1


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def coalesce(shape: Shape, axes: Sequence[int], views: Sequence[View]) -> list[tuple[int, Shape]]:
    """As few loops as walk `axes` in order: each one's extent, and its stride in every view."""
    loops: list[tuple[int, Shape]] = []
    for axis in axes:
        extent = shape[axis]
        if extent == 1:
            continue
        strides = tuple(view.strides[axis] for view in views)
        if loops and loops[-1][1] == tuple(stride * extent for stride in strides):
            extent *= loops.pop()[0]
        loops.append((extent, strides))
    return loops or [(1, (0,) * len(views))]
