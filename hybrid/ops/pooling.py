"""Pooling over windows, or over whole feature maps."""

import functools
import math
from collections.abc import Callable
from typing import Literal

from hybrid.core import primitives as p
from hybrid.core.dispatch import apply
from hybrid.core.dtypes import float_limits
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ops import slicing
from hybrid.ops.creation import positions
from hybrid.ops.precision import widen_floats
from hybrid.ops.reductions import first_position
from hybrid.ops.registry import operator
from hybrid.ops.windows import Layout, channels_first, count_windows, in_layout, per_axis

_ROOTS = {2: p.sqrt, 3: p.cbrt}


def _lp(x: Value, total: Callable[[Value], Value], p_value: int | None) -> Value:
    """The p-th root of the sum of p-th powers. As in MXNet, odd powers keep their sign."""
    if p_value is None:
        raise OperandError("pool_type 'lp' needs p_value")
    summed = total(functools.reduce(p.mul, [x] * p_value))
    if p_value == 1:
        return summed
    is_zero = p.equal(summed, 0)  # The root's slope is infinite there.
    return p.where(is_zero, 0, _ROOTS[p_value](p.where(is_zero, 1, summed)))


def _to_first_maximum(g: Value, x: Value, top: Value) -> tuple[Value, None]:
    """A window gives its gradient to one element, where a reduction gives it to every tie."""
    flat = p.reshape(x, (*x.shape[:2], math.prod(x.shape[2:])))
    first = first_position(flat, p.reshape(top, (*x.shape[:2], 1)), 2)
    index = p.reshape(p.iota(flat.shape[2], x.ctx), x.shape[2:])
    return p.where(p.equal(index, p.reshape(first, top.shape)), g, 0), None


def _pool_globally(x: Value, pool_type: str, p_value: int | None) -> Value:
    axes = tuple(range(2, x.ndim))
    if pool_type == "max":
        top = p.reduce("max", x, axes)
        return p.custom_gradient(top, _to_first_maximum, x, top)
    if pool_type == "lp":
        return _lp(x, lambda powers: p.reduce("sum", powers, axes), p_value)
    return p.mean(x, axes) if pool_type == "avg" else p.reduce("sum", x, axes)


def _window(extents: Shape, kernel: Shape, stride: Shape, pad: Shape, convention: str) -> p.Window:
    axes = len(extents)
    kernel = per_axis("kernel", kernel, axes, 1, required=True)
    stride, pad = per_axis("stride", stride, axes, 1), per_axis("pad", pad, axes, 0)
    if convention == "same":
        counts: Shape = (-(-extents[0] // stride[0]),)
    else:
        counts = count_windows(extents, kernel, stride, pad, round_up=convention == "full")
    return p.Window(extents, counts, kernel, stride, (1,) * axes, pad)


def _has_empty_window(window: p.Window) -> bool:
    axes = zip(
        window.extents, window.positions, window.size, window.stride, window.pad, strict=True
    )
    return any(
        pad >= size or (count - 1) * stride - pad >= extent
        for extent, count, size, stride, pad in axes
    )


def _average(total: Value, window: p.Window, count_padding: bool) -> Value:
    """What overhangs the padding is never counted."""
    whole, clipped = 1, []
    for axis, size in enumerate(window.size):
        stride, pad = window.stride[axis], window.pad[axis]
        margin = pad if count_padding else 0
        low, high = -margin, window.extents[axis] + margin
        if -pad >= low and (window.positions[axis] - 1) * stride - pad + size <= high:
            whole *= size
            continue
        start = positions(total.shape, axis + 2, total.ctx) * stride - pad
        clipped.append(p.maximum(p.minimum(start + size, high) - p.maximum(start, low), 1))
    if not clipped:
        return total / whole
    return total / p.cast(functools.reduce(p.mul, clipped) * whole, total.dtype)


@operator("Pooling", hints=["cudnn_off"])
def pooling(
    data: Value,
    kernel: tuple[int, ...] = (),
    pool_type: Literal["max", "avg", "sum", "lp"] = "max",
    global_pool: bool = False,
    cudnn_off: bool = False,
    pooling_convention: Literal["valid", "full", "same"] = "valid",
    stride: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
    p_value: Literal[1, 2, 3] | None = None,
    count_include_pad: bool | None = None,
    layout: Layout | None = None,
) -> Value:
    """Reduces windows over 1 to 3 spatial axes. With `global_pool` the window is the whole map.

    The number of windows is rounded down by "valid" and up by "full". "same" starts one at every
    stride.
    """
    (x,) = widen_floats(channels_first(data, layout))
    if global_pool:
        return in_layout(p.cast(_pool_globally(x, pool_type, p_value), data.dtype), layout)
    if pooling_convention == "same" and (pool_type != "max" or x.ndim != 3 or any(pad)):
        raise OperandError("the 'same' convention is for max pooling over one axis, with no pad")
    window = _window(x.shape[2:], kernel, stride, pad, pooling_convention)
    total = functools.partial(apply, p.Pool("sum", window))
    if pool_type == "max":
        y = apply(p.Pool("max", window), x)
        if _has_empty_window(window):  # MXNet gives these the lowest finite number.
            y = p.maximum(y, float(float_limits(data.dtype).min))
    elif pool_type == "avg":
        y = _average(total(x), window, count_padding=count_include_pad is not False)
    else:
        y = total(x) if pool_type == "sum" else _lp(x, total, p_value)
    return in_layout(p.cast(y, data.dtype), layout)


@operator("Pooling_v1")
def pooling_v1(
    data: Value,
    kernel: tuple[int, ...] = (),
    pool_type: Literal["max", "avg", "sum"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full"] = "valid",
    stride: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
) -> Value:
    """The older `Pooling`: padding is zeros even for "max", and "avg" divides by a whole window."""
    if global_pool:
        return pooling(data, pool_type=pool_type, global_pool=True)
    (x,) = widen_floats(channels_first(data, None))
    margins = (
        n for margin in (0, 0, *per_axis("pad", pad, x.ndim - 2, 0)) for n in (margin, margin)
    )
    x = slicing.pad(x, "constant", tuple(margins))
    how: Literal["max", "sum"] = "max" if pool_type == "max" else "sum"
    y = pooling(x, kernel, how, pooling_convention=pooling_convention, stride=stride)
    return p.cast(y / math.prod(kernel) if pool_type == "avg" else y, data.dtype)
