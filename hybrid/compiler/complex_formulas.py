"""Functions of complex numbers, written over their real and imaginary parts."""

from collections.abc import Callable
from typing import TypeAlias

from hybrid.core import primitives as p
from hybrid.core.dispatch import Primitive
from hybrid.core.dtypes import FLOAT64
from hybrid.core.value import Value

Parts: TypeAlias = tuple[Value, Value]


def _modulus(z: Parts) -> Value:
    if z[0].dtype == FLOAT64:
        return p.hypot(*z)
    x, y = (p.cast(part, FLOAT64) for part in z)  # Unlike hypot, this is vector code.
    return p.cast(p.sqrt(x * x + y * y), z[0].dtype)


def _equal(z: Parts, w: Parts) -> Value:
    return p.equal(z[0], w[0]) & p.equal(z[1], w[1])


def _multiply(z: Parts, w: Parts) -> Parts:
    (a, b), (c, d) = z, w
    return a * c - b * d, a * d + b * c


def _divide(z: Parts, w: Parts) -> Parts:
    """Smith's method, which squares nothing and so does not overflow before the result does."""
    is_steep = p.absolute(w[0]) < p.absolute(w[1])
    (a, b), (c, d) = ((p.where(is_steep, y, x), p.where(is_steep, x, y)) for x, y in (z, w))
    ratio = d / c
    scale = 1 / (c + d * ratio)
    return (a + b * ratio) * scale, p.where(is_steep, a * ratio - b, b - a * ratio) * scale


def _exp(z: Parts) -> Parts:
    size = p.exp(z[0])
    return size * p.cos(z[1]), p.where(p.equal(z[1], 0), z[1], size * p.sin(z[1]))


def _log(z: Parts) -> Parts:
    return p.log(_modulus(z)), p.atan2(z[1], z[0])


def _sqrt(z: Parts) -> Parts:
    x, y = z
    larger = p.sqrt(p.absolute(x) / 2 + _modulus(z) / 2)
    smaller = p.where(p.equal(larger, 0), y, y / (2 * larger))
    is_below = (y < 0) | (1 / y < 0)  # The sign of a zero chooses the side of the cut.
    signed = p.where(is_below, -larger, larger)
    return p.where(x < 0, p.absolute(smaller), larger), p.where(x < 0, signed, smaller)


def _power(z: Parts, w: Parts) -> Parts:
    x, y = _exp(_multiply(w, _log(z)))
    is_one = p.equal(w[0], 0) & p.equal(w[1], 0)
    is_zero = p.equal(z[0], 0) & p.equal(z[1], 0) & (w[0] > 0)
    return p.where(is_one, 1, p.where(is_zero, 0, x)), p.where(is_one | is_zero, 0, y)


def _tanh(z: Parts) -> Parts:
    """In a form that stays finite where sinh and cosh do not."""
    slope, sech, sine, cosine = p.tanh(z[0]), 1 / p.cosh(z[0]), p.sin(z[1]), p.cos(z[1])
    scale = cosine * cosine + slope * slope * sine * sine
    return slope / scale, sine * cosine * sech * sech / scale


# Each takes the parts of every operand. Linear primitives need no entry.
FORMULAS: dict[Primitive, Callable[..., Parts | Value]] = {
    p.Part(imaginary=False): lambda z: z[0],
    p.Part(imaginary=True): lambda z: z[1],
    p.Modulus(): _modulus,
    p.equal: _equal,
    p.not_equal: lambda z, w: p.not_equal(z[0], w[0]) | p.not_equal(z[1], w[1]),
    p.mul: _multiply,
    p.div: _divide,
    p.power: _power,
    p.exp: _exp,
    p.log: _log,
    p.sqrt: _sqrt,
    p.sin: lambda z: (p.sin(z[0]) * p.cosh(z[1]), p.cos(z[0]) * p.sinh(z[1])),
    p.cos: lambda z: (p.cos(z[0]) * p.cosh(z[1]), -p.sin(z[0]) * p.sinh(z[1])),
    p.tan: lambda z: _tanh(z[::-1])[::-1],
    p.sinh: lambda z: (p.sinh(z[0]) * p.cos(z[1]), p.cosh(z[0]) * p.sin(z[1])),
    p.cosh: lambda z: (p.cosh(z[0]) * p.cos(z[1]), p.sinh(z[0]) * p.sin(z[1])),
    p.tanh: _tanh,
}
