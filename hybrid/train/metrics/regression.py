"""Metrics for predictions of a number."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hybrid.train.metrics.base import Names, Pooled, Tally, alias, on_host, register


@register
class Loss(Tally):
    """The mean of all elements of the predictions, which are losses. Labels play no part."""

    def __init__(
        self, name: str = "loss", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, _: Any, preds: Any) -> None:
        for losses in on_host(preds):
            self._add(losses.sum(dtype=np.float64), losses.size)


class _Error(Tally):
    """As in MXNet, each pair of arrays counts once, whatever its size."""

    def _errors(self, labels: Any, preds: Any) -> Iterator[np.ndarray]:
        for label, pred in self._batches(labels, preds):
            wanted, got = (x[:, None] if x.ndim == 1 else x for x in (label, pred))
            try:
                yield np.subtract(wanted, got, dtype=np.float64)
            except ValueError:
                raise self._mismatch(label, pred, "shapes that broadcast") from None


@register
class MAE(_Error):
    """The mean absolute error."""

    def __init__(
        self, name: str = "mae", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, labels: Any, preds: Any) -> None:
        for errors in self._errors(labels, preds):
            self._add(np.abs(errors).mean())


@register
class MSE(_Error):
    """The mean squared error."""

    def __init__(
        self, name: str = "mse", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, labels: Any, preds: Any) -> None:
        for errors in self._errors(labels, preds):
            self._add(np.square(errors).mean())


@register
class RMSE(_Error):
    """The mean over batches of the root of each one's mean squared error."""

    def __init__(
        self, name: str = "rmse", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, labels: Any, preds: Any) -> None:
        for errors in self._errors(labels, preds):
            self._add(math.sqrt(np.square(errors).mean()))


class _Moments(NamedTuple):
    """Of labels and predictions. Sums are about the means, so that a large offset is harmless."""

    size: int
    means: np.ndarray
    products: np.ndarray


@register
@alias("pearsonr")
class PearsonCorrelation(Pooled):
    """The correlation of all elements of the labels with those of the predictions."""

    def __init__(
        self,
        name: str = "pearsonr",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in self._batches(labels, preds):
            if label.shape != pred.shape:
                raise self._mismatch(label, pred, "equal shapes")
            if label.size:
                pairs = np.stack([label.ravel(), pred.ravel()], axis=1, dtype=np.float64)
                means = pairs.mean(axis=0)
                self._take(_Moments(label.size, means, (pairs - means).T @ (pairs - means)), 1)

    def _merge(self, first: Any, second: Any) -> _Moments:
        size, shift = first.size + second.size, second.means - first.means
        between = np.outer(shift, shift) * (first.size * second.size / size)
        means = first.means + shift * (second.size / size)
        return _Moments(size, means, first.products + second.products + between)

    def _score(self, statistics: Any) -> float:
        spread = math.sqrt(statistics.products.diagonal().prod())
        return float(statistics.products[0, 1]) / spread if spread else math.nan
