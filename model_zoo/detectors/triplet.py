"""CenterNet with keypoint triplets: two corners make a box, and a centre has to confirm it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import hybrid as mx
from hybrid.gluon import nn
from model_zoo.backbones import get_backbone
from model_zoo.detection.anchors import cell_grid
from model_zoo.detection.boxes import sizes_of, to_centres
from model_zoo.detection.detector import Detector
from model_zoo.detection.heads import Predictor, TopDown, conv_norm
from model_zoo.detection.keypoints import HEAT_BIAS, STRIDE, Peaks, as_heat, peaks, read_at
from model_zoo.detection.losses import heat_loss, masked_l1, tag_losses
from model_zoo.detection.precision import widened
from model_zoo.detection.tables import best_of, running_max, take_rows
from model_zoo.detection.targets import keypoint_targets

_TAG_GAIN = 4  # Cells to a unit of the network's output.
_TAG_MARGIN = 0.5  # Corners whose tags are further apart than this share of their box are no pair.
_MIDDLE = 1 / 3  # The share of a box's side in which its centre must be found.


def corner_pool(F: Any, down: Any, across: Any, backwards: bool) -> Any:
    """A corner lies outside its object, so it looks along the two edges that leave it."""
    return running_max(F, down, 2, backwards) + running_max(F, across, 3, backwards)


def centre_pool(F: Any, down: Any, across: Any) -> Any:
    """The strongest response in each cell's column, plus that in its row."""
    return F.max(down, axis=2, keepdims=True) + F.max(across, axis=3, keepdims=True)


class Maps(NamedTuple):
    logits: Any
    offsets: Any
    tags: Any  # None for centres.


class KeypointHead(nn.HybridBlock):
    """`kind` is "top_left", "bottom_right" or "centre".

    A corner's tag is its own position plus what the network adds. Convolutions cannot tell two
    like objects apart, as a free tag would need, but they can point both corners at one place.
    """

    def __init__(self, kind: str, class_count: int, channels: int) -> None:
        super().__init__(prefix=f"{kind}_")
        self.kind = kind
        with self.name_scope():
            self.edges = conv_norm(channels // 2, 1)
            self.blend = conv_norm(channels // 2, 3)
            self.heat = Predictor(1, (), class_count, HEAT_BIAS)
            self.details = Predictor(1, (0.5, 0.5) if kind == "centre" else (0.5, 0.5, 0, 0))

    def hybrid_forward(self, F: Any, x: Any) -> Maps:
        down, across = F.split(self.edges(x), num_outputs=2)
        if self.kind == "centre":
            pooled = centre_pool(F, down, across)
        else:
            pooled = corner_pool(F, down, across, backwards=self.kind == "top_left")
        y = self.blend(F.concat(x, pooled))
        details = self.details(y)
        if self.kind == "centre":
            return Maps(self.heat(y), details, None)
        height, width = x.shape[2:]
        cells = cell_grid(F, height, width).reshape((1, height, width, 2)).transpose((0, 3, 1, 2))
        return Maps(self.heat(y), details[:, :2], cells + details[:, 2:] * _TAG_GAIN)


class CenterNetTriplet(Detector):
    """Given `(boxes, ids)` it returns its heat, offset, pull and push losses.

    In training with no targets, it returns the `Maps` of top-left corners, bottom-right corners
    and centres.
    """

    def __init__(
        self,
        base_network: nn.HybridBlock,
        classes: Sequence[str],
        channels: int = 64,
        topk: int = 100,
        **kwargs: Any,
    ) -> None:
        super().__init__(classes, **kwargs)
        self.topk = topk
        with self.name_scope():
            self.base_network = base_network
            self.heads = nn.HybridSequential()
            for kind in ("top_left", "bottom_right", "centre"):
                self.heads.add(KeypointHead(kind, len(classes), channels))

    def hybrid_forward(self, F: Any, x: Any, boxes: Any = None, ids: Any = None) -> tuple[Any, ...]:
        features = self.base_network(x)
        maps = [head(features) for head in self.heads]
        if boxes is not None:
            return _losses(F, maps, widened(boxes) / STRIDE, widened(ids))
        if mx.autograd.is_training():
            return tuple(maps)
        first, second, centres = (peaks(F, own.logits, own.offsets, self.topk) for own in maps)
        tags = read_at(F, maps[0].tags, first.places), read_at(F, maps[1].tags, second.places)
        ids, scores, boxes = pair_corners(F, first, second, *tags, self.nms_topk)
        return self._suppress(F, ids, confirmed(F, ids, scores, boxes, centres), boxes * STRIDE)


def _tag_gaps(F: Any, first: Any, second: Any, sides: Any) -> Any:
    """Between each first and each second tag, as a share of a box's side."""
    squares = F.square(first.expand_dims(2) - second.expand_dims(1))
    return F.sqrt(F.sum(squares, axis=3) + 1e-6) / F.maximum(sides, 1)


def _losses(F: Any, maps: Sequence[Maps], boxes: Any, ids: Any) -> tuple[Any, ...]:
    sizes, shape = sizes_of(boxes), maps[0].logits.shape[1:]
    points = boxes[..., :2], boxes[..., 2:], to_centres(F, boxes)[..., :2]
    targets = [keypoint_targets(F, own, sizes, ids, shape) for own in points]
    is_object, pairs = targets[0].places >= 0, list(zip(maps, targets, strict=True))
    heat = sum(heat_loss(F, as_heat(F, own.logits), target.heat) for own, target in pairs)
    offset = sum(
        masked_l1(
            F, read_at(F, own.offsets, target.places), target.offsets, is_object.expand_dims(2)
        )
        for own, target in pairs
    )
    tags = [read_at(F, own.tags, target.places) for own, target in pairs[:2]]
    sides = F.sqrt(F.relu(F.prod(sizes, axis=2, keepdims=True)))
    return (
        heat,
        offset,
        *tag_losses(F, _tag_gaps(F, tags[0], tags[1], sides), is_object, _TAG_MARGIN),
    )


def pair_corners(
    F: Any, first: Peaks, second: Peaks, first_tags: Any, second_tags: Any, count: int
) -> tuple[Any, Any, Any]:
    """The best pairs of one class, in the right order and with like tags: ids, scores, boxes."""
    sizes = F.relu(second.points.expand_dims(1) - first.points.expand_dims(2))
    areas = F.prod(sizes, axis=3)
    likeness = F.relu(1 - _tag_gaps(F, first_tags, second_tags, F.sqrt(areas)) / _TAG_MARGIN)
    fits = (first.ids.expand_dims(2) == second.ids.expand_dims(1)) * (areas > 0)
    scores = F.sqrt(first.scores.expand_dims(2) * second.scores.expand_dims(1)) * likeness * fits
    best, i, j = best_of(F, scores, count, scores.shape[2])
    boxes = F.concat(take_rows(F, first.points, i), take_rows(F, second.points, j), dim=2)
    return take_rows(F, first.ids, i), best, boxes


def confirmed(F: Any, ids: Any, scores: Any, boxes: Any, centres: Peaks) -> Any:
    """Scores that take in the best centre of the class in each box's middle. With none, 0."""
    middles = to_centres(F, boxes).expand_dims(2)
    distances = F.abs(centres.points.expand_dims(1) - middles[..., :2])
    is_inside = F.min(distances <= middles[..., 2:] * (_MIDDLE / 2), axis=3)
    is_alike = ids.expand_dims(2) == centres.ids.expand_dims(1)
    centre = F.max(is_inside * is_alike * centres.scores.expand_dims(1), axis=2)
    return F.cbrt(scores * scores * centre)


def center_net_triplet(
    classes: Sequence[str], backbone: str, pretrained_base: bool, ctx: Any, **kwargs: Any
) -> CenterNetTriplet:
    base = get_backbone(backbone, pretrained_base, ctx, (4, 8, 16, 32))
    channels = min(64, base.channels[1])
    return CenterNetTriplet(TopDown(base, channels), classes, channels, **kwargs)
