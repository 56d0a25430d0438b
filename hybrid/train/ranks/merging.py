"""One metric from those that the ranks have kept."""

import copy
import functools
from typing import Any, TypeVar

from hybrid.core.errors import user_line
from hybrid.train.metrics.base import CompositeEvalMetric, EvalMetric, Pooled, Tally
from hybrid.train.ranks.world import world

_Metric = TypeVar("_Metric", bound=EvalMetric)
_SUMS = ("sum_metric", "num_inst", "global_sum_metric", "global_num_inst")


def merged(metric: _Metric) -> _Metric:
    """A copy of `metric` that has seen the batches of all ranks.

    A metric that keeps more than `sum_metric` and `num_inst` defines `merge(other)`, which takes in
    another rank's. That one arrives as a copy, so it must be possible to pickle it.
    """
    if not isinstance(metric, EvalMetric):
        raise TypeError(f"expected a metric, got {type(metric).__name__} (at {user_line()})")
    activity, result = f"merges a {type(metric).__name__}", copy.copy(metric)
    if hasattr(metric, "merge"):
        first, *others = world().gather(copy.deepcopy(metric), activity)
        for other in others:
            first.merge(other)
        return first
    if isinstance(result, CompositeEvalMetric):
        result.metrics = list(map(merged, result.metrics))
        return result
    if not isinstance(metric, Tally) and type(metric).get is not EvalMetric.get:
        raise TypeError(
            f"{type(metric).__name__} has a get() of its own, so it cannot be merged by its sums. "
            f"Give it a method merge(other) (at {user_line()})"
        )
    states = world().gather([getattr(metric, name) for name in _SUMS], activity)
    for name, parts in zip(_SUMS, zip(*states, strict=True), strict=True):
        setattr(result, name, sum(parts))
    if isinstance(result, Pooled) and result.average == "micro":
        result._local, result.sum_metric = _pooled(result, result._local, result.num_inst)
        result._global, result.global_sum_metric = _pooled(
            result, result._global, result.global_num_inst
        )
    return result


def _pooled(metric: Pooled, own: Any, count: int) -> tuple[Any, float]:
    """The statistics of all ranks, and the sum whose mean is their score."""
    parts = [x for x in world().gather(own, "merges a metric's statistics") if x is not None]
    if not parts:
        return None, 0.0
    statistics = functools.reduce(metric._merge, parts)
    return statistics, metric._score(statistics) * count
