"""Functions of one array, element by element."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hybrid.core import primitives as p
from hybrid.core.dtypes import DType, is_float
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.checks import check_numeric
from hybrid.ops.complex_numbers import real_result
from hybrid.ops.precision import in_floats
from hybrid.ops.registry import Call, frontend, operator

Formula = Callable[[Value], Value]

# MXNet works these out in float32, for float64 arrays too.
_DEGREES_PER_RADIAN = float(180 / np.float32(math.pi))
_RADIANS_PER_DEGREE = float(np.float32(math.pi) / 180)


def softsign(x: Value) -> Value:
    return x / (1 + p.absolute(x))


def round_half_away(x: Value) -> Value:
    """Ties go away from zero. Adding a half first would round 0.49999997 up."""
    whole = p.trunc(x)
    return p.where(p.absolute(x - whole) >= 0.5, whole + p.sign(x), whole)


def _rint(x: Value) -> Value:
    """Ties go down, as in MXNet and unlike C."""
    below = p.floor(x)
    return p.where(x - below <= 0.5, below, p.ceil(x))


def _unless_integer(rounding: Formula) -> Formula:
    return lambda x: x if x.dtype.kind in "biu" else in_floats(rounding)(x)


_EXACT: dict[str, Formula] = {
    "abs": p.magnitude,
    "negative": p.neg,
    "relu": p.relu,
    "sign": p.sign,
    "square": lambda x: x * x,
    "ceil": _unless_integer(p.ceil),
    "fix": _unless_integer(p.trunc),
    "floor": _unless_integer(p.floor),
    "rint": _unless_integer(_rint),
    "round": _unless_integer(round_half_away),
    "trunc": _unless_integer(p.trunc),
}
_REAL: dict[str, Formula] = {
    "arccos": p.acos,
    "arccosh": p.acosh,
    "arcsin": p.asin,
    "arcsinh": p.asinh,
    "arctan": p.atan,
    "arctanh": p.atanh,
    "cbrt": p.cbrt,
    "cos": p.cos,
    "cosh": p.cosh,
    "degrees": lambda x: x * _DEGREES_PER_RADIAN,
    "erf": p.erf,
    "erfinv": p.erfinv,
    "exp": p.exp,
    "expm1": p.expm1,
    "gamma": p.tgamma,
    "gammaln": p.lgamma,
    "log": p.log,
    "log10": p.log10,
    "log1p": p.log1p,
    "log2": p.log2,
    "radians": lambda x: x * _RADIANS_PER_DEGREE,
    "rcbrt": lambda x: 1 / p.cbrt(x),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / p.sqrt(x),
    "sigmoid": p.sigmoid,
    "sin": p.sin,
    "sinh": p.sinh,
    "softsign": softsign,
    "sqrt": p.sqrt,
    "tan": p.tan,
    "tanh": p.tanh,
}
_WITHOUT_METHOD = ("erf", "erfinv", "gamma", "gammaln", "negative", "softsign")


def _register(name: str, formula: Formula) -> None:
    def function(data: Value) -> Value:
        check_numeric(data.dtype)
        return formula(data)

    function.__doc__ = f"`{name}` of each element."
    methods = () if name in _WITHOUT_METHOD else (name,)
    operator(name, methods=methods, types=real_result if name == "abs" else None)(function)


for _name, _formula in _EXACT.items():
    _register(_name, _formula)
for _name, _formula in _REAL.items():
    _register(_name, in_floats(_formula))


@operator("logical_not")
def logical_not(data: Value) -> Value:
    """1 where `data` is zero, else 0."""
    return p.cast(p.equal(data, 0), data.dtype)


@operator("_copy", "identity", "_copyto")
def identity(data: Value) -> Value:
    """A copy of `data`."""
    return p.copy(data)


@operator("BlockGrad", "stop_gradient")
def block_grad(data: Value) -> Value:
    """`data`, with a gradient of zero."""
    return p.stop_gradient(data)


@operator("Cast", "cast")
def cast(data: Value, dtype: DType) -> Value:
    """`data` as `dtype`. Floats are truncated to integers."""
    return p.cast(data, dtype)


@operator("amp_cast")
def amp_cast(data: Value, dtype: DType) -> Value:
    """`data` as `dtype` if it holds floats, and otherwise as it is."""
    return p.cast(data, dtype) if is_float(data.dtype) else data


@operator("amp_multicast", outputs=lambda num_outputs, **_: num_outputs)
def amp_multicast(*data: Value, num_outputs: int, cast_narrow: bool = False) -> list[Value]:
    """The inputs, with those that hold floats in the widest of their types, or the narrowest."""
    if num_outputs != len(data):
        raise OperandError(f"num_outputs is {num_outputs}, but there are {len(data)} inputs")
    floats = sorted((x.dtype for x in data if is_float(x.dtype)), key=lambda dtype: dtype.itemsize)
    return [amp_cast(x, floats[0 if cast_narrow else -1]) if floats else x for x in data]


@operator("cast_storage")
def cast_storage(data: Value, stype: str) -> Value:
    """`data` itself, since all storage is dense."""
    if stype != "default":
        raise OperandError(f"sparse storage ({stype!r}) is not supported; use dense arrays")
    return data


@operator("clip", methods=["clip"])
def clip(data: Value, a_min: float, a_max: float) -> Value:
    """`data`, held within [a_min, a_max]."""
    check_numeric(data.dtype)
    if data.dtype.kind in "iu":  # A bound that the type cannot hold would wrap around.
        limits = np.iinfo(data.dtype)
        a_min, a_max = (min(max(bound, limits.min), limits.max) for bound in (a_min, a_max))
    return p.minimum(p.maximum(data, a_min), a_max)


@operator("hard_sigmoid")
def hard_sigmoid(data: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    """alpha * data + beta, held within [0, 1]."""

    def formula(x: Value) -> Value:
        line = x * alpha + beta
        return p.where(line >= 1, 1, p.relu(line))

    return in_floats(formula)(data)


@operator("smooth_l1")
def smooth_l1(data: Value, scalar: float = 1.0) -> Value:
    """A parabola within 1 / scalar² of zero, and the absolute value, joined smoothly, beyond."""
    curvature = scalar * scalar
    knee = 1 / curvature if curvature else math.inf

    def formula(x: Value) -> Value:
        size = p.absolute(x)
        return p.where(size > knee, size - knee / 2, x * x * (curvature / 2))

    return in_floats(formula)(data)


@operator("_contrib_div_sqrt_dim")
def div_sqrt_dim(data: Value) -> Value:
    """`data` over the square root of the size of its last axis."""
    return in_floats(lambda x: x / math.sqrt(data.shape[-1]))(data)


@operator("_contrib_quadratic")
def quadratic(data: Value, a: float = 0, b: float = 0, c: float = 0) -> Value:
    """a * data² + b * data + c."""
    return in_floats(lambda x: (x * a + b) * x + c)(data)


def _with_slope(result: Value, data: Value, slope: float) -> Value:
    return p.custom_gradient(result, lambda g, _: (g * slope,), data)


@operator("_contrib_round_ste")
def round_straight_through(data: Value) -> Value:
    """`round`, with the gradient of the identity."""
    return _with_slope(_EXACT["round"](data), data, 1)


@operator("_contrib_sign_ste")
def sign_straight_through(data: Value) -> Value:
    """`sign`, with the gradient of the identity."""
    check_numeric(data.dtype)
    return _with_slope(p.sign(data), data, 1)


@operator("_contrib_gradientmultiplier", hints=["is_int"])
def gradient_multiplier(data: Value, scalar: float = 1) -> Value:
    """`data`, with its gradient multiplied by `scalar`."""
    return _with_slope(data, data, scalar)


@frontend("contrib.isnan")
def isnan(call: Call, data: Any) -> Any:
    """1 where `data` is NaN, else 0."""
    return call("_not_equal", data, data)


@frontend("contrib.isfinite")
def isfinite(call: Call, data: Any) -> Any:
    """1 where `data` is neither infinite nor NaN, else 0."""
    return call("logical_not", call("elemwise_sub", data, data))


@frontend("contrib.isinf")
def isinf(call: Call, data: Any) -> Any:
    """1 where `data` is infinite, else 0."""
    return call("_equal", isnan(call, data), isfinite(call, data))  # Neither: both cannot hold.
