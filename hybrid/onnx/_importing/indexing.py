"""ONNX's operators that read and write at indices, or find them."""

import math
from typing import Any, Literal

import numpy as np

from hybrid.core.dtypes import FLOAT32, INT64
from hybrid.core.errors import IndexRangeError
from hybrid.onnx._importing.rules import rule
from hybrid.onnx._importing.shapes import squeeze
from hybrid.onnx._importing.tensors import F, Tensor, along


@rule("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = x.axis(axis)
    size = x.shape[axis]
    if indices.known is not None and not indices.rank:
        if not -size <= (at := int(indices.known)) < size:
            raise IndexRangeError(f"index {at} is out of range for an axis of size {size}")
        return squeeze(Tensor(along(x.array, axis, slice(at, at + 1 or None))), [axis])
    index = indices.astype(INT64).array
    taken = Tensor(F.take(x.array, index + (index < 0) * size, axis, "raise"))
    return taken if indices.rank else squeeze(taken, [axis])


def _coordinates(indices: Tensor, axis: int) -> Any:
    """For `gather_nd`: each element's own place, but for `axis`, where it is the element."""
    index = indices.astype(INT64).array
    own = F.contrib.index_array(index)
    places = [
        F.reshape_like(along(own, index.ndim, slice(i, i + 1)), index) for i in range(index.ndim)
    ]
    return F.stack(*places[:axis], index, *places[axis + 1 :])


@rule("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return Tensor(F.gather_nd(x.array, _coordinates(indices, x.axis(axis))))


@rule("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: Literal["none", "add"] = "none",
) -> Tensor:
    return _scatter(x, _coordinates(indices, x.axis(axis)), updates.array, reduction)


def _scatter(x: Tensor, places: Any, updates: Any, reduction: str) -> Tensor:
    if reduction == "none":
        return Tensor(F._internal._scatter_set_nd(x.array, updates, places, shape=x.shape))
    # MXNet has no operator that adds at indices. Sorted, the updates for a place are a run, and
    # their sum is the difference of two running sums.
    count, depth = math.prod(places.shape[1:]), places.shape[0]
    rows = math.prod(x.shape[:depth])
    numbers = F.reshape(F.arange(rows, dtype=INT64), x.shape[:depth])
    targets = F.reshape(F.gather_nd(numbers, places), -1)
    order = F.argsort(targets, dtype=INT64)
    targets = F.take(targets, order)
    running = F.cumsum(F.cast(F.take(F.reshape(updates, (count, -1)), order), "float64"), 0)
    running = F.concat(F.zeros_like(running[:1]), running, dim=0)
    ends = F.arange(1, count + 1, dtype=INT64)
    # Of several writes to one place, the last stays.
    stop = F.scatter_nd(ends, F.expand_dims(targets, 0), (rows,))
    start = F.scatter_nd(F.flip(ends - 1, 0), F.expand_dims(F.flip(targets, 0), 0), (rows,))
    sums = F.cast(F.take(running, stop) - F.take(running, start), x.dtype)
    return Tensor(x.array + F.reshape_like(sums, x.array))


def _tuples(indices: Tensor) -> Any:
    """For `gather_nd`, which has each tuple of indices along the first axis, and two at least."""
    return F.moveaxis(indices.astype(INT64).with_rank(2), -1, 0)


@rule("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    places = _tuples(indices)
    if batch_dims:
        own = F.contrib.index_array(F.squeeze(along(places, 0, slice(1)), 0), range(batch_dims))
        places = F.concat(F.moveaxis(own, -1, 0), places, dim=0)
    taken = Tensor(F.gather_nd(x.array, places))
    return taken if indices.rank > 1 else squeeze(taken, [0])


@rule("ScatterND")
def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Literal["none", "add"] = "none"
) -> Tensor:
    if not indices.size:
        return x
    rows = updates.with_rank(updates.rank + (indices.rank == 1))
    return _scatter(x, _tuples(indices), rows, reduction)


@rule("TopK", outputs=2)
def top_k(
    x: Tensor, k: int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, ...]:
    if k == 0:
        nothing = Tensor(along(x.array, x.axis(axis), slice(0)))
        return nothing, nothing.astype(INT64)
    return tuple(map(Tensor, F.topk(x.array, axis, k, "both", not largest, INT64)))


def _register_search(name: str) -> None:
    @rule(name)
    def search(
        x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        array = F.flip(x.array, axis) if select_last_index else x.array
        found = F.topk(array, axis, is_ascend=name == "ArgMin", dtype=INT64)
        found = Tensor(x.shape[axis] - 1 - found if select_last_index else found)
        return found if keepdims else squeeze(found, [axis])


_register_search("ArgMax")
_register_search("ArgMin")


# The shapes of these depend on data, so a block that has one runs eagerly.


def _placed(numbers: np.ndarray) -> Tensor:
    return Tensor(F.array(numbers, dtype=numbers.dtype))


@rule("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return _placed(np.array(np.nonzero(np.atleast_1d(x.numbers())), INT64))


@rule("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    kept = _placed(np.flatnonzero(condition.numbers()))
    return gather(x.reshape([x.size]), kept) if axis is None else gather(x, kept, axis=axis)


@rule("Unique", outputs=4)
def unique(x: Tensor, *, sorted: Literal[1] = 1) -> tuple[Tensor, ...]:
    return tuple(map(_placed, np.unique(x.numbers().ravel(), True, True, True)))


@rule("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: int = 0,
    overlap: float = 0,
    least_score: float = -math.inf,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Tensor:
    """Rows of a sample, a class and a box, in that order and best first."""
    batch, classes, count = scores.shape
    corners = boxes.numbers().astype(FLOAT32)
    a, b = corners[..., :2], corners[..., 2:]
    sides = (a - b / 2, a + b / 2) if center_point_box else (np.minimum(a, b), np.maximum(a, b))
    rows = np.empty((batch, classes, count, 6), FLOAT32)
    rows[..., 0], rows[..., 1] = np.arange(count), scores.numbers()
    rows[..., 2:] = np.concatenate(sides, -1)[:, None]
    kept = F.contrib.box_nms(F.array(rows), overlap, least_score)
    chosen = kept.asnumpy()[:, :, : max(most, 0), 0]
    sample, group, _ = np.nonzero(chosen >= 0)
    return _placed(np.stack([sample, group, chosen[chosen >= 0]], 1).astype(INT64))
