"""CenterNet: an object is a peak of a heat map, with a size and an offset read at that place."""

from collections.abc import Sequence
from typing import Any

import hybrid as mx
from hybrid.gluon import nn
from model_zoo.backbones import get_backbone
from model_zoo.detection.boxes import around
from model_zoo.detection.detector import Detector
from model_zoo.detection.heads import Predictor, TopDown, conv
from model_zoo.detection.keypoints import HEAT_BIAS, STRIDE, as_heat, peaks, read_at


class CenterNet(Detector):
    """`base_network` gives a map at a quarter of the image's size.

    In training it returns the heat map, and maps of sizes and offsets in cells. In prediction,
    `ids` and `scores` are (batch, topk). Peaks need no suppression, so it is off until `set_nms`.
    """

    def __init__(
        self,
        base_network: nn.HybridBlock,
        classes: Sequence[str],
        channels: int = 64,
        topk: int = 100,
        typical_size: Sequence[float] = (0, 0),
        nms_thresh: float = 0,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("post_nms", topk)
        super().__init__(classes, nms_thresh, **kwargs)
        self.topk = topk
        outputs: list[tuple[Any, ...]] = [
            ((), len(classes), HEAT_BIAS),
            ([side / STRIDE for side in typical_size],),
            ((0.5, 0.5),),
        ]
        with self.name_scope():
            self.base_network = base_network
            self.heads = nn.HybridSequential()
            for output in outputs:
                self.heads.add(nn.HybridSequential())
                self.heads[-1].add(conv(channels, 3), nn.Activation("relu"), Predictor(1, *output))

    def hybrid_forward(self, F: Any, x: Any) -> tuple[Any, Any, Any]:
        features = self.base_network(x)
        logits, sizes, offsets = (head(features) for head in self.heads)
        if mx.autograd.is_training():
            return as_heat(F, logits), sizes, offsets
        found = peaks(F, logits, offsets, self.topk)
        boxes = around(F, found.points, read_at(F, sizes, found.places)) * STRIDE
        if not 0 < self.nms_thresh < 1:
            rows = slice(self.post_nms if self.post_nms > 0 else None)
            return found.ids[:, rows], found.scores[:, rows], boxes[:, rows]
        ids, scores, boxes = self._suppress(F, found.ids, found.scores, boxes)
        return ids[..., 0], scores[..., 0], boxes


def center_net(
    classes: Sequence[str], backbone: str, pretrained_base: bool, ctx: Any, **kwargs: Any
) -> CenterNet:
    base = get_backbone(backbone, pretrained_base, ctx, (4, 8, 16, 32))
    channels = min(64, base.channels[1])
    return CenterNet(TopDown(base, channels), classes, channels, **kwargs)
