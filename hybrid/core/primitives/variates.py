"""Draws that take a varying number of tries. `scalar.h` follows these step by step.

Each element has a stream of its own, whose seed is a whole float64. So its draw does not depend on
how many tries the others took. A parameter that is negative or NaN gives NaN.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hybrid.core.context import Array
from hybrid.core.dtypes import FLOAT64, INT64
from hybrid.core.primitives.elementwise import Formula, mix_bits
from hybrid.core.primitives.special import compute_lgamma

__all__ = ["gamma_variate", "poisson_variate"]

_SMALL_RATE = 10
_MOST_EVENTS = 100  # At a small rate. The chance of more is far below what a draw resolves.


def _open_uniform(xp: Any, seed: Array, step: int) -> Array:
    word = mix_bits(xp, seed.astype(INT64), xp.full(1, step, INT64)).astype(np.uint64)
    return ((word >> np.uint64(12)).astype(FLOAT64) + 0.5) * 2.0**-52


def _first_accepted(
    xp: Any, attempt: Callable[..., tuple[Array, Array]], seed: Array, parameter: Array
) -> Array:
    result, pending = xp.zeros(len(seed), FLOAT64), xp.arange(len(seed))
    tries = itertools.count()
    while len(pending):
        result[pending], accepted = attempt(xp, seed[pending], parameter[pending], next(tries))
        pending = pending[~accepted]
    return result


def _try_gamma(xp: Any, seed: Array, alpha: Array, n: int) -> tuple[Array, Array]:
    """Marsaglia and Tsang's method, for alpha >= 1."""
    radius, angle, height = (_open_uniform(xp, seed, 3 * n + i) for i in (1, 2, 3))
    x, d = xp.sqrt(-2 * xp.log(radius)) * xp.cos(2 * math.pi * angle), alpha - 1 / 3
    root = 1 + x / xp.sqrt(9 * d)
    v = root * root * root
    return d * v, xp.log(height) < x * x / 2 + d * (1 - v + xp.log(v))


def _gamma(xp: Any, seed: Array, alpha: Array) -> Array:
    small = alpha < 1
    draws = _first_accepted(xp, _try_gamma, seed, xp.where(small, alpha + 1, alpha))
    return xp.where(small, draws * xp.power(_open_uniform(xp, seed, 0), 1 / alpha), draws)


def _try_poisson(xp: Any, seed: Array, rate: Array, n: int) -> tuple[Array, Array]:
    """Hörmann's transformed rejection, for rates that are not small."""
    u, v = _open_uniform(xp, seed, 2 * n) - 0.5, _open_uniform(xp, seed, 2 * n + 1)
    b = 0.931 + 2.53 * xp.sqrt(rate)
    a, edge = -0.059 + 0.02483 * b, 0.5 - xp.absolute(u)
    k = xp.floor((2 * a / edge + b) * u + rate + 0.43)
    surely = (edge >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
    height = xp.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b))
    below = height <= k * xp.log(rate) - rate - compute_lgamma(xp, xp.maximum(k, 0) + 1)
    return k, surely | ((k >= 0) & below)


def _invert_poisson(xp: Any, seed: Array, rate: Array) -> Array:
    left, term = _open_uniform(xp, seed, 0), xp.exp(-rate)
    count = xp.zeros(len(seed), FLOAT64)
    for k in range(1, _MOST_EVENTS + 1):
        further = left > term
        if not further.any():
            break
        count, left, term = count + further, left - term, term * rate / k
    return count


def _poisson(xp: Any, seed: Array, rate: Array) -> Array:
    result, small = xp.zeros(len(seed), FLOAT64), rate < _SMALL_RATE
    result[small] = _invert_poisson(xp, seed[small], rate[small])
    result[~small] = _first_accepted(xp, _try_poisson, seed[~small], rate[~small])
    return result


def _variate(name: str, draw: Callable[[Any, Array, Array], Array]) -> Formula:
    def compute(xp: Any, seed: Array, parameter: Array) -> Array:
        shape = np.broadcast_shapes(seed.shape, parameter.shape)
        seed, parameter = (xp.broadcast_to(x, shape).reshape(-1) for x in (seed, parameter))
        result = xp.where(parameter >= 0, parameter, math.nan)
        ordinary = (parameter > 0) & (parameter < math.inf)
        result[ordinary] = draw(xp, seed[ordinary], parameter[ordinary])
        return result.reshape(shape)

    return Formula(name, name + "({0}, {1})", compute, cheap=False)


gamma_variate = _variate("gamma_variate", _gamma)
poisson_variate = _variate("poisson_variate", _poisson)
