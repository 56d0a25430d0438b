"""Scheduling Winograd's convolution and its filter gradient."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hybrid.compiler.cpu.geometry import (
    Target,
    image_struct,
    store_by_position,
    store_hook,
    tap_shifts,
)
from hybrid.compiler.cpu.host import level2_bytes, thread_count
from hybrid.compiler.cpu.steps import Data, Step, even_block, struct
from hybrid.compiler.kernel import Body
from hybrid.compiler.memory import ceil_div, round_up
from hybrid.compiler.structs import Struct
from hybrid.compiler.templates import (
    PhasedConv,
    SplitFilterGrad,
    count_pieces,
    in_three_axes,
    one_tap,
)
from hybrid.compiler.views import View, coalesce, new_view
from hybrid.core import primitives as p
from hybrid.core.value import Shaped

PLAIN_TILES = 54  # The most that one transform of the filters serves.
_PLAIN_CHANNELS = 64
_SHARED_BYTES = 8 << 20  # Of tiles at once, so that they stay in a last-level cache.


def _tile_starts(window: p.Window, m: int) -> list[np.ndarray]:
    """Down and across. Each `m * dilate` positions are shared by `dilate` interleaved tiles."""
    axes = zip(window.positions[-2:], window.dilate[-2:], strict=True)
    return [np.flatnonzero(np.arange(n) % (m * dilate) < dilate) for n, dilate in axes]


def count_tiles(x: Shaped, window: p.Window, m: int) -> int:
    tops, lefts = _tile_starts(window, m)
    return x.shape[0] * math.prod(window.positions[:-2]) * len(tops) * len(lefts)


def stacked_channels(target: Target, channels: int, window: p.Window) -> int:
    """The channels of a tile: the input's for each piece of a filter, on whole vectors."""
    pieces = math.prod(count_pieces(window.size))
    return channels if pieces == 1 else pieces * round_up(channels, target.lanes)


class _Blocks(NamedTuple):
    """Transformed tiles, as `tiles.h` lays them out."""

    target: Target
    m: int
    tiles: int
    width: int
    gap: int = 0

    @property
    def point_step(self) -> int:
        # An odd number of vectors keeps the points of a tile in different cache sets.
        return (self.tiles * (self.width + self.gap) // self.target.lanes | 1) * self.target.lanes

    def size(self, channels: int) -> int:
        return ceil_div(channels, self.width) * (self.m + 2) ** 2 * self.point_step

    def struct(self, image: View, window: p.Window, shared: View) -> Struct:
        tops, lefts = _tile_starts(window, self.m)
        axes = in_three_axes(window)
        channels = stacked_channels(self.target, image.shape[1], window)
        shifts = tap_shifts(count_pieces(window.size)) * (axes["dilate"][0], 3, 3)
        return struct(
            "tiles.h",
            "Tiles",
            image=image_struct(image),
            extents=axes["extents"],
            pad=axes["pad"],
            planes=axes["positions"][0],
            stride=axes["stride"][0],
            channels=channels,
            piece_channels=channels // len(shifts),
            shifts=Data(shifts),
            filled=image.shape[1],
            m=self.m,
            down=len(tops),
            across=len(lefts),
            tops=Data(tops),
            lefts=Data(lefts),
            dilate=window.dilate[-2:],
            width=self.width,
            gap=self.gap,
            point_step=self.point_step,
            shared=shared,
            zeros=Data(np.zeros(round_up(image.shape[1], self.target.lanes), np.int64)),
        )


def winograd_steps(
    target: Target, conv: PhasedConv, x: View, packed: View, body: Body
) -> list[Step]:
    m, window, cols = conv.winograd, conv.phases[0].window, conv.channels
    channels = stacked_channels(target, x.shape[1], window)
    tiles, points, lanes = count_tiles(x, window, m), (m + 2) ** 2, target.lanes
    panels, tile_rows = ceil_div(cols, target.panel), target.tile_rows
    width = even_block(channels, _PLAIN_CHANNELS if conv.plain_filters else channels + lanes, lanes)
    is_few = cols > 2 * tiles or tiles < 4 * tile_rows * thread_count() or conv.plain_filters
    is_shared = is_few and panels > 1
    if is_shared:
        block_tiles = even_block(
            tiles, PLAIN_TILES + tile_rows * (not conv.plain_filters), tile_rows
        )
    else:
        fitting = level2_bytes() * 3 // 4 // (points * (channels + target.panel) * target.item)
        most = min(max(4 * tile_rows, fitting), ceil_div(tiles, 4 * thread_count()))
        block_tiles = even_block(tiles, max(most, 2 * tile_rows), tile_rows)
    blocks, block_panels = ceil_div(tiles, block_tiles), 1 if is_shared else panels
    # The gap keeps the rows that are used together in different cache sets.
    inputs = _Blocks(target, m, block_tiles, width, gap=lanes * (width * target.item % 1024 == 0))
    shared = new_view(target.dtype, (blocks * inputs.size(channels) * is_shared,), (0,))
    arguments = struct(
        "winograd.c",
        "Winograd",
        inputs=inputs.struct(x, window, shared),
        positions=window.positions[-2:],
        filters=packed,
        multiply=target.multiply,
        store=store_by_position(body, target.panel),
        cols=cols,
        tiles=tiles,
        block_tiles=block_tiles,
        block_panels=block_panels,
        is_shared=is_shared,
        is_plain=conv.plain_filters,
        counting=Data(np.arange(width)),
    )
    elements = points * (block_tiles * target.panel + lanes)
    elements += conv.plain_filters * (m + 2) * (width * target.panel + lanes)
    elements += inputs.size(channels) * (not is_shared)
    code, tasks = (
        target.code("winograd.c", "winograd", M=m),
        blocks * ceil_div(panels, block_panels),
    )
    last = Step(code, arguments, tasks, elements * target.item, shared.buffer)
    first = Step(target.code("winograd.c", "winograd_transform", M=m), arguments, tiles)
    return [first, last] if is_shared else [last]


class GradTasks(NamedTuple):
    is_shared: bool
    block_filters: int
    filters: int
    channels: int
    per_split: int


def grad_tasks(target: Target, channels: int, filters: int) -> GradTasks:
    """How the filter gradient is divided. Tiles are shared unless few tasks would repeat them."""
    side = 64 if level2_bytes() >= 1 << 19 else 32
    is_shared = channels * filters > 2 * side * side
    if is_shared:
        block = own_filters = even_block(filters, 48, target.lanes)
        own_channels = target.panel
    else:
        block = even_block(filters, 32, target.lanes)
        own_filters = even_block(filters, side, block)
        own_channels = even_block(channels, side, target.panel)
    count = ceil_div(filters, own_filters) * ceil_div(channels, own_channels)
    return GradTasks(is_shared, block, own_filters, own_channels, count)


def winograd_grad_steps(
    target: Target, grad: SplitFilterGrad, x: View, y: View, body: Body
) -> list[Step]:
    m, filters, lanes = grad.winograd, y.shape[1], target.lanes
    channels = stacked_channels(target, x.shape[1], grad.window)
    tiles, points = count_tiles(x, grad.window, m), (m + 2) ** 2
    tasks = grad_tasks(target, channels, filters)
    if tasks.is_shared:
        most = max(96, _SHARED_BYTES // (points * (channels + filters) * target.item))
    else:
        most = level2_bytes() // 2 // (points * (tasks.channels + tasks.filters) * target.item)
    block_tiles = even_block(tiles, min(max(most, 16), 256))
    inputs = _Blocks(target, m, block_tiles, target.panel)
    outputs = _Blocks(target, m, block_tiles, tasks.block_filters)
    span, totals = block_tiles if tasks.is_shared else tiles, 9 * tasks.filters * tasks.channels
    sizes = [
        inputs.size(channels),
        outputs.size(filters),
        totals * tasks.per_split * (span < tiles),
    ]
    starts = np.cumsum([0, *sizes]) * tasks.is_shared
    shared = new_view(target.dtype, (int(starts[-1]),), (0,))
    x_shared, y_shared, shared_totals = (shared._replace(offset=int(at)) for at in starts[:3])
    elements = points * (tasks.block_filters * target.panel + lanes) + totals
    elements += (inputs.size(tasks.channels) + outputs.size(tasks.filters)) * (not tasks.is_shared)
    last_width = round_up((filters - 1) % tasks.block_filters + 1, lanes)
    is_flat = len(coalesce(body.shape, (1, 2, 3), body.views)) == 1
    pixelwise = replace(one_tap(y.shape[2:]), dilate=grad.window.dilate)
    common = {
        "inputs": inputs.struct(x, grad.window, x_shared),
        "outputs": outputs.struct(y, pixelwise, y_shared),
        "multiply": target.multiply,
        "store": store_hook(body, (0,), 1, 2, 3) if is_flat else store_hook(body, (0, 1, 2), 3),
        "is_flat": is_flat,
        "splits": grad.splits,
        "block_tiles": block_tiles,
        "task_filters": tasks.filters,
        "task_channels": tasks.channels,
        "is_shared": tasks.is_shared,
        "totals": shared_totals,
        "offsets": Data(np.arange(block_tiles) * tasks.block_filters),
        "last_offsets": Data(np.arange(block_tiles) * last_width),
    }
    transform, multiply = (
        target.code("winograd_grad.c", name, M=m)
        for name in ("winograd_grad_transform", "winograd_grad")
    )
    steps = []
    for first in range(0, tiles, span):
        end = min(tiles, first + span)
        own = {"first": first, "end": end, "starts": first == 0, "finishes": end == tiles}
        arguments = struct("winograd_grad.c", "WinogradGrad", **common, **own)
        steps += [Step(transform, arguments, end - first)] * tasks.is_shared
        count = tasks.per_split * grad.splits
        steps.append(Step(multiply, arguments, count, elements * target.item, shared.buffer))
    return steps
