"""Operators that read and write at indices held in an array."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from hybrid.core import primitives as p
from hybrid.core.dtypes import FLOAT32, INT64, DType
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import axis_of, check_positive, check_rank
from hybrid.ops.creation import new_shape, positions
from hybrid.ops.registry import Call, frontend, operator
from hybrid.ops.reshaping import drop_axes


def take_along(x: Value, index: Value, axis: int) -> Value:
    """`x` with `axis` replaced by the axes of `index`, which is clipped."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if x.shape[axis] == index.size == 0:
        return p.reshape(x, before + index.shape + after)
    flat = p.reshape(index, (1,) * len(before) + (index.size,) + (1,) * len(after))
    return p.reshape(p.gather(x, flat, axis), before + index.shape + after)


def _wrapped(index: Value, size: int) -> Value:
    return p.mod(p.cast(index, INT64), size)


@operator("take", methods=["take"])
def take(
    a: Value, indices: Value, axis: int = 0, mode: Literal["clip", "wrap", "raise"] = "clip"
) -> Value:
    """The slices of `a` along `axis` at `indices`. `mode` says what happens out of range."""
    axis = axis_of(axis, a.ndim)
    if mode == "wrap":
        indices = _wrapped(indices, a.shape[axis])
    elif mode == "raise":
        indices = p.checked_index(indices, a.shape[axis], "take")
    return take_along(a, indices, axis)


def _table_shape(data: Shape, input_dim: int, output_dim: int, **_: Any) -> dict[str, Shape]:
    check_positive(input_dim=input_dim, output_dim=output_dim)
    return {"weight": (input_dim, output_dim)}


@operator("Embedding", weights=_table_shape)
def embedding(
    data: Value,
    weight: Value,
    input_dim: int,
    output_dim: int,
    dtype: DType = FLOAT32,
    sparse_grad: bool = False,
) -> Value:
    """The row of `weight` for each index, which is clipped.

    `dtype` is that of a weight still to be made. The gradient is dense whatever `sparse_grad` is.
    """
    return take_along(weight, data, 0)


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
    index = p.reshape(index, kept)
    picked = p.gather(data, _wrapped(index, size) if mode == "wrap" else index, axis)
    return picked if keepdims else drop_axes(picked, (axis,))


@operator("batch_take")
def batch_take(a: Value, indices: Value) -> Value:
    """One element from each row of `a`."""
    check_rank(a.shape, 2)
    rows = math.prod(a.shape[:-1])
    if indices.size != rows:
        raise OperandError(f"needs one index for each of {rows} rows, got shape {indices.shape}")
    return p.reshape(pick(a, p.reshape(indices, a.shape[:-1])), indices.shape)


@operator("fill_element_0index")
def fill_element(lhs: Value, mhs: Value, rhs: Value) -> Value:
    """The matrix `lhs`, with `mhs[i]` in column `rhs[i]` of each row `i`."""
    check_rank(lhs.shape, 2, 2)
    if mhs.shape != lhs.shape[:1] or rhs.shape != lhs.shape[:1]:
        raise OperandError(f"needs one value and one index for each of {lhs.shape[0]} rows")
    column = p.checked_index(p.reshape(rhs, (rhs.size, 1)), lhs.shape[1], "fill_element_0index")
    chosen = p.equal(column, positions(lhs.shape, 1, lhs.ctx))
    return p.where(chosen, p.reshape(mhs, column.shape), lhs)


@operator("one_hot", methods=["one_hot"])
def one_hot(
    indices: Value, depth: int, on_value: float = 1, off_value: float = 0, dtype: DType = FLOAT32
) -> Value:
    """A new last axis, with `on_value` at each index. An index out of range marks nothing."""
    check_positive(depth=depth)
    wanted = p.cast(p.reshape(indices, (*indices.shape, 1)), INT64)
    marked = p.equal(wanted, p.iota(depth, indices.ctx))
    return p.where(marked, p.constant(on_value, dtype, indices.ctx), off_value)


@frontend("onehot_encode")
def onehot_encode(call: Call, indices: Any, out: Any) -> Any:
    """`one_hot`, written into the matrix `out`."""
    return call("one_hot", indices, depth=out.shape[1], dtype=out.dtype, out=out)


def _rows_of(x: Value) -> list[Value]:
    rows = (p.along(x.shape, 0, range(i, i + 1)) for i in range(x.shape[0]))
    return [p.reshape(p.take_slice(x, row), x.shape[1:]) for row in rows]


def _ravel(coordinates: Sequence[Value], sizes: Shape) -> Value:
    flat = coordinates[0]
    for coordinate, size in zip(coordinates[1:], sizes[1:], strict=False):
        flat = flat * size + coordinate
    return flat


def _locate(indices: Value, shape: Shape, name: str) -> tuple[Value, Shape]:
    """The row that each column of `indices` names, and `shape` as a matrix of such rows."""
    if indices.ndim < 2 or not 1 <= indices.shape[0] <= len(shape):
        raise OperandError(
            f"indices must have shape (m, ...) with m from 1 to {len(shape)}, got {indices.shape}"
        )
    pairs = zip(_rows_of(indices), shape, strict=False)
    coordinates = [p.checked_index(row, size, name, from_end=True) for row, size in pairs]
    count = len(coordinates)
    return _ravel(coordinates, shape), (math.prod(shape[:count]), math.prod(shape[count:]))


@operator("gather_nd")
def gather_nd(data: Value, indices: Value) -> Value:
    """`data[indices[0], indices[1], ...]`. Negative indices count from the end."""
    rows, matrix = _locate(indices, data.shape, "gather_nd")
    taken = take_along(p.reshape(data, matrix), rows, 0)
    return p.reshape(taken, rows.shape + data.shape[indices.shape[0] :])


def _replace_rows(matrix: Value, rows: Value, updates: Value) -> Value:
    """`matrix` with `updates[i]` at `rows[i]`. Of several sent to one row, the last is kept."""
    count, (height, width) = rows.size, matrix.shape
    p.common_dtype([matrix, updates])
    if not count:
        return matrix
    rows = p.reshape(rows, (count,))
    order = p.argsort(rows, 0)
    ordered = p.gather(rows, order, 0)
    end = p.full((1,), -1, INT64, rows.ctx)
    following = p.concat([p.take_slice(ordered, (range(1, count),)), end], 0)
    winners = p.where(p.equal(ordered, following), 0, order + 1)
    source = p.reshape(p.scatter_add(winners, ordered, 0, height), (height, 1)) - 1
    updates = p.reshape(updates, (count, width))
    replaced = p.where(source < 0, matrix, p.gather(updates, source, 0))
    return p.custom_gradient(replaced, _replacement_gradients, matrix, updates, rows, source)


def _replacement_gradients(
    g: Value, matrix: Value, updates: Value, rows: Value, source: Value
) -> list[Value | None]:
    """As in MXNet, an update gets its row's gradient even if a later one replaced it."""
    return [p.where(source < 0, g, 0), take_along(g, rows, 0), None, None]


def _assign(base: Value, updates: Value, indices: Value, name: str) -> Value:
    rows, matrix = _locate(indices, base.shape, name)
    expected = rows.shape + base.shape[indices.shape[0] :]
    if updates.shape != expected:
        raise OperandError(f"these indices need data of shape {expected}, got {updates.shape}")
    return p.reshape(_replace_rows(p.reshape(base, matrix), rows, updates), base.shape)


@operator("scatter_nd")
def scatter_nd(data: Value, indices: Value, shape: tuple[int, ...]) -> Value:
    """Zeros of `shape`, with `data` where `gather_nd` would read it. A later index wins."""
    return _assign(p.full(new_shape(shape), 0, data.dtype, data.ctx), data, indices, "scatter_nd")


@operator("_scatter_set_nd")
def scatter_set_nd(lhs: Value, rhs: Value, indices: Value, shape: tuple[int, ...] = ()) -> Value:
    """`lhs`, with `rhs` where `gather_nd` would read it. A later index wins."""
    if shape and shape != lhs.shape:
        raise OperandError(f"shape is {shape}, but the array has shape {lhs.shape}")
    return _assign(lhs, rhs, indices, "assignment")


@operator("_contrib_index_copy")
def index_copy(old_tensor: Value, index_vector: Value, new_tensor: Value) -> Value:
    """`old_tensor`, with the rows of `new_tensor` at the rows that `index_vector` names."""
    check_rank(index_vector.shape, 1, 1)
    return _assign(
        old_tensor, new_tensor, p.reshape(index_vector, (1, index_vector.size)), "index_copy"
    )


@operator("_contrib_index_array")
def index_array(data: Value, axes: tuple[int, ...] | None = None) -> Value:
    """Each element's own index along `axes`, or all axes, as int64 in a new last axis."""
    chosen = [axis_of(axis, data.ndim) for axis in axes] if axes else range(data.ndim)
    shape = (*data.shape, 1)
    parts = [p.broadcast(positions(shape, axis, data.ctx), shape) for axis in chosen]
    return p.concat(parts, data.ndim)


def _check_grid(shape: Shape) -> None:
    if not shape or min(shape[1:], default=1) < 1:
        raise OperandError(f"shape must hold positive sizes, but for the first, got {shape}")


@operator("_ravel_multi_index", "ravel_multi_index")
def ravel_multi_index(data: Value, shape: tuple[int, ...]) -> Value:
    """The row-major position in `shape` of each column of `data`. The first size may be -1."""
    _check_grid(shape)
    if data.ndim != 2 or data.shape[0] != len(shape):
        raise OperandError(f"data must have shape ({len(shape)}, n), got {data.shape}")
    return p.cast(_ravel(_rows_of(p.cast(data, INT64)), shape), data.dtype)


@operator("_unravel_index", "unravel_index")
def unravel_index(data: Value, shape: tuple[int, ...]) -> Value:
    """The coordinates, along a new first axis, of row-major positions in `shape`."""
    _check_grid(shape)
    flat, coordinates = p.reshape(p.cast(data, INT64), (1, *data.shape)), []
    for size in reversed(shape[1:]):
        coordinates.append(p.mod(flat, size))
        flat = flat / size
    return p.cast(p.concat([flat, *reversed(coordinates)], 0), data.dtype)


@operator("_contrib_boolean_mask")
def boolean_mask(data: Value, index: Value, axis: int = 0) -> Value:
    """The slices along `axis` where `index` is not zero. A block that calls it runs eagerly."""
    axis = axis_of(axis, data.ndim)
    if index.shape != (data.shape[axis],):
        raise OperandError(f"index must have shape ({data.shape[axis]},), got {index.shape}")
    mask = p.numbers_of(index, "calls boolean_mask, whose shape depends on data") != 0
    kept = p.argsort(p.cast(p.equal(index, 0), INT64), 0, keep=int(mask.sum()))
    return take_along(data, kept, axis)
