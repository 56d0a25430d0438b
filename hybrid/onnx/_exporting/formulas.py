"""The elementwise primitives in ONNX."""

import math
from collections.abc import Callable

from hybrid.core.dtypes import FLOAT32, FLOAT64, INT64, is_float
from hybrid.onnx._exporting.draft import Draft, Tensor

_SAME_NAME = (
    "abs acos acosh add asin asinh atan atanh ceil cos cosh equal erf exp floor less log mul neg "
    "sigmoid sin sinh sqrt sub tan tanh where"
)
_RENAMED = {
    "both": "And",
    "copy": "Identity",
    "either": "Or",
    "less_equal": "LessOrEqual",
    "maximum": "Max",
    "minimum": "Min",
    "power": "Pow",
}
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)
_STIRLING_SHIFT = 10


def _single(operator: str) -> Callable[..., Tensor]:
    return lambda d, *inputs: d.add(operator, *inputs)


def _unless_by_zero(d: Draft, operator: str, a: Tensor, b: Tensor) -> Tensor:
    """Runtimes fail on an integer divisor of zero, where ours gives zero."""
    if b.array is not None and b.array.all():
        return d.add(operator, a, b)
    is_zero = d.add("Equal", b, 0)
    return d.add("Where", is_zero, 0, d.add(operator, a, d.add("Where", is_zero, 1, b)))


def _divide(d: Draft, a: Tensor, b: Tensor) -> Tensor:
    return d.add("Div", a, b) if is_float(a.dtype) else _unless_by_zero(d, "Div", a, b)


def _modulo(d: Draft, a: Tensor, b: Tensor) -> Tensor:
    if not is_float(a.dtype):
        return _unless_by_zero(d, "Mod", a, b)
    rest = d.add("Mod", a, b, fmod=1)  # It has the sign of `a`, and ours that of `b`.
    is_opposed = d.add("Less", d.add("Mul", rest, d.add("Sign", b)), 0)
    signed = d.add("Where", is_opposed, d.add("Add", rest, b), rest)
    return d.add("Where", d.add("Equal", b, 0), 0, signed)


def _hypot(d: Draft, a: Tensor, b: Tensor) -> Tensor:
    squares = (d.add("Mul", x, x) for x in (d.cast(a, FLOAT64), d.cast(b, FLOAT64)))
    return d.cast(d.add("Sqrt", d.add("Add", *squares)), a.dtype)


def _atan2(d: Draft, y: Tensor, x: Tensor) -> Tensor:
    """Dividing by a zero shows its sign."""
    y_is_negative, x_is_negative = (d.add("Less", d.add("Div", 1, v), 0) for v in (y, x))
    angle = d.add("Where", d.add("Equal", y, 0), y, d.add("Atan", d.add("Div", y, x)))
    turned = (d.add(way, angle, math.pi) for way in ("Sub", "Add"))
    return d.add("Where", x_is_negative, d.add("Where", y_is_negative, *turned), angle)


def _sign(d: Draft, x: Tensor) -> Tensor:
    """ONNX's own keeps NaN."""
    return d.add("Sub", *(d.cast(d.add(test, x, 0), x.dtype) for test in ("Greater", "Less")))


def _log1p(d: Draft, x: Tensor) -> Tensor:
    """What rounding adds to 1 + x is taken off again, to first order."""
    rounded = d.add("Add", x, 1)
    error = d.add("Div", d.add("Sub", d.add("Sub", rounded, 1), x), rounded)
    is_small = d.add("Less", d.add("Abs", x), 0.5)
    return d.add("Sub", d.add("Log", rounded), d.add("Where", is_small, error, 0))


def _expm1(d: Draft, x: Tensor) -> Tensor:
    half = d.add("Tanh", d.add("Mul", x, 0.5))
    near_zero = d.add("Div", d.add("Mul", half, 2), d.add("Sub", 1, half))
    is_small = d.add("Less", d.add("Abs", x), 0.5)
    return d.add("Where", is_small, near_zero, d.add("Sub", d.add("Exp", x), 1))


def _softplus(d: Draft, x: Tensor) -> Tensor:
    if x.dtype == FLOAT32:
        return d.add("Softplus", x)
    return d.add("Add", d.add("Relu", x), _log1p(d, d.add("Exp", d.add("Neg", d.add("Abs", x)))))


def _lgamma(d: Draft, given: Tensor) -> Tensor:
    """Stirling's series, far enough out to be exact. Negative numbers are reflected."""
    x = d.cast(given, FLOAT64)
    is_reflected = d.add("Less", x, 0)
    near = d.add("Where", is_reflected, d.add("Sub", 1, x), x)
    far = d.add("Add", near, _STIRLING_SHIFT)
    terms = [d.add("Mul", d.add("Sub", far, 0.5), d.add("Log", far)), d.add("Neg", far)]
    terms += [d.add("Mul", d.add("Pow", far, -1 - 2 * i), c) for i, c in enumerate(_STIRLING)]
    terms += [d.add("Neg", d.add("Log", d.add("Add", near, i))) for i in range(_STIRLING_SHIFT)]
    direct = d.add("Sum", *terms, math.log(2 * math.pi) / 2)
    sine = d.add("Sin", d.add("Mul", d.add("Sub", x, d.add("Floor", x)), math.pi))
    reflected = d.add("Sub", d.add("Log", d.add("Div", math.pi, sine)), direct)
    return d.cast(d.add("Where", is_reflected, reflected, direct), given.dtype)


def _tgamma(d: Draft, given: Tensor) -> Tensor:
    x = d.cast(given, FLOAT64)
    size, whole = d.add("Exp", _lgamma(d, x)), d.add("Floor", x)
    is_negative = d.add("Less", d.add("Mod", whole, 2, fmod=1), 0)
    signed = d.add("Where", is_negative, d.add("Neg", size), size)
    is_pole = d.add("And", d.add("Less", x, 0), d.add("Equal", x, whole))
    return d.cast(d.add("Where", is_pole, math.nan, signed), given.dtype)


def _random_bits(d: Draft, key: Tensor, counter: Tensor) -> Tensor:
    """The runtime's own generator takes the place of ours."""
    draws = d.add("RandomUniformLike", d.cast(counter, FLOAT64))
    return d.cast(d.add("Mul", d.add("Sub", draws, 0.5), 2.0**64), INT64)


def _top_bits(d: Draft, word: Tensor, count: Tensor) -> Tensor:
    share = d.add("Add", d.add("Div", d.cast(word, FLOAT64), 2.0**64), 0.5)
    return d.cast(d.add("Mul", share, d.add("Pow", 2, d.cast(count, FLOAT64))), INT64)


FORMULAS: dict[str, Callable[..., Tensor]] = {
    **{name: _single(name.title()) for name in _SAME_NAME.split()},
    **{name: _single(operator) for name, operator in _RENAMED.items()},
    "atan2": _atan2,
    "cbrt": lambda d, x: d.add("Mul", d.add("Sign", x), d.add("Pow", d.add("Abs", x), 1 / 3)),
    "div": _divide,
    "erfc": lambda d, x: d.add("Sub", 1, d.add("Erf", x)),
    "expm1": _expm1,
    "hypot": _hypot,
    "lgamma": _lgamma,
    "log10": lambda d, x: d.add("Div", d.add("Log", x), math.log(10)),
    "log1p": _log1p,
    "log2": lambda d, x: d.add("Div", d.add("Log", x), math.log(2)),
    "mod": _modulo,
    "not_equal": lambda d, a, b: d.add("Not", d.add("Equal", a, b)),
    "random_bits": _random_bits,
    "relu": lambda d, x: d.add("Relu", x) if is_float(x.dtype) else d.add("Max", x, 0),
    "sign": _sign,
    "softplus": _softplus,
    "tgamma": _tgamma,
    "top_bits": _top_bits,
    "trunc": lambda d, x: d.add("Where", d.add("Less", x, 0), d.add("Ceil", x), d.add("Floor", x)),
}
