"""The gamma function and its relatives, and the inverse of the error function."""

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hybrid.core.context import Array
from hybrid.core.dtypes import FLOAT64
from hybrid.core.primitives import elementwise as e
from hybrid.core.primitives.error_function import compute_erfc
from hybrid.core.primitives.gradient import custom_gradient
from hybrid.core.value import Value

__all__ = ["digamma", "erfc", "erfinv", "lgamma", "tgamma"]

_ERF_SLOPE = 2 / math.sqrt(math.pi)  # At zero.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730)  # B2, B4, ...
_DIGAMMA_SHIFT = 10  # From here on, the series in those is exact in float64.


# Python raises at poles and on overflow, where C gives these.
def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def _tgamma(x: float) -> float:
    try:
        return math.gamma(x)
    except (ValueError, OverflowError):
        return math.nan if x <= -1 else math.copysign(math.inf, x)


def _on_arrays(on_host: Callable[[float], float], in_cupy: str) -> Callable[[Any, Array], Array]:
    def function(xp: Any, x: Array) -> Array:
        if xp is np:
            return np.vectorize(on_host, otypes=[FLOAT64])(x).astype(x.dtype)
        return getattr(importlib.import_module("cupyx.scipy.special"), in_cupy)(x).astype(x.dtype)

    return function


def compute_lgamma(xp: Any, x: Array) -> Array:
    # At minus infinity, CuPy's has the opposite sign to C's.
    return _on_arrays(_lgamma, "gammaln")(xp, xp.where(x == -math.inf, -x, x))


lgamma = e.Formula(
    "lgamma", "lgamma{f}({0})", compute_lgamma, [lambda g, out, x: g * digamma(x)], cheap=False
)
tgamma = e.Formula(
    "tgamma",
    "tgamma{f}({0})",
    _on_arrays(_tgamma, "gamma"),
    [lambda g, out, x: g * out * digamma(x)],
    cheap=False,
)
erfc = e.Formula(
    "erfc",
    "erfc{f}({0})",
    compute_erfc,
    [lambda g, out, x: g * -_ERF_SLOPE * e.exp(-x * x)],
    cheap=False,
)


def digamma(given: Value) -> Value:
    """The derivative of `lgamma`. It is a formula, so that its own derivatives follow."""
    x = e.cast(given, FLOAT64)
    reflected = x < 0
    y = e.where(reflected, 1 - x, x)
    far = y + _DIGAMMA_SHIFT
    inverse_square = 1 / (far * far)
    series: Value | float = 0
    for n, number in reversed(list(enumerate(_BERNOULLI, 1))):
        series = inverse_square * (series + number / (2 * n))
    result = e.log(far) - 0.5 / far - series
    for step in range(_DIGAMMA_SHIFT):
        result = result - 1 / (y + step)
    turn = e.where(reflected, x - e.floor(x), 0.5)
    return e.cast(result - e.where(reflected, math.pi / e.tan(math.pi * turn), 0), given.dtype)


def erfinv(given: Value) -> Value:
    """Winitzki's estimate, which has two digits, refined by Halley's method."""
    y = e.absolute(e.cast(given, FLOAT64))
    log_gap, a = e.log1p(-y * y), 0.147
    middle = 2 / (math.pi * a) + log_gap / 2
    x = e.sqrt(e.relu(e.sqrt(middle * middle - log_gap / a) - middle))
    for _ in range(3 if given.dtype == FLOAT64 else 2):
        excess = e.where(y < 0.5, e.erf(x) - y, (1 - y) - erfc(x))
        x = x - excess / (_ERF_SLOPE * e.exp(-x * x) + x * excess)
    x = e.cast(e.where(e.equal(y, 1), math.inf, x), given.dtype)
    return custom_gradient(e.where(given < 0, -x, x), _erfinv_gradient, given)


def _erfinv_gradient(g: Value, y: Value) -> tuple[Value]:
    x = erfinv(y)
    return (g * e.exp(x * x) / _ERF_SLOPE,)
