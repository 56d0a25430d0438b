"""Gathers that MXNet lacks: checked ones along an axis, and those that pack sequences."""

import math
from typing import Literal

from hybrid.core import primitives as p
from hybrid.core.dtypes import FLOAT32, INT64, DType
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.checks import axis_of, check_rank
from hybrid.ops.creation import positions
from hybrid.ops.indexing import take_along
from hybrid.ops.registry import operator


def check_indices(name: str, indices: Value) -> None:
    if indices.dtype.kind in "bc":
        raise OperandError(f"{name} must be integers or floats, got {indices.dtype}")


@operator("gather")
def gather(data: Value, indices: Value, axis: int = 0) -> Value:
    """`data` with `axis` replaced by the axes of `indices`, like NumPy's `take`.

    Floats are truncated, and negative indices count from the end. One out of range raises.
    """
    axis = axis_of(axis, data.ndim)
    check_indices("indices", indices)
    places = p.checked_index(indices, data.shape[axis], "gather", from_end=True)
    return take_along(data, places, axis)


@operator("sequence_gather", outputs=lambda **_: ["output", "count"])
def sequence_gather(
    data: Value, mask: Value, axis: Literal[0, 1] = 0, dtype: DType = FLOAT32
) -> list[Value]:
    """Each sample's steps where `mask` is not zero, in order and followed by zeros, and how many.

    Time runs along `axis`, and samples along the other of the first two axes, which `mask` shares.
    A mask with one axis is for a single sequence. `dtype` is that of the counts.
    """
    check_rank(data.shape, axis + 1)
    shapes = {data.shape[:2]} if axis else {data.shape[:1], data.shape[:2]}
    if mask.shape not in shapes:
        expected = " or ".join(map(str, sorted(shapes)))
        raise OperandError(f"mask must have shape {expected}, as data begins, got {mask.shape}")
    table = (*mask.shape, 1)[:2]
    chosen = p.cast(p.not_equal(p.reshape(mask, table), 0), INT64)
    count = p.reduce("sum", chosen, [axis])
    counts = p.cast(p.reshape(count, (count.size,)), dtype)
    if not data.size:
        return [data, counts]
    # Each chosen step sends the number of its own row to the place where it belongs.
    rows = p.reshape(p.iota(mask.size, data.ctx), table)
    sources = p.scatter_add(rows * chosen, p.cumsum(chosen, axis) - 1, axis, table[axis])
    steps = p.reshape(data, (mask.size, math.prod(data.shape[mask.ndim :])))
    is_filled = p.reshape(positions(table, axis, data.ctx) < count, (*table, 1))
    return [p.reshape(p.where(is_filled, take_along(steps, sources, 0), 0), data.shape), counts]
