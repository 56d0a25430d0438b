"""Faster R-CNN's region proposals. Here a box includes its last pixel, so widths gain 1."""

import math
from collections.abc import Sequence
from typing import Any

from hybrid.core import primitives as p
from hybrid.core.dtypes import INT64
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ops.box_geometry import (
    Centred,
    Corners,
    columns,
    join,
    row_of,
    take_rows,
)
from hybrid.ops.checks import check_layout, check_positive, check_rank
from hybrid.ops.creation import positions
from hybrid.ops.precision import final, widen_floats
from hybrid.ops.registry import operator


def _anchor_sizes(
    stride: int, scales: Sequence[float], ratios: Sequence[float], like: Value
) -> list[Value]:
    """Widths and heights (anchors, 1). Each is a whole number of pixels before it is scaled."""
    widths = [math.floor(math.sqrt(math.floor(stride * stride / ratio)) + 0.5) for ratio in ratios]
    heights = [math.floor(width * ratio + 0.5) for width, ratio in zip(widths, ratios, strict=True)]
    scaled = ([side * scale for side in sides for scale in scales] for sides in (widths, heights))
    return [p.reshape(row_of(sides, like), (len(sides), 1)) for sides in scaled]


def _inclusive(boxes: Centred) -> Corners:
    return Centred(boxes.x, boxes.y, boxes.width - 1, boxes.height - 1).corners()


def _by_position(maps: Value, entries: int) -> Value:
    """(batch, anchors * entries, height, width) -> (batch, height, width, anchors, entries)."""
    batch, channels, height, width = maps.shape
    return p.reshape(p.move_axis(maps, 1, 3), (batch, height, width, channels // entries, entries))


def _survivors(rows: Value, before: int, after: int, threshold: float) -> Value:
    """`after` of the rows (batch, n, 5) of box and score. If too few survive, they repeat."""
    scores = p.reshape(columns(rows, 4, 1)[0], rows.shape[:2])
    order = p.argsort(scores, 1, descending=True, keep=before if before > 0 else None)
    rows = take_rows(rows, order)
    left, top, right, bottom = Corners.read(rows)
    kept = p.suppress(join([left, top, right + 1, bottom + 1]), p.full_like(order, 0), threshold)
    kept = p.slice_along(kept, 1, range(min(after, kept.shape[1])))
    places = p.mod(p.iota(after, rows.ctx), p.reduce("sum", p.cast(kept >= 0, INT64), [1]))
    return take_rows(rows, p.gather(kept, places, 1))


def _other_inputs(data: Shape, **_: Any) -> dict[str, Shape]:
    check_rank(data, 4, 4)
    return {"bbox_pred": (data[0], data[1] * 2, *data[2:]), "im_info": (data[0], 3)}


def _outputs(output_score: bool, **_: Any) -> list[str]:
    return ["output", "score"] if output_score else ["output"]


@operator("_contrib_Proposal", weights=_other_inputs, outputs=_outputs)
@operator("_contrib_MultiProposal", weights=_other_inputs, outputs=_outputs)
def proposal(
    cls_prob: Value,
    bbox_pred: Value,
    im_info: Value,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: tuple[float, ...] = (4, 8, 16, 32),
    ratios: tuple[float, ...] = (0.5, 1, 2),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> list[Value]:
    """`rpn_post_nms_top_n` rows of image number and corners for each image, best first.

    `cls_prob` holds each anchor's background score, then each one's object score. A row of
    `im_info` is an image's height, width and scale. Boxes that are too small, or anchored beyond
    the image, score -1. With `iou_loss`, `bbox_pred` moves the corners by pixels.
    """
    check_positive(rpn_post_nms_top_n=rpn_post_nms_top_n, feature_stride=feature_stride)
    if not scales or not ratios or not all(0 < n < math.inf for n in (*scales, *ratios)):
        raise OperandError(f"scales {scales} and ratios {ratios} must hold positive numbers")
    kinds = len(scales) * len(ratios)
    check_layout("cls_prob", cls_prob, "batch", 2 * kinds, "height", "width")
    batch, _, height, width = cls_prob.shape
    scores, offsets, info = widen_floats(cls_prob, bbox_pred, im_info)
    scores = _by_position(p.slice_along(scores, 1, range(kinds, 2 * kinds)), 1)
    moves = columns(_by_position(offsets, 4), 0, 4)
    image_height, image_width, zoom = columns(p.reshape(info, (batch, 1, 1, 1, 3)), 0, 3)

    row, column = (p.cast(positions(scores.shape, axis, info.ctx), info.dtype) for axis in (1, 2))
    centres = (place * feature_stride + (feature_stride - 1) / 2 for place in (column, row))
    anchors = Centred(*centres, *_anchor_sizes(feature_stride, scales, ratios, info))
    if iou_loss:
        boxes = Corners(*map(p.add, _inclusive(anchors), moves))
    else:
        boxes = _inclusive(anchors.moved_by(moves))
    limits = zip(boxes, (image_width - 1, image_height - 1) * 2, strict=True)
    left, top, right, bottom = (p.relu(p.minimum(side, last)) for side, last in limits)

    least = zoom * rpn_min_size
    is_small = (right - left + 1 < least) | (bottom - top + 1 < least)
    is_beyond = (row >= p.trunc(image_height / feature_stride)) | (
        column >= p.trunc(image_width / feature_stride)
    )
    margin = p.where(is_small, least / 2, 0)
    scores = p.where(is_small | is_beyond, -1, scores)
    rows = join([left - margin, top - margin, right + margin, bottom + margin, scores])
    rows = p.reshape(rows, (batch, height * width * kinds, 5))

    *corners, scores = columns(
        _survivors(rows, rpn_pre_nms_top_n, rpn_post_nms_top_n, threshold), 0, 5
    )
    rois = join([p.cast(positions(scores.shape, 0, info.ctx), info.dtype), *corners])
    results = (rois, scores) if output_score else (rois,)
    return [final(p.reshape(x, (scores.size, x.shape[2])), cls_prob.dtype) for x in results]
