"""Boxes along the last axis: corners (left, top, right, bottom), or centres (x, y, width, height).

Coordinates are continuous, so a width is `right - left`. Functions take `F`, `nd` or `sym`.
"""

from typing import Any

__all__ = ["around", "pairwise_iou", "shape_iou", "sizes_of", "to_centres", "to_corners"]

_TINY = 1e-12


def to_centres(F: Any, corners: Any) -> Any:
    low, high = corners[..., :2], corners[..., 2:]
    return F.concat((low + high) / 2, high - low, dim=-1)


def to_corners(F: Any, centres: Any) -> Any:
    return around(F, centres[..., :2], centres[..., 2:])


def around(F: Any, points: Any, sizes: Any) -> Any:
    """Corners of boxes with these centres and sizes."""
    return F.concat(points - sizes / 2, points + sizes / 2, dim=-1)


def sizes_of(corners: Any) -> Any:
    return corners[..., 2:] - corners[..., :2]


def pairwise_iou(F: Any, first: Any, second: Any) -> Any:
    """Corners (batch, m, 4) and (batch, n, 4) -> (batch, m, n). Either batch may be 1.

    A box of no area, such as a row of padding, overlaps nothing.
    """
    a = [first[:, :, i : i + 1] for i in range(4)]
    b = [second[:, :, i].expand_dims(1) for i in range(4)]
    width, height = (
        F.relu(F.broadcast_minimum(a[i + 2], b[i + 2]) - F.broadcast_maximum(a[i], b[i]))
        for i in range(2)
    )
    shared = width * height
    both = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    return shared / F.maximum(both - shared, _TINY)


def shape_iou(F: Any, sizes: Any, shapes: Any) -> Any:
    """Sizes (batch, m, 2) and (1, n, 2) -> the IoU of each pair with one centre, (batch, m, n)."""
    return pairwise_iou(F, *(F.concat(F.zeros_like(x), x, dim=-1) for x in (sizes, shapes)))
