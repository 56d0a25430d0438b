"""The base of all metrics, the table of their names, and metrics made of other things."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from hybrid.core import subclasses
from hybrid.core.errors import user_line
from hybrid.ndarray import NDArray

Names: TypeAlias = Sequence[str] | None
_Class = TypeVar("_Class", bound="type[EvalMetric]")


def _listed(arrays: Any) -> Any:
    return [arrays] if isinstance(arrays, NDArray | np.ndarray) else arrays


def on_host(arrays: Any) -> Iterator[np.ndarray]:
    """Each of a list of arrays, or a lone array, in NumPy."""
    return map(np.asarray, _listed(arrays))


def check_label_shapes(
    labels: Any, preds: Any, wrap: bool = False, shape: bool = False
) -> tuple[Any, Any]:
    """Both, if they have one length, or with `shape` one shape. `wrap` puts an array in a list."""
    sizes = (labels.shape, preds.shape) if shape else (len(labels), len(preds))
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"the labels have {'shape' if shape else 'length'} {sizes[0]}, but the predictions "
            f"have {sizes[1]} (at {user_line()})"
        )
    return (_listed(labels), _listed(preds)) if wrap else (labels, preds)


class EvalMetric:
    """The mean `sum_metric / num_inst`. A subclass defines `update`, which adds to both.

    With `has_global_stats=True` it also adds to `global_sum_metric` and `global_num_inst`, which
    `reset_local` leaves alone. Other keywords are kept for `get_config`.
    """

    def __init__(
        self, name: Any, output_names: Names = None, label_names: Names = None, **kwargs: Any
    ) -> None:
        self.name: Any = str(name)
        self.output_names, self.label_names = output_names, label_names
        self._has_global_stats: bool = kwargs.pop("has_global_stats", False)
        self._kwargs = kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        """Keywords from which `create` makes a metric like this one."""
        names = {key: getattr(self, key) for key in ("name", "output_names", "label_names")}
        return self._kwargs | {"metric": type(self).__name__} | names

    def update(self, labels: Any, preds: Any) -> None:
        """Take in a batch: two arrays, or two lists of arrays."""
        raise NotImplementedError(f"{type(self).__name__} must define update(labels, preds)")

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """`update` with the arrays named in `label_names` and `output_names`, or with all."""
        self.update(
            list(_chosen(label, self.label_names).values()),
            list(_chosen(pred, self.output_names).values()),
        )

    def reset(self) -> None:
        self.sum_metric, self.num_inst = 0.0, 0
        self.global_sum_metric, self.global_num_inst = 0.0, 0

    def reset_local(self) -> None:
        """Restart what `get` reports, but not what `get_global` does."""
        self.sum_metric, self.num_inst = 0.0, 0

    def get(self) -> tuple[Any, Any]:
        """The name and the value, which is NaN before the first batch."""
        return self.name, self.sum_metric / self.num_inst if self.num_inst else math.nan

    def get_global(self) -> tuple[Any, Any]:
        """`get`, over all batches since `reset`."""
        if not self._has_global_stats:
            return self.get()
        count = self.global_num_inst
        return self.name, self.global_sum_metric / count if count else math.nan

    def get_name_value(self) -> list[tuple[Any, Any]]:
        return _paired(*self.get())

    def get_global_name_value(self) -> list[tuple[Any, Any]]:
        return _paired(*self.get_global()) if self._has_global_stats else self.get_name_value()


def _chosen(arrays: Mapping[str, Any], names: Names) -> dict[str, Any]:
    return {name: arrays[name] for name in (arrays if names is None else names)}


def _paired(names: Any, values: Any) -> list[tuple[Any, Any]]:
    columns = (x if isinstance(x, list) else [x] for x in (names, values))
    return list(zip(*columns, strict=False))


class Tally(EvalMetric):
    """The base of the built-in metrics, all of which keep global sums."""

    def __init__(self, name: str, output_names: Names, label_names: Names, **config: Any) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True, **config)

    def _add(self, total: Any, count: int = 1) -> None:
        total = total.item() if isinstance(total, np.generic) else total  # Sums stay in float64.
        self.sum_metric += total
        self.num_inst += count
        self.global_sum_metric += total
        self.global_num_inst += count

    def _batches(self, labels: Any, preds: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        labels, preds = check_label_shapes(_listed(labels), _listed(preds))
        return zip(on_host(labels), on_host(preds), strict=True)

    def _mismatch(self, label: np.ndarray, pred: np.ndarray, wanted: str) -> ValueError:
        return ValueError(
            f"{type(self).__name__} needs {wanted}, but got labels of shape {label.shape} and "
            f"predictions of shape {pred.shape} (at {user_line()})"
        )


class Pooled(Tally):
    """A score that is no mean over samples, but follows from statistics that can be merged.

    `average="macro"` is the mean of each batch's score, and "micro" is one score of all batches.
    """

    _local: Any  # The merged statistics, or None before the first batch.
    _global: Any

    def __init__(self, name: str, output_names: Names, label_names: Names, average: str) -> None:
        if average not in ("macro", "micro"):
            raise ValueError(f"average must be 'macro' or 'micro', got {average!r}")
        self.average = average
        super().__init__(name, output_names, label_names, average=average)

    def _score(self, statistics: Any) -> float:
        raise NotImplementedError

    def _merge(self, first: Any, second: Any) -> Any:
        return first + second

    def _take(self, statistics: Any, count: int) -> None:
        if self.average == "macro":
            self._add(self._score(statistics))
            return
        self._local, self._global = (
            statistics if before is None else self._merge(before, statistics)
            for before in (self._local, self._global)
        )
        self._add(0, count)
        self.sum_metric = self._score(self._local) * self.num_inst
        self.global_sum_metric = self._score(self._global) * self.global_num_inst

    def reset(self) -> None:
        super().reset()
        self._local = self._global = None

    def reset_local(self) -> None:
        super().reset_local()
        self._local = None


_register = subclasses.get_register_func(EvalMetric, "metric")
_create = subclasses.get_create_func(EvalMetric, "metric")


def register(klass: _Class, name: str | None = None) -> _Class:
    """A class decorator that lets `create` find a metric by its name, in any case."""
    _register(klass, name)
    return klass


def alias(*names: str) -> Callable[[_Class], _Class]:
    """A class decorator that lets `create` find a metric by these names too."""
    return subclasses.get_alias_func(EvalMetric, "metric")(*names)


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    """A metric from a name, a config, a function of NumPy arrays, or a list of any of these."""
    if isinstance(metric, EvalMetric):
        return metric
    if callable(metric):
        return CustomMetric(metric, *args, **kwargs)
    if isinstance(metric, list | tuple):
        return CompositeEvalMetric([create(part, *args, **kwargs) for part in metric])
    created: EvalMetric = _create(metric, *args, **kwargs)
    return created


@register
@alias("composite")
class CompositeEvalMetric(EvalMetric):
    """Several metrics that are updated together. `get` gives a list of names and one of values."""

    def __init__(
        self,
        metrics: Iterable[Any] | None = None,
        name: str = "composite",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        self.metrics: list[EvalMetric] = []  # Filled later, so that their sums are not reset.
        super().__init__(name, output_names, label_names, has_global_stats=True)
        self.metrics = [create(metric) for metric in metrics or ()]

    def add(self, metric: Any) -> None:
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        return self.metrics[index]

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        label, pred = (
            {name: array for name, array in arrays.items() if names is None or name in names}
            for arrays, names in ((label, self.label_names), (pred, self.output_names))
        )
        for metric in self.metrics:
            metric.update_dict(label, pred)

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    def get(self) -> tuple[list[str], list[Any]]:
        return _joined(metric.get() for metric in self.metrics)

    def get_global(self) -> tuple[list[str], list[Any]]:
        return _joined(metric.get_global() for metric in self.metrics)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"metrics": [part.get_config() for part in self.metrics]}


def _joined(readings: Iterable[tuple[Any, Any]]) -> tuple[list[str], list[Any]]:
    names, values = [], []
    for name, value in readings:
        names += [name] if isinstance(name, str) else list(name)
        values += [value] if isinstance(value, numbers.Number) else list(value)
    return names, values


@register
class CustomMetric(Tally):
    """The mean of `feval(label, pred)`, which gets NumPy arrays and may return (sum, count)."""

    def __init__(
        self,
        feval: Callable[[np.ndarray, np.ndarray], Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if name is None:
            name = str(getattr(feval, "__name__", type(feval).__name__))
            name = name if name.isidentifier() else f"custom({name})"
        super().__init__(name, output_names, label_names)
        self._feval, self._allow_extra_outputs = feval, allow_extra_outputs

    def update(self, labels: Any, preds: Any) -> None:
        if self._allow_extra_outputs:
            count = min(len(_listed(labels)), len(_listed(preds)))
            labels, preds = _listed(labels)[:count], _listed(preds)[:count]
        for label, pred in self._batches(labels, preds):
            result = self._feval(label, pred)
            self._add(*(result if isinstance(result, tuple) else (result,)))

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError("a CustomMetric holds a function, so it has no config")
