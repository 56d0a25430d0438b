"""Scheduling products: packing, matmul, direct convolution and its filter gradient."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybrid.compiler.cpu.geometry import (
    Target,
    patch_step,
    patches_struct,
    position_axes,
    row_step,
    store_by_position,
    store_hook,
    tap_shifts,
)
from hybrid.compiler.cpu.host import level2_bytes, thread_count
from hybrid.compiler.cpu.steps import Data, Opening, Step, even_block, struct, task_count
from hybrid.compiler.kernel import Body
from hybrid.compiler.memory import ceil_div, round_up
from hybrid.compiler.structs import Struct
from hybrid.compiler.templates import SplitFilterGrad, one_tap
from hybrid.compiler.views import Role, View
from hybrid.core import primitives as p
from hybrid.core.value import Shaped

_PATCH_BYTES = 40  # sizeof(Patch) in patches.h
_BLOCK_DEPTH = 256  # Rows of a panel that serve a whole block of positions before the next.
_BLOCK_FILTERS = 256
_PACKED_ROWS = 144  # Of one task.
_BLOCK_ROWS = 216
_LOOP_ROWS = 48
_BLOCK_POSITIONS = 96
_SHORT_ROW_BYTES = 256
_ROW_STREAMS = 2  # One of STREAMS in product.h is kept for the filters.


class _Problem(NamedTuple):
    groups: int
    rows: int
    cols: int
    depth: int


def pack_step(target: Target, filters: View, packed: View, winograd: int, by_channel: bool) -> Step:
    groups, outputs, channels, *size = filters.shape
    taps = math.prod(size)
    block = max(1, _PACKED_ROWS // taps)
    tap_steps = np.array((0,) * (3 - len(size)) + filters.strides[3:])
    arguments = struct(
        "pack.c",
        "Pack",
        **{"from": filters},
        to=packed,
        filters=outputs,
        channels=channels,
        taps=taps,
        group_step=filters.strides[0],
        filter_step=filters.strides[1],
        channel_step=filters.strides[2],
        tap_offsets=Data(tap_shifts(size) @ tap_steps),
        winograd=winograd,
        block_channels=block,
        by_channel=by_channel,
    )
    tasks = groups * ceil_div(outputs, target.panel) * ceil_div(channels, block)
    scratch = block * taps * ((target.panel + target.lanes) * target.item + 8)
    return Step(target.code("pack.c", "pack"), arguments, tasks, scratch)


def matmul_step(target: Target, a: View, packed: View, body: Body, recurs: bool) -> Step:
    batch, rows, depth = a.shape
    x = View(a.buffer, a.offset, (rows, depth), a.strides[1:])  # A row is a sample with no axes.
    patches = patches_struct(x, one_tap(()), depth, a.strides[0])
    problem = _Problem(batch, rows, body.shape[2], depth)
    streams = [*_hook_streams(body, (1,), problem.cols), (x, x.strides[0], depth)]
    whole_rows = _rows_of_a_loop(target, problem, packed) if recurs else 0
    store = store_hook(body, (0, 1), 2, usual=target.panel)
    return _product(target, problem, patches, packed, store, streams, rows, 0, whole_rows)


def _rows_of_a_loop(target: Target, problem: _Problem, packed: View) -> int:
    """If every core can keep the weight, each takes its own rows through all steps. Otherwise 0."""
    own = ceil_div(problem.rows, thread_count())
    is_kept = problem.groups == 1 and packed.buffer.nbytes <= level2_bytes() * 3 // 8
    is_divided = task_count(math.prod(problem) / target.lanes) > 1
    return own if is_kept and is_divided and target.tile_rows < own <= _LOOP_ROWS else 0


def _rows_of_a_thread(target: Target, problem: _Problem) -> int:
    """If each thread should take its own rows through all the filters, how many. Otherwise 0.

    Narrow vectors leave time to stream every filter to every core, and then no core has to wait
    for the rows that another wrote.
    """
    own = ceil_div(problem.rows, thread_count())
    is_divided = problem.groups == 1 and own < problem.rows
    is_narrow = target.host.vector_bytes <= 32
    return own if is_divided and is_narrow and 4 * target.tile_rows <= own <= _BLOCK_ROWS else 0


def direct_step(
    target: Target, x: View, packed: View, window: p.Window, groups: int, body: Body
) -> Step:
    channels, cols = x.shape[1] // groups, body.shape[1] // groups
    patches = patches_struct(x, window, channels, channels * x.strides[1])
    rows = x.shape[0] * math.prod(window.positions)
    problem = _Problem(groups, rows, cols, channels * window.taps)
    streams = _hook_streams(body, position_axes(len(body.shape)), cols)
    streams.append((x, patch_step(x, window), channels))
    store = store_by_position(body, target.panel)
    return _product(target, problem, patches, packed, store, streams, 0, cols)


def pointwise_step(
    target: Target,
    x: View,
    packed: View,
    window: p.Window,
    body: Body,
    block_rows: int,
    upcoming: tuple[View, int, int],
) -> Step:
    """A task is `block_rows` whole rows. It fetches the next of `upcoming`, and not of `x`."""
    channels, cols = x.shape[1], body.shape[1]
    problem = _Problem(1, math.prod(x.shape) // channels, cols, channels)
    patches = patches_struct(x, window, channels, 0)
    streams = [*_hook_streams(body, position_axes(len(body.shape)), cols), upcoming]
    store = store_by_position(body, target.panel)
    return _product(target, problem, patches, packed, store, streams, 0, cols, block_rows)


def _hook_streams(body: Body, row_axes: Sequence[int], cols: int) -> list[tuple[View, int, int]]:
    in_memory = [view for view in body.views if view.buffer.role is not Role.COUNTER]
    return [(view, row_step(view, row_axes), cols) for view in in_memory]


def _product(
    target: Target,
    problem: _Problem,
    patches: Struct,
    packed: View,
    store: Struct,
    streams: list[tuple[View, int, int]],
    group_rows: int,
    group_cols: int,
    whole_rows: int = 0,
) -> Step:
    """`streams` lists arrays, the input last, each with the step between its rows and their length.

    With `whole_rows`, a task is that many rows and all their columns.
    """
    groups, rows, cols, depth = problem
    panels, tile_rows = ceil_div(cols, target.panel), target.tile_rows
    wanted = ceil_div(task_count(math.prod(problem) / target.lanes), groups)
    # Whichever of input and filters is larger is read once, and divided among the threads.
    rows_first = cols > rows and panels >= thread_count()
    if rows_first:
        most_rows = ceil_div(rows, ceil_div(wanted // 2 or 1, panels))
    else:
        row_bytes = max(depth + sum(step for _, step, _ in streams), 1) * target.item
        cached = level2_bytes() // 4 // row_bytes
        most_rows = min(ceil_div(rows, wanted), max(cached, 8 * tile_rows))
    block_rows = even_block(rows, min(max(most_rows, 4 * tile_rows), _BLOCK_ROWS), tile_rows)
    blocks = ceil_div(rows, block_rows)
    block_panels = 1 if rows_first else even_block(panels, panels * blocks // wanted)
    if whole_rows:
        block_rows, block_panels, rows_first = whole_rows, panels, False
        blocks = ceil_div(rows, block_rows)
    block_depth = even_block(depth, _BLOCK_DEPTH * (1 + rows_first), target.lanes)
    if rows_first and (own_rows := _rows_of_a_thread(target, problem)):
        block_rows, rows_first, blocks = own_rows, False, ceil_div(rows, own_rows)

    dense = [(step * view.dtype.itemsize, view) for view, step, n in streams if n <= step <= 2 * n]
    is_in_row_order = groups == 1 and block_panels == panels
    fetched = sorted(dense, key=lambda stream: -stream[0])[: _ROW_STREAMS * is_in_row_order]
    lead = block_rows
    if rows_first and groups == 1 and rows > 2 * tile_rows:
        # Other threads wrote much of the input, and each thread's first panel would wait for it.
        fetched, lead = [x for x in dense if x[1] is streams[-1][0]], 2 * tile_rows
    tasks, coming = groups * blocks * ceil_div(panels, block_panels), [(0, 0), 0, 0]
    arguments = struct(
        "conv.c",
        "Conv",
        patches=patches,
        filters=packed,
        multiply=target.multiply,
        store=store,
        rows=rows,
        cols=cols,
        block_rows=block_rows,
        block_panels=block_panels,
        block_depth=block_depth,
        rows_first=rows_first,
        group_rows=group_rows,
        group_cols=group_cols,
        counting=Data(np.arange(block_depth)),
        streamed=len(fetched),
        streams=Data([(view, row_bytes) for row_bytes, view in fetched]),
        lead=lead,
        coming=Data(coming),
        tasks=tasks,
        shares=thread_count(),
    )
    elements = block_rows * target.panel + tile_rows * (block_depth + target.lanes)
    scratch = elements * target.item + block_rows * _PATCH_BYTES
    step = Step(target.code("conv.c", "conv"), arguments, tasks, scratch)
    if groups == 1 and packed.buffer.role is Role.INPUT:  # Filters packed in this call are at hand.
        panel_bytes = depth * min(target.panel, round_up(cols, target.lanes)) * target.item
        share_step = rows_first * (panels // thread_count()) * panel_bytes
        first_bytes = min(block_panels * panel_bytes, level2_bytes() // 8)
        step.opening = Opening(packed, share_step, first_bytes)
    if blocks > 1:  # Then the last task's own filters are cached already.
        step.coming = coming
    return step


def filter_grad_blocks(
    target: Target, grad: SplitFilterGrad, x: Shaped, y: Shaped
) -> tuple[int, int, int]:
    """The filters and the panels of one task, and the tasks of one split."""
    filters = max(1, y.shape[1] // grad.groups)
    panels = max(1, ceil_div(x.shape[1] // grad.groups * grad.window.taps, target.panel))
    block_filters = even_block(filters, _BLOCK_FILTERS, target.lanes)
    fitting = max(1, level2_bytes() // 3 // (block_filters * target.panel * target.item))
    block_panels = ceil_div(panels, ceil_div(panels, fitting))
    tasks = grad.groups * ceil_div(filters, block_filters) * ceil_div(panels, block_panels)
    return block_filters, block_panels, tasks


def filter_grad_step(target: Target, grad: SplitFilterGrad, x: View, y: View, body: Body) -> Step:
    channels, filters = x.shape[1] // grad.groups, y.shape[1] // grad.groups
    block_filters, block_panels, tasks = filter_grad_blocks(target, grad, x, y)
    positions = y.shape[0] * math.prod(y.shape[2:])
    block_positions = max(2, even_block(ceil_div(positions, grad.splits), _BLOCK_POSITIONS))
    x_step, y_step = patch_step(x, grad.window), patch_step(y, one_tap(y.shape[2:]))
    # Short rows are read where they lie. Long ones would fall in the same few cache sets.
    is_in_rows = 0 < y_step * target.item <= _SHORT_ROW_BYTES and (
        y.strides[1] == 1 or filters == 1
    )
    packed_step = 0 if is_in_rows else (block_filters // target.lanes | 1) * target.lanes
    fills_panel = channels <= target.panel and channels % target.lanes == 0
    arguments = struct(
        "filter_grad.c",
        "FilterGrad",
        patches=patches_struct(x, grad.window, channels, channels * x.strides[1]),
        outputs=patches_struct(y, one_tap(y.shape[2:]), filters, filters * y.strides[1]),
        multiply=target.multiply,
        store=store_hook(body, (*range(2, len(x.shape)), 0), 1),
        positions=positions,
        groups=grad.groups,
        splits=grad.splits,
        block_filters=block_filters,
        block_panels=block_panels,
        block_positions=block_positions,
        packed_step=packed_step,
        offsets=Data(np.arange(block_positions) * (packed_step or y_step)),
        is_panel=fills_panel and (x_step, x.strides[1], grad.window.taps) == (channels, 1, 1),
    )
    sums = block_panels * block_filters * target.panel
    elements = block_positions * (target.panel + packed_step) + sums
    scratch = elements * target.item + block_positions * _PATCH_BYTES
    return Step(
        target.code("filter_grad.c", "filter_grad"), arguments, tasks * grad.splits, scratch
    )
