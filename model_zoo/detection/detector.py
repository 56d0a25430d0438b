"""What every detector has: class names, and the way from scored boxes to detections."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from hybrid.gluon import nn
from model_zoo.detection.heads import Predictor
from model_zoo.detection.tables import best_of, take_rows

__all__ = ["Detector"]

Reused: TypeAlias = Sequence[str] | Mapping[Any, Any] | None


class Detector(nn.HybridBlock):
    """In prediction it returns `(ids, scores, boxes)`, best first and padded with -1.

    Boxes are corners in the pixels of the input.
    """

    least_score = 0.01
    output_names = ("ids", "scores", "boxes")  # In an ONNX file.

    def __init__(
        self,
        classes: Sequence[str],
        nms_thresh: float = 0.45,
        nms_topk: int = 400,
        post_nms: int = 100,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.classes = _checked_names(classes)
        self.set_nms(nms_thresh, nms_topk, post_nms)

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    def set_nms(self, nms_thresh: float = 0.45, nms_topk: int = 400, post_nms: int = 100) -> None:
        """Of the `nms_topk` best boxes, drop each that overlaps a better one of its class by more
        than `nms_thresh`, and return `post_nms` rows.

        A count below 1 means all. A threshold of 0, or of 1 or more, drops nothing.
        """
        self.nms_thresh, self.nms_topk, self.post_nms = nms_thresh, nms_topk, post_nms

    def reset_class(self, classes: Sequence[str], reuse_weights: Reused = None) -> None:
        """Predict other classes. Everything but the class outputs keeps its weights.

        So do the classes in `reuse_weights`: a list of names that are both old and new, or a dict
        from new classes to old ones, by name or by number.
        """
        names = _checked_names(classes)
        if isinstance(reuse_weights, str):
            raise ValueError(f"reuse_weights is a list of names or a dict, got {reuse_weights!r}")
        pairs = (
            reuse_weights
            if isinstance(reuse_weights, Mapping)
            else {name: name for name in reuse_weights or ()}
        )
        kept = {_number(new, names): _number(old, self.classes) for new, old in pairs.items()}
        found: list[tuple[nn.Block, str, Predictor]] = []
        self.apply(
            lambda block: found.extend(
                (block, name, child.for_classes(len(names), kept))
                for name, child in block._children.items()
                if isinstance(child, Predictor) and child.class_count
            )
        )
        if not found:
            raise NotImplementedError(f"the classes of a {type(self).__name__} cannot be changed")
        for block, name, layer in found:
            if isinstance(block, nn.HybridSequential):
                block.register_child(layer, name)
            else:
                setattr(block, name, layer)
        self.classes = names

    def _detect(self, F: Any, scores: Any, boxes: Any) -> tuple[Any, Any, Any]:
        """From scores (batch, n, classes) and boxes (batch, n, 4)."""
        scores = scores * (scores > self.least_score)  # Most are dropped, and zeros sort quickly.
        best, rows, ids = best_of(F, scores, self.nms_topk, self.num_classes)
        return self._suppress(F, ids, best, take_rows(F, boxes, rows))

    def _suppress(self, F: Any, ids: Any, scores: Any, boxes: Any) -> tuple[Any, Any, Any]:
        """From candidates: ids and scores (batch, n), and boxes (batch, n, 4)."""
        rows = F.concat(ids.expand_dims(2), scores.expand_dims(2), boxes, dim=2)
        overlap = self.nms_thresh if 0 < self.nms_thresh < 1 else 2
        most = self.nms_topk if self.nms_topk > 0 else -1
        rows = F.contrib.box_nms(rows, overlap, self.least_score, most, id_index=0)
        if (missing := self.post_nms - rows.shape[1]) > 0:
            padding = F.repeat(F.zeros_like(rows[:, :1]) - 1, missing, axis=1)
            rows = F.concat(rows, padding, dim=1)
        elif self.post_nms > 0:
            rows = rows[:, : self.post_nms]
        return rows[:, :, :1], rows[:, :, 1:2], rows[:, :, 2:]


def _checked_names(classes: Sequence[str]) -> list[str]:
    if isinstance(classes, str | int) or not len(classes):
        raise ValueError(f"classes must be a list of one or more names, got {classes!r}")
    return list(classes)


def _number(which: str | int, names: list[str]) -> int:
    if which not in (names if isinstance(which, str) else range(len(names))):
        raise ValueError(f"reuse_weights names the class {which!r}, which is not among {names}")
    return names.index(which) if isinstance(which, str) else which
