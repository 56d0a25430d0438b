"""The softmax family."""

import math
from typing import Literal

from hybrid.core import primitives as p
from hybrid.core.dtypes import INT64, DType
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.checks import axis_of, check_float, check_rank
from hybrid.ops.creation import positions
from hybrid.ops.precision import widen, widen_floats
from hybrid.ops.registry import operator


def _shifted(x: Value, axes: tuple[int, ...]) -> Value:
    """The shift keeps exp finite and cancels in the result, so it needs no gradient."""
    return x - p.detach(p.reduce("max", x, axes)) if x.size else x


def probabilities(x: Value, axes: tuple[int, ...]) -> Value:
    weights = p.exp(_shifted(x, axes))
    return weights / p.reduce("sum", weights, axes)


def _logits(data: Value, temperature: float | None, dtype: DType | None) -> tuple[Value, DType]:
    """`data` ready for the formula, and the type of the result."""
    result = data.dtype if dtype is None else dtype
    check_float(result)
    if temperature == 0:
        raise OperandError("temperature must not be 0")
    x = widen(data if result.itemsize <= data.dtype.itemsize else p.cast(data, result))
    return x if temperature is None or temperature == 1 else x / temperature, result


def _within(length: Value, x: Value, axis: int) -> Value:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if length.shape != (expected := before + after or (1,)):
        raise OperandError(f"length must have shape {expected}, got {length.shape}")
    limits = p.cast(p.reshape(length, (*before, 1, *after)), INT64)
    return positions(x.shape, axis, x.ctx) < limits


def _refuse_length(use_length: bool | None) -> None:
    if use_length:
        raise OperandError("use_length is not supported; only softmax takes lengths")


@operator(
    "softmax", methods=["softmax"], uses=lambda use_length, **_: ["length"] if use_length else []
)
def softmax(
    data: Value,
    length: Value | None = None,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool | None = False,
) -> Value:
    """exp(data / temperature), scaled to sum to 1 along `axis`. Beyond `length` it is 0."""
    axis = axis_of(axis, data.ndim)
    x, dtype = _logits(data, temperature, dtype)
    if length is None:
        return p.cast(probabilities(x, (axis,)), dtype)
    counted = _within(length, x, axis)
    y = probabilities(p.where(counted, x, -math.inf), (axis,))
    return p.cast(p.where(counted, y, 0), dtype)  # A row of length 0 is all NaN until here.


@operator("softmin", methods=["softmin"])
def softmin(
    data: Value,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool | None = False,
) -> Value:
    """The softmax of `-data`."""
    _refuse_length(use_length)
    x, dtype = _logits(data, temperature, dtype)
    return p.cast(probabilities(-x, (axis_of(axis, x.ndim),)), dtype)


@operator("log_softmax", methods=["log_softmax"])
def log_softmax(
    data: Value,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool | None = False,
) -> Value:
    """The logarithm of the softmax, finite even where that rounds to zero."""
    _refuse_length(use_length)
    axes = (axis_of(axis, data.ndim),)
    x, dtype = _logits(data, temperature, dtype)
    shifted = _shifted(x, axes)
    return p.cast(shifted - p.log(p.reduce("sum", p.exp(shifted), axes)), dtype)


@operator("SoftmaxActivation")
def softmax_activation(data: Value, mode: Literal["instance", "channel"] = "instance") -> Value:
    """The softmax over the last axis, or over the channels at each position."""
    check_rank(data.shape, 2 if mode == "channel" else 1)
    axes = (1 if mode == "channel" else data.ndim - 1,)
    (x,) = widen_floats(data)
    return p.cast(probabilities(x, axes), data.dtype)
