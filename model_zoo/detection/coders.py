"""Boxes as what a network predicts, and back."""

from typing import Any

from model_zoo.detection.boxes import around, to_centres

__all__ = ["decode_in_cells", "decode_offsets", "encode_offsets"]

# SSD divides its offsets by these, to bring their spread near 1.
_SHIFT_UNIT, _SCALE_UNIT = 0.1, 0.2
_LARGEST_LOG_SCALE = 20.0  # Keeps a box and its area finite.


def _grown(F: Any, sizes: Any, log_scales: Any) -> Any:
    return F.exp(F.minimum(log_scales, _LARGEST_LOG_SCALE)) * sizes


def encode_offsets(F: Any, corners: Any, anchors: Any) -> Any:
    """SSD's code for boxes, each relative to an anchor given as a centre."""
    boxes, sizes = to_centres(F, corners), anchors[..., 2:]
    shifts = (boxes[..., :2] - anchors[..., :2]) / sizes
    return F.concat(shifts / _SHIFT_UNIT, F.log(boxes[..., 2:] / sizes) / _SCALE_UNIT, dim=-1)


def decode_offsets(F: Any, offsets: Any, anchors: Any) -> Any:
    sizes = anchors[..., 2:]
    points = offsets[..., :2] * _SHIFT_UNIT * sizes + anchors[..., :2]
    return around(F, points, _grown(F, sizes, offsets[..., 2:] * _SCALE_UNIT))


def decode_in_cells(F: Any, centres: Any, scales: Any, cells: Any, shapes: Any, stride: int) -> Any:
    """YOLO's boxes: a logit for the place in a cell, and a logarithm for the anchor's growth."""
    return around(F, (F.sigmoid(centres) + cells) * stride, _grown(F, shapes, scales))
