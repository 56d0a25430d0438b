"""Moving rows between lists of objects and dense maps, with no loop and no shape from data."""

from typing import Any


def positions(F: Any, like: Any, axis: int) -> Any:
    """0, 1, ... along one axis of `like`, shaped to broadcast against it."""
    shape = [1] * like.ndim
    shape[axis] = -1
    return F.contrib.arange_like(like, axis=axis).reshape(shape)


def take_rows(F: Any, table: Any, rows: Any) -> Any:
    """(batch, m, ...) and row numbers (batch, n) -> (batch, n, ...). A negative number is row 0."""
    images = F.broadcast_like(positions(F, rows, 0), rows)
    return F.gather_nd(table, F.stack(images, F.relu(rows)))


def as_rows(feature_map: Any, width: int) -> Any:
    """(batch, anchors * width, height, across) -> (batch, rows, width), by y, x and anchor."""
    return feature_map.transpose((0, 2, 3, 1)).reshape((0, -1, width))


def owners(F: Any, places: Any, count: int) -> Any:
    """Objects' places (batch, m) -> the last object at each of `count` places, or -1.

    An object whose place is negative has none.
    """
    is_there = F.broadcast_equal(places.expand_dims(2), F.arange(count).reshape((1, 1, -1)))
    return F.max(is_there * (positions(F, is_there, 1) + 1), axis=1) - 1


def best_of(F: Any, scores: Any, count: int, per_row: int) -> tuple[Any, Any, Any]:
    """The `count` highest of (batch, rows, per_row), or all for 0: scores, rows and columns."""
    flat = scores.reshape((0, -1))
    size = flat.shape[1]
    best, at = F.topk(
        flat, k=size if count < 1 else min(count, size), ret_typ="both", dtype="int32"
    )
    return best, (at / per_row).astype(best.dtype), (at % per_row).astype(best.dtype)


def running_max(F: Any, x: Any, axis: int, backwards: bool = False) -> Any:
    """The greatest so far along an axis, in a number of steps that is its length's logarithm."""
    length, reach = x.shape[axis], 1
    while reach < length:
        early = F.slice_axis(x, axis, 0, length - reach)
        late = F.slice_axis(x, axis, reach, length)
        if backwards:
            parts = F.broadcast_maximum(early, late), F.slice_axis(x, axis, length - reach, length)
        else:
            parts = F.slice_axis(x, axis, 0, reach), F.broadcast_maximum(late, early)
        x, reach = F.concat(*parts, dim=axis), 2 * reach
    return x
