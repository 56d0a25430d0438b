"""The structs that tell the heavy templates where their operands and their `store` hooks are."""

from collections.abc import Sequence

import numpy as np

from hybrid.compiler.cpu.bodies import loop_struct
from hybrid.compiler.cpu.host import Host
from hybrid.compiler.cpu.steps import Code, Data, struct, template_code
from hybrid.compiler.kernel import Body
from hybrid.compiler.structs import Struct
from hybrid.compiler.templates import in_three_axes
from hybrid.compiler.views import View, coalesce
from hybrid.core import primitives as p
from hybrid.core.dtypes import DType


class Target:
    """The host's sizes for one element type."""

    def __init__(self, host: Host, dtype: DType) -> None:
        self.host, self.dtype, self.item = host, dtype, dtype.itemsize
        self.lanes, self.panel, self.tile_rows = (
            host.lanes(dtype),
            host.panel(dtype),
            host.tile_rows,
        )

    def code(self, file: str, name: str, **defines: int) -> Code:
        return template_code(self.host, self.dtype, file, name, **defines)

    @property
    def multiply(self) -> Code:
        return self.code("microkernel.c", "multiply")


def store_hook(body: Body, row_axes: Sequence[int], *col_axes: int, usual: int = 0) -> Struct:
    (cols,) = coalesce(body.shape, col_axes, body.views)
    rows = coalesce(body.shape, row_axes, body.views)
    return loop_struct(body, rows, cols, "results", usual)[0]


def position_axes(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank))


def store_by_position(body: Body, usual: int = 0) -> Struct:
    return store_hook(body, position_axes(len(body.shape)), 1, usual=usual)


def image_struct(view: View) -> Struct:
    steps = (0,) * (5 - len(view.shape)) + view.strides[2:]
    batch_step, channel_step = view.strides[:2]
    return struct(
        "vector.h", "Image", ref=view, batch_step=batch_step, channel_step=channel_step, steps=steps
    )


def window_struct(window: p.Window) -> Struct:
    return struct("vector.h", "Window", **in_three_axes(window))


def tap_shifts(size: Sequence[int]) -> np.ndarray:
    """(taps, 3): the place of each tap in its window."""
    return np.indices((1,) * (3 - len(size)) + tuple(size)).reshape(3, -1).T


def row_step(view: View, row_axes: Sequence[int]) -> int:
    """The distance between the rows that these axes number, or 0 if it varies."""
    (_, (step,)), *others = coalesce(view.shape, row_axes, [view])
    return 0 if others else step


def patch_step(x: View, window: p.Window) -> int:
    """The distance between patches that are single pixels, all inside. Otherwise 0."""
    is_pixelwise = window.positions == window.extents and window.taps == 1
    if not is_pixelwise or any(window.pad) or any(n != 1 for n in window.stride):
        return 0
    return row_step(x, position_axes(len(x.shape)))


def patches_struct(x: View, window: p.Window, channels: int, group_step: int) -> Struct:
    shifts = tap_shifts(window.size) * in_three_axes(window)["dilate"]
    tap_offsets = shifts @ np.array((0,) * (5 - len(x.shape)) + x.strides[2:])
    return struct(
        "patches.h",
        "Patches",
        x=image_struct(x),
        window=window_struct(window),
        channels=channels,
        group_step=group_step,
        depth=channels * window.taps,
        offsets=Data(tap_offsets[:, None] + np.arange(channels) * x.strides[1]),
        shifts=Data(shifts),
        row_step=patch_step(x, window),
    )
