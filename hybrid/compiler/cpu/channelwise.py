"""Scheduling the windows that treat each channel by itself: depthwise convolution and pooling."""

import math
from collections.abc import Sequence

from hybrid.compiler.cpu.geometry import (
    Target,
    image_struct,
    position_axes,
    row_step,
    store_by_position,
    window_struct,
)
from hybrid.compiler.cpu.host import level2_bytes, thread_count
from hybrid.compiler.cpu.steps import Code, Step, struct, task_count
from hybrid.compiler.kernel import Body
from hybrid.compiler.memory import ceil_div
from hybrid.compiler.structs import Struct
from hybrid.compiler.templates import SplitFilterGrad
from hybrid.compiler.views import View
from hybrid.core import primitives as p

_SOURCE_BYTES = 16  # sizeof(Source) in channelwise.h
_POOL_RUN = 16  # RUN in pool.c
_POOL_MODES = ("sum", "sum of chosen", "max", "argmax")  # The enum in pool.c
_SHORT_RUN = 7  # As in depthwise.c
_WIDEST_UNROLLED = 7


def wide_block(target: Target) -> int:
    """WIDE in channelwise.h."""
    return 4 * target.panel


def _arguments(
    x: View,
    second: View,
    window: p.Window,
    body: Body,
    lines: int,
    parts: int,
    mode: int = 0,
    ahead: int = 0,
) -> Struct:
    _, result = body.stores[-1]
    return struct(
        "channelwise.h",
        "Channelwise",
        x=image_struct(x),
        second=image_struct(second),
        window=window_struct(window),
        store=store_by_position(body),
        result=(result, row_step(result, position_axes(len(body.shape))) * result.dtype.itemsize),
        channels=x.shape[1],
        lines=lines,
        parts=parts,
        ahead=ahead,
        mode=mode,
    )


def _lines_and_parts(target: Target, window: p.Window, body: Body) -> tuple[int, int]:
    lines = body.shape[0] * math.prod(body.shape[2:-1])
    return lines, min(lines, task_count(math.prod(body.shape) * (window.taps + 4) / target.lanes))


def _depthwise_code(target: Target, name: str, window: p.Window) -> Code:
    taps, stride = window.size[-1], window.stride[-1]
    if not 1 < taps <= _WIDEST_UNROLLED or stride > 2 or window.dilate[-1] != 1:
        taps = stride = 1
    return target.code("depthwise.c", name, TAPS=taps, STRIDE=stride)


def _next_run(x: View, window: p.Window) -> int:
    return _SHORT_RUN * window.stride[-1] * x.strides[-1]


def depthwise_step(
    target: Target, x: View, packed: View, window: p.Window, body: Body, tasks: int = 0
) -> Step:
    """`tasks` is given if it is the first of a pair, whose second fetches the input for it."""
    lines, parts = _lines_and_parts(target, window, body)
    parts = tasks or parts
    filters = packed._replace(shape=(1, 1), strides=(0, 0))
    tile = 4 * _SHORT_RUN * (wide_block(target) + target.lanes) * target.item
    scratch = tile + math.prod(window.size[:-1]) * _SOURCE_BYTES
    # From a near cache the next channels are enough, and the next run would evict this one.
    is_near = tasks or math.prod(x.shape) * target.item <= level2_bytes() * thread_count()
    ahead = target.lanes if is_near else _next_run(x, window)
    arguments = _arguments(x, filters, window, body, lines, parts, ahead=ahead)
    return Step(_depthwise_code(target, "depthwise", window), arguments, parts, scratch)


def depthwise_grad_step(
    target: Target, grad: SplitFilterGrad, x: View, y: View, body: Body
) -> Step:
    channels, window, wide = x.shape[1], grad.window, wide_block(target)
    body = body.reshaped((grad.splits, channels, *window.size))
    lines = y.shape[0] * math.prod(y.shape[2:-1])
    return Step(
        _depthwise_code(target, "depthwise_filter_grad", window),
        _arguments(x, y, window, body, lines, grad.splits, ahead=_next_run(x, window)),
        tasks=grad.splits * ceil_div(channels, wide),
        scratch=window.taps * (wide * target.item + _SOURCE_BYTES),
    )


def pool_step(
    target: Target, pool: p.Pool | p.Unpool, x: View, chosen: Sequence[View], body: Body
) -> Step:
    mode = _POOL_MODES.index("sum of chosen" if chosen else getattr(pool, "how", "sum"))
    lines, parts = _lines_and_parts(target, pool.window, body)
    arguments = _arguments(x, chosen[0] if chosen else x, pool.window, body, lines, parts, mode)
    is_unpool = isinstance(pool, p.Unpool)
    tile = body.shape[-1] * target.panel if is_unpool else _POOL_RUN * wide_block(target)
    scratch = tile * target.item + math.prod(pool.window.size[:-1]) * _SOURCE_BYTES
    return Step(target.code("pool.c", pool.name), arguments, parts, scratch)
