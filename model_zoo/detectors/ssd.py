"""SSD: each of several feature maps predicts classes and offsets for its anchors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import hybrid as mx
from hybrid.gluon import nn
from model_zoo.backbones import get_backbone
from model_zoo.detection.anchors import Shapes, ssd_shapes, stored_anchors, tiled
from model_zoo.detection.coders import decode_offsets
from model_zoo.detection.detector import Detector
from model_zoo.detection.heads import Predictor, conv_norm
from model_zoo.detection.precision import HoldsAnchors
from model_zoo.detection.tables import as_rows

STRIDES = (8, 16, 32, 64, 128)
_BACKGROUND_BIAS = 4.0
_EXTRA_CHANNELS = 256
_ANCHORS = [shape for size in (24, 48, 96, 192) for shape in ssd_shapes(size, 2 * size, (2, 0.5))]


class SSDAnchorGenerator(HoldsAnchors):
    """A map's anchors. GluonCV's files hold them for `stored` cells a side; we read the first."""

    def __init__(self, index: int, shapes: Shapes, step: float, stored: int) -> None:
        super().__init__()
        self._step = step
        table = stored_anchors(shapes, stored, step).reshape(1, 1, stored, stored, -1)
        self.anchors = self.params.get_constant(f"anchor_{index}", table)

    def hybrid_forward(self, F: Any, x: Any, anchors: Any) -> Any:
        return tiled(F, anchors[:, :, :1, :1], x.shape[2], x.shape[3], self._step)


class ConvPredictor(nn.HybridBlock):
    def __init__(self, anchors: int, fixed_biases: Sequence[float], class_count: int = 0) -> None:
        super().__init__()
        with self.name_scope():
            self.predictor = Predictor(3, fixed_biases, class_count, anchors=anchors)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.predictor(x)


class SSD(Detector):
    """In training it returns class logits (batch, n, classes + 1) with background first, box
    offsets (batch, n, 4), and the anchors (1, n, 4) as centres.

    `features()` builds a block that gives one map for each of `steps`, with `anchors[i]` in every
    cell of map `i`.
    """

    def __init__(
        self,
        features: Callable[[], nn.HybridBlock],
        anchors: Sequence[Shapes],
        steps: Sequence[float],
        classes: Sequence[str],
        stored_cells: Sequence[int] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(classes, **kwargs)
        levels = zip(anchors, steps, stored_cells or [1] * len(steps), strict=True)
        with self.name_scope():
            self.features = features()
            self.class_predictors = nn.HybridSequential()
            self.box_predictors = nn.HybridSequential()
            self.anchor_generators = nn.HybridSequential()
            for index, (shapes, step, stored) in enumerate(levels):
                count = len(shapes)
                self.anchor_generators.add(SSDAnchorGenerator(index, shapes, step, stored))
                self.class_predictors.add(ConvPredictor(count, [_BACKGROUND_BIAS], len(classes)))
                self.box_predictors.add(ConvPredictor(count, [0] * 4))

    def hybrid_forward(self, F: Any, x: Any) -> tuple[Any, Any, Any]:
        maps = self.features(x)

        def each(layers: nn.HybridSequential) -> list[Any]:
            return [layer(own) for layer, own in zip(layers, maps, strict=True)]

        logits = F.concat(*(as_rows(y, self.num_classes + 1) for y in each(self.class_predictors)))
        offsets = F.concat(*(as_rows(y, 4) for y in each(self.box_predictors)))
        anchors = F.concat(*each(self.anchor_generators))
        if mx.autograd.is_training():
            return logits, offsets, anchors
        return self._detect(F, F.softmax(logits)[..., 1:], decode_offsets(F, offsets, anchors))


class _Pyramid(nn.HybridBlock):
    """A backbone's maps at these strides. Past its last, each further layer halves the map."""

    def __init__(self, name: str, strides: Sequence[int], pretrained: bool, ctx: Any) -> None:
        super().__init__()
        own = sorted({min(stride, 32) for stride in strides})
        further = [stride for stride in STRIDES if 32 < stride <= max(strides)]
        self._chosen = [(own + further).index(stride) for stride in strides]
        with self.name_scope():
            self.backbone = get_backbone(name, pretrained, ctx, own)
            self.extras = nn.HybridSequential()
            self.extras.add(*(conv_norm(_EXTRA_CHANNELS, 3, strides=2) for _ in further))

    def hybrid_forward(self, F: Any, x: Any) -> list[Any]:
        maps = list(self.backbone(x))
        for extra in self.extras:
            maps.append(extra(maps[-1]))
        return [maps[i] for i in self._chosen]


def ssd(
    classes: Sequence[str],
    backbone: str,
    pretrained_base: bool,
    ctx: Any,
    anchors: Shapes = _ANCHORS,
    **kwargs: Any,
) -> SSD:
    """Each anchor goes to the coarsest map on which it spans more than two cells."""
    levels: dict[int, list[Sequence[float]]] = {}
    for shape in anchors:
        fitting = [stride for stride in STRIDES if 2.25 * stride <= np.sqrt(np.prod(shape))]
        levels.setdefault(max(fitting, default=STRIDES[0]), []).append(shape)
    strides = sorted(levels)
    return SSD(
        lambda: _Pyramid(backbone, strides, pretrained_base, ctx),
        [levels[stride] for stride in strides],
        strides,
        classes,
        **kwargs,
    )
