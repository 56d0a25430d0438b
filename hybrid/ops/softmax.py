"""The softmax family."""

import math
from typing import Literal

from hybrid.core import primitives as p
from hybrid.core.dtypes import FLOAT16, INT64, DType
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.checks import axis_of, check_float, check_rank
from hybrid.ops.creation import positions
from hybrid.ops.precision import standing_for, widen, widen_floats
from hybrid.ops.registry import operator

_LONGEST_FLOAT16_SUM = 32  # Each term is a step in the graph, and adds to the rounding error.


def _shifted(x: Value, axes: tuple[int, ...]) -> Value:
    """The shift keeps exp finite and cancels in the result, so it needs no gradient."""
    return x - p.detach(p.reduce("max", x, axes)) if x.size else x


def probabilities(x: Value, axes: tuple[int, ...]) -> Value:
    weights = p.exp(_shifted(x, axes))
    return weights / p.reduce("sum", weights, axes)


def log_probabilities(x: Value, axes: tuple[int, ...]) -> Value:
    shifted = _shifted(x, axes)
    return shifted - p.log(p.reduce("sum", p.exp(shifted), axes))


def _logits(data: Value, temperature: float | None, dtype: DType | None) -> tuple[Value, DType]:
    """`data` ready for the formula, and the type of the result."""
    result = data.dtype if dtype is None else dtype
    check_float(result)
    if temperature == 0:
        raise OperandError("temperature must not be 0")
    x = widen(data if result.itemsize <= data.dtype.itemsize else p.cast(data, result))
    return x if temperature is None or temperature == 1 else x / temperature, result


def _result(
    exact: Value, data: Value, axis: int, temperature: float | None, log: bool = False
) -> Value:
    """`exact`, or the digits that MXNet gives for float16 `data` when asked for a wider type.

    It rounds each step to float16 all the same, and only the wider result shows that.
    """

    def rounded(x: Value) -> Value:
        return p.cast(p.cast(x, FLOAT16), exact.dtype)

    if (
        data.dtype != FLOAT16
        or exact.dtype == FLOAT16
        or not 0 < data.shape[axis] <= _LONGEST_FLOAT16_SUM
    ):
        return exact
    shifted = _shifted(p.detach(data), (axis,))
    shifted = rounded(shifted if temperature is None else shifted / temperature)
    weights, total = p.exp(shifted), p.constant(0, exact.dtype, exact.ctx)
    for i in range(data.shape[axis]):
        total = rounded(total + p.take_slice(weights, p.along(data.shape, axis, range(i, i + 1))))
    return standing_for(rounded(shifted - p.log(total) if log else weights / total), exact)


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
        return _result(p.cast(probabilities(x, (axis,)), dtype), data, axis, temperature)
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
    axis = axis_of(axis, data.ndim)
    x, dtype = _logits(data, temperature, dtype)
    y = p.cast(probabilities(-x, (axis,)), dtype)
    return _result(y, -data, axis, temperature) if data.dtype == FLOAT16 else y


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
    y = p.cast(log_probabilities(x, axes), dtype)
    return _result(y, data, axes[0], temperature, log=True)


@operator("SoftmaxActivation")
def softmax_activation(data: Value, mode: Literal["instance", "channel"] = "instance") -> Value:
    """The softmax over the last axis, or over the channels at each position."""
    check_rank(data.shape, 2 if mode == "channel" else 1)
    axes = (1 if mode == "channel" else data.ndim - 1,)
    (x,) = widen_floats(data)
    return p.cast(probabilities(x, axes), data.dtype)
