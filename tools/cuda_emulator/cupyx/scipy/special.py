"""Special functions."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from cupy._ndarray import compute, ndarray, operand

__all__ = ["erf", "erfc", "gamma", "gammaln"]


def erf(x: Any, /) -> ndarray:
    return compute(_apply, math.erf, np.asarray(operand(x)))


def erfc(x: Any, /) -> ndarray:
    return compute(_apply, math.erfc, np.asarray(operand(x)))


def gamma(x: Any, /) -> ndarray:
    return compute(_apply, _from_c("tgamma"), np.asarray(operand(x)))


def gammaln(x: Any, /) -> ndarray:
    lgamma = _from_c("lgamma")
    return compute(_apply, lambda v: v if v == -math.inf else lgamma(v), np.asarray(operand(x)))


def _from_c(name: str) -> Callable[[float], float]:
    """Python's own raise at the poles."""
    function = ctypes.CDLL("libm.so.6")[name]
    function.argtypes, function.restype = (ctypes.c_double,), ctypes.c_double
    return function


def _apply(function: Callable[[float], float], x: Any) -> Any:
    if x.dtype.kind == "c":
        raise TypeError(f"{function.__name__} is not defined for {x.dtype}")
    # CuPy computes float16, and whatever fits in it, in float64.
    single = np.can_cast(x.dtype, np.float32) and not np.can_cast(x.dtype, np.float16)
    return np.vectorize(function, otypes=[np.float32 if single else np.float64])(x)
