"""The optimizers. Each is a formula over values, and a class that supplies its numbers.

`lazy_update` concerns only sparse gradients, so here it makes no difference.
"""

import math
from typing import Any

from hybrid import ndarray as nd
from hybrid.core import primitives as p
from hybrid.core.dtypes import as_dtype, math_dtype
from hybrid.core.value import Value
from hybrid.ndarray import NDArray
from hybrid.train.optimizer import Optimizer, register
from hybrid.train.update import apply_formula


def _clipped(grad: Value, limit: Value | None) -> Value:
    return grad if limit is None else p.minimum(p.maximum(grad, -limit), limit)


def _shared_numbers(optimizer: Optimizer, index: Any) -> dict[str, float | None]:
    limit = optimizer.clip_gradient
    return {
        "wd": optimizer._get_wd(index),
        "rescale": optimizer.rescale_grad,
        "clip": limit if limit is not None and limit > 0 else None,
    }


def _zeros_like(weight: NDArray) -> NDArray:
    zeros: NDArray = nd.zeros(weight.shape, ctx=weight.context, dtype=weight.dtype)
    return zeros


def _sgd(
    grad: Value,
    weight: Value,
    velocity: Value | None = None,
    *,
    lr: Value,
    wd: Value,
    rescale: Value,
    clip: Value | None = None,
    momentum: Value,
) -> tuple[Value, ...]:
    step = lr * (_clipped(grad * rescale, clip) + wd * weight)
    if velocity is None:
        return (weight - step,)
    velocity = momentum * velocity - step
    return weight + velocity, velocity


@register
class SGD(Optimizer):
    """Gradient descent. As in MXNet, the velocity includes the learning rate of each step."""

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lazy_update = momentum, lazy_update

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return _zeros_like(weight) if self.momentum else None

    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        self._update_count(index)
        targets = [weight] if state is None else [weight, state]
        numbers = _shared_numbers(self, index)
        apply_formula(
            _sgd, grad, targets, lr=self._get_lr(index), momentum=self.momentum, **numbers
        )


def _adam(
    grad: Value,
    weight: Value,
    mean: Value,
    square: Value,
    *,
    lr: Value,
    wd: Value,
    rescale: Value,
    clip: Value | None = None,
    mean_rate: Value,
    square_rate: Value,
    epsilon: Value,
) -> tuple[Value, ...]:
    grad = _clipped(grad * rescale + wd * weight, clip)
    mean = mean + mean_rate * (grad - mean)
    square = square + square_rate * (grad * grad - square)
    return weight - lr * mean / (p.sqrt(square) + epsilon), mean, square


@register
class Adam(Optimizer):
    """As in MXNet, weight decay joins the gradient, and `epsilon` precedes the bias correction."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
            raise ValueError(f"Adam: beta1 and beta2 must lie in [0, 1), got {beta1} and {beta2}")
        self.beta1, self.beta2, self.epsilon, self.lazy_update = beta1, beta2, epsilon, lazy_update

    def create_state(self, index: Any, weight: NDArray) -> Any:
        # In float16 the square of a gradient below 2e-4 is zero, which would make its step huge.
        wide = weight.astype(math_dtype(as_dtype(weight.dtype)), copy=False)
        return _zeros_like(wide), _zeros_like(wide)

    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        self._update_count(index)
        count = self._index_update_count[index]
        correction = math.sqrt(1 - self.beta2**count) / (1 - self.beta1**count)
        apply_formula(
            _adam,
            grad,
            [weight, *state],
            lr=self._get_lr(index) * correction,
            mean_rate=1 - self.beta1,
            square_rate=1 - self.beta2,
            epsilon=self.epsilon,
            **_shared_numbers(self, index),
        )
