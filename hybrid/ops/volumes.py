"""Maxout, enlarging, and fragments, over one to three spatial axes."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

from hybrid.core import primitives as p
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import axis_of, check_numeric, check_positive
from hybrid.ops.pooling import pooling
from hybrid.ops.registry import Call, frontend, operator
from hybrid.ops.reshaping import replicate
from hybrid.ops.windows import Layout, channel_axis, channels_first, in_layout, per_axis


def _for_each_axis(name: str, given: Shape, data: Value) -> Shape:
    """One number serves all spatial axes."""
    axes = data.ndim - 2
    return per_axis(name, given * axes if len(given) == 1 else given, axes, 1, required=True)


# Fragments are arranged with their channels last, which is how convolutions want them in memory.
def _channels_last(x: Value, layout: Layout | None) -> Value:
    return p.move_axis(x, channel_axis(x.shape, layout), -1)


def _from_channels_last(x: Value, layout: Layout | None) -> Value:
    return p.move_axis(x, -1, channel_axis(x.shape, layout))


@operator("maxout")
def maxout(data: Value, pieces: int = 2, axis: int = 1) -> Value:
    """The largest of each run of `pieces` channels. Of equal ones, the first gets the gradient."""
    check_numeric(data.dtype)
    check_positive(pieces=pieces)
    axis = axis_of(axis, data.ndim)
    channels = data.shape[axis]
    if channels % pieces:
        raise OperandError(f"the {channels} channels on axis {axis} do not form runs of {pieces}")
    regions = (p.along(data.shape, axis, range(i, channels, pieces)) for i in range(pieces))
    return functools.reduce(p.maximum, (p.take_slice(data, region) for region in regions))


@operator("upsample")
def upsample(data: Value, factor: tuple[int, ...] = (2,), layout: Layout | None = None) -> Value:
    """Repeats each element `factor` times along each spatial axis."""
    x = channels_first(data, layout)
    return in_layout(replicate(x, (1, 1, *_for_each_axis("factor", factor, x)), each=True), layout)


@operator("unpool")
def unpool(data: Value, pool_size: tuple[int, ...] = (2,), layout: Layout | None = None) -> Value:
    """Puts `p - 1` zeros before, between and after the elements: a size `s` becomes `s*p + p - 1`.

    A "valid" convolution of size `p` then gives `s*p`.
    """
    x = channels_first(data, layout)
    axes = list(zip(x.shape[2:], _for_each_axis("pool_size", pool_size, x), strict=True))
    zeros = p.full((*x.shape[:2], *(n * step + step - 1 for n, step in axes)), 0, x.dtype, x.ctx)
    places = (*p.whole(x.shape[:2]), *(range(step - 1, n * step, step) for n, step in axes))
    return in_layout(p.update_slice(zeros, places, x), layout)


def _check_tiling(extents: Shape, size: Shape, strides: Shape) -> None:
    """All fragments are equally large if the strides divide the numbers of windows."""
    smaller, larger = [], []
    for n, width, step in zip(extents, size, strides, strict=True):
        windows = max(n - width + 1, step)
        smaller.append(windows - windows % step + width - 1)
        larger.append(windows + -windows % step + width - 1)
    if tuple(larger) != extents:
        nearest = " and ".join(map(str, dict.fromkeys(map(tuple, (smaller, larger)))))
        raise OperandError(
            f"windows of {size} with strides {strides} cannot tile {extents} at every offset: each "
            f"size must be a multiple of the stride, plus the window, less 1. "
            f"The nearest sizes that fit: {nearest}"
        )


@operator("fragment_pool")
def fragment_pool(
    data: Value,
    pool_size: tuple[int, ...] = (2,),
    strides: tuple[int, ...] = (),
    pool_type: Literal["max", "avg", "sum"] = "max",
    layout: Layout | None = None,
) -> Value:
    """Pools at every offset within `strides`, which default to `pool_size`.

    The fragments are stacked on the batch axis: the whole batch for each offset, in row-major
    order of the offsets.
    """
    x = _channels_last(data, layout)
    size = _for_each_axis("pool_size", pool_size, x)
    strides = _for_each_axis("strides", strides or size, x)
    _check_tiling(x.shape[1:-1], size, strides)
    if max(size) > 1:
        x = _channels_last(pooling(data, size, pool_type, layout=layout), layout)
    (batch, *windows, channels), last = x.shape, 2 * len(size) + 1
    counts = [n // step for n, step in zip(windows, strides, strict=True)]
    pairs = [n for pair in zip(counts, strides, strict=True) for n in pair]
    order = (*range(2, last, 2), 0, *range(1, last, 2), last)
    by_offset = p.transpose(p.reshape(x, (batch, *pairs, channels)), order)
    stacked = p.reshape(by_offset, (math.prod(strides) * batch, *counts, channels))
    return _from_channels_last(stacked, layout)


@operator("_weave_fragments")
def weave_fragments(data: Value, strides: tuple[int, ...], layout: Layout | None = None) -> Value:
    """Interleaves the fragments of one `fragment_pool`."""
    x = _channels_last(data, layout)
    strides = _for_each_axis("strides", strides, x)
    (stacked, *counts, channels), axes = x.shape, len(strides)
    batch, left_over = divmod(stacked, math.prod(strides))
    if left_over:
        raise OperandError(
            f"strides {strides} make {math.prod(strides)} fragments of each sample, "
            f"but the batch has {stacked}"
        )
    order = (axes, *(n for i in range(axes) for n in (axes + 1 + i, i)), 2 * axes + 1)
    woven = p.transpose(p.reshape(x, (*strides, batch, *counts, channels)), order)
    extents = (n * step for n, step in zip(counts, strides, strict=True))
    return _from_channels_last(p.reshape(woven, (batch, *extents, channels)), layout)


@frontend("fragments_to_dense")
def fragments_to_dense(
    call: Call, data: Any, strides: Any, *later: int | Sequence[int], **options: Any
) -> Any:
    """Weaves fragments back into one map. Give the strides of each `fragment_pool`, in order.

    It takes a `layout`, as they do.
    """
    name = options.pop("name", None)
    for level in reversed(later):
        data = call("_weave_fragments", data, strides=level, **options)
    return call("_weave_fragments", data, strides=strides, name=name, **options)
