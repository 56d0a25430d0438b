"""The three operators of MXNet's original SSD. Boxes are corners, in fractions of the image."""

import math

import numpy as np

from hybrid.core import primitives as p
from hybrid.core.dtypes import INT64, math_dtype
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.box_geometry import (
    Centred,
    Corners,
    columns,
    join,
    pairwise_iou,
    partners,
    row_of,
    take_rows,
    true_first,
)
from hybrid.ops.checks import check_float, check_layout, check_length, check_rank
from hybrid.ops.creation import positions
from hybrid.ops.precision import final, widen_floats
from hybrid.ops.reductions import first_position
from hybrid.ops.registry import operator
from hybrid.ops.softmax import probabilities

_VARIANCES = (0.1, 0.1, 0.2, 0.2)
_LEAST_OVERLAP = 1e-6  # What an object needs to claim its best anchor.


def _within_image(boxes: Value) -> Value:
    return p.minimum(p.relu(boxes), 1)


@operator("_contrib_MultiBoxPrior")
def multibox_prior(
    data: Value,
    sizes: tuple[float, ...] = (1,),
    ratios: tuple[float, ...] = (1,),
    clip: bool = False,
    steps: tuple[float, ...] = (-1, -1),
    offsets: tuple[float, ...] = (0.5, 0.5),
) -> Value:
    """Anchors (1, n, 4) for an NCHW feature map. `steps` and `offsets` are (y, x).

    Each position has every size at the first ratio, then the first size at the other ratios.
    """
    check_rank(data.shape, 4)
    check_float(data.dtype)
    check_length(2, steps=steps, offsets=offsets)
    height, width = data.shape[2:4]
    if not (sizes and ratios and height and width) or min(ratios) <= 0:
        raise OperandError(
            f"needs a size, positive ratios and a position; got sizes={sizes} and ratios={ratios}"
        )
    if steps[0] * steps[1] < 0:
        raise OperandError(f"steps {steps} must both be positive, or both be left to the map")
    if not all(0 <= offset <= 1 for offset in offsets):
        raise OperandError(f"offsets {offsets} must be between 0 and 1")
    if min(steps) <= 0:
        steps = (1 / height, 1 / width)
    y, x = (
        (p.cast(positions((height, width, 1, 1), i, data.ctx), math_dtype(data.dtype)) + offsets[i])
        * steps[i]
        for i in (0, 1)
    )
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    widths = row_of([size * height / width * math.sqrt(ratio) for size, ratio in kinds], x)
    heights = row_of([size / math.sqrt(ratio) for size, ratio in kinds], x)
    extents = (p.reshape(side, (len(kinds), 1)) for side in (widths, heights))
    boxes = p.reshape(join(Centred(x, y, *extents).corners()), (1, height * width * len(kinds), 4))
    return p.cast(_within_image(boxes) if clip else boxes, data.dtype)


def _hardest(candidates: Value, logits: Value, count: Value) -> Value:
    """The `count` candidates (batch, anchors) that look least like background."""
    first = p.take_slice(probabilities(logits, (1,)), p.along(logits.shape, 1, range(1)))
    order = p.argsort(p.where(candidates, p.reshape(first, candidates.shape), math.inf), 1)
    is_chosen = p.cast(p.iota(order.shape[1], order.ctx) < count, INT64)
    return candidates & (p.scatter_add(is_chosen, order, 1, order.shape[1]) > 0)


@operator("_contrib_MultiBoxTarget", outputs=lambda **_: ["loc_target", "loc_mask", "cls_target"])
def multibox_target(
    anchor: Value,
    label: Value,
    cls_pred: Value,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1,
    negative_mining_ratio: float = -1,
    negative_mining_thresh: float = 0.5,
    minimum_negative_samples: int = 0,
    variances: tuple[float, ...] = _VARIANCES,
) -> list[Value]:
    """Offsets and their mask (batch, anchors * 4), and classes (batch, anchors), to train on.

    A row of `label` is a class and a box; the first of class -1 ends an image's objects. Each
    object takes its best free anchor, and other anchors take an object that they overlap by more
    than `overlap_threshold`. The rest are background, class 0. With `negative_mining_ratio`, only
    that many per match are, and the others get `ignore_label`, as does an image with no objects.
    """
    check_layout("anchor", anchor, 1, "anchors", 4)
    check_layout("label", label, "batch", "objects", "entries")
    (batch, objects, entries), count = label.shape, anchor.shape[1]
    check_layout("cls_pred", cls_pred, batch, "classes", count)
    check_length(4, variances=variances)
    if entries < 5:
        raise OperandError(f"a label needs a class and four coordinates, but has {entries} entries")
    if negative_mining_ratio > 0 and negative_mining_thresh <= 0:
        raise OperandError(f"negative_mining_thresh must be positive, got {negative_mining_thresh}")
    priors, truth, logits = widen_floats(anchor, label, cls_pred)
    if objects == 0:
        truth = p.full((batch, 1, entries), -1, truth.dtype, truth.ctx)

    is_object = p.equal(p.cumsum(p.cast(p.equal(columns(truth, 0, 1)[0], -1), INT64), 1), 0)
    overlaps = pairwise_iou(Corners.read(priors), Corners.read(truth, start=1))
    overlaps = p.where(p.flip_matrices(is_object), overlaps, -1)
    claimed = partners(p.match(p.where(overlaps > _LEAST_OVERLAP, overlaps, -math.inf)), count)
    most = p.reduce("max", overlaps, [2])
    nearest = p.reshape(first_position(overlaps, most, 2), claimed.shape)
    most = p.reshape(most, claimed.shape)
    is_positive = claimed >= 0
    if overlap_threshold > 0:
        is_positive = is_positive | (most > overlap_threshold)
    is_negative = p.where(is_positive, 0, most >= 0)
    if negative_mining_ratio > 0:
        found = p.reduce("sum", p.cast(is_positive, most.dtype), [1])
        wanted = p.maximum(p.cast(found * negative_mining_ratio, INT64), minimum_negative_samples)
        is_negative = _hardest(is_negative & (most < negative_mining_thresh), logits, wanted)

    matched = take_rows(truth, p.where(claimed >= 0, claimed, nearest))
    offsets = Centred.read(priors, "corner").offsets_to(Centred.read(matched, "corner", 1))
    mask = p.broadcast(p.reshape(is_positive, (batch, count, 1)), (batch, count, 4))
    targets = p.where(mask, join(offsets) / row_of(variances, priors), 0)
    others = p.where(is_negative, 0, p.full_like(most, ignore_label))
    classes = p.where(is_positive, p.reshape(columns(matched, 0, 1)[0], most.shape) + 1, others)
    flat = (p.reshape(x, (batch, count * 4)) for x in (targets, mask))
    return [final(x, anchor.dtype) for x in (*flat, classes)]


def _suppressed(rows: Value, threshold: float, any_class: bool) -> Value:
    """Sorted `rows`, with class -1 in those that overlap a better one by `threshold` or more."""
    ids, *rest = columns(rows, 0, 6)
    groups = p.reshape(p.minimum(ids, 0) if any_class else ids, rows.shape[:2])
    just_below = float(np.nextafter(rows.dtype.type(threshold), rows.dtype.type(0)))
    kept = p.suppress(join(rest[1:]), groups, just_below)
    is_kept = p.scatter_add(p.cast(kept >= 0, ids.dtype), kept, 1, kept.shape[1]) > 0
    return join([p.where(p.reshape(is_kept, ids.shape), ids, -1), *rest])


@operator("_contrib_MultiBoxDetection")
def multibox_detection(
    cls_prob: Value,
    loc_pred: Value,
    anchor: Value,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: tuple[float, ...] = _VARIANCES,
    nms_topk: int = -1,
) -> Value:
    """Rows (batch, anchors, 6) of class, score and box, best first. Class -1 means no object.

    A suppressed row stays in its place, with class -1. An `nms_threshold` outside (0, 1] turns
    off both sorting and suppression.
    """
    check_layout("cls_prob", cls_prob, "batch", "classes", "anchors")
    batch, classes, count = cls_prob.shape
    check_layout("loc_pred", loc_pred, batch, count * 4)
    check_layout("anchor", anchor, 1, count, 4)
    check_length(4, variances=variances)
    if background_id != 0:
        raise OperandError("background_id must be 0, the class that MXNet always takes for it")
    if classes < 2:
        raise OperandError("cls_prob needs a class besides the background")
    scores, offsets, priors = widen_floats(cls_prob, loc_pred, anchor)
    scores = p.flip_matrices(p.slice_along(scores, 1, range(1, classes)))
    best = p.reduce("max", scores, [2])
    ids = p.cast(first_position(scores, best, 2), best.dtype)
    offsets = p.reshape(offsets, (batch, count, 4)) * row_of(variances, offsets)
    boxes = join(Centred.read(priors, "corner").moved_by(columns(offsets, 0, 4)).corners())
    is_valid = best >= threshold
    rows = p.where(is_valid, p.concat([ids, best, _within_image(boxes) if clip else boxes], 2), -1)
    if not 0 < nms_threshold <= 1:
        return final(take_rows(rows, true_first(p.reshape(is_valid, (batch, count)))), anchor.dtype)
    ranked = p.reshape(p.where(is_valid, best, -math.inf), (batch, count))
    order = p.argsort(ranked, 1, descending=True, keep=nms_topk if nms_topk > 0 else None)
    found = _suppressed(take_rows(rows, order), nms_threshold, force_suppress)
    return final(p.update_slice(p.full_like(rows, -1), p.whole(found.shape), found), anchor.dtype)
