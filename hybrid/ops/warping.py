"""Sampling feature maps on a grid, and comparing two of them at a range of displacements."""

from typing import Any, Literal

from hybrid.core import primitives as p
from hybrid.core.dispatch import apply
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import (
    check_layout,
    check_positive,
    check_rank,
    check_same_shape,
)
from hybrid.ops.creation import positions
from hybrid.ops.interpolation import blend, check_maps, pixel_table, taps_in_zeros
from hybrid.ops.precision import widen_floats
from hybrid.ops.registry import operator
from hybrid.ops.slicing import pad, split
from hybrid.ops.windows import per_axis


@operator("BilinearSampler", hints=["cudnn_off"])
def bilinear_sampler(data: Value, grid: Value, cudnn_off: bool | None = None) -> Value:
    """`data` at the points of `grid` (batch, 2, rows, columns), and 0 beyond its edges.

    The two channels are x and y, where -1 is the first pixel and 1 is the last.
    """
    check_maps(data)
    batch, _, height, width = data.shape
    check_layout("grid", grid, batch, 2, "rows", "columns")
    maps, points = widen_floats(data, grid)
    x, y = split(points, 2, squeeze_axis=True)
    down = taps_in_zeros((y + 1) * (height - 1) / 2, height)
    across = taps_in_zeros((x + 1) * (width - 1) / 2, width)
    samples = blend(pixel_table(maps), positions(x.shape, 0, x.ctx), down, across)
    return p.cast(p.move_axis(samples, 3, 1), data.dtype)


def _pixel_grid(shape: Shape, like: Value) -> list[Value]:
    """The column and the row of each element of an NCHW array."""
    return [p.cast(positions(shape, axis, like.ctx), like.dtype) for axis in (3, 2)]


def _normalized(x: Value, y: Value, shape: Shape) -> list[Value]:
    """Pixel coordinates on the scale from -1 to 1. A lone pixel is at -1."""
    return [at * (2 / max(size - 1, 1)) - 1 for at, size in ((x, shape[3]), (y, shape[2]))]


@operator("GridGenerator")
def grid_generator(
    data: Value, transform_type: Literal["affine", "warp"], target_shape: tuple[int, ...] = (0, 0)
) -> Value:
    """A grid for `BilinearSampler`.

    "affine" maps a regular grid of `target_shape` by the 2 by 3 matrices in `data` (batch, 6).
    "warp" adds the flow in `data` (batch, 2, rows, columns), in pixels, to each pixel's place.
    """
    (given,) = widen_floats(data)
    if transform_type == "warp":
        check_layout("data", data, "batch", 2, "rows", "columns")
        x, y = map(p.add, split(given, 2), _pixel_grid(data.shape, given))
        return p.cast(p.concat(_normalized(x, y, data.shape), 1), data.dtype)
    check_layout("data", data, "batch", 6)
    shape = (data.shape[0], 2, *per_axis("target_shape", target_shape, 2, 1, required=True))
    x, y = _pixel_grid(shape, given)
    x, y = _normalized(x, y, shape)
    by_x, by_y, shift = split(p.reshape(given, (*shape[:2], 1, 3)), 3, axis=3)
    return p.cast(by_x * x + by_y * y + shift, data.dtype)


def _one_matrix_each(data: Shape, **_: Any) -> dict[str, Shape]:
    check_rank(data, 4, 4)
    return {"loc": (data[0], 6)}


@operator("SpatialTransformer", weights=_one_matrix_each, hints=["cudnn_off"])
def spatial_transformer(
    data: Value,
    loc: Value,
    target_shape: tuple[int, ...] = (0, 0),
    *,
    transform_type: Literal["affine"],
    sampler_type: Literal["bilinear"],
) -> Value:
    """`BilinearSampler` on the grid that `GridGenerator` makes from `loc`."""
    maps, matrices = widen_floats(data, loc)
    grid = grid_generator(matrices, transform_type, target_shape)
    return p.cast(bilinear_sampler(maps, grid), data.dtype)


def _compare_rows(first: Value, second: Value, shifts: Value, is_multiply: bool) -> Value:
    """Each pixel of (rows, width, channels) against those `shifts` further along `second`."""
    rows, width, channels = first.shape
    index = positions((1, width, 1), 1, first.ctx) + shifts
    if is_multiply:  # All pairs in a row take less time and memory than gathering the wanted ones.
        return p.gather(p.matmul(first, p.flip_matrices(second)), index, 2)
    others = p.gather(second, p.reshape(index, (1, index.size, 1)), 1)
    others = p.reshape(others, (rows, width, shifts.size, channels))
    gaps = p.reshape(first, (rows, width, 1, channels)) - others
    return p.reshape(p.reduce("sum", p.where(gaps >= 0, gaps, -gaps), [3]), others.shape[:3])


@operator("Correlation")
def correlation(
    data1: Value,
    data2: Value,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Value:
    """FlowNet's cost volume: the mean product, or absolute difference, of pairs of patches.

    There is a channel for each displacement up to `max_displacement` in steps of `stride2`, and a
    position for every `stride1`-th patch that has room for all of them.
    """
    check_maps(data1)
    check_same_shape(data1, data2)
    check_positive(kernel_size=kernel_size, stride1=stride1, stride2=stride2)
    if kernel_size % 2 == 0 or min(max_displacement, pad_size) < 0:
        raise OperandError("kernel_size must be odd, and max_displacement and pad_size at least 0")
    batch, channels, *extents = data1.shape
    height, width = inner = tuple(n + 2 * (pad_size - max_displacement) for n in extents)
    if min(inner) < kernel_size:
        raise OperandError(
            f"a patch of {kernel_size} displaced by {max_displacement} does not fit in "
            f"{tuple(extents)} padded by {pad_size}"
        )
    first, second = (
        p.move_axis(pad(x, "constant", (0,) * 4 + (pad_size,) * 4), 1, 3)
        for x in widen_floats(data1, data2)
    )

    def band(x: Value, top: int, across: range) -> Value:
        taken = p.take_slice(x, (range(batch), range(top, top + height), across, range(channels)))
        return p.reshape(taken, (batch * height, len(across), channels))

    first = band(first, max_displacement, range(max_displacement, max_displacement + width))
    starts = range(max_displacement % stride2, 2 * max_displacement + 1, stride2)
    shifts = p.iota(len(starts), first.ctx) * stride2 + starts.start
    costs = [
        _compare_rows(first, band(second, top, range(second.shape[2])), shifts, is_multiply)
        for top in starts
    ]
    volume = p.move_axis(p.reshape(p.concat(costs, 2), (batch, *inner, len(starts) ** 2)), 3, 1)
    counts = tuple((n - kernel_size) // stride1 + 1 for n in inner)
    window = p.Window(inner, counts, (kernel_size,) * 2, (stride1,) * 2, (1, 1), (0, 0))
    total = apply(p.Pool("sum", window), volume)
    return p.cast(total / (kernel_size**2 * channels), data1.dtype)
