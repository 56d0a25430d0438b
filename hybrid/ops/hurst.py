"""The Hurst exponent, by rescaled range."""

import math

import numpy as np

from hybrid.core import primitives as p
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.checks import axis_of
from hybrid.ops.precision import widen_floats
from hybrid.ops.registry import operator
from hybrid.ops.reshaping import drop_axes

_WITHOUT_MEMORY = 0.5


def _highest(x: Value, axis: int) -> Value:
    """The maximum. Ties share its gradient, where `max` would give each of them all of it."""
    top = p.detach(p.reduce("max", x, [axis]))
    is_top = p.equal(x, top)
    excess = p.reduce("sum", p.where(is_top, x - top, 0), [axis])
    return top + excess / p.reduce("sum", p.cast(is_top, x.dtype), [axis])


@operator("hurst_exponent")
def hurst_exponent(data: Value, axis: int = -1, keepdims: bool = False) -> Value:
    """log(R / S) / log(n / 2) for each series of n steps along `axis`.

    R is the range of the cumulative deviations from the mean, and S the standard deviation.
    A constant series gives 0.5, and gets no gradient.
    """
    axis = axis_of(axis, data.ndim)
    steps = data.shape[axis]
    if steps < 3:
        raise OperandError(f"needs 3 steps or more, but axis {axis} of {data.shape} has {steps}")
    (x,) = widen_floats(data)
    # The result depends on neither offset nor scale. Without them a constant is exactly zero,
    # which its rounded mean would not make it, and no square overflows or vanishes.
    x = x - p.detach(p.slice_along(x, axis, range(1)))
    scale = p.detach(p.reduce("max", p.absolute(x), [axis]))
    is_constant = scale < float(np.finfo(x.dtype).tiny)
    x = x / p.where(is_constant, 1, scale)
    deviations = x - p.mean(x, (axis,))
    walk = p.cumsum(deviations, axis)
    spread = p.where(is_constant, 1, _highest(walk, axis) + _highest(-walk, axis))
    variance = p.where(is_constant, 1, p.mean(deviations * deviations, (axis,)))
    exponent = p.log(spread / p.sqrt(variance)) / math.log(steps / 2)
    exponent = p.cast(p.where(is_constant, _WITHOUT_MEMORY, exponent), data.dtype)
    return exponent if keepdims else drop_axes(exponent, (axis,))
