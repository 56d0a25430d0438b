"""What every detector has: class names, and the way from scored boxes to detections."""

from collections.abc import Sequence
from typing import Any

from hybrid.gluon import nn


class Detector(nn.HybridBlock):
    """In prediction it returns `(ids, scores, boxes)`, best first and padded with -1.

    Boxes are corners in the pixels of the input.
    """

    least_score = 0.01

    def __init__(
        self,
        classes: Sequence[str],
        nms_thresh: float = 0.45,
        nms_topk: int = 400,
        post_nms: int = 100,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.classes = list(classes)
        self.set_nms(nms_thresh, nms_topk, post_nms)

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    def set_nms(self, nms_thresh: float = 0.45, nms_topk: int = 400, post_nms: int = 100) -> None:
        """Of the `nms_topk` best boxes, drop those that overlap a better one of their class by
        more than `nms_thresh`, and return `post_nms` rows. A count of -1 means all.
        """
        self.nms_thresh, self.nms_topk, self.post_nms = nms_thresh, nms_topk, post_nms

    def _detect(self, F: Any, scores: Any, boxes: Any) -> tuple[Any, Any, Any]:
        """From scores (batch, n, classes) and boxes (batch, n, 4)."""
        ids = F.broadcast_like(F.arange(self.num_classes).reshape((1, 1, -1)), scores)
        every = F.broadcast_axis(boxes.expand_dims(2), axis=2, size=self.num_classes)
        rows = F.concat(ids.expand_dims(3), scores.expand_dims(3), every, dim=3).reshape((0, -1, 6))
        rows = F.contrib.box_nms(
            rows, self.nms_thresh, self.least_score, self.nms_topk, id_index=0
        )[:, : self.post_nms]
        return rows[:, :, :1], rows[:, :, 1:2], rows[:, :, 2:]
