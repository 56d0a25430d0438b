"""Anchors and grids. They depend only on shapes, so a plan works them out once."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

__all__ = ["cell_grid", "clipped", "fit_shapes", "ssd_shapes", "stored_anchors", "tiled"]

Shapes: TypeAlias = Sequence[Sequence[float]]  # A width and a height for each anchor of a cell.

_MOST_BOXES_FITTED = 10_000
_ROUNDS = 50


def cell_grid(F: Any, height: int, width: int) -> Any:
    """The (x, y) of each cell, row by row: (1, height * width, 1, 2)."""
    xs = F.tile(F.arange(width), height)
    ys = F.arange(height, repeat=width)
    return F.stack(xs, ys, axis=1).reshape((1, -1, 1, 2))


def tiled(F: Any, first_cell: Any, height: int, width: int, step: float) -> Any:
    """Anchors of the first cell, as centres, repeated over a map: (1, anchors, 4)."""
    shifts = cell_grid(F, height, width) * step
    shifts = F.concat(shifts, F.zeros_like(shifts), dim=3)
    return (first_cell.reshape((1, 1, -1, 4)) + shifts).reshape((1, -1, 4))


def stored_anchors(
    shapes: Shapes, cells: int, step: float, offset: Sequence[float] = (0.5, 0.5)
) -> np.ndarray:
    """Centres (cells, cells, anchors, 4) for a square map. `offset` is the (x, y) in a cell."""
    table = np.empty((cells, cells, len(shapes), 4), np.float32)
    table[..., :2] = (np.mgrid[:cells, :cells].T[:, :, None] + np.asarray(offset)) * step
    table[..., 2:] = shapes
    return table


def clipped(F: Any, anchors: Any, height: int, width: int) -> Any:
    """As GluonCV clips: no centre lies outside the image, and no anchor is larger than it."""
    limits = enumerate((width, height) * 2)
    return F.concat(*(F.clip(anchors[..., i : i + 1], 0, limit) for i, limit in limits), dim=-1)


def ssd_shapes(size: float, next_size: float, ratios: Sequence[float]) -> Shapes:
    """SSD's anchors for one level: two squares, and the smaller one in each other aspect ratio."""
    between = math.sqrt(size * next_size)
    stretched = [(size * math.sqrt(r), size / math.sqrt(r)) for r in ratios if r != 1]
    return [(size, size), (between, between), *stretched]


def fit_shapes(sizes: np.ndarray, count: int) -> Shapes:
    """`count` shapes that cover boxes of these sizes (n, 2), smallest first.

    This is k-means on logarithms, so an error counts in proportion to the box. The centres start
    evenly spread in scale, so that a rare small or large class keeps one.
    """
    points = np.log(np.maximum(sizes[:: -(-len(sizes) // _MOST_BOXES_FITTED)], 1.0))
    scales = points.mean(axis=1)
    smallest, largest = np.quantile(scales, (0.02, 0.98))
    wanted = np.linspace(smallest, largest, count)
    centres = points[np.abs(scales - wanted[:, None]).argmin(axis=1)]
    for _ in range(_ROUNDS):
        nearest = np.square(points[:, None] - centres).sum(axis=2).argmin(axis=1)
        for i in np.unique(nearest):
            centres[i] = points[nearest == i].mean(axis=0)
    shapes: Shapes = np.exp(centres[centres.sum(axis=1).argsort()]).astype(float).round(1).tolist()
    return shapes
