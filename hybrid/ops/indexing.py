"""Operators that take indices from an array. They compare them with every position."""

from typing import Literal

from hybrid.core import primitives as p
from hybrid.core.dtypes import BOOL, FLOAT32, INT64, DType
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.checks import axis_of, check_positive
from hybrid.ops.creation import positions
from hybrid.ops.registry import operator
from hybrid.ops.reshaping import drop_axes


@operator("pick", "choose_element_0index", methods=["pick"])
def pick(
    data: Value,
    index: Value,
    axis: int = -1,
    keepdims: bool = False,
    mode: Literal["clip", "wrap"] = "clip",
) -> Value:
    """One element along `axis` for each position on the other axes."""
    axis = axis_of(axis, data.ndim)
    before, size, after = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
    kept, dropped = (*before, 1, *after), before + after or (1,)
    if index.shape not in (kept, dropped):
        raise OperandError(f"index must have shape {dropped} or {kept}, got {index.shape}")
    if size == 0:
        raise OperandError(f"cannot pick from axis {axis}, which is empty")
    wanted = p.cast(p.reshape(index, kept), INT64)
    wanted = p.mod(wanted, size) if mode == "wrap" else p.minimum(p.maximum(wanted, 0), size - 1)
    x = p.cast(data, INT64) if data.dtype == BOOL else data
    # Multiplying by a mask would turn an infinity that is not picked into NaN.
    alone = p.where(p.equal(positions(x.shape, axis, x.ctx), wanted), x, 0)
    picked = p.cast(p.reduce("sum", alone, (axis,)), data.dtype)
    return picked if keepdims else drop_axes(picked, (axis,))


@operator("one_hot", methods=["one_hot"])
def one_hot(
    indices: Value, depth: int, on_value: float = 1, off_value: float = 0, dtype: DType = FLOAT32
) -> Value:
    """A new last axis, with `on_value` at each index. An index out of range marks nothing."""
    check_positive(depth=depth)
    wanted = p.cast(p.reshape(indices, (*indices.shape, 1)), INT64)
    marked = p.equal(wanted, p.iota(depth, indices.ctx))
    return p.where(marked, p.constant(on_value, dtype, indices.ctx), off_value)
