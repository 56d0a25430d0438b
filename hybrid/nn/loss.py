"""Losses. Most give one number per sample: the mean over all axes but `batch_axis`.

Before that mean, each multiplies by `weight`, and by the call's `sample_weight`, which broadcasts.
"""

import math
import numbers
from typing import Any

from hybrid.nn.choices import one_of
from hybrid.nn.hybrid_block import HybridBlock

__all__ = [
    "CTCLoss",
    "CosineEmbeddingLoss",
    "HingeLoss",
    "HuberLoss",
    "HurstLoss",
    "KLDivLoss",
    "L1Loss",
    "L2Loss",
    "LogisticLoss",
    "Loss",
    "PoissonNLLLoss",
    "SDMLLoss",
    "SigmoidBCELoss",
    "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCELoss",
    "SoftmaxCrossEntropyLoss",
    "SquaredHingeLoss",
    "TripletLoss",
]

_TINY = 1e-12  # Keeps logarithms and quotients finite at zero.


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


def _softplus(F: Any, x: Any) -> Any:
    return F.Activation(x, act_type="softrelu")


class SigmoidBinaryCrossEntropyLoss(Loss):
    """The cross-entropy between `label` and the sigmoid of `pred`.

    `from_sigmoid` means that `pred` already holds probabilities. The call's `pos_weight` multiplies
    the term of the positive labels, and broadcasts.
    """

    def __init__(
        self,
        from_sigmoid: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_sigmoid = from_sigmoid

    def hybrid_forward(
        self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None
    ) -> Any:
        label = _reshape_like(F, label, pred)
        positive = label if pos_weight is None else F.broadcast_mul(label, pos_weight)
        if self._from_sigmoid:
            loss = -(F.log(pred + _TINY) * positive + F.log(1 - pred + _TINY) * (1 - label))
        elif pos_weight is None:
            loss = _softplus(F, pred) - pred * label
        else:
            loss = _softplus(F, -pred) * positive + _softplus(F, pred) * (1 - label)
        return self._weighted_mean(F, loss, sample_weight)


SigmoidBCELoss = SigmoidBinaryCrossEntropyLoss


class LogisticLoss(Loss):
    """`log(1 + exp(-pred * label))`. Labels are -1 and 1 if "signed", and 0 and 1 if "binary"."""

    def __init__(
        self,
        weight: float | None = None,
        batch_axis: int = 0,
        label_format: str = "signed",
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._label_format = one_of("label_format", label_format, "signed", "binary")

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        label = _reshape_like(F, label, pred)
        binary = (label + 1) * 0.5 if self._label_format == "signed" else label
        return self._weighted_mean(F, _softplus(F, pred) - pred * binary, sample_weight)


class KLDivLoss(Loss):
    """The Kullback-Leibler divergence: the sum, not the mean, of `label * (log(label) - pred)`.

    `pred` holds log-probabilities, or with `from_logits=False` scores for a softmax along `axis`.
    """

    def __init__(
        self,
        from_logits: bool = True,
        axis: int = -1,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._axis = from_logits, axis

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        log_p = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        loss = _apply_weighting(F, _divergence(F, log_p, label), self._weight, sample_weight)
        return F.sum(loss, axis=self._batch_axis, exclude=True)


def _divergence(F: Any, log_p: Any, target: Any) -> Any:
    return target * (F.log(target + _TINY) - log_p)


class HuberLoss(Loss):
    """`error**2 / (2 * rho)` for errors up to `rho`, and `|error| - rho / 2` beyond."""

    def __init__(
        self, rho: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        if rho <= 0:
            raise ValueError(f"HuberLoss: rho must be positive, got {rho}")
        self._rho = rho

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        error, rho = F.abs(_reshape_like(F, label, pred) - pred), self._rho
        loss = F.where(error > rho, error - rho / 2, F.square(error) * (0.5 / rho))
        return self._weighted_mean(F, loss, sample_weight)


class _MarginLoss(Loss):
    def __init__(
        self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def _shortfall(self, F: Any, pred: Any, label: Any) -> Any:
        return F.relu(self._margin - pred * _reshape_like(F, label, pred))


class HingeLoss(_MarginLoss):
    """`max(0, margin - pred * label)`, for labels of -1 and 1."""

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._weighted_mean(F, self._shortfall(F, pred, label), sample_weight)


class SquaredHingeLoss(_MarginLoss):
    """The square of the hinge loss."""

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._weighted_mean(F, F.square(self._shortfall(F, pred, label)), sample_weight)


class TripletLoss(_MarginLoss):
    """`max(0, |pred - positive|**2 - |pred - negative|**2 + margin)`, with sums and no mean."""

    def hybrid_forward(
        self, F: Any, pred: Any, positive: Any, negative: Any, sample_weight: Any = None
    ) -> Any:
        near, far = (F.square(_reshape_like(F, x, pred) - pred) for x in (positive, negative))
        gap = F.sum(near - far, axis=self._batch_axis, exclude=True)
        return _apply_weighting(F, F.relu(gap + self._margin), self._weight, sample_weight)


class PoissonNLLLoss(Loss):
    """The negative log-likelihood of the counts `target`: one mean for the whole batch.

    `pred` is the logarithm of the rate, or with `from_logits=False` the rate. `compute_full` adds
    Stirling's approximation of `log(target!)`.
    """

    def __init__(
        self,
        weight: float | None = None,
        from_logits: bool = True,
        batch_axis: int = 0,
        compute_full: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._compute_full = from_logits, compute_full

    def hybrid_forward(
        self, F: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: float = 1e-8
    ) -> Any:
        target = _reshape_like(F, target, pred)
        if self._from_logits:
            loss = F.exp(pred) - target * pred
        else:
            loss = pred - target * F.log(pred + epsilon)
        if self._compute_full:
            count = F.maximum(target, 1)  # A count of 0 would give NaN, which no mask removes.
            stirling = (count + 0.5) * F.log(count) - count + math.log(2 * math.pi) / 2
            loss = loss + stirling * (target > 1)
        return F.mean(_apply_weighting(F, loss, self._weight, sample_weight))


class CosineEmbeddingLoss(Loss):
    """For pairs of rows, `1 - cosine` if the label is 1 and `max(0, cosine - margin)` if it is -1.

    The result is a column, with no mean.
    """

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(
        self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None
    ) -> Any:
        input1 = _reshape_like(F, input1, input2)
        lengths = F.norm(input1, axis=-1) * F.norm(input2, axis=-1)
        cosine = F.sum(input1 * input2, axis=-1) / F.maximum(lengths, _TINY)
        cosine, label = (F.reshape(x, shape=(-1, 1)) for x in (cosine, label))
        loss = (1 - cosine) * (label == 1) + F.relu(cosine - self._margin) * (label == -1)
        return _apply_weighting(F, loss, self._weight, sample_weight)


class SDMLLoss(Loss):
    """Smoothed deep metric learning: each row of `x1` should be nearest to that row of `x2`.

    The other rows of the batch are its negatives, and share `smoothing_parameter` of the label.
    """

    def __init__(
        self,
        smoothing_parameter: float = 0.3,
        weight: float | None = 1.0,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        if batch_axis != 0:
            raise ValueError(f"SDMLLoss compares rows, so batch_axis must be 0, got {batch_axis}")
        self.smoothing_parameter = smoothing_parameter

    def hybrid_forward(self, F: Any, x1: Any, x2: Any) -> Any:
        if len(x1.shape) != 2 or x1.shape != x2.shape or x1.shape[0] < 2:
            raise ValueError(
                "SDMLLoss needs two matrices of one shape with at least two rows, got "
                f"{x1.shape} and {x2.shape}"
            )
        count, smoothing = x1.shape[0], self.smoothing_parameter
        differences = F.broadcast_sub(F.expand_dims(x1, 1), F.expand_dims(x2, 0))
        log_p = F.log_softmax(-F.sum(F.square(differences), axis=2), axis=1)
        own = F.eye(count, dtype=x1.dtype, ctx=x1.context)
        target = own * (1 - smoothing) + (1 - own) * (smoothing / (count - 1))
        return _apply_weighting(F, F.sum(_divergence(F, log_p, target), axis=1), self._weight)


class HurstLoss(Loss):
    """The distance between the Hurst exponents of series along `axis`, of any two lengths."""

    def __init__(
        self, axis: int = -1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        if axis == batch_axis:
            raise ValueError(f"HurstLoss: axis and batch_axis must differ, but both are {axis}")
        super().__init__(weight, batch_axis, **kwargs)
        self._axis = axis

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        ours, theirs = (F.hurst_exponent(x, axis=self._axis, keepdims=True) for x in (pred, label))
        return self._weighted_mean(F, F.abs(F.elemwise_sub(ours, theirs)), sample_weight)


class CTCLoss(Loss):
    """Connectionist temporal classification, from scores before the softmax.

    The last class is the blank. Without `label_lengths`, labels are padded with -1.
    """

    def __init__(
        self,
        layout: str = "NTC",
        label_layout: str = "NT",
        weight: float | None = None,
        **kwargs: Any,
    ) -> None:
        self._layout = one_of("layout", layout, "NTC", "TNC")
        self._label_layout = one_of("label_layout", label_layout, "NT", "TN")
        super().__init__(weight, label_layout.index("N"), **kwargs)

    def hybrid_forward(
        self,
        F: Any,
        pred: Any,
        label: Any,
        pred_lengths: Any = None,
        label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        loss = F.CTCLoss(
            pred if self._layout == "TNC" else F.swapaxes(pred, 0, 1),
            label if self._label_layout == "NT" else F.swapaxes(label, 0, 1),
            data_lengths=pred_lengths,
            label_lengths=label_lengths,
            use_data_lengths=pred_lengths is not None,
            use_label_lengths=label_lengths is not None,
            blank_label="last",
        )
        return _apply_weighting(F, loss, self._weight, sample_weight)
