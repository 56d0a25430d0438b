"""Scheduling the heavy templates: their geometry, their cache blocks and their `store` hooks."""

import math
from collections.abc import Sequence

import numpy as np

from hybrid.compiler.cpu.bodies import loop_struct
from hybrid.compiler.cpu.host import Host, level2_bytes, thread_count
from hybrid.compiler.cpu.select import Pack, PackedMatmul, filter_grad_blocks
from hybrid.compiler.cpu.steps import (
    Code,
    Data,
    Step,
    even_block,
    struct,
    task_count,
    template_code,
)
from hybrid.compiler.kernel import Body, Kernel
from hybrid.compiler.memory import ceil_div
from hybrid.compiler.structs import Struct
from hybrid.compiler.templates import PhasedConv, SplitFilterGrad, in_three_axes, one_tap
from hybrid.compiler.views import View, coalesce, new_view
from hybrid.core import primitives as p

_PATCH_BYTES = 40  # sizeof(Patch) in conv.c
_SOURCE_BYTES = 16  # sizeof(Source) in channelwise.h
_RUN = 16  # RUN in channelwise.h
_POOL_MODES = ("sum", "sum of chosen", "max", "argmax")  # The enum in pool.c
_BLOCK_DEPTH = 256  # Rows of a panel that are used for a whole block of positions before the next.
_BLOCK_ROWS = 216
_BLOCK_POSITIONS = 96


def _store(body: Body, row_axes: Sequence[int], col_axis: int) -> Struct:
    rows, (cols,) = (
        coalesce(body.shape, row_axes, body.views),
        coalesce(body.shape, [col_axis], body.views),
    )
    return loop_struct(body, rows, cols, "results")[0]


def _store_by_position(body: Body) -> Struct:
    return _store(body, (0, *range(2, len(body.shape))), 1)


def _image(view: View) -> Struct:
    steps = (0,) * (5 - len(view.shape)) + view.strides[2:]
    batch_step, channel_step = view.strides[:2]
    return struct(
        "vector.h", "Image", ref=view, batch_step=batch_step, channel_step=channel_step, steps=steps
    )


def _window(window: p.Window) -> Struct:
    return struct("vector.h", "Window", **in_three_axes(window))


def _tap_shifts(size: Sequence[int]) -> np.ndarray:
    """(taps, 3): the place of each tap in its window."""
    return np.indices((1,) * (3 - len(size)) + tuple(size)).reshape(3, -1).T


def _patches(x: View, window: p.Window, channels: int, group_step: int) -> Struct:
    shifts = _tap_shifts(window.size) * in_three_axes(window)["dilate"]
    tap_offsets = shifts @ np.array((0,) * (5 - len(x.shape)) + x.strides[2:])
    return struct(
        "conv.c",
        "Patches",
        x=_image(x),
        window=_window(window),
        channels=channels,
        group_step=group_step,
        depth=channels * window.taps,
        offsets=Data(tap_offsets[:, None] + np.arange(channels) * x.strides[1]),
        shifts=Data(shifts),
    )


class Scheduler:
    """Makes the steps of one kernel that has a template."""

    def __init__(self, kernel: Kernel, host: Host) -> None:
        assert kernel.template is not None
        self._primitive, self._dtype = kernel.template.primitive, kernel.template.dtype
        self._body, self._operands, self._host = kernel.body, kernel.operands, host
        self._lanes, self._panel = host.lanes(self._dtype), host.panel(self._dtype)
        self._item = self._dtype.itemsize

    def steps(self) -> list[Step]:
        primitive, (x, *others) = self._primitive, self._operands
        match primitive:
            case Pack():
                return [self._pack(x, primitive.winograd)]
            case PackedMatmul():
                return [self._matmul(x, others[0])]
            case SplitFilterGrad() if primitive.is_depthwise(x, others[0]):
                return [self._depthwise_filter_grad(primitive, x, others[0])]
            case SplitFilterGrad():
                return [self._filter_grad(primitive, x, others[0])]
            case PhasedConv():
                return self._phases(primitive, x, others)
        assert isinstance(primitive, p.Pool | p.Unpool)
        return [self._pool(primitive, x, others)]

    def _code(self, file: str, name: str) -> Code:
        return template_code(self._host, self._dtype, file, name)

    @property
    def _multiply(self) -> Code:
        return self._code("microkernel.c", "multiply")

    def _pack(self, filters: View, winograd: int) -> Step:
        groups, outputs, channels, *size = filters.shape
        taps, ((_, packed),) = math.prod(size), self._body.stores
        block = max(1, 96 // taps)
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
            tap_offsets=Data(
                _tap_shifts(size) @ np.array((0,) * (3 - len(size)) + filters.strides[3:])
            ),
            winograd=winograd,
            block_channels=block,
        )
        tasks = groups * ceil_div(outputs, self._panel) * ceil_div(channels, block)
        scratch = block * taps * ((self._panel + self._lanes) * self._item + 8)
        return Step(self._code("pack.c", "pack"), arguments, tasks, scratch)

    def _matmul(self, a: View, packed: View) -> Step:
        batch, rows, depth = a.shape
        # Each row is a sample with no spatial axes.
        x = View(a.buffer, a.offset, (rows, depth), a.strides[1:])
        patches = _patches(x, one_tap(()), depth, a.strides[0])
        shape = (batch, rows, self._body.shape[2], depth)
        return self._product(patches, packed, _store(self._body, (0, 1), 2), shape, (rows, 0))

    def _phases(self, conv: PhasedConv, x: View, filters: Sequence[View]) -> list[Step]:
        steps = []
        for phase, packed in zip(conv.phases, filters, strict=True):
            body = self._body.within((*p.whole(self._body.shape[:2]), *phase.positions))
            store, window = _store_by_position(body), phase.window
            if conv.winograd:
                steps += self._winograd(conv.winograd, x, packed, window, store)
            elif conv.is_depthwise(x):
                second = packed._replace(shape=(1, 1), strides=(0, 0))
                steps.append(self._by_lines("depthwise.c", "depthwise", x, second, window, body))
            else:
                channels, cols = x.shape[1] // conv.groups, conv.channels // conv.groups
                patches = _patches(x, window, channels, channels * x.strides[1])
                rows = x.shape[0] * math.prod(window.positions)
                shape = (conv.groups, rows, cols, channels * window.taps)
                steps.append(self._product(patches, packed, store, shape, (0, cols)))
        return steps

    def _product(
        self,
        patches: Struct,
        packed: View,
        store: Struct,
        shape: tuple[int, int, int, int],
        group_shift: tuple[int, int],
    ) -> Step:
        groups, rows, cols, depth = shape
        panels, tile_rows = ceil_div(cols, self._panel), self._host.tile_rows
        wanted = ceil_div(task_count(math.prod(shape) / self._lanes), groups)
        cached = level2_bytes() // 2 // (max(depth, 1) * self._item)  # Rows, or columns.
        # Whichever of input and filters is larger is read once, and divided among the threads.
        rows_first = cols > rows and panels >= thread_count()
        if rows_first:
            block_panels = 1
            most_rows = max(4 * tile_rows, ceil_div(rows, ceil_div(wanted // 2 or 1, panels)))
        else:
            block_panels = panels
            most_rows = max(
                4 * tile_rows, min(ceil_div(rows, wanted), max(cached // 2, 8 * tile_rows))
            )
        block_rows = even_block(rows, min(most_rows, _BLOCK_ROWS), tile_rows)
        if not rows_first:
            block_panels = even_block(panels, panels * ceil_div(rows, block_rows) // wanted)
        block_depth = even_block(depth, _BLOCK_DEPTH, self._lanes)
        arguments = struct(
            "conv.c",
            "Conv",
            patches=patches,
            filters=packed,
            multiply=self._multiply,
            store=store,
            rows=rows,
            cols=cols,
            block_rows=block_rows,
            block_panels=block_panels,
            block_depth=block_depth,
            rows_first=rows_first,
            group_rows=group_shift[0],
            group_cols=group_shift[1],
            counting=Data(np.arange(block_depth)),
        )
        tasks = groups * ceil_div(rows, block_rows) * ceil_div(panels, block_panels)
        elements = block_rows * self._panel + tile_rows * (block_depth + self._lanes)
        scratch = elements * self._item + block_rows * _PATCH_BYTES
        return Step(self._code("conv.c", "conv"), arguments, tasks, scratch)

    def _winograd(
        self, m: int, x: View, packed: View, window: p.Window, store: Struct
    ) -> list[Step]:
        channels, cols, points = x.shape[1], self._body.shape[1], (m + 2) ** 2
        tiles = x.shape[0] * math.prod(ceil_div(n, m) for n in window.positions)
        panels, tile_rows = ceil_div(cols, self._panel), self._host.tile_rows
        # Odd multiples of a vector keep the rows that are used together in different cache sets.
        tile_step = (ceil_div(channels, self._lanes) | 1) * self._lanes
        is_shared = (cols > tiles or tiles < 4 * tile_rows * thread_count()) and panels > 1
        if is_shared:
            block_tiles = even_block(tiles, 10 * tile_rows, tile_rows)
        else:
            fitting = level2_bytes() * 3 // 4 // (points * (tile_step + self._panel) * self._item)
            most = min(max(4 * tile_rows, fitting), ceil_div(tiles, 4 * thread_count()))
            block_tiles = even_block(tiles, max(most, 2 * tile_rows), tile_rows)
        blocks, point_step = ceil_div(tiles, block_tiles), block_tiles * tile_step + self._lanes
        transformed = new_view(self._dtype, (blocks * points * point_step * is_shared,), (0,))
        block_panels = 1 if is_shared else panels
        arguments = struct(
            "winograd.c",
            "Winograd",
            x=_image(x),
            window=_window(window),
            filters=packed,
            transformed=transformed,
            multiply=self._multiply,
            store=store,
            m=m,
            channels=channels,
            cols=cols,
            tiles=tiles,
            block_tiles=block_tiles,
            block_panels=block_panels,
            is_shared=is_shared,
            tile_step=tile_step,
            point_step=point_step,
            counting=Data(np.arange(channels)),
            zeros=Data(np.zeros(channels, np.int64)),
        )
        elements = points * (block_tiles * self._panel + self._lanes + point_step * (not is_shared))
        code, tasks = self._code("winograd.c", "winograd"), blocks * ceil_div(panels, block_panels)
        last = Step(code, arguments, tasks, elements * self._item, transformed.buffer)
        first = Step(self._code("winograd.c", "winograd_transform"), arguments, tiles)
        return [first, last] if is_shared else [last]

    def _filter_grad(self, grad: SplitFilterGrad, x: View, y: View) -> Step:
        channels, filters = x.shape[1] // grad.groups, y.shape[1] // grad.groups
        block_filters, block_panels, tasks = filter_grad_blocks(grad, x, y, self._host)
        positions = y.shape[0] * math.prod(y.shape[2:])
        block_positions = max(2, even_block(ceil_div(positions, grad.splits), _BLOCK_POSITIONS))
        packed_step = (block_filters // self._lanes | 1) * self._lanes
        arguments = struct(
            "conv.c",
            "FilterGrad",
            patches=_patches(x, grad.window, channels, channels * x.strides[1]),
            outputs=_patches(y, one_tap(y.shape[2:]), filters, filters * y.strides[1]),
            multiply=self._multiply,
            store=_store(self._body, (*range(2, len(x.shape)), 0), 1),
            positions=positions,
            groups=grad.groups,
            splits=grad.splits,
            block_filters=block_filters,
            block_panels=block_panels,
            block_positions=block_positions,
            packed_offsets=Data(np.arange(block_positions) * packed_step),
        )
        elements = (
            block_positions * (self._panel + packed_step)
            + block_panels * block_filters * self._panel
        )
        scratch = elements * self._item + block_positions * _PATCH_BYTES
        return Step(self._code("conv.c", "filter_grad"), arguments, tasks * grad.splits, scratch)

    def _channelwise(
        self,
        x: View,
        second: View,
        window: p.Window,
        store: Struct,
        lines: int,
        parts: int,
        mode: int,
    ) -> Struct:
        return struct(
            "channelwise.h",
            "Channelwise",
            x=_image(x),
            second=_image(second),
            window=_window(window),
            store=store,
            channels=x.shape[1],
            lines=lines,
            parts=parts,
            mode=mode,
        )

    def _by_lines(
        self,
        file: str,
        name: str,
        x: View,
        second: View,
        window: p.Window,
        body: Body,
        mode: int = 0,
    ) -> Step:
        lines = body.shape[0] * math.prod(body.shape[2:-1])
        parts = min(lines, task_count(math.prod(body.shape) * (window.taps + 4) / self._lanes))
        arguments = self._channelwise(
            x, second, window, _store_by_position(body), lines, parts, mode
        )
        tile = max(_RUN, body.shape[-1] * (name == "unpool")) * self._panel * self._item
        sources = math.prod(window.size[:-1]) * _SOURCE_BYTES
        return Step(self._code(file, name), arguments, parts, tile + sources)

    def _pool(self, pool: p.Pool | p.Unpool, x: View, chosen: Sequence[View]) -> Step:
        how = "sum of chosen" if chosen else getattr(pool, "how", "sum")
        second = chosen[0] if chosen else x
        return self._by_lines(
            "pool.c", pool.name, x, second, pool.window, self._body, _POOL_MODES.index(how)
        )

    def _depthwise_filter_grad(self, grad: SplitFilterGrad, x: View, y: View) -> Step:
        channels, window = x.shape[1], grad.window
        body = self._body.reshaped((grad.splits, channels, *window.size))
        lines = y.shape[0] * math.prod(y.shape[2:-1])
        arguments = self._channelwise(x, y, window, _store_by_position(body), lines, grad.splits, 0)
        scratch = window.taps * (self._panel * self._item + _SOURCE_BYTES)
        tasks = grad.splits * ceil_div(channels, self._panel)
        return Step(self._code("depthwise.c", "depthwise_filter_grad"), arguments, tasks, scratch)
