"""erf and erfc on arrays, which NumPy lacks: a Taylor series about the nearest point of a table."""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hybrid.core.context import Array
from hybrid.core.dtypes import FLOAT32, FLOAT64, DType

_POINTS_PER_UNIT = 256  # A power of two, so that the distance to a point is exact.
_ERF_FLAT_FROM = 6  # In float64, as is the next.
_ERFC_FLAT_FROM = 28


@functools.cache
def _coefficients(function: Callable[[float], float], end: int, terms: int, dtype: DType) -> Array:
    """Row n holds the n-th derivative over n!, at each point from 0 to `end`."""
    x = np.arange(end * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    slope = 2 / math.sqrt(math.pi) * np.exp(-x * x)
    rows = [np.array(list(map(function, x))), slope if function is math.erf else -slope]
    for n in range(2, terms):  # Both functions satisfy y'' = -2 x y'.
        rows.append(-2 * (x * rows[-1] + (n - 2) / (n - 1) * rows[-2]) / n)
    return np.array(rows, dtype)


def _of_magnitude(function: Callable[[float], float], x: Array, end: int, terms: int) -> Array:
    dtype = FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    size = np.minimum(np.abs(x, dtype=dtype), end)
    nearest = np.rint(np.fmin(size, end) * _POINTS_PER_UNIT)  # NaN goes on in `distance`.
    distance, places = size - nearest / _POINTS_PER_UNIT, nearest.astype(np.intp)
    *lower, highest = _coefficients(function, end, terms, dtype)
    total = highest.take(places)
    for row in reversed(lower):
        total *= distance
        total += row.take(places)
    return total


def compute_erf(xp: Any, x: Array) -> Array:
    if xp is not np:
        return importlib.import_module("cupyx.scipy.special").erf(x).astype(x.dtype)
    size = _of_magnitude(math.erf, x, _ERF_FLAT_FROM, 7 if x.dtype == FLOAT64 else 4)
    return np.asarray(np.copysign(size, x), x.dtype)


def compute_erfc(xp: Any, x: Array) -> Array:
    if xp is not np:
        return importlib.import_module("cupyx.scipy.special").erfc(x).astype(x.dtype)
    tail = _of_magnitude(math.erfc, x.astype(FLOAT64), _ERFC_FLAT_FROM, 11)
    return np.where(x < 0, 2 - tail, tail).astype(x.dtype)
