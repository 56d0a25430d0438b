"""Changing the height and width of NCHW feature maps: interpolating, averaging and cropping."""

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from hybrid.core import primitives as p
from hybrid.core.dtypes import FLOAT32, FLOAT64
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import check_count, check_rank
from hybrid.ops.creation import positions
from hybrid.ops.interpolation import check_maps, taps_at_edge
from hybrid.ops.precision import widen_floats
from hybrid.ops.registry import operator
from hybrid.ops.windows import per_axis

ResizeMode: TypeAlias = Literal[
    "size", "odd_scale", "like", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"
]


def _resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _new_size(old: int, given: int, scale: float | None, mode: ResizeMode) -> int:
    if mode.startswith("to_"):
        return old if old % 2 == ("odd" in mode) else old + (1 if mode.endswith("up") else -1)
    if scale is None:
        if mode == "odd_scale":
            raise OperandError("mode 'odd_scale' needs scale_height and scale_width")
        return given
    if not 0 < scale < math.inf:
        raise OperandError(f"a scale must be positive, got {scale}")
    odd = old % 2 if mode == "odd_scale" else 0
    return int(np.float32(old - odd) * np.float32(scale)) + odd  # MXNet's rounding sets the size.


def _interpolate(x: Value, axis: int, new: int, align_corners: bool) -> Value:
    old = x.shape[axis]
    if old == new:
        return x
    shape = _resized(x.shape, axis, new)
    if old == 1:
        return p.broadcast(x, shape)
    # MXNet places the samples in float32 whatever the data's type, and a lone one at 0.
    index = p.cast(positions(shape, axis, x.ctx), FLOAT64)
    if align_corners or new == 1:
        at = index * float(np.float32((old - 1) / max(new - 1, 1)))
    else:
        at = (index + 0.5) * float(np.float32(old / new)) - 0.5
    (first, _), (second, share) = taps_at_edge(p.cast(at, FLOAT32), old)
    share = p.cast(share, x.dtype)
    return p.gather(x, first, axis) * (1 - share) + p.gather(x, second, axis) * share


def _like_in_use(mode: ResizeMode, **_: Any) -> list[str]:
    return ["like"] if mode == "like" else []


@operator("_contrib_BilinearResize2D", uses=_like_in_use)
def bilinear_resize(
    data: Value,
    like: Value | None = None,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: ResizeMode = "size",
    align_corners: bool = True,
) -> Value:
    """Interpolates to `height` and `width`, or by the scales where those are given.

    "like" takes the size of `like`. "odd_scale" takes an odd size n to (n - 1) * scale + 1. The
    other modes change a size by at most 1, to make it even or odd.
    """
    check_maps(data)
    if like is not None:
        check_maps(like)
        height, width = like.shape[2:]
    else:
        height = _new_size(data.shape[2], height, scale_height, mode)
        width = _new_size(data.shape[3], width, scale_width, mode)
    if min(height, width) < 1:
        raise OperandError(f"cannot resize to {height} by {width}")
    (x,) = widen_floats(data)
    steps = [(3, width), (2, height)]
    if height < x.shape[2]:  # Whole rows are quicker to gather, so columns get the smaller map.
        steps.reverse()
    for axis, size in steps:
        x = _interpolate(x, axis, size, align_corners)
    return p.cast(x, data.dtype)


def _average_bins(x: Value, axis: int, bins: int) -> Value:
    """Bin i runs from floor(i * size / bins) to ceil((i + 1) * size / bins)."""
    size = x.shape[axis]
    shape = _resized(x.shape, axis, bins)
    if size % bins == 0:
        split = p.reshape(x, _resized(x.shape, axis, bins, size // bins))
        return p.reshape(p.mean(split, (axis + 1,)), shape)
    longest = -(-size // bins) + 1
    windows = _resized(x.shape, axis, bins, longest)
    number = positions(windows, axis, x.ctx)
    start, end = number * size / bins, ((number + 1) * size + bins - 1) / bins
    index = start + positions(windows, axis + 1, x.ctx)
    taken = p.gather(x, p.reshape(index, _resized((1,) * x.ndim, axis, index.size)), axis)
    total = p.reduce("sum", p.where(index < end, p.reshape(taken, windows), 0), [axis + 1])
    return p.reshape(total / p.cast(end - start, x.dtype), shape)


@operator("_contrib_AdaptiveAvgPooling2D")
def adaptive_average_pooling(data: Value, output_size: tuple[int, ...] = ()) -> Value:
    """Averages over bins that cover the map. `output_size` is one number or two, and 1 if empty."""
    check_maps(data)
    sizes = output_size * 2 if len(output_size) == 1 else output_size
    height, width = per_axis("output_size", sizes, 2, 1)
    (x,) = widen_floats(data)
    return p.cast(_average_bins(_average_bins(x, 2, height), 3, width), data.dtype)


@operator("Crop")
def crop(
    *data: Value,
    offset: tuple[int, ...] = (0, 0),
    h_w: tuple[int, ...] = (0, 0),
    center_crop: bool = False,
    num_args: int | None = None,
) -> Value:
    """A window of size `h_w`, or of a second input's size, at `offset` or in the middle."""
    check_count(data, num_args)
    if len(data) > 2:
        raise OperandError(f"takes one or two inputs, got {len(data)}")
    for x in data:
        check_rank(x.shape, 4, 4)
    extents = data[0].shape[2:]
    size = data[1].shape[2:] if len(data) == 2 else per_axis("h_w", h_w, 2, 1, required=True)
    slack = [old - new for old, new in zip(extents, size, strict=True)]
    start = tuple(n // 2 for n in slack) if center_crop else per_axis("offset", offset, 2, 0)
    if any(not 0 <= first <= room for first, room in zip(start, slack, strict=True)):
        raise OperandError(f"a window of {size} at {start} does not fit in {extents}")
    window = (range(first, first + n) for first, n in zip(start, size, strict=True))
    return p.take_slice(data[0], (*p.whole(data[0].shape[:2]), *window))
