"""Operators that take parts of arrays, or put arrays together."""

import numbers
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from hybrid.core import primitives as p
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import axes_of, axis_of, check_count, check_positive, check_same_shape
from hybrid.ops.registry import Call, frontend, operator
from hybrid.ops.reshaping import expand_dims, squeeze

Bounds: TypeAlias = tuple[int | None, ...]


def _region(shape: Shape, begin: Bounds, end: Bounds, step: Bounds) -> p.Region:
    step = step or (None,) * len(begin)
    if not len(begin) == len(end) == len(step) <= len(shape):
        raise OperandError(
            f"begin {begin}, end {end} and step {step} must be equally long, "
            f"with at most {len(shape)} entries"
        )
    if 0 in step:
        raise OperandError(f"step {step} must not hold 0")
    sliced = (range(n)[i:j:k] for n, i, j, k in zip(shape, begin, end, step, strict=False))
    return (*sliced, *p.whole(shape[len(begin) :]))


@operator("slice", "crop", methods=["slice"])
def slice_(data: Value, begin: Bounds, end: Bounds, step: Bounds = ()) -> Value:
    """`data[begin:end:step]` on each of the first axes."""
    return p.take_slice(data, _region(data.shape, begin, end, step))


@operator("_slice_assign", "_crop_assign")
def slice_assign(lhs: Value, rhs: Value, begin: Bounds, end: Bounds, step: Bounds = ()) -> Value:
    """`lhs`, with `rhs` in place of a slice."""
    return p.update_slice(lhs, _region(lhs.shape, begin, end, step), rhs)


@operator("_slice_assign_scalar", "_crop_assign_scalar")
def slice_assign_scalar(
    data: Value, scalar: float = 0, *, begin: Bounds, end: Bounds, step: Bounds = ()
) -> Value:
    """`data`, with a slice set to a number."""
    region = _region(data.shape, begin, end, step)
    filling = p.full(tuple(map(len, region)), scalar, data.dtype, data.ctx)
    return p.update_slice(data, region, filling)


@operator("slice_axis", methods=["slice_axis"])
def slice_axis(data: Value, axis: int, begin: int, end: int | None) -> Value:
    """`begin:end` of one axis. Unlike in `slice`, both must be within the axis."""
    axis = axis_of(axis, data.ndim)
    size = data.shape[axis]
    first, last = (i + size * (i < 0) for i in (begin, size if end is None else end))
    if not 0 <= first <= last <= size:
        raise OperandError(f"{begin}:{end} is not a range within axis {axis}, of size {size}")
    return p.slice_along(data, axis, range(first, last))


@operator("slice_like", methods=["slice_like"])
def slice_like(data: Value, shape_like: Value, axes: tuple[int, ...] = ()) -> Value:
    """The start of `data`, as large as `shape_like` on the given axes, or on all."""
    if not axes and data.ndim != shape_like.ndim:
        raise OperandError("the inputs differ in their number of axes, so `axes` must be given")
    region = list(p.whole(data.shape))
    for axis in axes_of(axes, data.ndim) or range(data.ndim):
        size = shape_like.shape[axis_of(axis, shape_like.ndim)]
        if size > data.shape[axis]:
            raise OperandError(f"cannot take {size} from axis {axis}, of size {data.shape[axis]}")
        region[axis] = range(size)
    return p.take_slice(data, tuple(region))


@operator("reverse", "flip", methods=["flip"])
def reverse(data: Value, axis: tuple[int, ...]) -> Value:
    """`data` backwards along the given axes."""
    axes = axes_of(axis, data.ndim)
    region = (range(n)[:: -1 if i in axes else 1] for i, n in enumerate(data.shape))
    return p.take_slice(data, tuple(region))


def _equal_parts(size: int, count: int) -> list[range]:
    if size % count:
        raise OperandError(f"an axis of size {size} does not split into {count} equal parts")
    length = size // count
    return [range(i * length, (i + 1) * length) for i in range(count)]


def _cut(x: Value, axis: int, parts: Sequence[range], squeeze_axis: bool) -> list[Value]:
    pieces = [p.slice_along(x, axis, part) for part in parts]
    return [squeeze(piece, (axis,)) for piece in pieces] if squeeze_axis else pieces


@operator("SliceChannel", "split", methods=["split"], outputs=lambda num_outputs, **_: num_outputs)
def split(data: Value, num_outputs: int, axis: int = 1, squeeze_axis: bool = False) -> list[Value]:
    """`data` in equal parts along `axis`. `squeeze_axis` drops that axis from parts of size 1."""
    check_positive(num_outputs=num_outputs)
    axis = axis_of(axis, data.ndim)
    return _cut(data, axis, _equal_parts(data.shape[axis], num_outputs), squeeze_axis)


@operator("_split_v2", outputs=lambda indices, sections, **_: sections or len(indices))
def split_at(
    data: Value,
    indices: tuple[int, ...],
    axis: int = 1,
    squeeze_axis: bool = False,
    sections: int = 0,
) -> list[Value]:
    """`data` in `sections` equal parts, or else in parts that start at `indices`."""
    if sections or not indices:
        check_positive(sections=sections)
        return split(data, sections, axis, squeeze_axis)
    axis = axis_of(axis, data.ndim)
    bounds = [0, *indices, data.shape[axis]]
    if bounds != sorted(bounds):
        raise OperandError(f"indices {indices} must rise within an axis of size {bounds[-1]}")
    return _cut(data, axis, list(map(range, indices, bounds[2:])), squeeze_axis)


@frontend("split_v2")
def split_v2(
    call: Call,
    ary: Any,
    indices_or_sections: Any,
    axis: int = 0,
    squeeze_axis: bool = False,
    **options: Any,
) -> Any:
    """`ary` in a number of equal parts along `axis`, or cut before each of some indices."""
    if isinstance(indices_or_sections, numbers.Number):
        options |= {"indices": (), "sections": indices_or_sections}
    else:
        options |= {"indices": (0, *indices_or_sections)}
    return call("_split_v2", ary, axis=axis, squeeze_axis=squeeze_axis, **options)


@operator("Concat", "concat")
def concat(*data: Value, num_args: int | None = None, dim: int = 1) -> Value:
    """The inputs, joined along axis `dim`."""
    check_count(data, num_args)
    return p.concat(data, axis_of(dim, data[0].ndim))


@frontend("concatenate")
def concatenate(call: Call, arrays: Sequence[Any], axis: int = 0, always_copy: bool = True) -> Any:
    """A list of arrays, joined along `axis`."""
    if len(arrays) == 1 and not always_copy:
        return arrays[0]
    return call("Concat", *arrays, dim=axis)


@operator("stack")
def stack(*data: Value, axis: int = 0, num_args: int | None = None) -> Value:
    """Inputs of equal shape, joined along a new axis."""
    check_count(data, num_args)
    check_same_shape(*data)
    axis = axis_of(axis, data[0].ndim + 1)
    return p.concat([expand_dims(x, axis) for x in data], axis)


def _extend(x: Value, axis: int, before: int, after: int, reflect: bool) -> Value:
    size = x.shape[axis]
    if (max(before, after) if reflect else 0) >= size:
        raise OperandError(f"axis {axis}, of size {size}, is too short to pad by {before, after}")

    def margin(width: int, mirrored: range, edge: int) -> list[Value]:
        if not width:
            return []
        taken = p.slice_along(x, axis, mirrored if reflect else range(edge, edge + 1))
        return [p.broadcast(taken, (*x.shape[:axis], width, *x.shape[axis + 1 :]))]

    front = margin(before, range(before, 0, -1), 0)
    back = margin(after, range(size - 2, size - 2 - after, -1), size - 1)
    return p.concat([*front, x, *back], axis)


@operator("Pad", "pad", methods=["pad"])
def pad(
    data: Value,
    mode: Literal["constant", "edge", "reflect"],
    pad_width: tuple[int, ...],
    constant_value: float = 0,
) -> Value:
    """`data` with margins. `pad_width` has the width before and after each axis in turn."""
    if len(pad_width) != 2 * data.ndim or min(pad_width) < 0:
        raise OperandError(
            f"pad_width must be {2 * data.ndim} widths, none negative, got {pad_width}"
        )
    axes = list(zip(data.shape, pad_width[::2], pad_width[1::2], strict=True))
    if mode == "constant":
        base = p.full(tuple(map(sum, axes)), constant_value, data.dtype, data.ctx)
        return p.update_slice(base, tuple(range(at, at + n) for n, at, _ in axes), data)
    for axis, (_, before, after) in enumerate(axes):
        if before or after:
            data = _extend(data, axis, before, after, reflect=mode == "reflect")
    return data


def _diagonal(rows: int, columns: int, k: int) -> range:
    """Where diagonal `k` lies in a flattened matrix."""
    row, column = max(-k, 0), max(k, 0)
    start, length = row * columns + column, min(rows - row, columns - column)
    return range(start, start + length * (columns + 1), columns + 1)


@operator("diag", methods=["diag"])
def diag(data: Value, k: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """A matrix with a vector on diagonal `k`, or that diagonal of two axes, as the last axis."""
    if data.ndim == 1:
        side = data.size + abs(k)
        zeros = p.full((side * side,), 0, data.dtype, data.ctx)
        return p.reshape(p.update_slice(zeros, (_diagonal(side, side, k),), data), (side, side))
    pair = axes_of((axis1, axis2), data.ndim)
    matrices = p.transpose(data, [*(i for i in range(data.ndim) if i not in pair), *pair])
    *others, rows, columns = matrices.shape
    flat = p.reshape(matrices, (*others, rows * columns))
    return p.slice_along(flat, len(others), _diagonal(rows, columns, k))
