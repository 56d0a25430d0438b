"""Operators that give the same elements another shape, order or number of repeats."""

import math
from collections.abc import Sequence
from typing import Any

from hybrid.core import primitives as p
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import axes_of, axis_of, check_positive, check_rank, refusal
from hybrid.ops.registry import Call, frontend, operator

_KEEP, _INFER, _KEEP_REST, _MERGE, _SPLIT = 0, -1, -2, -3, -4


def _split_size(size: int, first: int, second: int) -> Shape:
    if first == _INFER and second > 0:
        first = size // second
    elif second == _INFER and first > 0:
        second = size // first
    if min(first, second) < 0 or first * second != size:
        raise OperandError(f"-4 cannot split an axis of size {size} into {first} and {second}")
    return first, second


def _expand_codes(source: Shape, codes: Shape) -> list[int]:
    """The sizes that `codes` stand for, with any -1 still in place."""
    sizes: list[int] = []
    remaining, pending = iter(source), iter(codes)
    try:
        for code in pending:
            if code == _KEEP:
                sizes.append(next(remaining))
            elif code == _KEEP_REST:
                sizes.extend(remaining)
            elif code == _MERGE:
                sizes.append(next(remaining) * next(remaining))
            elif code == _SPLIT:
                sizes.extend(_split_size(next(remaining), next(pending), next(pending)))
            elif code < _SPLIT:
                raise OperandError(f"{code} is neither a size nor one of the codes 0 to -4")
            else:
                sizes.append(code)
                next(remaining, None)
    except StopIteration:
        raise OperandError(f"the codes in {codes} run past the end of it or of {source}") from None
    return sizes


def resolve_shape(source: Shape, codes: Shape, reverse: bool = False) -> Shape:
    """The shape that MXNet's reshape codes give to an array of shape `source`."""
    order = -1 if reverse else 1
    sizes = _expand_codes(source[::order], codes[::order])[::order]
    if sizes.count(_INFER) > 1:
        raise OperandError(f"only one size can be inferred, but {codes} has several -1")
    if _INFER in sizes:
        # An empty axis that is kept says nothing about the others.
        total = math.prod(n for n in source if n or 0 not in sizes)
        known = math.prod(n for n in sizes if n > 0)
        if total % known:
            raise OperandError(f"cannot reshape {source} to {codes}: the sizes do not divide")
        sizes[sizes.index(_INFER)] = total // known
    return tuple(sizes)


@operator("Reshape", "reshape")
def reshape(
    data: Value,
    shape: tuple[int, ...] = (),
    reverse: bool = False,
    target_shape: tuple[int, ...] = (),
    keep_highest: bool = False,
) -> Value:
    """`data` in another shape.

    In `shape`, 0 keeps a size, -1 infers one, -2 keeps all the rest, -3 merges two axes, and -4
    splits one into the next two entries. `reverse` matches them from the right. Old files have
    `target_shape` instead, where 0 infers a size and `keep_highest` keeps the first.
    """
    if not shape:
        if not target_shape:
            raise OperandError("needs a shape with at least one axis")
        shape = tuple(n or _INFER for n in target_shape)
        shape, reverse = (_KEEP, *shape[1:]) if keep_highest else shape, False
    return p.reshape(data, resolve_shape(data.shape, shape, reverse))


def _span(ndim: int, begin: int | None, end: int | None) -> tuple[int, int]:
    first, last = begin or 0, ndim if end is None else end
    first, last = first + ndim * (first < 0), last + ndim * (last < 0)
    if not 0 <= first < last <= ndim:
        raise OperandError(f"axes {begin} to {end} are not a range within {ndim} axes")
    return first, last


@operator("reshape_like", methods=["reshape_like"])
def reshape_like(
    lhs: Value,
    rhs: Value,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Value:
    """`lhs`, with a range of its axes reshaped to a range of those of `rhs`. By default, all."""
    begin, end = _span(lhs.ndim, lhs_begin, lhs_end)
    taken = rhs.shape[slice(*_span(rhs.ndim, rhs_begin, rhs_end))]
    return p.reshape(lhs, lhs.shape[:begin] + taken + lhs.shape[end:])


@operator("Flatten", "flatten", methods=["flatten"])
def flatten(data: Value) -> Value:
    """`data` with all axes after the first merged into one."""
    return p.reshape(data, (data.shape[0], math.prod(data.shape[1:])))


@operator("expand_dims", methods=["expand_dims"])
def expand_dims(data: Value, axis: int) -> Value:
    """`data` with a new axis of size 1."""
    axis = axis_of(axis, data.ndim + 1)
    return p.reshape(data, (*data.shape[:axis], 1, *data.shape[axis:]))


def drop_axes(x: Value, axes: Sequence[int]) -> Value:
    """`x` without some axes of size 1. With none left it has shape (1,), MXNet's scalar."""
    return p.reshape(x, [n for axis, n in enumerate(x.shape) if axis not in axes] or [1])


@operator("squeeze", methods=["squeeze"])
def squeeze(data: Value, axis: tuple[int, ...] | None = None) -> Value:
    """`data` without the given axes of size 1, or without all such axes."""
    single = [i for i, n in enumerate(data.shape) if n == 1]
    axes = single if axis is None else axes_of(axis, data.ndim)
    for i in axes:
        if i not in single:
            raise OperandError(f"cannot squeeze axis {i}, whose size is {data.shape[i]}, not 1")
    return drop_axes(data, axes)


@operator("transpose", methods=["transpose"])
def transpose(data: Value, axes: tuple[int, ...] = ()) -> Value:
    """`data` with its axes in the given order, or reversed."""
    return p.transpose(data, axes_of(axes, data.ndim) or range(data.ndim)[::-1])


@operator("SwapAxis", "swapaxes", methods=["swapaxes"])
def swapaxes(data: Value, dim1: int = 0, dim2: int = 0) -> Value:
    """`data` with two axes exchanged."""
    first, second = axis_of(dim1, data.ndim), axis_of(dim2, data.ndim)
    axes = list(range(data.ndim))
    axes[first], axes[second] = second, first
    return p.transpose(data, axes)


@frontend("moveaxis")
def moveaxis(
    call: Call, tensor: Any, source: int | Sequence[int], destination: int | Sequence[int]
) -> Any:
    """`tensor` with some axes moved to new places, and the others in their old order."""
    ndim = len(tensor.shape)
    try:
        moved, places = (
            axes_of(axes if isinstance(axes, Sequence) else [axes], ndim)
            for axes in (source, destination)
        )
    except OperandError as reason:
        raise refusal("moveaxis", str(reason)) from None
    if len(moved) != len(places):
        raise refusal("moveaxis", f"{source} and {destination} must name equally many axes")
    order = [axis for axis in range(ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return call("transpose", tensor, axes=order)


@operator("broadcast_to", methods=["broadcast_to"])
def broadcast_to(data: Value, shape: tuple[int, ...] = ()) -> Value:
    """`data` with its axes of size 1 stretched to `shape`, where 0 keeps a size."""
    if len(shape) < data.ndim:
        raise OperandError(f"cannot broadcast {data.shape} to {shape}, which has fewer axes")
    padded = (1,) * (len(shape) - data.ndim) + data.shape
    return p.broadcast(data, [new or old for old, new in zip(padded, shape, strict=True)])


def _stretch(x: Value, axes: Sequence[int], sizes: Sequence[int]) -> Value:
    if len(axes) != len(sizes):
        raise OperandError(f"there are {len(axes)} axes to broadcast, but {len(sizes)} sizes")
    stretched = dict(zip(axes_of(axes, x.ndim), sizes, strict=True))
    return p.broadcast(x, [stretched.get(axis, n) for axis, n in enumerate(x.shape)])


@operator("broadcast_axis", "broadcast_axes", methods=["broadcast_axes"])
def broadcast_axis(data: Value, axis: tuple[int, ...] = (), size: tuple[int, ...] = ()) -> Value:
    """`data` with the given axes of size 1 stretched to the given sizes."""
    return _stretch(data, axis, size)


@operator("broadcast_like", methods=["broadcast_like"])
def broadcast_like(
    lhs: Value,
    rhs: Value,
    lhs_axes: tuple[int, ...] | None = None,
    rhs_axes: tuple[int, ...] | None = None,
) -> Value:
    """`lhs` stretched to the shape of `rhs`, or only `lhs_axes` to the sizes of `rhs_axes`."""
    if lhs_axes is None and rhs_axes is None:
        return p.broadcast(lhs, rhs.shape)
    if not lhs_axes or not rhs_axes:
        raise OperandError("give both lhs_axes and rhs_axes, or neither")
    return _stretch(lhs, lhs_axes, [rhs.shape[axis_of(axis, rhs.ndim)] for axis in rhs_axes])


def replicate(x: Value, counts: Sequence[int], each: bool) -> Value:
    """Each axis of `x` some times over: as aabb if `each`, else as abab."""
    narrow: list[int] = []
    wide: list[int] = []
    for size, count in zip(x.shape, counts, strict=True):
        if count < 0:
            raise OperandError(f"cannot repeat {count} times")
        if count == 1:
            narrow, wide = [*narrow, size], [*wide, size]
        else:
            narrow += (size, 1) if each else (1, size)
            wide += (size, count) if each else (count, size)
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    return p.reshape(p.broadcast(p.reshape(x, narrow), wide), shape)


@operator("tile", methods=["tile"])
def tile(data: Value, reps: tuple[int, ...]) -> Value:
    """All of `data`, repeated along each axis. `reps` is matched to the last axes."""
    x = p.reshape(data, (1,) * (len(reps) - data.ndim) + data.shape)
    return replicate(x, (1,) * (x.ndim - len(reps)) + reps, each=False)


@operator("repeat", methods=["repeat"])
def repeat(data: Value, repeats: int, axis: int | None = None) -> Value:
    """Each element, repeated along `axis`. With no axis, `data` is flattened first."""
    x = p.reshape(data, (data.size,)) if axis is None else data
    axis = axis_of(axis or 0, x.ndim)
    return replicate(x, [repeats if i == axis else 1 for i in range(x.ndim)], each=True)


@operator("depth_to_space", methods=["depth_to_space"])
def depth_to_space(data: Value, block_size: int) -> Value:
    """Groups of channels of an NCHW array, spread over square blocks of pixels."""
    check_rank(data.shape, 4, 4)
    check_positive(block_size=block_size)
    (batch, channels, height, width), side = data.shape, block_size
    depth, left_over = divmod(channels, side * side)
    if left_over:
        raise OperandError(f"{channels} channels do not divide into blocks of {side} by {side}")
    blocks = p.reshape(data, (batch, side, side, depth, height, width))
    spread = p.transpose(blocks, (0, 3, 4, 1, 5, 2))
    return p.reshape(spread, (batch, depth, height * side, width * side))


@operator("space_to_depth", methods=["space_to_depth"])
def space_to_depth(data: Value, block_size: int) -> Value:
    """Square blocks of pixels of an NCHW array, gathered into groups of channels."""
    check_rank(data.shape, 4, 4)
    check_positive(block_size=block_size)
    (batch, channels, height, width), side = data.shape, block_size
    if height % side or width % side:
        raise OperandError(f"{height} by {width} does not divide into blocks of {side} by {side}")
    blocks = p.reshape(data, (batch, channels, height // side, side, width // side, side))
    gathered = p.transpose(blocks, (0, 3, 5, 1, 2, 4))
    return p.reshape(gathered, (batch, channels * side * side, height // side, width // side))
