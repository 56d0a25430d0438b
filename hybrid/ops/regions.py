"""Pooling regions of interest to a fixed size.

A row of `rois` is an image number and corners. One whose image does not exist gives zeros.
Only the feature maps get a gradient.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hybrid.core import primitives as p
from hybrid.core.dtypes import FLOAT64, INT64
from hybrid.core.errors import OperandError
from hybrid.core.state import Modes
from hybrid.core.value import Shape, Value
from hybrid.ops.box_geometry import columns
from hybrid.ops.checks import check_layout, check_positive
from hybrid.ops.creation import positions
from hybrid.ops.interpolation import Tap, as_rows, blend, check_maps, pixel_table, taps_at_edge
from hybrid.ops.precision import widen_floats
from hybrid.ops.registry import operator
from hybrid.ops.unary import round_half_away
from hybrid.ops.windows import per_axis

_SCRATCH = 2**25  # Elements of an intermediate array, past which the work is done in parts.
_MOST_PARTS = 64
_MOST_GATHERED_SAMPLES = 4  # Per bin and axis. The graph grows with its square.
_MOST_SAMPLES = 1024
_PRODUCTS_PER_READ = 50  # Roughly, the terms of a matrix product that cost as much as one gather.


class Regions(NamedTuple):
    """Each is (regions, 1, 1), to broadcast over the rows and columns of bins."""

    image: Value
    exists: Value
    left: Value
    top: Value
    right: Value
    bottom: Value


def read_regions(data: Value, rois: Value, spatial_scale: float) -> tuple[Value, Regions]:
    check_maps(data)
    check_layout("rois", rois, "regions", 5)
    if not 0 <= spatial_scale <= 1:
        raise OperandError(f"spatial_scale must be between 0 and 1, got {spatial_scale}")
    x, rows = widen_floats(data, rois)
    number, *corners = columns(p.reshape(p.stop_gradient(rows), (rows.shape[0], 1, 1, 5)), 0, 5)
    number, *corners = (p.reshape(side, side.shape[:3]) for side in (number, *corners))
    exists = (number > -1) & (number < x.shape[0])
    return x, Regions(p.cast(p.where(exists, number, 0), INT64), exists, *corners)


def bin_numbers(count: int, axis: int, like: Value) -> Value:
    """0 to count - 1, along axis 1 for rows of bins and 2 for columns."""
    return p.cast(positions((count,) * 3, axis, like.ctx), like.dtype)


def _in_parts(work: Callable[[range], Value], count: int, scratch: int, axis: int) -> Value:
    parts = min(max(math.ceil(scratch / _SCRATCH), 1), _MOST_PARTS)
    step = max(math.ceil(count / parts), 1)
    spans = (range(i, min(i + step, count)) for i in range(0, max(count, 1), step))
    return p.concat([work(span) for span in spans], axis)


def _part(x: Value, axis: int, span: range) -> Value:
    return p.slice_along(x, axis, span)


class _Samples(NamedTuple):
    """Evenly spaced samples along one axis of each bin."""

    start: Value
    length: Value
    per_bin: Value
    size: int  # Of the map. Samples more than a pixel beyond it are zero.

    def at(self, number: Value | float) -> tuple[Value, Value]:
        at = self.start + self.length * (number + 0.5) / self.per_bin
        return at, (at >= -1) & (at <= self.size) & (self.per_bin > number)

    def taps(self, count: int, exists: Value) -> list[Tap]:
        places = (self.at(number) for number in range(count))
        taps = (taps_at_edge(at, self.size, counts & exists) for at, counts in places)
        return [Tap(place, weight / count) for pair in taps for place, weight in pair]

    def matrix(self, fixed_count: int) -> Value:
        """The weight of every pixel in every bin: (regions, bins, size)."""
        regions, bins = self.start.shape[0], math.prod(self.start.shape[1:])
        spread = _Samples(
            p.reshape(self.start, (regions, bins, 1, 1)),
            p.reshape(self.length, (regions, 1, 1, 1)),
            p.reshape(self.per_bin, (regions, 1, 1, 1)),
            self.size,
        )
        shape = (regions, bins, self.size, fixed_count if fixed_count > 0 else 6)
        pixel, number = (
            p.cast(positions(shape, axis, self.start.ctx), self.start.dtype) for axis in (2, 3)
        )
        if fixed_count <= 0:
            # Samples are over half a pixel apart, so six in a row hold all that reach one pixel.
            first = p.floor((pixel - 1 - spread.start) * spread.per_bin / spread.length - 0.5)
            number = number + p.where(first > 0, first, 0)
        at, counts = spread.at(number)
        nearness = p.relu(1 - p.absolute(p.minimum(p.relu(at), self.size - 1) - pixel))
        weights = p.reduce("sum", p.where(counts, nearness / spread.per_bin, 0), [3])
        return p.reshape(weights, shape[:3])


def _samples(
    low: Value, high: Value, bins: Value, ratio: int, size: int, aligned: bool
) -> _Samples:
    if aligned:
        low, high = low - 0.5, high - 0.5
    length = (high - low if aligned else p.maximum(high - low, 1)) / bins.size
    count = p.full_like(length, ratio) if ratio > 0 else p.ceil(length)
    return _Samples(low + bins * length, length, count, size)


def _weigh(x: Value, regions: Regions, down: Value, across: Value, groups: Shape) -> Value:
    """Two matrix products, down and then across, for bins that may cover any of the map."""
    (batch, channels, height, width), (count, rows, _), cols = x.shape, down.shape, across.shape[1]
    depth = channels // math.prod(groups)
    x = p.transpose(p.reshape(x, (batch, depth, *groups, height, width)), (2, 0, 4, 3, 5, 1))
    x = p.reshape(x, (groups[0], batch * height, groups[1] * width * depth))
    is_source = p.equal(regions.image, positions((1, batch, 1), 1, x.ctx)) & regions.exists
    down = p.where(is_source, p.reshape(p.move_axis(down, 1, 0), (rows, count, 1, height)), 0)

    def work(span: range) -> Value:
        n = len(span)
        first = p.reshape(_part(down, 1, span), (groups[0], rows // groups[0] * n, batch * height))
        strips = p.reshape(p.matmul(first, x), (rows, n * groups[1], width, depth))
        strips = p.reshape(p.move_axis(strips, 0, 2), (n * groups[1], width, rows * depth))
        second = p.reshape(_part(across, 0, span), (n * groups[1], cols // groups[1], width))
        return p.transpose(
            p.reshape(p.matmul(second, strips), (n, cols, rows, depth)), (0, 3, 2, 1)
        )

    return _in_parts(work, count, count * rows * x.shape[2], 0)


def _is_better_gathered(maps: Shape, strips: int, cols: int, ratio: int) -> bool:
    """Products suit many regions on a small map. Small jobs gather, which keeps a NaN local."""
    if not 0 < ratio <= _MOST_GATHERED_SAMPLES:
        return False
    batch, channels, height, width = maps
    reads = 4 * ratio**2 * cols
    is_small = strips * channels * reads <= _SCRATCH
    return is_small or reads * _PRODUCTS_PER_READ < batch * height * width


@operator("_contrib_ROIAlign")
def roi_align(
    data: Value,
    rois: Value,
    pooled_size: tuple[int, ...],
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Value:
    """The mean of `sample_ratio` squared bilinear samples in each bin of each region.

    By default a bin gets about one sample per pixel. `aligned` puts pixel centres at halves.
    With `position_sensitive`, each bin of each output channel reads a channel of its own.
    """
    x, regions = read_regions(data, rois, spatial_scale)
    rows, cols = per_axis("pooled_size", pooled_size, 2, 1, required=True)
    groups = (rows, cols) if position_sensitive else (1, 1)
    if x.shape[1] % math.prod(groups):
        raise OperandError(f"{x.shape[1]} channels cannot be shared among {rows} by {cols} bins")
    if sample_ratio > _MOST_SAMPLES:
        raise OperandError(f"sample_ratio must be at most {_MOST_SAMPLES}, got {sample_ratio}")
    left, top, right, bottom = (side * spatial_scale for side in regions[2:])
    down = _samples(top, bottom, bin_numbers(rows, 1, x), sample_ratio, x.shape[2], aligned)
    across = _samples(left, right, bin_numbers(cols, 2, x), sample_ratio, x.shape[3], aligned)
    if not _is_better_gathered(x.shape, rois.shape[0] * rows, cols, sample_ratio):
        matrices = (p.detach(samples.matrix(sample_ratio)) for samples in (down, across))
        return p.cast(_weigh(x, regions, next(matrices), next(matrices), groups), data.dtype)
    table = pixel_table(x, math.prod(groups), interleaved=True)
    image = regions.image * math.prod(groups) + p.reshape(p.iota(math.prod(groups), x.ctx), groups)
    taps = down.taps(sample_ratio, regions.exists), across.taps(sample_ratio, regions.exists)
    return p.cast(p.move_axis(blend(table, image, *taps, fixed=True), 3, 1), data.dtype)


def _pixels(low: Value, high: Value, size: int) -> tuple[Value, Value]:
    """The first pixel from `low`, and the one after the last up to `high`, within the map."""
    ends = (p.where(at > 0, p.minimum(at, size), 0) for at in (p.floor(low), p.ceil(high)))
    return p.cast(next(ends), INT64), p.cast(next(ends), INT64)


def _whole_bins(low: Value, high: Value, bins: Value, size: int) -> tuple[Value, Value]:
    low, high = round_half_away(low), round_half_away(high)
    length = p.maximum(high - low + 1, 1) / bins.size
    return _pixels(p.floor(bins * length) + low, p.ceil((bins + 1) * length) + low, size)


def _with_running_maxima(table: Value, axis: int) -> Value:
    """Puts along axis 0, for each k, the maxima of the 2**k entries from each place on `axis`."""
    levels, size = [table], table.shape[axis]
    for reach in (2**k for k in range(size.bit_length() - 1)):
        last, ahead = levels[-1], range(reach, size)
        merged = p.maximum(_part(last, axis, range(size - reach)), _part(last, axis, ahead))
        levels.append(p.concat([merged, _part(last, axis, range(size - reach, size))], axis))
    return p.concat(levels, 0)


def _covering_runs(start: Value, end: Value, size: int) -> tuple[Value, list[Value]]:
    """The k, and the starts of the two runs of 2**k that together cover from start to end."""
    level, run = p.full_like(start, 0), p.full_like(start, 1)
    for k in range(1, size.bit_length()):
        fits = end - start >= 2**k
        level, run = p.where(fits, k, level), p.where(fits, 2**k, run)
    return level, [start, end - run]


def _window_maxima(maps: Value, image: Value, *edges: Value) -> Value:
    """The maxima of (batch, height, width, channels) in windows of any size, by four look-ups."""
    batch, height, width, channels = maps.shape
    top, bottom, left, right = edges
    (tall, ys), (wide, xs) = _covering_runs(top, bottom, height), _covering_runs(left, right, width)
    source = (tall * width.bit_length() + wide) * batch + image
    places = [(source * height + y) * width + x for y in ys for x in xs]

    def work(span: range) -> Value:
        rows = as_rows(_with_running_maxima(_with_running_maxima(_part(maps, 3, span), 2), 1))
        found = (p.gather(rows, p.reshape(place, (place.size, 1)), 0) for place in places)
        return functools.reduce(p.maximum, found)

    return _in_parts(work, channels, maps.size * height.bit_length() * width.bit_length(), 1)


def _to_first_maxima(g: Value, maps: Value, image: Value, *edges: Value) -> list[Value | None]:
    """Pixels are ranked, ties in reading order, so that a window's best rank names its pixel."""
    batch, height, width, channels = maps.shape
    area = height * width
    order = p.argsort(p.reshape(maps, (batch, area, channels)), 1, descending=True)
    merit = p.cast(area - 1 - positions(order.shape, 1, g.ctx), np.dtype("int32"))
    merits = p.scatter_add(p.broadcast(merit, order.shape), order, 1, area)
    rank = area - 1 - p.cast(_window_maxima(p.reshape(merits, maps.shape), image, *edges), INT64)
    first = p.reshape(p.broadcast(image * area, p.broadcast_shapes(edges)), (g.shape[0], 1))
    pixel = p.gather(p.reshape(order, (batch * area, channels)), first + rank, 0)
    grad = p.scatter_add(g, first + pixel, 0, batch * area)
    return [p.reshape(grad, maps.shape), None, *(None for _ in edges)]


@operator("ROIPooling")
def roi_pooling(
    data: Value, rois: Value, pooled_size: tuple[int, ...], spatial_scale: float
) -> Value:
    """The maximum in each bin of each region, rounded to whole pixels. Empty bins give 0."""
    x, regions = read_regions(data, rois, spatial_scale)
    rows, cols = per_axis("pooled_size", pooled_size, 2, 1, required=True)
    corners = [side * spatial_scale for side in regions[2:]]
    top, bottom = _whole_bins(corners[1], corners[3], bin_numbers(rows, 1, x), x.shape[2])
    left, right = _whole_bins(corners[0], corners[2], bin_numbers(cols, 2, x), x.shape[3])
    inputs = (p.move_axis(x, 1, 3), regions.image, top, bottom, left, right)
    with Modes(recording=False):
        maxima = _window_maxima(*inputs)
    maxima = p.custom_gradient(maxima, _to_first_maxima, *inputs)
    is_filled = regions.exists & (top < bottom) & (left < right)
    maxima = p.where(p.reshape(is_filled, (is_filled.size, 1)), maxima, 0)
    return p.cast(p.move_axis(p.reshape(maxima, (*is_filled.shape, x.shape[1])), 3, 1), data.dtype)


def score_map_numbers(x: Value, output_dim: int, pooled_size: int, group_size: int) -> Value:
    """Which of the `group_size` squared score maps each bin reads: (1, bins, bins)."""
    check_positive(output_dim=output_dim, pooled_size=pooled_size, group_size=group_size)
    check_layout("data", x, "batch", output_dim * group_size**2, "height", "width")
    row, column = (positions((pooled_size,) * 3, axis, x.ctx) for axis in (1, 2))
    return row * group_size / pooled_size * group_size + column * group_size / pooled_size


def _mean_taps(low: Value, high: Value, bins: Value, size: int, exists: Value) -> list[Tap]:
    """The two ends of each bin, weighted to turn running sums into its mean."""
    length = p.maximum(high - low, 0.1) / bins.size
    start, end = _pixels(bins * length + low, (bins + 1) * length + low, size)
    share = p.where(exists & (start < end), 1 / p.cast(end - start, FLOAT64), 0)
    return [Tap(end, share), Tap(start, -share)]


@operator("_contrib_PSROIPooling")
def position_sensitive_pooling(
    data: Value,
    rois: Value,
    spatial_scale: float,
    output_dim: int,
    pooled_size: int,
    group_size: int = 0,
) -> Value:
    """R-FCN's pooling: the mean of each bin, in the channel that belongs to its place.

    `data` has output_dim * group_size**2 channels. `group_size` defaults to `pooled_size`.
    """
    x, regions = read_regions(data, rois, spatial_scale)
    side = group_size or pooled_size
    image = regions.image * side**2 + score_map_numbers(x, output_dim, pooled_size, side)
    left, top = (round_half_away(at) * spatial_scale for at in regions[2:4])
    right, bottom = ((round_half_away(at) + 1) * spatial_scale for at in regions[4:])
    height, width = x.shape[2:]
    down = _mean_taps(top, bottom, bin_numbers(pooled_size, 1, x), height, regions.exists)
    across = _mean_taps(left, right, bin_numbers(pooled_size, 2, x), width, regions.exists)
    # Differences of running sums would cancel in float32.
    table = p.cast(pixel_table(x, side**2, interleaved=True), FLOAT64)
    zeros = p.full((table.shape[0], height + 1, width + 1, output_dim), 0, FLOAT64, x.ctx)
    inner = (range(table.shape[0]), range(1, height + 1), range(1, width + 1), range(output_dim))
    sums = p.update_slice(zeros, inner, p.cumsum(p.cumsum(table, 1), 2))
    return p.cast(p.move_axis(blend(sums, image, down, across, fixed=True), 3, 1), data.dtype)
