"""Metrics for predictions of a class."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from hybrid.core.errors import user_line
from hybrid.train.metrics.base import Names, Pooled, Tally, alias, register


def _classes(metric: Tally, label: np.ndarray, pred: np.ndarray, axis: int) -> list[np.ndarray]:
    """The true and the predicted classes. Predictions in the labels' shape are classes already."""
    chosen = pred
    if pred.shape != label.shape and -pred.ndim <= axis < pred.ndim:
        chosen = pred.argmax(axis)
    if chosen.size != label.size:
        raise metric._mismatch(label, pred, f"one label for each set of scores along axis {axis}")
    with np.errstate(invalid="ignore"):
        return [classes.astype(np.int64).ravel() for classes in (label, chosen)]


@register
@alias("acc")
class Accuracy(Tally):
    """The share of labels that have the highest score along `axis`."""

    def __init__(
        self,
        axis: int = 1,
        name: str = "accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis)
        self.axis = axis

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in self._batches(labels, preds):
            true, chosen = _classes(self, label, pred, self.axis)
            self._add(np.count_nonzero(true == chosen), true.size)


@register
@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(Tally):
    """The share of labels among the `top_k` highest scores. Its name ends in `_{top_k}`."""

    def __init__(
        self,
        top_k: int = 1,
        name: str = "top_k_accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if top_k < 1:
            raise ValueError(f"top_k must be at least 1, got {top_k}")
        super().__init__(f"{name}_{top_k}", output_names, label_names, top_k=top_k)
        self.top_k = top_k

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in self._batches(labels, preds):
            if pred.ndim != 2 or label.size != len(pred):
                raise self._mismatch(label, pred, "n labels and scores of shape (n, classes)")
            k = min(self.top_k, pred.shape[1])
            best = np.argpartition(pred, -k)[:, -k:]
            self._add(np.count_nonzero(best == label.astype(np.int64).reshape(-1, 1)), len(pred))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"name": self.name.removesuffix(f"_{self.top_k}")}


class _Binary(Pooled):
    """Its statistics are the counts of true and false negatives and positives. 1 is positive."""

    def update(self, labels: Any, preds: Any) -> None:
        counts = np.zeros(4)
        for label, pred in self._batches(labels, preds):
            true, chosen = _classes(self, label, pred, axis=1)
            if len(found := np.unique(true)) > 2:
                raise ValueError(
                    f"{type(self).__name__} is for two classes, but the labels hold "
                    f"{len(found)}; PCC takes any number (at {user_line()})"
                )
            counts += np.bincount(2 * (true == 1) + (chosen == 1), minlength=4)
        self._take(counts, int(counts.sum()))


@register
class F1(_Binary):
    """The harmonic mean of precision and recall, for two classes."""

    def __init__(
        self,
        name: str = "f1",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, statistics: Any) -> float:
        _, false_alarms, misses, hits = map(float, statistics)
        return 2 * hits / (2 * hits + false_alarms + misses) if hits else 0.0


@register
class MCC(_Binary):
    """Matthews' correlation coefficient, for two classes. It is 0 where it is undefined."""

    def __init__(
        self,
        name: str = "mcc",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, statistics: Any) -> float:
        table = statistics.reshape(2, 2)
        spread = math.sqrt(table.sum(0).prod() * table.sum(1).prod())
        agreement = float(table[0, 0] * table[1, 1] - table[0, 1] * table[1, 0])
        return agreement / spread if spread else 0.0


@register
class PCC(Pooled):
    """Matthews' coefficient for any number of classes, over all batches. NaN where undefined."""

    def __init__(
        self,
        name: str = "pcc",
        output_names: Names = None,
        label_names: Names = None,
        has_global_stats: bool = True,
    ) -> None:
        super().__init__(name, output_names, label_names, "micro")
        self._has_global_stats, self._kwargs = has_global_stats, {}

    def update(self, labels: Any, preds: Any) -> None:
        pairs: Counter[tuple[int, int]] = Counter()
        for label, pred in self._batches(labels, preds):
            pairs.update(zip(*(x.tolist() for x in _classes(self, label, pred, 1)), strict=True))
        self._take(pairs, 1)

    def _score(self, statistics: Any) -> float:
        true, chosen = Counter[int](), Counter[int]()
        for (label, choice), count in statistics.items():
            true[label] += count
            chosen[choice] += count
        total = true.total()

        def covariance(a: Counter[int], b: Counter[int], agreeing: int) -> int:
            return total * agreeing - sum(count * b[label] for label, count in a.items())

        spread = math.sqrt(covariance(true, true, total) * covariance(chosen, chosen, total))
        right = sum(statistics[label, label] for label in true)
        return covariance(true, chosen, right) / spread if spread else math.nan


class _Likelihood(Tally):
    def _of_labels(
        self, labels: Any, preds: Any, axis: int, ignored: int | None = None
    ) -> Iterator[np.ndarray]:
        """For each pair of arrays, the probabilities that the true classes got."""
        for label, pred in self._batches(labels, preds):
            if not -pred.ndim <= axis < pred.ndim or label.size * pred.shape[axis] != pred.size:
                raise self._mismatch(label, pred, f"one label per distribution along axis {axis}")
            rows = np.moveaxis(pred, axis, -1).reshape(label.size, pred.shape[axis])
            true = label.ravel().astype(np.int64)
            kept = np.arange(true.size) if ignored is None else np.flatnonzero(true != ignored)
            true, classes = true[kept], rows.shape[1]
            # As in MXNet, a negative label counts from the last class.
            if (outside := true[(true < -classes) | (true >= classes)]).size:
                raise IndexError(
                    f"{type(self).__name__}: the label {outside[0]} is not one of the {classes} "
                    f"classes (at {user_line()})"
                )
            yield rows[kept, true].astype(np.float64)


@register
@alias("ce")
class CrossEntropy(_Likelihood):
    """The mean of `-log(p + eps)`, where `p` is the probability given to the label."""

    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "cross-entropy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps)
        self.eps = eps

    def update(self, labels: Any, preds: Any) -> None:
        for chances in self._of_labels(labels, preds, axis=1):
            self._add(-np.log(chances + self.eps).sum(), chances.size)


@register
@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    """`CrossEntropy` under another name."""

    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "nll-loss",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


@register
class Perplexity(_Likelihood):
    """The exponential of the cross-entropy, over the labels other than `ignore_label`."""

    _LEAST_PROBABILITY = 1e-10

    def __init__(
        self,
        ignore_label: int | None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, ignore_label=ignore_label, axis=axis)
        self.ignore_label, self.axis = ignore_label, axis

    def update(self, labels: Any, preds: Any) -> None:
        for chances in self._of_labels(labels, preds, self.axis, self.ignore_label):
            self._add(-np.log(np.maximum(chances, self._LEAST_PROBABILITY)).sum(), chances.size)

    def get(self) -> tuple[str, float]:
        return self.name, math.exp(super().get()[1])

    def get_global(self) -> tuple[str, float]:
        return self.name, math.exp(super().get_global()[1])
