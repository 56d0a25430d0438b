"""Mean average precision, by COCO's rules and by Pascal VOC's."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

import hybrid as mx
from model_zoo.datasets import Sample

__all__ = ["CocoMetric", "CocoResult", "VOC07MApMetric", "VOCMApMetric"]

_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MOST_DETECTIONS = 100
_IGNORED, _MISS, _HIT = -1, 0, 1


class CocoResult(TypedDict):
    map50: float
    map: float
    ap50: dict[str, float | None]
    ap: dict[str, float | None]


def _overlaps(found: np.ndarray, true: np.ndarray, crowd: np.ndarray | bool = False) -> np.ndarray:
    """The IoU of each pair. With a crowd, it is the share of the found box that lies inside."""
    with np.errstate(all="ignore"):  # A diverged model gives infinite boxes, which match nothing.
        near = np.maximum(found[:, None, :2], true[:, :2])
        far = np.minimum(found[:, None, 2:], true[:, 2:])
        shared = (far - near).clip(min=0).prod(axis=2)
        found_area = (found[:, 2:] - found[:, :2]).prod(axis=1)[:, None]
        true_area = (true[:, 2:] - true[:, :2]).prod(axis=1)
        union = np.where(crowd, found_area, found_area + true_area - shared)
        return np.where(shared > 0, shared / union, 0)


def _curve(outcomes: np.ndarray, objects: int) -> tuple[np.ndarray, np.ndarray]:
    """Recall after each ranked detection, and the best precision at that recall or beyond.

    Precision has one more element, a zero, for a recall that is never reached.
    """
    hits = np.cumsum(outcomes[outcomes != _IGNORED], dtype=np.int64)
    precision = np.append(hits / np.arange(1, len(hits) + 1), 0)
    return hits / objects, np.maximum.accumulate(precision[::-1])[::-1]


def _sampled_precision(outcomes: np.ndarray, objects: int, recalls: np.ndarray) -> float:
    recall, precision = _curve(outcomes, objects)
    return float(precision[np.searchsorted(recall, recalls)].mean())


def _match(overlaps: np.ndarray, ignored: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """The outcome of each ranked detection (a row of `overlaps`) at each threshold.

    A detection takes the free object that it overlaps most, and an ignored one only failing that.
    """
    outcomes = np.full((len(overlaps), len(_IOU_THRESHOLDS)), _MISS, np.int8)
    rows, columns = np.nonzero(overlaps >= _IOU_THRESHOLDS[0])
    values = overlaps[rows, columns]
    order = np.lexsort((-columns, -values, ignored[columns], rows))
    # Few pairs overlap by half, so plain Python over those beats arrays over all.
    pairs = list(zip(*(array[order].tolist() for array in (rows, columns, values)), strict=True))
    is_ignored, is_crowd = ignored.tolist(), crowd.tolist()
    for level, threshold in enumerate(_IOU_THRESHOLDS.tolist()):
        pairs = [pair for pair in pairs if pair[2] >= threshold]
        taken, last_row = set(), -1
        for row, column, _ in pairs:
            if row != last_row and (column not in taken or is_crowd[column]):
                outcomes[row, level] = _IGNORED if is_ignored[column] else _HIT
                taken.add(column)
                last_row = row
    return outcomes


class CocoMetric:
    """COCO's average precision, at an IoU of 0.5 and averaged from 0.5 to 0.95.

    Crowds and difficult objects need not be found, and finding them is no mistake.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = tuple(classes)
        self._objects = np.zeros(len(self.classes), np.int64)
        self._ids = [np.zeros(0, np.int64)]
        self._scores = [np.zeros(0)]
        self._outcomes = [np.zeros((0, len(_IOU_THRESHOLDS)), np.int8)]

    def add(self, sample: Sample, ids: np.ndarray, scores: np.ndarray, boxes: np.ndarray) -> None:
        """Count one photo's detections, in its own pixels. Rows with a negative id are padding."""
        ids, scores = np.ravel(ids), np.ravel(scores).astype(np.float64)
        if len(scores) != len(ids) or np.size(boxes) != 4 * len(ids):
            raise ValueError(
                f"expected an id, a score and four corners per detection, got {len(ids)} ids, "
                f"{len(scores)} scores and boxes of shape {np.shape(boxes)}"
            )
        rows = np.flatnonzero(ids >= 0)
        highest = max(ids[rows].max(initial=-1), sample.labels.max(initial=-1))
        if highest >= len(self.classes):
            raise ValueError(f"got class {highest:g}, but there are {len(self.classes)} classes")
        rows = rows[np.lexsort((-scores[rows], ids[rows]))]
        rank_in_class = np.arange(len(rows)) - np.searchsorted(ids[rows], ids[rows])
        rows = rows[rank_in_class < _MOST_DETECTIONS]

        found = np.asarray(boxes, np.float64).reshape(-1, 4)[rows]
        overlaps = _overlaps(found, sample.boxes.astype(np.float64), sample.crowd)
        overlaps[ids[rows, None] != sample.labels] = 0
        ignored = sample.crowd | sample.difficult
        self._objects += np.bincount(sample.labels[~ignored], minlength=len(self.classes))
        self._ids.append(ids[rows].astype(np.int64))
        self._scores.append(scores[rows])
        self._outcomes.append(_match(overlaps, ignored, sample.crowd))

    def result(self) -> CocoResult:
        """A class with no objects has None and is left out of the means, which are 0 if all are."""
        ids, scores = np.concatenate(self._ids), np.concatenate(self._scores)
        order = np.lexsort((-scores, ids))
        starts = np.searchsorted(ids[order], np.arange(1, len(self.classes)))
        by_class = np.split(np.concatenate(self._outcomes)[order], starts)
        table = {
            label: [_sampled_precision(level, objects, _RECALLS) for level in by_class[label].T]
            for label, objects in enumerate(self._objects.tolist())
            if objects
        }
        ap50 = {label: row[0] for label, row in table.items()}
        ap = {label: float(np.mean(row)) for label, row in table.items()}
        return {
            "map50": sum(ap50.values()) / max(len(table), 1),
            "map": sum(ap.values()) / max(len(table), 1),
            "ap50": {name: ap50.get(label) for label, name in enumerate(self.classes)},
            "ap": {name: ap.get(label) for label, name in enumerate(self.classes)},
        }


def _images(batches: Any) -> list[np.ndarray]:
    """One array per image, from a batch or from a list of batches, one for each device."""
    parts = batches if isinstance(batches, list | tuple) else [batches]
    arrays = [part.asnumpy() if hasattr(part, "asnumpy") else np.asarray(part) for part in parts]
    return [image for array in arrays for image in array]


class VOCMApMetric(mx.metric.EvalMetric):
    """Pascal VOC's mean average precision since 2010: the area under the whole curve.

    As in VOC, corners count whole pixels, so a box is one wider and higher than their difference.
    """

    def __init__(self, iou_thresh: float = 0.5, class_names: Sequence[str] | None = None) -> None:
        if isinstance(class_names, str):
            raise TypeError(f"class_names must be a list of names, got {class_names!r}")
        self.iou_thresh, self.class_names = iou_thresh, class_names
        super().__init__("VOCMeanAP")

    def reset(self) -> None:
        super().reset()
        self._objects: Counter[int] = Counter()
        self._detections: dict[int, list[tuple[float, int]]] = defaultdict(list)

    def update(  # type: ignore[override]
        self,
        pred_bboxes: Any,
        pred_labels: Any,
        pred_scores: Any,
        gt_bboxes: Any,
        gt_labels: Any,
        gt_difficults: Any = None,
    ) -> None:
        """Count a batch. Boxes are (batch, n, 4), the rest (batch, n); negative labels pad."""
        columns = [
            _images(c) for c in (pred_bboxes, pred_labels, pred_scores, gt_bboxes, gt_labels)
        ]
        flags = gt_difficults if isinstance(gt_difficults, list | tuple) else [gt_difficults]
        if all(flag is None for flag in flags):
            columns.append([np.zeros_like(labels) for labels in columns[-1]])
        else:
            columns.append(_images(gt_difficults))
        if len(set(lengths := [len(column) for column in columns])) > 1:
            raise ValueError(f"the arguments must hold equally many images, got {lengths}")
        for found, ids, scores, true, labels, difficult in zip(*columns, strict=True):
            self._add(
                found, ids.ravel(), scores.ravel(), true, labels.ravel(), difficult.ravel() > 0
            )

    def _add(
        self,
        found: np.ndarray,
        ids: np.ndarray,
        scores: np.ndarray,
        true: np.ndarray,
        labels: np.ndarray,
        difficult: np.ndarray,
    ) -> None:
        self._objects.update(labels[(labels >= 0) & ~difficult].astype(int).tolist())
        whole_pixels = np.array([0, 0, 1, 1], np.float32)
        overlaps = _overlaps(
            found.reshape(-1, 4) + whole_pixels, true.reshape(-1, 4) + whole_pixels
        )
        overlaps[ids[:, None] != labels] = -1
        taken = set()
        for row in np.argsort(-scores, kind="stable").tolist():
            if ids[row] < 0:
                continue
            outcome = _MISS
            # Unlike in COCO, a detection whose best object is taken gets no second choice.
            if overlaps[row].max(initial=-1) >= self.iou_thresh:
                best = int(overlaps[row].argmax())
                outcome = _IGNORED if difficult[best] else _MISS if best in taken else _HIT
                taken.add(best)
            self._detections[int(ids[row])].append((float(scores[row]), outcome))

    def merge(self, other: "VOCMApMetric") -> None:
        """Count what `other` has counted too, as `mx.distributed.merged` asks."""
        self._objects.update(other._objects)
        for label, detections in other._detections.items():
            self._detections[label] += detections

    def _average_precision(self, outcomes: np.ndarray, objects: int) -> float:
        recall, precision = _curve(outcomes, objects)
        return float(np.diff(recall, prepend=0) @ precision[:-1])

    def get(self) -> tuple[Any, Any]:
        """The name and the mean; with `class_names`, lists that have each class before the mean.

        A class with no objects has NaN, and is left out of the mean.
        """
        by_class = {}
        for label, objects in self._objects.items():
            ranked = sorted(self._detections[label], key=lambda detection: -detection[0])
            outcomes = np.array([outcome for _, outcome in ranked], np.int8)
            by_class[label] = self._average_precision(outcomes, objects)
        mean = float(np.mean(list(by_class.values()))) if by_class else np.nan
        if self.class_names is None:
            return self.name, mean
        values = [by_class.get(label, np.nan) for label in range(len(self.class_names))]
        return [*self.class_names, "mAP"], [*values, mean]


class VOC07MApMetric(VOCMApMetric):
    """Pascal VOC 2007's mean average precision: the curve's mean at eleven recalls."""

    def _average_precision(self, outcomes: np.ndarray, objects: int) -> float:
        return _sampled_precision(outcomes, objects, np.arange(0, 1.1, 0.1))
