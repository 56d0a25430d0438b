"""What each family should predict for labelled objects.

`boxes` are corners (batch, m, 4) and `ids` are classes (batch, m, 1). An id of -1 marks padding,
and an image may hold nothing else. All of it runs inside a plan.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from model_zoo.detection.boxes import pairwise_iou, shape_iou, sizes_of, to_centres, to_corners
from model_zoo.detection.coders import encode_offsets
from model_zoo.detection.matching import hard_negatives, match_anchors
from model_zoo.detection.tables import owners, positions, running_max, take_rows

__all__ = [
    "CentreTargets",
    "Keypoints",
    "SsdTargets",
    "YoloLevel",
    "YoloTargets",
    "cell_of",
    "centre_targets",
    "ignoring_near_misses",
    "keypoint_targets",
    "mined",
    "smoothed",
    "ssd_targets",
    "yolo_targets",
]


def _rows_or_zeros(F: Any, table: Any, rows: Any) -> Any:
    return take_rows(F, table, rows) * (rows >= 0).expand_dims(2)


class SsdTargets(NamedTuple):
    classes: Any  # (batch, anchors): the id plus 1, 0 for background, or -1 to ignore.
    offsets: Any  # (batch, anchors, 4): zero for background.


def ssd_targets(F: Any, anchors: Any, boxes: Any, ids: Any, threshold: float = 0.5) -> SsdTargets:
    """`anchors` are centres, (1, n, 4)."""
    matches = match_anchors(
        F, pairwise_iou(F, boxes, to_corners(F, anchors)) * (ids >= 0), threshold
    )
    offsets = encode_offsets(F, take_rows(F, boxes, matches), anchors)
    is_matched = F.broadcast_like((matches >= 0).expand_dims(2), offsets)
    classes = _rows_or_zeros(F, ids + 1, matches).reshape((0, -1))
    return SsdTargets(classes, F.where(is_matched, offsets, F.zeros_like(offsets)))


def mined(
    F: Any, targets: SsdTargets, class_logits: Any, per_positive: float = 3, fewest: int = 0
) -> SsdTargets:
    """Of each image's background anchors, ignore all but those that are predicted worst."""
    is_background = targets.classes == 0
    positives = F.sum(targets.classes > 0, axis=1, keepdims=True)
    errors = -F.log_softmax(class_logits)[..., 0]
    hard = hard_negatives(F, errors, is_background, F.maximum(positives * per_positive, fewest))
    return targets._replace(classes=targets.classes - is_background + hard)


class YoloLevel(NamedTuple):
    shapes: Any  # Of its anchors, (1, anchors, 2).
    stride: int
    height: int
    width: int


class YoloTargets(NamedTuple):
    """Each is (batch, rows, ...), with rows by level, y, x and anchor."""

    objectness: Any  # The object's weight, 0 for background, or -1 for a row that is ignored.
    centres: Any
    scales: Any
    weights: Any  # Of the two before. Small boxes count for more.
    classes: Any  # One-hot, or -1 throughout where there is no object.


def yolo_targets(
    F: Any,
    levels: Sequence[YoloLevel],
    image_area: int,
    class_count: int,
    boxes: Any,
    ids: Any,
    weights: Any = None,
) -> YoloTargets:
    """An object goes to the cell that holds its centre, and to the one anchor most like it."""
    points, sizes = to_centres(F, boxes)[..., :2], sizes_of(boxes)
    shapes = F.concat(*(level.shapes for level in levels), dim=1)
    anchor = F.argmax(shape_iou(F, sizes, shapes), axis=2, keepdims=True)
    row, centres, rows_before, anchors_before = F.zeros_like(ids), F.zeros_like(points), 0, 0
    for own_shapes, stride, height, width in levels:
        count, own = own_shapes.shape[1], anchor - anchors_before
        is_here = (own >= 0) * (own < count)
        cell, place = cell_of(F, points / stride, height, width)
        row = row + is_here * (rows_before + place * count + own)
        centres = centres + is_here * (points / stride - cell)
        rows_before, anchors_before = rows_before + height * width * count, anchors_before + count
    scales = F.log(F.maximum(sizes, 1) / F.take(shapes[0], anchor[..., 0]))
    emphasis = 2 - F.prod(sizes, axis=2, keepdims=True) / image_area
    objectness = F.ones_like(ids) if weights is None else weights
    table = F.concat(objectness, centres, scales, emphasis, emphasis, ids, dim=2)
    owner = owners(F, ((row + 1) * (ids >= 0) - 1)[..., 0], rows_before)
    dense, has_object = _rows_or_zeros(F, table, owner), (owner >= 0).expand_dims(2)
    classes = (F.one_hot(dense[..., 7], class_count) + 1) * has_object - 1
    return YoloTargets(dense[..., :1], dense[..., 1:3], dense[..., 3:5], dense[..., 5:7], classes)


def ignoring_near_misses(
    F: Any, targets: YoloTargets, predicted: Any, boxes: Any, threshold: float = 0.7
) -> YoloTargets:
    """A prediction that fits some object well is not punished for being the wrong anchor."""
    overlap = F.max(pairwise_iou(F, boxes, F.stop_gradient(predicted)), axis=1).expand_dims(2)
    objectness = F.where(targets.objectness > 0, targets.objectness, -(overlap > threshold))
    return targets._replace(objectness=objectness)


def smoothed(F: Any, targets: YoloTargets) -> YoloTargets:
    """Class targets a little short of 0 and 1."""
    classes = targets.classes
    margin = 1 / max(classes.shape[2], 40)
    return targets._replace(classes=classes + (classes >= 0) * (1 - 2 * classes) * margin)


def cell_of(F: Any, points: Any, height: int, width: int) -> tuple[Any, Any]:
    """The nearest cell of a map to each (x, y): its own (x, y), and its number row by row."""
    x = F.clip(F.floor(points[..., :1]), 0, width - 1)
    y = F.clip(F.floor(points[..., 1:]), 0, height - 1)
    return F.concat(x, y, dim=-1), y * width + x


class Keypoints(NamedTuple):
    """One point of each object, on a map."""

    heat: Any  # (batch, classes, height, width): 1 at a point, and a bell around it.
    places: Any  # (batch, m): the number of each one's cell, or -1.
    offsets: Any  # (batch, m, 2): from the cell's corner to the point.


def keypoint_targets(F: Any, points: Any, sizes: Any, ids: Any, shape: Sequence[int]) -> Keypoints:
    """`points` and `sizes` count cells of a map of `shape`: classes, height and width."""
    class_count, height, width = shape
    is_object = (ids >= 0) * (F.min(sizes, axis=2, keepdims=True) > 0)
    cell, place = cell_of(F, points, height, width)
    radius = _bell_radius(F, F.relu(F.ceil(sizes)))
    across, down = (
        _bell(F, F.arange(length).reshape((1, 1, -1)) - cell[..., i : i + 1], radius) * is_object
        for i, length in enumerate((width, height))
    )
    heat = _max_by_class(F, across, down, ids[..., 0], class_count)
    return Keypoints(heat, ((place + 1) * is_object - 1)[..., 0], points - cell)


def _bell_radius(F: Any, sizes: Any, overlap: float = 0.7) -> Any:
    """CornerNet's rule, as its authors' models were trained: about a quarter of the side."""
    half_sum = overlap * F.sum(sizes, axis=2, keepdims=True)
    area = F.prod(sizes, axis=2, keepdims=True)
    return F.floor(F.sqrt(half_sum * half_sum + 4 * overlap * (1 - overlap) * area) - half_sum)


def _bell(F: Any, distance: Any, radius: Any) -> Any:
    sigma = (2 * radius + 1) / 6
    return F.exp(-F.square(distance / sigma) / 2) * (F.abs(distance) <= radius)


def _max_by_class(F: Any, across: Any, down: Any, ids: Any, class_count: int) -> Any:
    """The work grows with objects plus classes, where a mask per class would multiply them.

    In order of class, and lifted by twice their class, bells have a running maximum that starts
    afresh with each class. It is read after a class's last object.
    """
    order = F.argsort(ids, axis=1)
    across, down, ids = (take_rows(F, x, order) for x in (across, down, ids))
    lifted = across.expand_dims(2) * down.expand_dims(3) + 2 * ids.reshape((0, 0, 1, 1))
    classes = F.arange(class_count).reshape((1, -1, 1))
    last = F.sum(F.broadcast_lesser_equal(ids.expand_dims(1), classes), axis=2) - 1
    heat = take_rows(F, running_max(F, lifted, axis=1), last)
    return F.relu(heat - 2 * positions(F, heat, 1)) * (last >= 0).reshape((0, 0, 1, 1))


class CentreTargets(NamedTuple):
    """Maps, (batch, channels, height, width). All but `heat` are zero away from centres."""

    heat: Any
    sizes: Any
    offsets: Any
    mask: Any  # One channel.


def centre_targets(F: Any, boxes: Any, ids: Any, shape: Sequence[int]) -> CentreTargets:
    """`boxes` count cells of a map of `shape`: classes, height and width."""
    _, height, width = shape
    sizes = sizes_of(boxes)
    centres = keypoint_targets(F, to_centres(F, boxes)[..., :2], sizes, ids, shape)
    table = F.concat(sizes, centres.offsets, F.ones_like(ids), dim=2)
    dense = _rows_or_zeros(F, table, owners(F, centres.places, height * width))
    maps = dense.transpose((0, 2, 1)).reshape((0, 0, height, width))
    return CentreTargets(centres.heat, maps[:, :2], maps[:, 2:4], maps[:, 4:])
