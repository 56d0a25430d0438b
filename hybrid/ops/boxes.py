"""Operators on boxes: overlap, coding, matching and non-maximum suppression.

As in MXNet, only `box_nms` passes a gradient back.
"""

import math

from hybrid.core import primitives as p
from hybrid.core.dtypes import INT64
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.box_geometry import (
    BoxFormat,
    Centred,
    Corners,
    columns,
    join,
    pairwise_iou,
    partners,
    take_rows,
)
from hybrid.ops.checks import check_float, check_layout, check_rank
from hybrid.ops.precision import final, widen, widen_floats
from hybrid.ops.registry import operator


@operator("_contrib_box_iou")
def box_iou(lhs: Value, rhs: Value, format: BoxFormat = "corner") -> Value:
    """Intersection over union of each box in (*a, 4) with each in (*b, 4) -> (*a, *b)."""
    for boxes in (lhs, rhs):
        if boxes.ndim < 2 or boxes.shape[-1] != 4:
            raise OperandError(f"boxes must have shape (..., n, 4), got {boxes.shape}")
    first, second = (
        Corners.read(p.reshape(x, (x.size // 4, 4)), format) for x in widen_floats(lhs, rhs)
    )
    return final(p.reshape(pairwise_iou(first, second), lhs.shape[:-1] + rhs.shape[:-1]), lhs.dtype)


@operator("_contrib_box_encode", outputs=lambda **_: 2)
def box_encode(
    samples: Value, matches: Value, anchors: Value, refs: Value, means: Value, stds: Value
) -> list[Value]:
    """The offsets from each anchor to the box of `refs` that it matches, and a mask.

    Boxes are corners. Both results are (batch, anchors, 4), and 0 unless `samples` exceeds 0.5.
    """
    check_layout("anchors", anchors, "batch", "anchors", 4)
    check_layout("samples", samples, *anchors.shape[:2])
    check_layout("matches", matches, *anchors.shape[:2])
    check_layout("refs", refs, anchors.shape[0], "boxes", 4)
    check_layout("means", means, 4)
    check_layout("stds", stds, 4)
    dtype = anchors.dtype
    samples, matches, anchors, refs, means, stds = widen_floats(
        samples, matches, anchors, refs, means, stds
    )
    if refs.shape[1] == 0:
        return [final(p.full_like(anchors, 0), dtype) for _ in range(2)]
    matched = Centred.read(take_rows(refs, matches), "corner")
    targets = (join(Centred.read(anchors, "corner").offsets_to(matched)) - means) / stds
    is_positive = p.broadcast(p.reshape(samples, (*samples.shape, 1)) > 0.5, anchors.shape)
    return [final(p.where(is_positive, targets, 0), dtype), final(is_positive, dtype)]


@operator("_contrib_box_decode")
def box_decode(
    data: Value,
    anchors: Value,
    std0: float = 1,
    std1: float = 1,
    std2: float = 1,
    std3: float = 1,
    clip: float = -1,
    format: BoxFormat = "center",
) -> Value:
    """Corner boxes from offsets (batch, n, 4) and anchors (1, n, 4) that are in `format`.

    A positive `clip` bounds the logarithm of the change in size.
    """
    check_layout("data", data, "batch", "anchors", 4)
    check_layout("anchors", anchors, 1, data.shape[1], 4)
    x, priors = widen_floats(data, anchors)
    offsets = [d * std for d, std in zip(columns(x, 0, 4), (std0, std1, std2, std3), strict=True)]
    if clip > 0:
        offsets[2:] = [p.minimum(d, clip) for d in offsets[2:]]
    return final(join(Centred.read(priors, format).moved_by(offsets).corners()), data.dtype)


@operator("_contrib_bipartite_matching", outputs=lambda **_: 2)
def bipartite_matching(
    data: Value, is_ascend: bool = False, *, threshold: float, topk: int = -1
) -> list[Value]:
    """Pairs rows with columns of (..., rows, columns), best first, while scores beat `threshold`.

    Gives each row's column and each column's row, or -1. `is_ascend` makes low scores best.
    As in MXNet, a positive `topk` allows `topk + 1` pairs.
    """
    check_rank(data.shape, 2)
    *batch, rows, cols = data.shape
    shapes = (*batch, rows), (*batch, cols)
    (x,) = widen_floats(p.reshape(data, (math.prod(batch), rows, cols)))
    if x.size == 0:
        return [p.full(shape, -1, data.dtype, data.ctx) for shape in shapes]
    scores, least = (-x, -threshold) if is_ascend else (x, threshold)
    matched = p.match(p.where(scores > least, scores, -math.inf), topk + 1 if topk > 0 else None)
    results = zip((partners(matched, rows), matched), shapes, strict=True)
    return [final(p.reshape(result, shape), data.dtype) for result, shape in results]


def _check_columns(width: int, coord_start: int, score_index: int, id_index: int) -> None:
    if width < 5:
        raise OperandError(f"a row needs a score and four coordinates, but has {width} entries")
    if not 0 <= coord_start <= width - 4:
        raise OperandError(f"coord_start={coord_start} leaves no four entries in a row of {width}")
    if score_index < 0 or max(score_index, id_index) >= width:
        raise OperandError(
            f"score_index={score_index} and id_index={id_index} must be within a row of {width}"
        )
    if score_index == id_index or {score_index, id_index} & {*range(coord_start, coord_start + 4)}:
        raise OperandError(
            f"score_index={score_index}, id_index={id_index} and the four entries from "
            f"coord_start={coord_start} must all differ"
        )


def _entry(rows: Value, index: int) -> Value:
    return p.reshape(widen(columns(rows, index, 1)[0]), rows.shape[:2])


def _class_groups(ids: Value) -> Value:
    """A number from 0 up for each class, since an id may be negative."""
    whole = p.cast(ids, INT64)
    return p.where(whole < 0, -2 * whole - 1, 2 * whole)


def _reformatted(rows: Value, start: int, source: BoxFormat) -> Value:
    read = Corners.read if source == "center" else Centred.read
    boxes = p.cast(join(read(widen(rows), source, start)), rows.dtype)
    return p.update_slice(rows, p.along(rows.shape, 2, range(start, start + 4)), boxes)


@operator(
    "_contrib_box_nms", "_contrib_box_non_maximum_suppression", outputs=lambda **_: ["output0"]
)
def box_nms(
    data: Value,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: BoxFormat = "corner",
    out_format: BoxFormat = "corner",
) -> Value:
    """The rows of (..., n, width) that survive non-maximum suppression, best first, then -1.

    Candidates are the `topk` best rows that score above `valid_thresh` and are not of class
    `background_id`. One is dropped if it overlaps a better survivor of its class by more than
    `overlap_thresh`. Without `id_index`, or with `force_suppress`, all are of one class.
    """
    check_rank(data.shape, 2)
    check_float(data.dtype)
    *batch, count, width = data.shape
    _check_columns(width, coord_start, score_index, id_index)
    if topk == 0 or data.size == 0:  # To MXNet, topk=0 switches the operator off.
        return p.copy(data)
    rows = p.reshape(data, (math.prod(batch), count, width))
    scores = _entry(p.detach(rows), score_index)
    is_valid = scores > valid_thresh
    if id_index >= 0:
        is_valid = is_valid & p.not_equal(_entry(p.detach(rows), id_index), background_id)
    scores = p.where(is_valid, scores, -math.inf)
    order = p.argsort(scores, 1, descending=True, keep=topk if topk > 0 else None)

    best = take_rows(p.detach(rows), order)
    by_class = id_index >= 0 and not force_suppress
    groups = _class_groups(_entry(best, id_index)) if by_class else p.full_like(order, 0)
    groups = p.where(p.gather(scores, order, 1) > -math.inf, groups, -1)
    boxes = join(Corners.read(widen(best), in_format, coord_start))
    kept = p.suppress(boxes, groups, overlap_thresh)

    survivors = take_rows(rows, p.gather(order, kept, 1))
    if out_format != in_format:
        survivors = _reformatted(survivors, coord_start, in_format)
    survivors = p.where(p.reshape(kept >= 0, (*kept.shape, 1)), survivors, -1)
    if survivors.shape != rows.shape:
        survivors = p.update_slice(p.full_like(rows, -1), p.whole(survivors.shape), survivors)
    return p.reshape(survivors, data.shape)
