"""Primitives that move elements and compute nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from hybrid.core.context import Array, Context
from hybrid.core.dispatch import Kind, Primitive, apply
from hybrid.core.dtypes import DType
from hybrid.core.errors import OperandError
from hybrid.core.primitives.elementwise import common_dtype
from hybrid.core.primitives.generated import constant
from hybrid.core.value import Shape, Shaped, Spec, Value

Region: TypeAlias = tuple[range, ...]  # The positions taken along each axis.


def whole(shape: Shape) -> Region:
    return tuple(map(range, shape))


def along(shape: Shape, axis: int, positions: range) -> Region:
    """All of `shape`, but only `positions` of one axis."""
    return (*whole(shape[:axis]), positions, *whole(shape[axis + 1 :]))


def as_index(region: Region) -> tuple[Any, ...]:
    """`region` as a NumPy index. The ellipsis keeps a rank-0 result an array."""
    slices = (
        slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in region
    )
    return (*slices, ...)


class Movement(Primitive):
    kind = Kind.VIEW

    def restride(self, shape: Shape, strides: Shape) -> tuple[int, Shape] | None:
        """The result's offset and strides in the input's memory, if strides can express it."""
        raise NotImplementedError

    def inverse(self, shape: Shape) -> "Movement | None":
        """The movement back to the input, of `shape`, if no element is lost or repeated."""
        return None


@dataclass(frozen=True)
class Reshape(Movement):
    shape: Shape

    def infer(self, *inputs: Shaped) -> Spec:
        (x,) = inputs
        if math.prod(x.shape) != math.prod(self.shape) or min(self.shape, default=0) < 0:
            raise OperandError(f"cannot reshape {x.shape} to {self.shape}: the sizes differ")
        return Spec(self.shape, x.dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        return inputs[0].reshape(self.shape)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        return reshape(g, inputs[0].shape)

    def restride(self, shape: Shape, strides: Shape) -> tuple[int, Shape] | None:
        if 0 in shape:
            return 0, (0,) * len(self.shape)
        old = [(n, step) for n, step in zip(shape, strides, strict=True) if n != 1]
        new: list[int] = []
        left, step = 1, 1  # The evenly spaced elements not yet given to an axis, innermost first.
        for extent in reversed(self.shape):
            while left % extent:
                outer_extent, outer_step = old.pop()
                if left == 1:
                    step = outer_step
                elif outer_step != step * left:
                    return None
                left *= outer_extent
            new.append(step)
            left, step = left // extent, step * extent
        return 0, tuple(reversed(new))

    def inverse(self, shape: Shape) -> Movement:
        return Reshape(shape)


@dataclass(frozen=True)
class Transpose(Movement):
    axes: tuple[int, ...]

    def infer(self, *inputs: Shaped) -> Spec:
        (x,) = inputs
        if sorted(self.axes) != list(range(len(x.shape))):
            raise OperandError(f"axes {self.axes} do not name each axis of {x.shape} once")
        return Spec(tuple(x.shape[axis] for axis in self.axes), x.dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        return inputs[0].transpose(self.axes)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        return apply(self.inverse(inputs[0].shape), g)

    def restride(self, shape: Shape, strides: Shape) -> tuple[int, Shape]:
        return 0, tuple(strides[axis] for axis in self.axes)

    def inverse(self, shape: Shape) -> Movement:
        return Transpose(tuple(map(self.axes.index, range(len(self.axes)))))


@dataclass(frozen=True)
class Slice(Movement):
    region: Region

    def infer(self, *inputs: Shaped) -> Spec:
        (x,) = inputs
        _check_region(self.region, x.shape)
        return Spec(tuple(map(len, self.region)), x.dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        return inputs[0][as_index(self.region)]

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        return update_slice(full_like(inputs[0], 0), self.region, g)

    def restride(self, shape: Shape, strides: Shape) -> tuple[int, Shape]:
        pairs = list(zip(self.region, strides, strict=True))
        return sum(r.start * s for r, s in pairs if r), tuple(r.step * s for r, s in pairs)


@dataclass(frozen=True)
class Broadcast(Movement):
    shape: Shape

    def infer(self, *inputs: Shaped) -> Spec:
        (x,) = inputs
        check_broadcasts(x.shape, self.shape)
        return Spec(self.shape, x.dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        return xp.broadcast_to(inputs[0], self.shape)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        return g

    def restride(self, shape: Shape, strides: Shape) -> tuple[int, Shape]:
        kept = (0 if n == 1 else step for n, step in zip(shape, strides, strict=True))
        return 0, (0,) * (len(self.shape) - len(shape)) + tuple(kept)


class Assembly(Primitive):
    kind = Kind.ASSEMBLE
    overlaps = False  # Whether later inputs are written over earlier ones.

    def regions(self, *inputs: Shaped) -> Sequence[Region]:
        """Where each input goes."""
        raise NotImplementedError


@dataclass(frozen=True)
class Concat(Assembly):
    axis: int

    def infer(self, *inputs: Shaped) -> Spec:
        first, axis = inputs[0].shape, self.axis
        for x in inputs:
            others = x.shape[:axis] + x.shape[axis + 1 :]
            if len(x.shape) != len(first) or others != first[:axis] + first[axis + 1 :]:
                raise OperandError(f"shapes {first} and {x.shape} may differ only on axis {axis}")
        total = sum(x.shape[axis] for x in inputs)
        return Spec((*first[:axis], total, *first[axis + 1 :]), common_dtype(inputs))

    def compute(self, xp: Any, *inputs: Array) -> Array:
        return xp.concatenate(inputs, self.axis)

    def regions(self, *inputs: Shaped) -> list[Region]:
        regions, start = [], 0
        for x in inputs:
            regions.append(along(x.shape, self.axis, range(start, start + x.shape[self.axis])))
            start += x.shape[self.axis]
        return regions

    def grads(
        self, needed: Sequence[bool], g: Value, out: Value, *inputs: Value
    ) -> list[Value | None]:
        pairs = zip(needed, self.regions(*inputs), strict=True)
        return [take_slice(g, region) if need else None for need, region in pairs]


@dataclass(frozen=True)
class UpdateSlice(Assembly):
    """The first input, with the second written over `region`. Padding is this, over a constant."""

    region: Region
    overlaps = True

    def infer(self, *inputs: Shaped) -> Spec:
        base, update = inputs
        _check_region(self.region, base.shape)
        if update.shape != (room := tuple(map(len, self.region))):
            raise OperandError(f"cannot write {update.shape} into a region of shape {room}")
        return Spec(base.shape, common_dtype(inputs))

    def compute(self, xp: Any, *inputs: Array) -> Array:
        result = inputs[0].copy()
        result[as_index(self.region)] = inputs[1]
        return result

    def regions(self, *inputs: Shaped) -> list[Region]:
        return [whole(inputs[0].shape), self.region]

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        if wrt == 1:
            return take_slice(g, self.region)
        return update_slice(g, self.region, full_like(inputs[1], 0))


def _check_region(region: Region, shape: Shape) -> None:
    if len(region) != len(shape) or any(
        r and not (0 <= r[0] < n and 0 <= r[-1] < n) for r, n in zip(region, shape, strict=True)
    ):
        raise OperandError(f"{region} is not inside shape {shape}")


def check_broadcasts(shape: Shape, target: Shape) -> None:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(n not in (1, m) for n, m in pairs):
        raise OperandError(f"cannot broadcast {shape} to {target}")
    if min(target, default=0) < 0:
        raise OperandError(f"shape {target} has a negative size")


def reshape(x: Value, shape: Sequence[int]) -> Value:
    shape = tuple(shape)
    return x if shape == x.shape else apply(Reshape(shape), x)


def transpose(x: Value, axes: Sequence[int]) -> Value:
    axes = tuple(axes)
    return x if axes == tuple(range(x.ndim)) else apply(Transpose(axes), x)


def move_axis(x: Value, source: int, destination: int) -> Value:
    axes = list(range(x.ndim))
    axes.insert(destination % x.ndim, axes.pop(source))
    return transpose(x, axes)


def take_slice(x: Value, region: Region) -> Value:
    return x if region == whole(x.shape) else apply(Slice(region), x)


def slice_along(x: Value, axis: int, positions: range) -> Value:
    return take_slice(x, along(x.shape, axis, positions))


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    shape = tuple(shape)
    check_broadcasts(x.shape, shape)
    return reshape(x, shape) if math.prod(shape) == x.size else apply(Broadcast(shape), x)


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else apply(Concat(axis), *parts)


def update_slice(base: Value, region: Region, update: Value) -> Value:
    if region == whole(base.shape) and (update.shape, update.dtype) == (base.shape, base.dtype):
        return update
    return apply(UpdateSlice(region), base, update)


def full(shape: Shape, number: complex, dtype: DType, ctx: Context) -> Value:
    return broadcast(constant(number, dtype, ctx), shape)


def full_like(x: Value, number: float) -> Value:
    return full(x.shape, number, x.dtype, x.ctx)
