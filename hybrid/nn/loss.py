"""Losses. Each gives one number per sample: the mean over all axes but `batch_axis`.

Before that mean, each multiplies by `weight`, and by the call's `sample_weight`, which broadcasts.
"""

import numbers
from typing import Any

from hybrid.nn.hybrid_block import HybridBlock

__all__ = ["L1Loss", "L2Loss", "Loss", "SoftmaxCELoss", "SoftmaxCrossEntropyLoss"]


# GluonCV imports these two functions by name.
def _apply_weighting(
    F: Any, loss: Any, weight: float | None = None, sample_weight: Any = None
) -> Any:
    if sample_weight is not None:
        loss = F.broadcast_mul(loss, sample_weight)
    if weight is None:
        return loss
    if not isinstance(weight, numbers.Real):
        raise TypeError(f"a loss's weight must be a number, got {type(weight).__name__}")
    return loss * weight


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    return F.reshape_like(x, y)


class Loss(HybridBlock):
    """The base of all losses."""

    def __init__(self, weight: float | None, batch_axis: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight, self._batch_axis = weight, batch_axis

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_axis={self._batch_axis}, w={self._weight})"

    def _weighted_mean(self, F: Any, loss: Any, sample_weight: Any) -> Any:
        loss = _apply_weighting(F, loss, self._weight, sample_weight)
        return F.mean(loss, axis=self._batch_axis, exclude=True)


class L2Loss(Loss):
    """Half the squared error. `label` may have any shape with as many elements as `pred`."""

    def __init__(self, weight: float | None = 1.0, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        error = _reshape_like(F, label, pred) - pred
        return self._weighted_mean(F, F.square(error) * 0.5, sample_weight)


class L1Loss(Loss):
    """The absolute error. `label` may have any shape with as many elements as `pred`."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        error = _reshape_like(F, label, pred) - pred
        return self._weighted_mean(F, F.abs(error), sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    """The cross-entropy between `label` and the softmax of `pred` along `axis`.

    With `sparse_label`, a label is the index of a class, and otherwise a distribution over all.
    `from_logits` means, as in MXNet, that `pred` already holds log-probabilities.
    """

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        log_p = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        if self._sparse_label:
            expected = F.pick(log_p, label, axis=self._axis, keepdims=True)
        else:
            terms = log_p * _reshape_like(F, label, log_p)
            expected = F.sum(terms, axis=self._axis, keepdims=True)
        return self._weighted_mean(F, -expected, sample_weight)


SoftmaxCELoss = SoftmaxCrossEntropyLoss
