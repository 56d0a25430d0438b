"""Pooling regions whose bins are turned, or moved by learned offsets."""

import math
from typing import Any

from hybrid.core import primitives as p
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.checks import check_layout, check_positive
from hybrid.ops.creation import positions
from hybrid.ops.interpolation import blend, pixel_table, taps_at_edge
from hybrid.ops.regions import read_regions, score_map_numbers
from hybrid.ops.registry import operator
from hybrid.ops.unary import round_half_away
from hybrid.ops.windows import per_axis


def _with_axes(x: Value, ndim: int) -> Value:
    return p.reshape(x, x.shape + (1,) * (ndim - x.ndim))


@operator("_contrib_RROIAlign")
def rotated_roi_align(
    data: Value,
    rois: Value,
    pooled_size: tuple[int, ...],
    spatial_scale: float,
    sampling_ratio: int = -1,
) -> Value:
    """`ROIAlign` for rows of image number, centre x and y, width, height and angle in degrees."""
    check_layout("rois", rois, "regions", 6)
    if sampling_ratio < 1:
        raise OperandError("an adaptive sampling_ratio is not supported; give a positive one")
    count = rois.shape[0]
    maps, regions = read_regions(data, p.take_slice(rois, (range(count), range(5))), spatial_scale)
    bins = per_axis("pooled_size", pooled_size, 2, 1, required=True)
    shape = (count, *bins, sampling_ratio, sampling_ratio)
    x, y, width, height = (_with_axes(n, 5) * spatial_scale for n in regions[2:])
    degrees = p.cast(p.detach(p.take_slice(rois, (range(count), range(5, 6)))), x.dtype)
    angle = _with_axes(degrees, 5) * (math.pi / 180)

    def from_centre(axis: int, length: Value) -> Value:
        number = positions(shape, axis, x.ctx) * sampling_ratio + positions(shape, axis + 2, x.ctx)
        return ((p.cast(number, x.dtype) + 0.5) / number.size - 0.5) * p.maximum(length, 1)

    down, across = from_centre(1, height), from_centre(2, width)
    row = down * p.cos(angle) - across * p.sin(angle) + y
    column = across * p.cos(angle) + down * p.sin(angle) + x
    taps = (
        taps_at_edge(at, size, (at >= -1) & (at <= size) & _with_axes(regions.exists, 5))
        for at, size in zip((row, column), maps.shape[2:], strict=True)
    )
    samples = blend(
        pixel_table(maps), _with_axes(regions.image, 5), next(taps), next(taps), fixed=True
    )
    pooled = p.reshape(p.mean(samples, (3, 4)), (count, *bins, maps.shape[1]))
    return p.cast(p.move_axis(pooled, 3, 1), data.dtype)


def _shifts(trans: Value, regions: int, bins: int, parts: int) -> list[Value]:
    """The x and y offsets of the part that holds each bin: (regions, bins, bins, classes, 1, 1)."""
    check_layout("trans", trans, regions, "classes * 2", parts, parts)
    classes, odd = divmod(trans.shape[1], 2)
    if odd or not classes:
        raise OperandError(f"trans needs two channels for each class, got {trans.shape[1]}")
    for axis in (2, 3):
        trans = p.gather(trans, positions((bins,) * 4, axis, trans.ctx) * parts / bins, axis)
    trans = p.move_axis(trans, 1, 3)
    pairs = (p.along(trans.shape, 3, range(i, 2 * classes, 2)) for i in (0, 1))
    return [_with_axes(p.take_slice(trans, region), 6) for region in pairs]


def _trans_in_use(no_trans: bool, **_: Any) -> list[str]:
    return [] if no_trans else ["trans"]


@operator("_contrib_DeformablePSROIPooling", uses=_trans_in_use)
def deformable_pooling(
    data: Value,
    rois: Value,
    trans: Value | None = None,
    *,
    spatial_scale: float,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0,
    no_trans: bool = False,
) -> Value:
    """`PSROIPooling` by bilinear samples, with bins moved by `trans * trans_std` region sizes.

    `trans` is (regions, classes * 2, part_size, part_size). The classes share out the channels.
    """
    check_positive(sample_per_part=sample_per_part)
    maps, regions = read_regions(data, rois, spatial_scale)
    groups, count = group_size**2, rois.shape[0]
    score_map = score_map_numbers(maps, output_dim, pooled_size, group_size)
    shifts = [p.full((1,) * 6, 0, maps.dtype, maps.ctx)] * 2
    if trans is not None:
        p.common_dtype([data, trans])
        shifts = _shifts(p.cast(trans, maps.dtype), count, pooled_size, part_size or pooled_size)
    classes = shifts[0].shape[3]
    if output_dim % classes:
        raise OperandError(f"the {classes} classes of trans must divide output_dim={output_dim}")
    shape = (count, pooled_size, pooled_size, classes, sample_per_part, sample_per_part)

    def places(axis: int, low: Value, high: Value, shift: Value) -> tuple[Value, Value]:
        start = round_half_away(_with_axes(low, 6)) * spatial_scale - 0.5
        end = (round_half_away(_with_axes(high, 6)) + 1) * spatial_scale - 0.5
        length = p.maximum(end - start, 0.1)
        number, sample = (p.cast(positions(shape, i, low.ctx), low.dtype) for i in (axis, axis + 3))
        step = length / pooled_size
        at = number * step + start + shift * trans_std * length + sample * (step / sample_per_part)
        return at, (at >= -0.5) & (at <= maps.shape[axis + 1] - 0.5)

    row, in_height = places(1, regions.top, regions.bottom, shifts[1])
    column, in_width = places(2, regions.left, regions.right, shifts[0])
    counts = in_height & in_width & _with_axes(regions.exists, 6)
    taps = taps_at_edge(row, maps.shape[2], counts), taps_at_edge(column, maps.shape[3])
    by_class = p.reshape(maps, (maps.shape[0] * classes, maps.shape[1] // classes, *maps.shape[2:]))
    image = _with_axes(regions.image, 6) * classes + positions(shape, 3, maps.ctx)
    table = pixel_table(by_class, groups, interleaved=True)
    total = p.reduce("sum", blend(table, image * groups + _with_axes(score_map, 6), *taps), [4, 5])
    found = p.maximum(p.reduce("sum", p.cast(counts, maps.dtype), [4, 5]), 1)
    pooled = p.reshape(total / _with_axes(found, 7), (*shape[:3], output_dim))
    return p.cast(p.move_axis(pooled, 3, 1), data.dtype)
