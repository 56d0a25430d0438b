"""ONNX's elementwise operators and reductions."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from hybrid.core.dtypes import BOOL, FLOAT16, FLOAT32, DType, is_float
from hybrid.onnx._importing.rules import rule
from hybrid.onnx._importing.tensors import F, Tensor, aligned, along, stretched


def round_half_even(x: Any) -> Any:
    is_tie = F.abs(x - F.trunc(x)) == 0.5
    return F.where(is_tie, F.round(x * 0.5) * 2, F.round(x))


def _softplus(x: Any) -> Any:
    return F.Activation(x, "softrelu")


_SAME_NAME = (
    "Abs Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Reciprocal Relu Sigmoid Sign Sin Sinh "
    "Softsign Sqrt Tan Tanh"
)
_UNARY: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(F, name.lower()) for name in _SAME_NAME.split()},
    **{
        f"A{name}": getattr(F, f"arc{name}")
        for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")
    },
    "HardSwish": lambda x: x * F.hard_sigmoid(x, 1 / 6, 0.5),
    "IsNaN": lambda x: F.cast(x != x, BOOL),
    "Mish": lambda x: x * F.tanh(_softplus(x)),
    "Neg": F.negative,
    "Not": F.logical_not,
    "Round": round_half_even,
    "Softplus": _softplus,
}
_BINARY = {"Add": F.add, "Sub": F.subtract, "Mul": F.multiply, "Div": F.divide}
_TESTS = {
    "And": F.logical_and,
    "Equal": F.equal,
    "Greater": F.greater,
    "GreaterOrEqual": F.greater_equal,
    "Less": F.lesser,
    "LessOrEqual": F.lesser_equal,
    "Or": F.logical_or,
    "Xor": F.logical_xor,
}


def _number(x: Tensor) -> float | None:
    """A float that is known. An integer may have more digits than a scalar operator keeps."""
    return None if x.known is None or x.rank or not is_float(x.dtype) else float(x.known)


def combine(function: Callable[[Any, Any], Any], a: Tensor, b: Tensor) -> Tensor:
    if (number := _number(b)) is not None:
        return a.like(function(a.array, number))
    if (number := _number(a)) is not None:
        return b.like(function(number, b.array))
    arrays, rank = aligned(a, b)
    return Tensor(function(*arrays), rank)


def _register_unary(name: str, function: Callable[[Any], Any]) -> None:
    @rule(name)
    def unary(x: Tensor) -> Tensor:
        return x.like(function(x.array))


def _register_binary(name: str, function: Callable[[Any, Any], Any], is_test: bool) -> None:
    @rule(name)
    def binary(a: Tensor, b: Tensor) -> Tensor:
        result = combine(function, a, b)
        return result.astype(BOOL) if is_test else result


def _register_fold(name: str, function: Callable[[Any, Any], Any]) -> None:
    @rule(name)
    def fold(first: Tensor, *others: Tensor) -> Tensor:
        total = functools.reduce(functools.partial(combine, function), others, first)
        return total.like(total.array / (len(others) + 1)) if name == "Mean" else total


for _name, _function in _UNARY.items():
    _register_unary(_name, _function)
for _name, _function in (_BINARY | _TESTS).items():
    _register_binary(_name, _function, _name in _TESTS)
for _name, _function in {"Max": F.maximum, "Min": F.minimum, "Sum": F.add, "Mean": F.add}.items():
    _register_fold(_name, _function)


@rule("Identity")
def identity(x: Any) -> Any:
    return x


@rule("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    if y.known is not None and not y.rank and is_float(x.dtype):
        return x.like(x.array ** float(y.known))
    common = x.dtype if is_float(x.dtype) or not is_float(y.dtype) else np.dtype("float64")
    return combine(F.power, x.astype(common), y.astype(common)).astype(x.dtype)


@rule("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: Literal[0, 1] = 0) -> Tensor:
    (x, y), rank = aligned(a, b)
    return Tensor(F.sign(x) * (F.abs(x) % F.abs(y)) if fmod else x % y, rank)


@rule("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    arrays, rank = stretched(condition, x, y)
    return Tensor(F.where(*arrays), rank)


@rule("Cast")
def cast(x: Tensor, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The last two attributes concern only 8-bit floats, which are refused."""
    return x.astype(to)


@rule("CastLike")
def cast_like(x: Tensor, model: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.astype(model.dtype)


@rule("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    high, low = x.array == math.inf, x.array == -math.inf
    return x.like(F.cast(high * detect_positive + low * detect_negative, BOOL))


@rule("Clip")
def clip(x: Tensor, min: float = -math.inf, max: float = math.inf) -> Tensor:
    return x.like(F.clip(x.array, min, max))


@rule("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return x.like(F.LeakyReLU(x.array, slope=alpha))


@rule("PRelu", weights=(1,))
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return x.like(F.LeakyReLU(x.array, slope.with_rank(x.rank), act_type="prelu"))


@rule("Elu")
def elu(x: Tensor, *, alpha: float = 1) -> Tensor:
    return x.like(F.LeakyReLU(x.array, act_type="elu", slope=alpha))


@rule("Selu")
def selu(x: Tensor, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Tensor:
    return x.like(elu(x, alpha=alpha).array * gamma)


@rule("Celu")
def celu(x: Tensor, *, alpha: float = 1) -> Tensor:
    return x.like(elu(x.like(x.array / alpha)).array * alpha)


@rule("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    a = x.array
    if approximate == "none":
        return x.like(F.LeakyReLU(a, act_type="gelu"))
    return x.like(0.5 * a * (1 + F.tanh(math.sqrt(2 / math.pi) * (a + 0.044715 * a**3))))


@rule("Swish")
def swish(x: Tensor, *, alpha: float = 1) -> Tensor:
    return x.like(x.array * F.sigmoid(x.array * alpha))


@rule("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return x.like(F.hard_sigmoid(x.array, alpha, beta))


@rule("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1) -> Tensor:
    return x.like(F.where(x.array > alpha, x.array, F.zeros_like(x.array)))


@rule("Shrink")
def shrink(x: Tensor, *, bias: float = 0, lambd: float = 0.5) -> Tensor:
    a = x.array
    return x.like(F.where(F.abs(a) > lambd, a - F.sign(a) * bias, F.zeros_like(a)))


def _register_softmax(name: str, function: Callable[..., Any]) -> None:
    @rule(name)
    def softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
        first = x.axis((-1 if opset >= 13 else 1) if axis is None else axis)
        if opset >= 13 or first == x.rank - 1:
            return x.like(function(x.array, axis=first))
        merged = F.reshape(x.array, (*[0] * first, -1))  # Older opsets take all the later axes.
        return x.like(F.reshape_like(function(merged, axis=-1), x.array))


_register_softmax("Softmax", F.softmax)
_register_softmax("LogSoftmax", F.log_softmax)


def _log_sum_exp(x: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    top = F.stop_gradient(F.max(x, axes, True))
    top = F.where(F.contrib.isfinite(top), top, F.zeros_like(top))
    return F.sum(F.log(F.sum(F.exp(x - top), axes, True)) + top, axes, keepdims)


_REDUCTIONS: dict[str, Callable[[Any, tuple[int, ...], bool], Any]] = {
    "L1": lambda x, axes, keep: F.sum(F.abs(x), axes, keep),
    "L2": lambda x, axes, keep: F.norm(x, axis=axes, keepdims=keep),
    "LogSum": lambda x, axes, keep: F.log(F.sum(x, axes, keep)),
    "LogSumExp": _log_sum_exp,
    "Max": F.max,
    "Mean": F.mean,
    "Min": F.min,
    "Prod": F.prod,
    "Sum": F.sum,
    "SumSquare": lambda x, axes, keep: F.sum(F.square(x), axes, keep),
}


def _register_reduction(name: str, function: Callable[[Any, tuple[int, ...], bool], Any]) -> None:
    @rule(f"Reduce{name}")
    def reduction(
        x: Tensor,
        axes: list[int] | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        if not x.rank or (noop_with_empty_axes and not axes):
            return x.like(function(F.expand_dims(x.array, 0), (0,), False))
        chosen = tuple(sorted(set(map(x.axis, axes or range(x.rank)))))
        rank = x.rank if keepdims else x.rank - len(chosen)
        wide = x.astype(FLOAT32) if x.dtype == FLOAT16 else x
        return Tensor(function(wide.array, chosen, bool(keepdims)), rank).astype(x.dtype)


for _name, _reduction in _REDUCTIONS.items():
    _register_reduction(_name, _reduction)


@rule("CumSum")
def cumsum(x: Tensor, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    axis = x.axis(axis)
    array = F.flip(x.array, axis) if reverse else x.array
    if exclusive:
        zeros = F.zeros_like(along(array, axis, slice(1)))
        array = F.concat(zeros, along(array, axis, slice(-1)), dim=axis)
    sums = F.cumsum(array, axis)
    return x.like(F.flip(sums, axis) if reverse else sums)


def _per_axis(x: Tensor, setting: Tensor, axis: int) -> Any:
    shape = [1] * max(x.rank, 1)
    if setting.size > 1:
        shape[x.axis(axis)] = -1
    return F.reshape(setting.array, shape)


@rule("QuantizeLinear")
def quantize(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, saturate: int = 1
) -> Tensor:
    dtype = np.dtype("uint8") if zero is None else zero.dtype
    steps = round_half_even(x.array / _per_axis(x, scale, axis))
    if zero is not None:
        steps = steps + _per_axis(x, zero.astype(x.dtype), axis)
    limits = np.iinfo(dtype)
    return x.like(F.cast(F.clip(steps, limits.min, limits.max), dtype))


@rule("DequantizeLinear")
def dequantize(x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1) -> Tensor:
    steps = x.astype(scale.dtype).array
    if zero is not None:
        steps = steps - _per_axis(x, zero.astype(scale.dtype), axis)
    return x.like(steps * _per_axis(x, scale, axis))
