"""YOLOv3, on three scales or on one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import hybrid as mx
from hybrid.gluon import nn
from model_zoo.backbones import get_backbone
from model_zoo.detection import targets as matched
from model_zoo.detection.anchors import Shapes, cell_grid
from model_zoo.detection.coders import decode_in_cells
from model_zoo.detection.detector import Detector
from model_zoo.detection.heads import Predictor, conv_norm, upsampled_like
from model_zoo.detection.losses import yolo_losses
from model_zoo.detection.precision import HoldsAnchors, widened

# From "YOLOv3: An Incremental Improvement" (Redmon and Farhadi, 2018).
COCO_ANCHORS = (
    *((10, 13), (16, 30), (33, 23)),
    *((30, 61), (62, 45), (59, 119)),
    *((116, 90), (156, 198), (373, 326)),
)
_MOST_CELLS = 5.3  # Along an anchor's side. This shares out those above as their authors did.
_LEAK = 0.1
_FIXED_BIASES = (0, 0, 0, 0, -4.6)  # Centre, scale, and an objectness of 1%.


class _Rows(NamedTuple):
    """Each is (batch, rows, ...), with rows by y, x and anchor."""

    boxes: Any
    centres: Any
    scales: Any
    objectness: Any
    class_logits: Any


class YOLODetectionBlockV3(nn.HybridBlock):
    """Returns what the next finer scale builds on, and what this scale predicts from."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        with self.name_scope():
            self.body = nn.HybridSequential(prefix="")
            for size in (1, 3, 1, 3, 1):
                self.body.add(conv_norm(channels if size == 1 else 2 * channels, size, leak=_LEAK))
            self.tip = conv_norm(2 * channels, 3, leak=_LEAK)

    def hybrid_forward(self, F: Any, x: Any) -> tuple[Any, Any]:
        route = self.body(x)
        return route, self.tip(route)


class YOLOOutputV3(HoldsAnchors):
    """One scale's predictions. GluonCV's files also hold a grid, of `stored` cells a side."""

    def __init__(
        self, index: int, class_count: int, shapes: Shapes, stride: int, stored: int
    ) -> None:
        super().__init__()
        self.stride = stride
        with self.name_scope():
            self.prediction = Predictor(1, _FIXED_BIASES, class_count, anchors=len(shapes))
            table = np.array([[shapes]], np.float32)
            self.anchors = self.params.get_constant(f"anchor_{index}", table)
            grid = np.mgrid[:stored, :stored].T[None, None].astype(np.float32)
            self.offsets = self.params.get_constant(f"offset_{index}", grid)

    def hybrid_forward(self, F: Any, x: Any, anchors: Any, offsets: Any) -> tuple[Any, ...]:
        # The stored grid gives only its origin, so that a map may be of any size.
        cells = cell_grid(F, *x.shape[2:]) + offsets[:, :, 0, :1]
        width = len(_FIXED_BIASES) + self.prediction.class_count
        y = self.prediction(x).transpose((0, 2, 3, 1)).reshape((0, -1, anchors.shape[2], width))
        parts = y[..., :2], y[..., 2:4], y[..., 4:5], y[..., 5:]
        boxes = decode_in_cells(F, *parts[:2], cells, anchors, self.stride)
        return anchors, cells, *(part.reshape((0, -3, 0)) for part in (boxes, *parts))


class YOLOV3(Detector):
    """`stages` run in turn, and each gives a scale. The other lists go from fine to coarse too.

    Given targets while recording, it returns each image's objectness, centre, scale and class
    loss. Targets are `(boxes, ids)`, `(boxes, ids, weights)` for mixup, or GluonCV's
    `(boxes, objectness, centres, scales, weights, classes)`. In training with none, it returns the
    boxes; each scale's anchors, cells and an array of its size; and the four raw predictions.
    """

    def __init__(
        self,
        stages: Sequence[nn.HybridBlock],
        channels: Sequence[int],
        anchors: Sequence[Shapes],
        strides: Sequence[int],
        classes: Sequence[str],
        ignore_iou_thresh: float = 0.7,
        label_smooth: bool = False,
        stored_cells: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(classes, **kwargs)
        self.ignore_iou_thresh, self.label_smooth = ignore_iou_thresh, label_smooth
        levels = list(zip(stages, channels, anchors, strides, strict=True))
        with self.name_scope():
            self.stages, self.transitions = nn.HybridSequential(), nn.HybridSequential()
            self.yolo_blocks, self.yolo_outputs = nn.HybridSequential(), nn.HybridSequential()
            self.stages.add(*stages)
            for index, (_, width, shapes, stride) in enumerate(reversed(levels)):
                self.yolo_blocks.add(YOLODetectionBlockV3(width))
                self.yolo_outputs.add(
                    YOLOOutputV3(index, len(classes), shapes, stride, stored_cells)
                )
                if index:
                    self.transitions.add(conv_norm(width, 1, leak=_LEAK))

    def hybrid_forward(self, F: Any, x: Any, *targets: Any) -> tuple[Any, ...]:
        tips = self._tips(F, x)
        by_scale = [output(tip) for output, tip in zip(self.yolo_outputs, tips, strict=True)]
        anchors, cells, *parts = map(list, zip(*by_scale, strict=True))
        rows = _Rows(*(F.concat(*part) for part in parts))
        if targets:
            levels = [
                matched.YoloLevel(shapes[0], output.stride, *tip.shape[2:])
                for shapes, output, tip in zip(anchors, self.yolo_outputs, tips, strict=True)
            ]
            return self._losses(F, rows, levels, x.shape[2] * x.shape[3], *map(widened, targets))
        if mx.autograd.is_training():
            return (
                rows.boxes,
                anchors,
                cells,
                [F.zeros_like(widened(tip[:1, :1])) for tip in tips],
                *rows[1:],
            )
        return self._detect(
            F, F.sigmoid(rows.class_logits) * F.sigmoid(rows.objectness), rows.boxes
        )

    def _tips(self, F: Any, x: Any) -> list[Any]:
        """What each scale predicts from, coarsest first."""
        maps = [x := stage(x) for stage in self.stages]
        route, tip = self.yolo_blocks[0](maps.pop())
        tips = [tip]
        for index, transition in enumerate(self.transitions, 1):
            finer = maps.pop()
            merged = F.concat(upsampled_like(F, transition(route), finer), finer)
            route, tip = self.yolo_blocks[index](merged)
            tips.append(tip)
        return tips

    def _losses(
        self,
        F: Any,
        rows: _Rows,
        levels: list[matched.YoloLevel],
        area: int,
        boxes: Any,
        *given: Any,
    ) -> tuple[Any, ...]:
        if len(given) == len(matched.YoloTargets._fields):
            targets = matched.YoloTargets(*given)
        elif len(given) in (1, 2):
            targets = matched.yolo_targets(F, levels, area, self.num_classes, boxes, *given)
        else:
            raise TypeError(f"YOLOV3 takes 2, 3 or 6 arrays of targets, got {len(given) + 1}")
        targets = matched.ignoring_near_misses(
            F, targets, rows.boxes, boxes, self.ignore_iou_thresh
        )
        if self.label_smooth:
            targets = matched.smoothed(F, targets)
        return yolo_losses(
            F, rows.objectness, rows.centres, rows.scales, rows.class_logits, targets
        )


def yolo(
    strides: Sequence[int],
    classes: Sequence[str],
    backbone: str,
    pretrained_base: bool,
    ctx: Any,
    anchors: Shapes = COCO_ANCHORS,
    **kwargs: Any,
) -> YOLOV3:
    """The anchors are shared out among the scales by size."""
    if len(anchors) < len(strides):
        raise ValueError(f"{len(strides)} scales need as many anchors, got {len(anchors)}")
    base = get_backbone(backbone, pretrained_base, ctx, strides)
    stem = nn.HybridSequential(prefix="")
    stem.add(*list(base.stages)[: len(base.stages) - len(strides) + 1])
    stages = [stem, *list(base.stages)[len(stem) :]]
    channels = [min(max(width // 4, 64), width) for width in base.channels]
    return YOLOV3(stages, channels, _shared_out(anchors, strides), strides, classes, **kwargs)


def yolo_single(*arguments: Any, stride: int = 16, **kwargs: Any) -> YOLOV3:
    """As `yolo`, on the one map whose cells are `stride` pixels wide."""
    return yolo((stride,), *arguments, **kwargs)


def _shared_out(anchors: Shapes, strides: Sequence[int]) -> list[Shapes]:
    """Each goes to the finest scale whose cells it does not outgrow, but no scale goes without."""
    left, shares = sorted(anchors, key=lambda shape: shape[0] * shape[1]), []
    for coarser, stride in zip(range(len(strides) - 1, 0, -1), strides, strict=False):
        fitting = sum(width * height < (_MOST_CELLS * stride) ** 2 for width, height in left)
        count = min(max(fitting, 1), len(left) - coarser)
        shares.append(left[:count])
        left = left[count:]
    return [*shares, left]
