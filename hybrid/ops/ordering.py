"""Sorting, and running sums. Equal elements keep their order, and NaN is the greatest."""

from typing import Any, Literal

import numpy as np

from hybrid.core import primitives as p
from hybrid.core.dtypes import BOOL, FLOAT32, INT64, DType, float_limits, is_float
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.checks import axis_of
from hybrid.ops.registry import operator


def _lined_up(data: Value, axis: int | None) -> tuple[Value, int]:
    """No axis means all elements, as one vector."""
    return (p.reshape(data, (data.size,)), 0) if axis is None else (data, axis_of(axis, data.ndim))


def check_holds_indices(dtype: DType, size: int) -> None:
    if dtype == BOOL:
        raise OperandError("indices cannot be bool")
    largest = 2 ** (float_limits(dtype).nmant + 1) if is_float(dtype) else np.iinfo(dtype).max
    if size - 1 > largest:
        raise OperandError(f"{dtype} cannot hold indices up to {size - 1}; ask for dtype='int64'")


def _in_order(x: Value, order: Value, axis: int) -> Value:
    return p.gather(x, order, axis) if x.shape[axis] else x


@operator("sort", methods=["sort"])
def sort(data: Value, axis: int | None = -1, is_ascend: bool = True) -> Value:
    """The elements in order along `axis`."""
    x, axis = _lined_up(data, axis)
    return _in_order(x, p.argsort(x, axis, descending=not is_ascend), axis)


@operator("argsort", methods=["argsort"])
def argsort(
    data: Value, axis: int | None = -1, is_ascend: bool = True, dtype: DType = FLOAT32
) -> Value:
    """The indices that put the elements in order along `axis`."""
    x, axis = _lined_up(data, axis)
    check_holds_indices(dtype, x.shape[axis])
    return p.cast(p.argsort(x, axis, descending=not is_ascend), dtype)


def count_up_to(ascending: Value, x: Value) -> Value:
    """How many in each row of `ascending` are at most each number in that row of `x`."""
    size = ascending.shape[1]
    count = p.full(x.shape, 0, INT64, x.ctx)
    for bit in reversed(range(size.bit_length())):
        last = count + (2**bit - 1)
        count = p.where((last < size) & (p.gather(ascending, last, 1) <= x), last + 1, count)
    return count


def _topk_outputs(ret_typ: str, **_: Any) -> int:
    return 2 if ret_typ == "both" else 1


@operator("topk", methods=["topk"], outputs=_topk_outputs)
def topk(
    data: Value,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["indices", "value", "both", "mask"] = "indices",
    is_ascend: bool = False,
    dtype: DType = FLOAT32,
) -> Value | list[Value]:
    """The `k` greatest elements along `axis`, or the least if `is_ascend`. If k < 1, all.

    Gives their indices, their values, both (values first), or a mask in the shape of `data`.
    """
    x, axis = _lined_up(data, axis)
    size = x.shape[axis]
    if k > size:
        raise OperandError(f"k is {k}, but axis {axis} has only {size} elements")
    order = p.argsort(x, axis, descending=not is_ascend, keep=k if k > 0 else size)
    if ret_typ == "value":
        return _in_order(x, order, axis)
    if ret_typ == "mask":
        marks = p.scatter_add(p.full(order.shape, 1, FLOAT32, x.ctx), order, axis, size)
        return p.cast(p.reshape(marks, data.shape), data.dtype)
    check_holds_indices(dtype, size)
    indices = p.cast(order, dtype)
    return indices if ret_typ == "indices" else [_in_order(x, order, axis), indices]


@operator("cumsum")
def cumsum(a: Value, axis: int | None = None, dtype: DType | None = None) -> Value:
    """Running sums along `axis`, or over all elements. They are cast to `dtype` first."""
    x, axis = _lined_up(a, axis)
    if dtype is None:
        dtype = INT64 if a.dtype == BOOL else a.dtype
    return p.cumsum(p.cast(x, dtype), axis)
