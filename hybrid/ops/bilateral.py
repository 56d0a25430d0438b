"""Slicing a bilateral grid.

Interpolation is separable. The grid is first stretched to one small table for each row of the
guide, so that a pixel blends four entries, not eight, and rows take their gradients independently.
"""

import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from hybrid.core import primitives as p
from hybrid.core.dtypes import FLOAT64, INT64
from hybrid.core.errors import OperandError
from hybrid.core.state import Modes
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import check_layout
from hybrid.ops.precision import widen, widen_floats
from hybrid.ops.registry import operator


def _between(fraction: Value, cells: int) -> tuple[Value, Value]:
    """For places from 0 to 1: the last cell whose centre is before each, and the next's share."""
    at = fraction * cells - 0.5
    at = p.where(at <= 0, 0, p.where(at >= cells - 1, cells - 1, at))  # NaN stays, in the share.
    before = p.minimum(p.floor(p.where(at > 0, p.detach(at), 0)), max(cells - 2, 0))
    return p.cast(before, INT64), at - before


def _pixels_between(shape: Shape, axis: int, cells: int, like: Value) -> tuple[Value, Value]:
    kept = [n if i == axis else 1 for i, n in enumerate(shape)]
    centres = p.cast(p.reshape(p.iota(shape[axis], like.ctx), kept), FLOAT64) + 0.5
    before, share = _between(centres / shape[axis], cells)
    return before, p.cast(share, like.dtype)


def _mix(first: Value, second: Value, share: Value) -> Value:
    return first * (1 - share) + second * share


def _total(terms: Iterable[Value]) -> Value:
    return functools.reduce(p.add, terms)


@dataclass(frozen=True)
class _Corners:
    """The four entries of a row's table around each pixel, by how far they are from the first.

    Tables are (batch, height, entries, channels). The rest are (batch, height, width, 1), or
    broadcast to it.
    """

    right: int
    deeper: int

    def blend(self, table: Value, first: Value, across: Value, deep: Value) -> Value:
        near, far = (self._along_row(table, start, first, across) for start in (0, self.deeper))
        return _mix(near, far, deep)

    def _along_row(self, table: Value, start: int, first: Value, across: Value) -> Value:
        left, right = (self._read(table, start + step, first) for step in (0, self.right))
        return _mix(left, right, across)

    def _read(self, table: Value, start: int, first: Value) -> Value:
        entries = p.slice_along(table, 2, range(start, start + self._length(table)))
        return p.gather(entries, first, 2)

    def _length(self, table: Value) -> int:
        return table.shape[2] - self.right - self.deeper

    def __call__(
        self, g: Value, table: Value, first: Value, across: Value, deep: Value
    ) -> list[Value | None]:
        """The gradients of `blend`. Derived ones would keep four times its result."""
        length, entries = self._length(table), table.shape[2]
        sideways = (0, 1 - across), (self.right, across)
        inwards = (0, 1 - deep), (self.deeper, deep)
        parts = []
        for (step, share), (start, weight) in itertools.product(sideways, inwards):
            sums = p.scatter_add(g * (share * weight), first, 2, length)
            place = p.along(table.shape, 2, range(start + step, start + step + length))
            parts.append(p.update_slice(p.full_like(table, 0), place, sums))
        far = p.slice_along(table, 2, range(self.deeper, entries))
        rises = far - p.slice_along(table, 2, range(entries - self.deeper))
        slope = _Corners(self.right, 0)._along_row(rises, 0, first, across)
        return [_total(parts), None, None, p.reduce("sum", g * slope, [3])]


def _row_tables(grid: Value, height: int) -> Value:
    """(batch, channels, depth, rows, columns) -> (batch, height, depth * columns, channels)."""
    batch, channels, depth, rows, columns = grid.shape
    by_row = p.reshape(
        p.transpose(grid, (0, 3, 2, 4, 1)), (batch, rows, depth * columns * channels)
    )
    above, down = _pixels_between((1, height, 1), 1, rows, grid)
    tables = _mix(p.gather(by_row, above, 1), p.gather(by_row, above + 1, 1), down)
    return p.reshape(tables, (batch, height, depth * columns, channels))


@operator("bilateral_slice")
def bilateral_slice(grid: Value, guide: Value) -> Value:
    """Reads `grid` (batch, channels, depth, rows, columns) at each pixel's place and guide value.

    `guide` is (batch, height, width) or (batch, 1, height, width), and spans the depth from 0 to 1.
    The result is (batch, channels, height, width). It is trilinear between the centres of cells,
    and constant beyond the outermost.
    """
    check_layout("grid", grid, "batch", "channels", "depth", "rows", "columns")
    batch, channels, depth, _, columns = grid.shape
    check_layout("guide", guide, batch, *[1] * (guide.ndim == 4), "height", "width")
    if 0 in grid.shape[2:]:
        raise OperandError(f"the grid {grid.shape} has no cells")
    cells, levels = widen_floats(grid, guide)
    height, width = guide.shape[-2:]
    if not channels * guide.size:
        return p.full((batch, channels, height, width), 0, grid.dtype, grid.ctx)
    level, deep = _between(p.reshape(levels, (batch, height, width, 1)), depth)
    column, across = _pixels_between(level.shape, 2, columns, cells)
    corners = _Corners(right=int(columns > 1), deeper=columns * (depth > 1))
    operands = _row_tables(cells, height), level * columns + column, across, deep
    with Modes(recording=False):
        blended = corners.blend(*operands)
    return p.cast(p.move_axis(p.custom_gradient(blended, corners, *operands), 3, 1), grid.dtype)


@operator("_bilateral_slice_apply")
def bilateral_slice_apply(grid: Value, guide: Value, data: Value, has_offset: bool = True) -> Value:
    """Each pixel of `data` times the matrix that `guide` slices from `grid`. See the layer."""
    sliced = bilateral_slice(*widen_floats(grid, guide, data)[:2])
    batch, entries, *pixels = sliced.shape
    check_layout("the image", data, batch, "channels", *pixels)
    inputs = data.shape[1] + has_offset
    if not inputs or entries % inputs:
        raise OperandError(
            f"an image with {data.shape[1]} channels{' and an offset' * has_offset} needs a grid "
            f"with a multiple of {inputs} channels, but it has {entries}"
        )
    colours = widen(data)
    if has_offset:
        colours = p.concat([colours, p.full((batch, 1, *pixels), 1, colours.dtype, data.ctx)], 1)
    matrices = p.reshape(sliced, (batch, entries // inputs, inputs, *pixels))
    result = p.reduce("sum", matrices * p.reshape(colours, (batch, 1, inputs, *pixels)), [2])
    return p.cast(p.reshape(result, (batch, entries // inputs, *pixels)), data.dtype)
