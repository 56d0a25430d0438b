"""The formulas of the optimizers, which the update operators share.

Each maps (gradient, weight, *state, **numbers) to (weight, *state). They differ in whether weight
decay joins the gradient before clipping or after it; each does as MXNet's does.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from hybrid.core import primitives as p
from hybrid.core.dtypes import is_complex, math_dtype
from hybrid.core.errors import OperandError
from hybrid.core.value import Value

Number: TypeAlias = Value | float  # An optimizer gives values, so that one kernel serves any rate.
Limit: TypeAlias = Number | None
Results: TypeAlias = tuple[Value, ...]
Formula: TypeAlias = Callable[..., Results]


def run_widened(formula: Formula, arrays: Sequence[Value], **numbers: Limit) -> Results:
    """`formula` in float32 or better, with each result in the type of what it replaces."""
    dtype = math_dtype(arrays[1].dtype)
    if is_complex(dtype):
        raise OperandError("a complex weight needs a Trainer, or update_multi_precision()")
    results = formula(*(p.cast(array, dtype) for array in arrays), **numbers)
    return tuple(p.cast(new, old.dtype) for new, old in zip(results, arrays[1:], strict=True))


def _clipped(x: Value, limit: Limit) -> Value:
    return x if limit is None else p.minimum(p.maximum(x, -limit), limit)


def _toward(average: Value, sample: Value, rate: Number) -> Value:
    """A moving average. `rate` is 1 - beta, which float32 holds far better than beta."""
    return average + rate * (sample - average)


def sum_of_squares(x: Value) -> Value:
    return p.reshape(p.reduce("sum", x * x, range(x.ndim)), ())


def _descend(weight: Value, step: Value, velocity: Value | None, momentum: Number) -> Results:
    if velocity is None:
        return (weight - step,)
    velocity = momentum * velocity - step
    return weight + velocity, velocity


def sgd(
    grad: Value,
    weight: Value,
    velocity: Value | None = None,
    *,
    lr: Number,
    wd: Number,
    rescale: Number,
    clip: Limit = None,
    momentum: Number = 0,
) -> Results:
    step = lr * (_clipped(grad * rescale, clip) + wd * weight)
    return _descend(weight, step, velocity, momentum)


def nag(
    grad: Value,
    weight: Value,
    velocity: Value,
    *,
    lr: Number,
    wd: Number,
    rescale: Number,
    clip: Limit = None,
    momentum: Number,
) -> Results:
    grad = _clipped(grad * rescale, clip)
    step, carried = lr * (grad + wd * weight), momentum * velocity
    weight = weight + momentum * (carried - step) - step
    # When MXNet updates in place, the velocity's decay term sees the weight that has just moved.
    return weight, carried - lr * (grad + wd * weight)


def signsgd(grad: Value, weight: Value, *, lr: Number, wd: Number) -> Results:
    return (weight - lr * (p.sign(grad) + wd * weight),)


def signum(
    grad: Value,
    weight: Value,
    velocity: Value,
    *,
    lr: Number,
    wd: Number,
    rescale: Number,
    clip: Limit = None,
    rate: Number,
    wd_lh: Number,
) -> Results:
    velocity = _toward(velocity, -(_clipped(grad * rescale, clip) + wd * weight), rate)
    return weight + lr * (p.sign(velocity) - wd_lh * weight), velocity


def lars(
    grad: Value,
    weight: Value,
    velocity: Value | None = None,
    *,
    lr: Number,
    wd: Number,
    rescale: Number,
    clip: Limit = None,
    momentum: Number,
    eta: Number,
    epsilon: Number,
) -> Results:
    weight_norm, grad_norm = (p.sqrt(sum_of_squares(x)) for x in (weight, grad * rescale))
    lr = lr * lars_ratio(weight_norm, grad_norm, wd, eta, epsilon)
    return sgd(grad, weight, velocity, lr=lr, wd=wd, rescale=rescale, clip=clip, momentum=momentum)


def lars_ratio(
    weight_norm: Value, grad_norm: Value, wd: Number, eta: Number, epsilon: Number
) -> Value:
    ratio = eta * weight_norm / (grad_norm + wd * weight_norm + epsilon)
    return p.where((weight_norm > 0) & (grad_norm > 0), ratio, 1)


def lbsgd(
    grad: Value,
    weight: Value,
    velocity: Value | None = None,
    *,
    lr: Number,
    wd: Number,
    rescale: Number,
    clip: Limit = None,
    momentum: Number,
) -> Results:
    """LBSGD's own variant of LARS, which measures the gradient before it is rescaled."""
    size = sum_of_squares(weight)
    ratio = p.sqrt(size / (sum_of_squares(grad) + wd * size + 1e-18))
    lr = lr * p.minimum(p.maximum(ratio, 0.01), 100)
    return sgd(grad, weight, velocity, lr=lr, wd=wd, rescale=rescale, clip=clip, momentum=momentum)


def dcasgd(
    grad: Value,
    weight: Value,
    previous: Value,
    velocity: Value | None = None,
    *,
    lr: Number,
    wd: Number,
    rescale: Number,
    clip: Limit = None,
    momentum: Number,
    lamda: Number,
) -> Results:
    grad = _clipped(grad * rescale, clip)
    step = lr * (grad + wd * weight + lamda * grad * grad * (weight - previous))
    moved, *rest = _descend(weight, step, velocity, momentum)
    return moved, p.copy(weight), *rest


def adagrad(
    grad: Value,
    weight: Value,
    history: Value,
    *,
    lr: Number,
    wd: Number,
    rescale: Number,
    clip: Limit = None,
    epsilon: Number,
) -> Results:
    grad = _clipped(grad * rescale, clip)
    history = history + grad * grad
    return weight - lr * (grad / p.sqrt(history + epsilon) + wd * weight), history


def group_adagrad(
    grad: Value,
    weight: Value,
    history: Value,
    *,
    lr: Number,
    rescale: Number,
    clip: Limit = None,
    epsilon: Number,
) -> Results:
    """`history` has one element for each row of the weight."""
    grad = _clipped(grad * rescale, clip)
    squares = p.mean(grad * grad, tuple(range(1, grad.ndim)))
    rows = p.reshape(history, squares.shape) + squares
    return weight - lr * grad / p.sqrt(rows + epsilon), p.reshape(rows, history.shape)


def adadelta(
    grad: Value,
    weight: Value,
    square: Value,
    square_step: Value,
    *,
    wd: Number,
    rescale: Number,
    clip: Limit = None,
    rate: Number,
    epsilon: Number,
) -> Results:
    grad = _clipped(grad * rescale, clip)
    square = _toward(square, grad * grad, rate)
    step = p.sqrt(square_step + epsilon) / p.sqrt(square + epsilon) * grad
    return weight - (step + wd * weight), square, _toward(square_step, step * step, rate)


def rmsprop(
    grad: Value,
    weight: Value,
    square: Value,
    *,
    lr: Number,
    wd: Number,
    rescale: Number,
    clip: Limit = None,
    rate: Number,
    epsilon: Number,
    clip_weights: Limit = None,
) -> Results:
    grad = _clipped(grad * rescale + wd * weight, clip)
    square = _toward(square, grad * grad, rate)
    return _clipped(weight - lr * grad / p.sqrt(square + epsilon), clip_weights), square


def centered_rmsprop(
    grad: Value,
    weight: Value,
    square: Value,
    mean: Value,
    velocity: Value,
    *,
    lr: Number,
    wd: Number,
    rescale: Number,
    clip: Limit = None,
    rate: Number,
    momentum: Number,
    epsilon: Number,
    clip_weights: Limit = None,
) -> Results:
    grad = _clipped(grad * rescale + wd * weight, clip)
    square, mean = _toward(square, grad * grad, rate), _toward(mean, grad, rate)
    variance = p.maximum(square - mean * mean, 0)  # Rounding can take it below zero.
    velocity = momentum * velocity - lr * grad / p.sqrt(variance + epsilon)
    return _clipped(weight + velocity, clip_weights), square, mean, velocity


def adam(
    grad: Value,
    weight: Value,
    mean: Value,
    square: Value,
    *,
    lr: Number,
    wd: Number,
    rescale: Number,
    clip: Limit = None,
    mean_rate: Number,
    square_rate: Number,
    epsilon: Number,
) -> Results:
    grad = _clipped(grad * rescale + wd * weight, clip)
    mean, square = _toward(mean, grad, mean_rate), _toward(square, grad * grad, square_rate)
    return weight - lr * mean / (p.sqrt(square) + epsilon), mean, square


def adamw(
    grad: Value,
    weight: Value,
    mean: Value,
    square: Value,
    *,
    lr: Number,
    wd: Number,
    rescale: Value,
    **numbers: Number,
) -> Results:
    """Adam, but the weight shrinks by the share `wd`. A `rescale` of 0, NaN or infinity skips."""
    rescale = p.cast(rescale, weight.dtype)
    moved, *moments = adam(grad, weight, mean, square, lr=lr, wd=0, rescale=rescale, **numbers)
    usable = p.equal(rescale / rescale, 1)
    pairs = zip((moved - wd * weight, *moments), (weight, mean, square), strict=True)
    return tuple(p.where(usable, new, old) for new, old in pairs)


def adamax(
    grad: Value,
    weight: Value,
    mean: Value,
    peak: Value,
    *,
    lr: Number,
    wd: Number,
    rescale: Number,
    clip: Limit = None,
    mean_rate: Number,
    beta2: Number,
) -> Results:
    grad = _clipped(grad * rescale + wd * weight, clip)
    mean, peak = _toward(mean, grad, mean_rate), p.maximum(beta2 * peak, p.absolute(grad))
    return weight - p.where(p.equal(peak, 0), 0, lr * mean / peak), mean, peak


def nadam(
    grad: Value,
    weight: Value,
    mean: Value,
    square: Value,
    *,
    lr: Number,
    wd: Number,
    rescale: Number,
    clip: Limit = None,
    mean_rate: Number,
    square_rate: Number,
    epsilon: Number,
    grad_share: Number,
    mean_share: Number,
    square_scale: Number,
) -> Results:
    grad = _clipped(grad * rescale + wd * weight, clip)
    mean, square = _toward(mean, grad, mean_rate), _toward(square, grad * grad, square_rate)
    step = (grad_share * grad + mean_share * mean) / (p.sqrt(square * square_scale) + epsilon)
    return weight - lr * step, mean, square


def lamb_direction(
    grad: Value,
    weight: Value,
    mean: Value,
    square: Value,
    *,
    wd: Number,
    rescale: Number,
    clip: Limit = None,
    mean_rate: Number,
    square_rate: Number,
    epsilon: Number,
    mean_scale: Number,
    square_scale: Number,
) -> Results:
    """The direction of LAMB's step, in place of the new weight."""
    grad = _clipped(grad * rescale, clip)
    mean, square = _toward(mean, grad, mean_rate), _toward(square, grad * grad, square_rate)
    direction = mean * mean_scale / (p.sqrt(square * square_scale) + epsilon) + wd * weight
    return direction, mean, square


def lamb_step(
    direction: Value,
    weight: Value,
    *,
    weight_norm: Value,
    direction_norm: Value,
    lr: Number,
    lower: Limit = None,
    upper: Limit = None,
) -> Results:
    size, length = (p.cast(norm, weight.dtype) for norm in (weight_norm, direction_norm))
    size = size if lower is None else p.maximum(size, lower)
    size = size if upper is None else p.minimum(size, upper)
    ratio = p.where(p.equal(size, 0) | p.equal(length, 0), 1, size / length)
    return (weight - lr * ratio * direction,)


def lamb(
    grad: Value,
    weight: Value,
    mean: Value,
    square: Value,
    *,
    lr: Number,
    lower: Limit = None,
    upper: Limit = None,
    **numbers: Number,
) -> Results:
    direction, mean, square = lamb_direction(grad, weight, mean, square, **numbers)
    size, length = (p.sqrt(sum_of_squares(x)) for x in (weight, direction))
    (moved,) = lamb_step(
        direction, weight, weight_norm=size, direction_norm=length, lr=lr, lower=lower, upper=upper
    )
    return moved, mean, square


def ftrl(
    grad: Value,
    weight: Value,
    z: Value,
    history: Value,
    *,
    lr: Number,
    wd: Number,
    rescale: Number,
    clip: Limit = None,
    lamda1: Number,
    beta: Number,
) -> Results:
    grad = _clipped(grad * rescale, clip)
    before, history = p.sqrt(history), history + grad * grad
    z = z + grad - (p.sqrt(history) - before) * weight / lr
    shrunk = (p.sign(z) * lamda1 - z) / ((beta + p.sqrt(history)) / lr + wd)
    return p.where(p.absolute(z) <= lamda1, 0, shrunk), z, history


def ftml(
    grad: Value,
    weight: Value,
    d: Value,
    square: Value,
    z: Value,
    *,
    lr: Number,
    wd: Number,
    rescale: Number,
    clip: Limit = None,
    mean_rate: Number,
    square_rate: Number,
    epsilon: Number,
    mean_scale: Number,
    square_scale: Number,
) -> Results:
    grad = _clipped(grad * rescale + wd * weight, clip)
    square = _toward(square, grad * grad, square_rate)
    new_d = (p.sqrt(square * square_scale) + epsilon) / (lr * mean_scale)
    z = _toward(z, grad, mean_rate) - (new_d - d + mean_rate * d) * weight
    return -z / new_d, new_d, square, z


def moment_numbers(beta1: float, beta2: float, epsilon: float) -> dict[str, float]:
    return {"mean_rate": 1 - beta1, "square_rate": 1 - beta2, "epsilon": epsilon}


def bias_corrections(beta1: float, beta2: float, count: int) -> dict[str, float]:
    """What undoes the moments' start from zero, after `count` updates."""
    return {"mean_scale": 1 / (1 - beta1**count), "square_scale": 1 / (1 - beta2**count)}


NO_CORRECTIONS = {"mean_scale": 1.0, "square_scale": 1.0}
