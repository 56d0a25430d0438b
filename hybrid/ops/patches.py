"""A convolution's patches as columns of a matrix, and convolutions whose taps move."""

import math
from typing import Any, Literal

from hybrid.core import primitives as p
from hybrid.core.context import Context
from hybrid.core.dtypes import BOOL, INT64
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import check_layout, check_positive, check_rank
from hybrid.ops.convolution import filter_shapes
from hybrid.ops.creation import positions
from hybrid.ops.interpolation import blend, check_maps, pixel_table, taps_at_edge, taps_in_zeros
from hybrid.ops.precision import widen_floats
from hybrid.ops.products import bias_in_use
from hybrid.ops.registry import operator
from hybrid.ops.slicing import split
from hybrid.ops.windows import count_windows, per_axis, spans


def _window(extents: Shape, kernel: Shape, stride: Shape, dilate: Shape, pad: Shape) -> p.Window:
    axes = len(extents)
    kernel = per_axis("kernel", kernel, axes, 1, required=True)
    stride, dilate = per_axis("stride", stride, axes, 1), per_axis("dilate", dilate, axes, 1)
    pad = per_axis("pad", pad, axes, 0)
    counts = count_windows(extents, spans(kernel, dilate), stride, pad)
    return p.Window(extents, counts, kernel, stride, dilate, pad)


def _tap_places(window: p.Window, ctx: Context) -> list[Value]:
    """Where each tap of each window lies on each axis. They broadcast to (*size, *positions)."""
    shape, axes = window.size + window.positions, len(window.size)
    return [
        positions(shape, axes + i, ctx) * window.stride[i]
        + (positions(shape, i, ctx) * window.dilate[i] - window.pad[i])
        for i in range(axes)
    ]


def _flat_places(window: p.Window, ctx: Context) -> tuple[Value, Value]:
    """Those places in the flattened map, and whether they are inside it: (1, 1, all taps)."""
    index, is_inside = p.constant(0, INT64, ctx), p.constant(True, BOOL, ctx)
    for place, extent in zip(_tap_places(window, ctx), window.extents, strict=True):
        index, is_inside = index * extent + place, is_inside & (place >= 0) & (place < extent)
    return p.reshape(index, (1, 1, index.size)), p.reshape(is_inside, (1, 1, index.size))


@operator("im2col")
def im2col(
    data: Value,
    kernel: tuple[int, ...],
    stride: tuple[int, ...] = (),
    dilate: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
) -> Value:
    """The windows of (batch, channels, *spatial) as (batch, channels * taps, windows)."""
    check_rank(data.shape, 3)
    window = _window(data.shape[2:], kernel, stride, dilate, pad)
    batch, channels = data.shape[:2]
    index, is_inside = _flat_places(window, data.ctx)
    flat = p.reshape(data, (batch, channels, math.prod(window.extents)))
    taken = p.where(is_inside, p.gather(flat, index, 2), 0)
    return p.reshape(taken, (batch, channels * window.taps, math.prod(window.positions)))


@operator("col2im")
def col2im(
    data: Value,
    output_size: tuple[int, ...],
    kernel: tuple[int, ...],
    stride: tuple[int, ...] = (),
    dilate: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
) -> Value:
    """The transpose of `im2col`: adds each column to its window in maps of `output_size`."""
    extents = per_axis("output_size", output_size, max(len(kernel), 1), 1, required=True)
    window = _window(extents, kernel, stride, dilate, pad)
    check_layout("data", data, "batch", "channels * taps", math.prod(window.positions))
    batch, (channels, left_over) = data.shape[0], divmod(data.shape[1], window.taps)
    if left_over:
        raise OperandError(f"{data.shape[1]} rows are no multiple of the {window.taps} taps")
    index, is_inside = _flat_places(window, data.ctx)
    updates = p.where(is_inside, p.reshape(data, (batch, channels, index.size)), 0)
    totals = p.scatter_add(updates, index, 2, math.prod(extents))
    return p.reshape(totals, (batch, channels, *extents))


def _moved_patches(
    x: Value, offset: Value, mask: Value | None, window: p.Window, groups: int
) -> Value:
    """The samples under each window, as (batch, windows, groups, channels of a group, taps)."""
    check_positive(num_deformable_group=groups)
    batch, channels, height, width = x.shape
    if channels % groups:
        raise OperandError(f"num_deformable_group={groups} must divide the {channels} channels")
    check_layout("offset", offset, batch, groups * window.taps * 2, *window.positions)
    shape = (batch * groups, *window.size, *window.positions)
    moves = split(p.reshape(offset, (*shape[:3], 2, *shape[3:])), 2, axis=3, squeeze_axis=True)
    row, column = map(p.add, moves, (p.cast(at, x.dtype) for at in _tap_places(window, x.ctx)))
    if mask is None:  # The two operators treat the pixel around the map differently.
        down = taps_at_edge(row, height, (row >= 0) & (row < height))
        across = taps_at_edge(column, width, (column >= 0) & (column < width))
    else:
        check_layout("mask", mask, batch, groups * window.taps, *window.positions)
        factor = p.reshape(mask, shape)
        down = [tap._replace(weight=tap.weight * factor) for tap in taps_in_zeros(row, height)]
        across = taps_in_zeros(column, width)
    samples = blend(pixel_table(x, groups), positions(shape, 0, x.ctx), down, across)
    grouped = (batch, groups, window.taps, math.prod(window.positions), channels // groups)
    return p.transpose(p.reshape(samples, grouped), (0, 3, 1, 4, 2))


def _deformable(
    inputs: dict[str, Value | None], window: p.Window, groups: int, deformable_groups: int
) -> Value:
    given = {name: x for name, x in inputs.items() if x is not None}
    wide = dict(zip(given, widen_floats(*given.values()), strict=True))
    patches = _moved_patches(
        wide["data"], wide["offset"], wide.get("mask"), window, deformable_groups
    )
    (batch, windows), (filters, *sizes) = patches.shape[:2], wide["weight"].shape
    rows = p.reshape(patches, (batch * windows, groups, math.prod(sizes)))
    weight = p.reshape(wide["weight"], (groups, filters // groups, math.prod(sizes)))
    y = p.move_axis(p.matmul(p.move_axis(rows, 1, 0), p.flip_matrices(weight)), 0, 1)
    y = p.reshape(y, (batch, *window.positions, filters))
    return p.cast(p.move_axis(y + wide["bias"] if "bias" in wide else y, 3, 1), given["data"].dtype)


def _weights(data: Shape, **attributes: Any) -> dict[str, Shape]:
    check_rank(data, 4, 4)
    return filter_shapes(data, **attributes)


@operator("_contrib_DeformableConvolution", weights=_weights, uses=bias_in_use, hints=["workspace"])
def deformable_convolution(
    data: Value,
    offset: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: tuple[int, ...],
    stride: tuple[int, ...] = (),
    dilate: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
    num_filter: int,
    num_group: int = 1,
    num_deformable_group: int = 1,
    no_bias: bool = False,
    layout: Literal["NCHW"] | None = None,
) -> Value:
    """A 2-D `Convolution` whose taps move by `offset`, and are interpolated.

    `offset` has a map of y and one of x for each tap of each of `num_deformable_group` groups of
    channels.
    """
    check_maps(data)
    inputs = {"data": data, "offset": offset, "weight": weight, "bias": bias}
    window = _window(data.shape[2:], kernel, stride, dilate, pad)
    return _deformable(inputs, window, num_group, num_deformable_group)


@operator(
    "_contrib_ModulatedDeformableConvolution",
    weights=_weights,
    uses=bias_in_use,
    hints=["workspace", "im2col_step"],
)
def modulated_deformable_convolution(
    data: Value,
    offset: Value,
    mask: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: tuple[int, ...],
    stride: tuple[int, ...] = (),
    dilate: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
    num_filter: int,
    num_group: int = 1,
    num_deformable_group: int = 1,
    no_bias: bool = False,
    layout: Literal["NCHW"] | None = None,
) -> Value:
    """`DeformableConvolution`, with each tap of each group also scaled by a map of `mask`."""
    check_maps(data)
    inputs = {"data": data, "offset": offset, "mask": mask, "weight": weight, "bias": bias}
    window = _window(data.shape[2:], kernel, stride, dilate, pad)
    return _deformable(inputs, window, num_group, num_deformable_group)
