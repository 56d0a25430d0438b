"""Which anchors answer for which objects, and which of the rest are worth learning from."""

from typing import Any

__all__ = ["hard_negatives", "match_anchors"]

_ANY_OVERLAP = 1e-12


def match_anchors(F: Any, overlaps: Any, threshold: float = 0.5) -> Any:
    """IoU (batch, objects, anchors) -> each anchor's object, or -1.

    Every object first gets its best free anchor. Another anchor joins the object that it overlaps
    most, if by `threshold` or by as much as any anchor does.
    """
    _, paired = F.contrib.bipartite_matching(overlaps, threshold=_ANY_OVERLAP)
    nearest, overlap = F.argmax(overlaps, axis=1), F.max(overlaps, axis=1)
    is_best = overlaps >= F.max(overlaps, axis=2, keepdims=True)
    is_near = F.pick(is_best, nearest, axis=1) * (overlap > 0) + (overlap >= threshold)
    return F.where(paired >= 0, paired, (nearest + 1) * (is_near > 0) - 1)


def hard_negatives(F: Any, losses: Any, is_candidate: Any, count: Any) -> Any:
    """A mask (batch, anchors) of each image's `count` (batch, 1) candidates of highest loss."""
    order = F.argsort((F.stop_gradient(losses) + 1) * is_candidate, axis=1, is_ascend=False)
    return (F.argsort(order, axis=1) < count) * is_candidate
