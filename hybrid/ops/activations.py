"""Activation functions and dropout."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from hybrid.core import primitives as p
from hybrid.core import random
from hybrid.core.dtypes import FLOAT32
from hybrid.core.errors import OperandError
from hybrid.core.state import state
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import axes_of, check_numeric
from hybrid.ops.precision import in_floats, widen_floats
from hybrid.ops.registry import operator
from hybrid.ops.unary import softsign

# They make zero mean and unit variance a fixed point (Klambauer et al., 2017).
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "relu": p.relu,
    "sigmoid": in_floats(p.sigmoid),
    "softrelu": in_floats(p.softplus),
    "softsign": in_floats(softsign),
    "tanh": in_floats(p.tanh),
}


@operator("Activation")
def activation(
    data: Value, act_type: Literal["relu", "sigmoid", "softrelu", "softsign", "tanh"]
) -> Value:
    """The named function of each element. "softrelu" is log(1 + exp(x))."""
    check_numeric(data.dtype)
    return _ACTIVATIONS[act_type](data)


def _leak(x: Value, slope: Value | float) -> Value:
    return p.where(x > 0, x, x * slope)


def _elu(x: Value, alpha: float) -> Value:
    # An overflow in the branch not taken would still put NaN in the gradient.
    return p.where(x > 0, x, p.expm1(p.minimum(x, 0)) * alpha)


def _learned_slopes(gamma: Value, shape: Shape) -> Value:
    """A vector has a slope per channel, or one for all. More axes broadcast against the data."""
    is_vector = gamma.ndim == 1 and len(shape) > 1
    slopes = p.reshape(gamma, (1, gamma.size) + (1,) * (len(shape) - 2)) if is_vector else gamma
    pairs = zip(slopes.shape, shape, strict=True)
    if slopes.ndim != len(shape) or any(n not in (1, size) for n, size in pairs):
        raise OperandError(
            f"gamma must have one slope, one per channel, or broadcast to {shape}, "
            f"but it has shape {gamma.shape}"
        )
    return slopes


def _random_slopes(x: Value, low: float, high: float) -> Value | float:
    if not state.training:
        return (low + high) / 2
    return random.uniform(x.shape, x.dtype, x.ctx) * (high - low) + low


def _slope_shape(data: Shape, act_type: str, **_: Any) -> dict[str, Shape]:
    return {"gamma": data[1:2] or data} if act_type == "prelu" else {}


@operator(
    "LeakyReLU",
    weights=_slope_shape,
    flexible=["gamma"],
    uses=lambda act_type, **_: ["gamma"] if act_type == "prelu" else [],
)
def leaky_relu(
    data: Value,
    gamma: Value | None = None,
    act_type: Literal["leaky", "prelu", "rrelu", "elu", "selu", "gelu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Value:
    """Rectifiers that let something through below zero.

    "leaky" and "elu" take `slope`, and "prelu" takes `gamma`. "rrelu" draws slopes between the
    bounds in training, and takes their middle in prediction.
    """
    x, *learned = widen_floats(data, *([] if gamma is None else [gamma]))
    match act_type:
        case "leaky":
            y = _leak(x, slope)
        case "prelu":
            y = _leak(x, _learned_slopes(learned[0], x.shape))
        case "rrelu":
            y = _leak(x, _random_slopes(x, lower_bound, upper_bound))
        case "elu":
            y = _elu(x, slope)
        case "selu":
            y = _elu(x, _SELU_ALPHA) * _SELU_SCALE
        case "gelu":
            y = x * 0.5 * (1 + p.erf(x * math.sqrt(0.5)))
    return p.cast(y, data.dtype)


def _drop(data: Value, rate: float, shared_axes: Sequence[int], active: bool) -> Value:
    if not 0 <= rate <= 1:
        raise OperandError(f"p must be between 0 and 1, got {rate}")
    shared = axes_of(shared_axes, data.ndim)
    if not active or rate == 0:
        return data
    (x,) = widen_floats(data)
    shape = tuple(1 if axis in shared else n for axis, n in enumerate(x.shape))
    kept = random.uniform(shape, FLOAT32, x.ctx) >= rate
    return p.cast(p.where(kept, x * (1 / (1 - rate) if rate < 1 else 0), 0), data.dtype)


@operator("Dropout", hints=["cudnn_off"])
def dropout(
    data: Value,
    p: float = 0.5,
    mode: Literal["training", "always"] = "training",
    axes: tuple[int, ...] = (),
    cudnn_off: bool = False,
) -> Value:
    """Zeroes elements with probability `p` and scales up the rest. `axes` share one draw."""
    return _drop(data, p, axes, active=state.training or mode == "always")
