"""Operators that end a network: their backward pass starts the gradient of a loss.

Each rule is a frozen dataclass, so that equal settings make equal primitives.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from hybrid.core import primitives as p
from hybrid.core.dtypes import INT64, DType
from hybrid.core.errors import OperandError
from hybrid.core.state import state
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import check_layout, check_rank, refusal
from hybrid.ops.precision import standing_for, widen_floats
from hybrid.ops.registry import State, operator
from hybrid.ops.softmax import log_softmax, probabilities

Normalization: TypeAlias = Literal["null", "batch", "valid"]


def _count_at_least_one(mask: Value, dtype: DType) -> Value:
    count = p.reduce("sum", p.cast(mask, INT64), range(mask.ndim))
    return p.cast(p.maximum(count, 1), dtype)


@dataclass(frozen=True)
class _CrossEntropyGradient:
    grouped: Shape  # The data as (samples, classes, positions).
    grad_scale: float
    ignore_label: float
    use_ignore: bool
    normalization: Normalization
    out_grad: bool
    smooth_alpha: float

    def __call__(self, g: Value, logits: Value, y: Value, label: Value) -> tuple[Value, None, None]:
        if label.shape == y.shape:  # The label is a distribution.
            grad = y - p.cast(label, y.dtype)
        else:
            grad = p.reshape(self._from_classes(y, label), y.shape)
        grad = grad * self.grad_scale
        return grad * g if self.out_grad else grad, None, None

    def _from_classes(self, y: Value, label: Value) -> Value:
        samples, classes, places = self.grouped
        if label.size != samples * places:
            raise refusal(
                "SoftmaxOutput",
                f"data of shape {y.shape} needs {samples * places} labels, "
                f"but label has shape {label.shape}",
            )
        wanted = p.cast(p.reshape(label, (samples, 1, places)), INT64)
        is_wanted = p.equal(p.reshape(p.iota(classes, y.ctx), (classes, 1)), wanted)
        share = p.constant(self.smooth_alpha / max(classes - 1, 1), y.dtype, y.ctx)
        grad = p.reshape(y, self.grouped) - p.where(is_wanted, 1 - self.smooth_alpha, share)
        is_valid = p.not_equal(wanted, self.ignore_label)
        if self.use_ignore:
            grad = p.where(is_valid, grad, 0)
        if self.normalization == "valid":
            return grad / _count_at_least_one(is_valid, y.dtype)
        return grad / (places * (samples if self.normalization == "batch" else 1))


def _label_shape(data: Shape, multi_output: bool, **_: Any) -> dict[str, Shape]:
    return {"label": (data[0], math.prod(data[2:])) if multi_output else data[:-1] or (1,)}


@operator("SoftmaxOutput", "Softmax", weights=_label_shape, flexible=["label"])
def softmax_output(
    data: Value,
    label: Value,
    grad_scale: float = 1,
    ignore_label: float = -1,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: Normalization = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0,
) -> Value:
    """The softmax, with the gradient of its cross-entropy against `label`.

    The classes are on axis 1 if `multi_output`, on the last axis if `preserve_shape`, and else
    on all axes but the first. Only the backward pass reads `label`.
    """
    check_rank(data.shape, 2 if multi_output else 1)
    first = data.ndim - 1 if preserve_shape and not multi_output else 1
    end = 2 if multi_output else data.ndim
    parts = data.shape[:first], data.shape[first:end], data.shape[end:]
    rule = _CrossEntropyGradient(
        tuple(map(math.prod, parts)),
        grad_scale,
        ignore_label,
        use_ignore,
        normalization,
        out_grad,
        0 if multi_output else smooth_alpha,  # MXNet smooths single outputs only.
    )
    (x,) = widen_floats(data)
    y = probabilities(x, tuple(range(first, end)))
    return p.cast(p.custom_gradient(y, rule, x, y, label), data.dtype)


@dataclass(frozen=True)
class _LossGradient:
    grad_scale: float
    valid_thresh: float
    normalization: Normalization

    def __call__(self, g: Value, loss: Value) -> tuple[Value]:
        grad = p.full_like(loss, self.grad_scale)
        if self.normalization == "valid":
            return (grad / _count_at_least_one(loss > self.valid_thresh, loss.dtype),)
        return (grad / loss.shape[0] if self.normalization == "batch" else grad,)


@operator("MakeLoss")
def make_scaled_loss(
    data: Value,
    grad_scale: float = 1,
    valid_thresh: float = 0,
    normalization: Normalization = "null",
) -> Value:
    """`data`, with a gradient of `grad_scale` whatever comes after it.

    "batch" divides that by the batch size, and "valid" by the number of elements above
    `valid_thresh`.
    """
    (x,) = widen_floats(data)
    rule = _LossGradient(grad_scale, valid_thresh, normalization)
    return p.cast(p.custom_gradient(x, rule, x), data.dtype)


@operator("make_loss")
def make_loss(data: Value) -> Value:
    """`data`, with a gradient of 1 whatever comes after it."""
    return make_scaled_loss(data)


@dataclass(frozen=True)
class _RegressionGradient:
    grad_scale: float
    signs_only: bool

    def __call__(self, g: Value, x: Value, y: Value, label: Value) -> tuple[Value, None, None]:
        error = y - label
        if self.signs_only:
            error = p.where(error > 0, 1, p.full_like(error, -1))
        return error * (self.grad_scale / max(math.prod(y.shape[1:]), 1)), None, None


def _regression(
    data: Value, label: Value, rule: _RegressionGradient, logistic: bool = False
) -> Value:
    if (label.shape[0], label.size) != (data.shape[0], data.size):
        raise OperandError(f"data of shape {data.shape} needs as many labels, got {label.shape}")
    x, wanted = widen_floats(data, label)
    y = p.sigmoid(x) if logistic else x
    return p.cast(p.custom_gradient(y, rule, x, y, p.reshape(wanted, x.shape)), data.dtype)


def _target_shape(data: Shape, **_: Any) -> dict[str, Shape]:
    return {"label": data[:1] if data[1:] == (1,) else data}


@operator("LinearRegressionOutput", weights=_target_shape, flexible=["label"])
def linear_regression_output(data: Value, label: Value, grad_scale: float = 1) -> Value:
    """`data`, with the gradient of half of each sample's mean squared error."""
    return _regression(data, label, _RegressionGradient(grad_scale, signs_only=False))


@operator("MAERegressionOutput", weights=_target_shape, flexible=["label"])
def mae_regression_output(data: Value, label: Value, grad_scale: float = 1) -> Value:
    """`data`, with the gradient of each sample's mean absolute error."""
    return _regression(data, label, _RegressionGradient(grad_scale, signs_only=True))


@operator("LogisticRegressionOutput", weights=_target_shape, flexible=["label"])
def logistic_regression_output(data: Value, label: Value, grad_scale: float = 1) -> Value:
    """The sigmoid, with the gradient of each sample's mean binary cross-entropy."""
    rule = _RegressionGradient(grad_scale, signs_only=False)
    return _regression(data, label, rule, logistic=True)


def _is_labelled(x: Value, label: Value) -> Value:
    """True at each sample's class in (samples, classes)."""
    return p.equal(p.iota(x.shape[1], x.ctx), p.cast(p.reshape(label, (x.shape[0], 1)), INT64))


@dataclass(frozen=True)
class _HingeGradient:
    margin: float
    scale: float
    use_linear: bool

    def __call__(self, g: Value, x: Value, label: Value) -> tuple[Value, None]:
        side = p.where(_is_labelled(x, label), -1, p.full_like(x, 1))
        excess = p.relu(self.margin + side * x)
        return side * self.scale * (p.sign(excess) if self.use_linear else 2 * excess), None


@operator("SVMOutput", weights=lambda data, **_: {"label": data[:1]})
def svm_output(
    data: Value,
    label: Value,
    margin: float = 1,
    regularization_coefficient: float = 1,
    use_linear: bool = False,
) -> Value:
    """`data`, with the gradient of a one-against-all hinge loss, squared unless `use_linear`."""
    (x,) = widen_floats(p.reshape(data, (data.shape[0], math.prod(data.shape[1:]))))
    rule = _HingeGradient(margin, regularization_coefficient, use_linear)
    return p.cast(p.reshape(p.custom_gradient(x, rule, x, label), data.shape), data.dtype)


@operator("softmax_cross_entropy")
def softmax_cross_entropy(data: Value, label: Value) -> Value:
    """The cross-entropy of (samples, classes) logits, summed over the samples.

    As in MXNet, a probability counts as at least 1e-8 in the result, though not in its gradient.
    """
    check_layout("data", data, "samples", "classes")
    check_layout("label", label, data.shape[0])
    (x,) = widen_floats(data)
    classes = p.checked_index(label, x.shape[1], "softmax_cross_entropy")
    losses = -p.gather(log_softmax(x), p.reshape(classes, (x.shape[0], 1)), 1)
    capped = standing_for(p.minimum(losses, -math.log(1e-8)), losses)
    return p.cast(p.reshape(p.reduce("sum", capped, [0]), (1,)), data.dtype)


def _with_penalty(g: Value, x: Value, slope: Value) -> tuple[Value, None]:
    return g + slope, None


@operator(
    "IdentityAttachKLSparseReg",
    weights=lambda data, **_: {"moving_avg": data[1:2]},
    initial={"moving_avg": "zero"},
)
def attach_sparseness_penalty(
    data: Value,
    moving_avg: State,
    sparseness_target: float = 0.1,
    penalty: float = 0.001,
    momentum: float = 0.9,
) -> Value:
    """`data`, with a gradient that also draws each unit's running mean to `sparseness_target`."""
    check_layout("data", data, "samples", "units")
    x, mean = widen_floats(data, p.detach(moving_avg.value))
    if state.training:
        mean = p.detach(mean * momentum + p.reshape(p.mean(x, (0,)), mean.shape) * (1 - momentum))
        moving_avg.updated = p.detach(p.cast(mean, data.dtype))
    slope = penalty * ((1 - sparseness_target) / (1 - mean) - sparseness_target / mean)
    return p.cast(p.custom_gradient(x, _with_penalty, x, slope), data.dtype)
