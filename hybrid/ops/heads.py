"""Operators that end a network: their backward pass starts the gradient of a loss.

Each rule is a frozen dataclass, so that equal settings make equal primitives.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from hybrid.core import primitives as p
from hybrid.core.dtypes import INT64, DType
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import check_rank, refusal
from hybrid.ops.precision import widen_floats
from hybrid.ops.registry import operator
from hybrid.ops.softmax import probabilities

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
