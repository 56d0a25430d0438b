"""Detectors' losses, on the targets of `targets.py`."""

from typing import Any

from model_zoo.detection.targets import SsdTargets, YoloTargets, mined

__all__ = ["heat_loss", "masked_l1", "ssd_losses", "tag_losses", "yolo_losses"]


def _per_image(F: Any, x: Any) -> Any:
    return F.sum(x, axis=0, exclude=True)


def _mean_over(F: Any, values: Any, mask: Any) -> Any:
    """The mean of `values` where `mask`, which broadcasts, is 1. It is 0 if that is nowhere."""
    return F.sum(values * mask) / F.maximum(F.sum(F.broadcast_like(mask, values)), 1)


def _cross_entropy(F: Any, logits: Any, targets: Any) -> Any:
    return F.Activation(logits, act_type="softrelu") - logits * targets


def ssd_losses(
    F: Any,
    class_logits: Any,
    offsets: Any,
    targets: SsdTargets,
    negatives_per_positive: float = 3,
    fewest_negatives: int = 0,
) -> tuple[Any, Any]:
    """Each image's class and box loss, divided by the positive anchors of the whole batch.

    With `fewest_negatives`, an image with no objects still teaches background.
    """
    is_positive = targets.classes > 0
    errors = -F.pick(F.log_softmax(class_logits), targets.classes)
    counts = mined(F, targets, class_logits, negatives_per_positive, fewest_negatives).classes >= 0
    misses = F.smooth_l1(offsets - targets.offsets, scalar=1) * is_positive.expand_dims(2)
    total = F.maximum(F.sum(is_positive), max(fewest_negatives, 1))
    return _per_image(F, errors * counts) / total, _per_image(F, misses) / total


def yolo_losses(
    F: Any, objectness: Any, centres: Any, scales: Any, class_logits: Any, targets: YoloTargets
) -> tuple[Any, ...]:
    """Each image's objectness, centre, scale and class loss."""
    presence = F.relu(targets.objectness)
    is_background, box_weights = targets.objectness == 0, targets.weights * presence
    terms = (
        _cross_entropy(F, objectness, presence > 0) * (presence + is_background),
        _cross_entropy(F, centres, targets.centres) * box_weights,
        F.abs(scales - targets.scales) * box_weights,
        _cross_entropy(F, class_logits, targets.classes) * (targets.classes >= 0) * presence,
    )
    return tuple(_per_image(F, term) for term in terms)


def heat_loss(F: Any, heat: Any, target: Any) -> Any:
    """The focal loss per keypoint, for probabilities strictly between 0 and 1.

    A false alarm costs less the nearer it is to a true point.
    """
    is_point = target >= 1
    missed = F.log(heat) * F.square(1 - heat) * is_point
    false_alarms = F.log(1 - heat) * F.square(heat) * F.square(F.square(1 - target))
    return -F.sum(missed + false_alarms) / F.maximum(F.sum(is_point), 1)


def masked_l1(F: Any, predicted: Any, target: Any, mask: Any) -> Any:
    return _mean_over(F, F.abs(predicted - target), mask)


def tag_losses(F: Any, gaps: Any, is_object: Any, margin: float) -> tuple[Any, Any]:
    """Pull the tags of an object's two corners together, and push those of two objects apart.

    `gaps[b, i, j]` is the distance from object i's first tag to object j's second.
    """
    both = is_object.expand_dims(2) * is_object.expand_dims(1)
    own = both * F.eye(gaps.shape[1]).expand_dims(0)
    objects = F.maximum(F.sum(is_object), 1)
    return F.sum(gaps * own) / objects, F.sum(F.relu(margin - gaps) * (both - own)) / objects
