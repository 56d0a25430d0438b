"""Resizing images as OpenCV does, which is what MXNet's models were trained on.

Each axis is a weighted sum of a few taps. For bytes, OpenCV's weights are multiples of 1/2048. The
sums are then of integers held in floats, so that no order of operations can change a rounding.
"""

import functools
import math
from typing import Literal, TypeAlias

import numpy as np

from hybrid.core import primitives as p
from hybrid.core.context import Context
from hybrid.core.dtypes import FLOAT32, FLOAT64, INT64, DType, is_float, math_dtype
from hybrid.core.errors import OperandError
from hybrid.core.state import state
from hybrid.core.value import Value
from hybrid.ops.checks import check_numeric, check_positive, check_rank
from hybrid.ops.registry import operator

Interpolation: TypeAlias = Literal[0, 1, 2, 3, 4]
Taps: TypeAlias = tuple[Value, Value]  # Positions and weights, both (taps, new size).

_NEAREST, _LINEAR, _CUBIC, _AREA, _LANCZOS = range(5)
_UNIT = 2048
_MOST_PIXELS = 1 << 30
_MOST_UNROLLED = 8


def _count(size: int, ctx: Context) -> Value:
    return p.cast(p.iota(size, ctx), FLOAT64)


def _step(old: int, new: int) -> float:
    return 1 / (new / old)  # Not quite old / new, which would now and then pick another pixel.


def _round_to_even(x: Value) -> Value:
    up = p.floor(x + 0.5)
    return p.where(p.equal(up - x, 0.5), 2 * p.floor(up * 0.5), up)


def _cubic(distance: Value) -> Value:
    near = (1.25 * distance - 2.25) * distance * distance + 1
    far = ((3.75 - 0.75 * distance) * distance - 6) * distance + 3
    return p.where(distance <= 1, near, far)


def _lanczos(distance: Value) -> Value:
    angle = p.maximum(distance, 1e-9) * math.pi
    weights = p.sin(angle) * p.sin(angle / 4) / (angle * angle)
    return weights / p.reduce("sum", weights, [0])


def _window_taps(old: int, new: int, interp: int, ctx: Context, is_width: bool) -> Taps:
    places = _count(new, ctx)
    if interp == _AREA:  # When enlarging, only pixels that straddle a boundary are mixed.
        first = p.floor(places * _step(old, new))
        past = p.cast(p.cast(places + 1 - (first + 1) * (new / old), FLOAT32), FLOAT64)
        centre = first + p.where(past <= 0, 0, past - p.floor(past))
    else:
        centre = p.cast(p.cast((places + 0.5) * _step(old, new) - 0.5, FLOAT32), FLOAT64)
    count = {_CUBIC: 4, _LANCZOS: 8}.get(interp, 2)
    if count == 2 and is_width:
        centre = p.minimum(p.maximum(centre, 0), old - 1)
    positions = p.floor(centre) + p.reshape(_count(count, ctx) - (count // 2 - 1), (count, 1))
    distance = p.absolute(positions - centre)
    return positions, 1 - distance if count == 2 else (_cubic if count == 4 else _lanczos)(distance)


def _area_taps(old: int, new: int, ctx: Context) -> Taps:
    """Each weight is an overlap, in units that make a pixel's weights add up to `old`."""
    start = _count(new, ctx) * old
    count = old // new + (2 if old % new else 0)
    positions = p.floor((start + 0.5) / new) + p.reshape(_count(count, ctx), (count, 1))
    overlap = p.minimum(start + old, (positions + 1) * new) - p.maximum(start, positions * new)
    return positions, p.maximum(overlap, 0)


def _taps(
    old: int, new: int, interp: int | None, is_bytes: bool, ctx: Context, is_width: bool
) -> Taps:
    if interp is None:
        return _area_taps(old, new, ctx)
    positions, weights = _window_taps(old, new, interp, ctx, is_width)
    return positions, _round_to_even(weights * _UNIT) if is_bytes else weights


_remembered_taps = functools.lru_cache(maxsize=512)(_taps)


def _take(x: Value, positions: Value, axis: int) -> Value:
    shape = [positions.size if i == axis else 1 for i in range(x.ndim)]
    return p.gather(x, p.reshape(positions, shape), axis)


def _weighted(x: Value, taps: Taps, axis: int, dtype: DType, truncates: bool = False) -> Value:
    """The sums along `axis`, as (before, 1, new size * after). Terms may be cut to integers."""
    before, _, after = p.around(x.shape, axis)
    count, new = taps[0].shape
    positions, weights = p.cast(taps[0], INT64), p.reshape(p.cast(taps[1], dtype), (count, new, 1))
    if after <= 4:  # NumPy is slow on so short an innermost axis.
        weights = p.reshape(p.broadcast(weights, (count, new, after)), (count, 1, new * after))

    def terms(chosen: range) -> Value:
        at, by = (p.slice_along(y, 0, chosen) for y in (positions, weights))
        shape = (before, *by.shape[:2], new * after // by.shape[1])
        products = p.reshape(p.cast(_take(x, at, axis), dtype), shape) * by
        products = p.reshape(products, (before, len(chosen), new * after))
        return p.floor(products) if truncates else products

    if count > _MOST_UNROLLED:
        return p.reduce("sum", terms(range(count)), [1])
    return functools.reduce(p.add, (terms(range(i, i + 1)) for i in range(count)))


def _resize(x: Value, height: int, width: int, interp: int) -> Value:
    check_positive(height=height, width=width)
    check_numeric(x.dtype)
    *batch, old_height, old_width, channels = x.shape
    if height * width > _MOST_PIXELS or not old_height * old_width:
        raise OperandError(f"cannot resize {old_width}x{old_height} pixels to {width}x{height}")
    rows, ctx = len(batch), x.ctx
    if (old_height, old_width) == (height, width):
        return p.copy(x)
    if interp == _NEAREST:
        x = _take(x, p.floor(_count(height, ctx) * _step(old_height, height)), rows)
        return _take(x, p.floor(_count(width, ctx) * _step(old_width, width)), rows + 1)

    is_bytes = x.dtype == np.uint8
    averages = interp == _AREA and old_height >= height and old_width >= width
    # Taps cost more than the sums of a small image. A trace needs its own.
    find = _remembered_taps if state.recorder is None else _taps
    across = find(old_width, width, None if averages else interp, is_bytes, ctx, True)
    down = find(old_height, height, None if averages else interp, is_bytes, ctx, False)
    total = old_height * old_width if averages else _UNIT**2 if is_bytes else 1
    # OpenCV's bilinear sums of bytes drop their low bits on the way, to stay within 32.
    truncates = is_bytes and interp in (_LINEAR, _AREA) and not averages
    wide = _weighted(x, across, rows + 1, math_dtype(x.dtype))
    if truncates:
        wide, down, total = p.floor(wide * 2.0**-4), (down[0], down[1] * 2.0**-16), 4
    wide = p.reshape(wide, (*batch, old_height, width * channels))
    dtype = wide.dtype if truncates or is_float(x.dtype) else FLOAT64
    result = _weighted(wide, down, rows, dtype, truncates)
    result = p.reshape(result if total == 1 else result / total, (*batch, height, width, channels))
    if not is_float(x.dtype):
        ties_go_up = not averages or (old_height, old_width) == (2 * height, 2 * width)
        result = p.floor(result + 0.5) if ties_go_up else _round_to_even(result)
        if interp in (_CUBIC, _LANCZOS):
            result = saturate(result, x.dtype)
    return p.cast(result, x.dtype)


def saturate(x: Value, dtype: DType) -> Value:
    """`x` within the range of an integer type. For a float type it is unchanged."""
    if is_float(dtype):
        return x
    return p.minimum(p.maximum(x, int(np.iinfo(dtype).min)), int(np.iinfo(dtype).max))


@operator("_image_resize")
def resize(
    data: Value, size: tuple[int, ...] = (), keep_ratio: bool = False, interp: Interpolation = 1
) -> Value:
    """Resize HWC or NHWC images to (width, height). With `keep_ratio`, one size is the short side.

    `interp` is 0 (nearest), 1 (bilinear), 2 (bicubic), 3 (area) or 4 (Lanczos).
    """
    check_rank(data.shape, 3, 4)
    if len(size) not in (1, 2):
        raise OperandError(f"size must be one number or (width, height), got {size}")
    width, height = size[0], size[-1]
    if keep_ratio and len(size) == 1:
        old_height, old_width = data.shape[-3:-1]
        short = max(min(old_height, old_width), 1)
        height, width = old_height * height // short, old_width * width // short
    return _resize(data, height, width, interp)


@operator("_cvimresize")
def imresize(src: Value, w: int, h: int, interp: Interpolation = 1) -> Value:
    """Resize one HWC image."""
    check_rank(src.shape, 3, 3)
    return _resize(src, h, w, interp)
