"""Optimizers that scale each element's step by the history of its gradient."""

import math
from typing import Any

from hybrid import ndarray as nd
from hybrid.core.dtypes import as_dtype, math_dtype
from hybrid.core.value import Shape
from hybrid.ndarray import NDArray
from hybrid.ops import descent
from hybrid.train.optimizer import Optimizer, register
from hybrid.train.update import apply_formula, ends_in_formula, next_numbers, treats_weights_alike


def _histories(weight: NDArray, count: int, shape: Shape | None = None) -> tuple[NDArray, ...]:
    # In float16 the square of a gradient below 2e-4 is zero, which would make its step huge.
    dtype = math_dtype(as_dtype(weight.dtype))
    return tuple(nd.zeros(shape or weight.shape, weight.context, dtype) for _ in range(count))


@register
@treats_weights_alike
class AdaGrad(Optimizer):
    """Divides by the root of the sum of all squared gradients."""

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return _histories(weight, 1)[0]

    @ends_in_formula
    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        numbers = next_numbers(self, index) | {"epsilon": self.float_stable_eps}
        apply_formula(descent.adagrad, grad, [weight, state], **numbers)


@register
class GroupAdaGrad(Optimizer):
    """AdaGrad with one sum for each row of a matrix, such as an embedding. It has no decay."""

    def __init__(self, eps: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def create_state(self, index: Any, weight: NDArray) -> Any:
        if weight.ndim != 2:
            raise ValueError(f"GroupAdaGrad needs matrices, got a weight of shape {weight.shape}")
        return _histories(weight, 1, (len(weight), 1))[0]

    @ends_in_formula
    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        if self._get_wd(index):
            raise ValueError(f"GroupAdaGrad has no weight decay, but wd is {self.wd}")
        numbers = next_numbers(self, index) | {"wd": None, "epsilon": self.float_stable_eps}
        apply_formula(descent.group_adagrad, grad, [weight, state], **numbers)


@register
@treats_weights_alike
class AdaDelta(Optimizer):
    """Takes its step size from earlier steps, so that the learning rate plays no part."""

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rho, self.epsilon = rho, epsilon

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return _histories(weight, 2)

    @ends_in_formula
    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        numbers = next_numbers(self, index) | {"lr": None, "epsilon": self.epsilon}
        apply_formula(descent.adadelta, grad, [weight, *state], rate=1 - self.rho, **numbers)


@register
@treats_weights_alike
class RMSProp(Optimizer):
    """Divides by the root of the squared gradient's moving average, which decays by `gamma1`.

    If `centered`, it divides by the standard deviation instead, and has the momentum `gamma2`.
    """

    def __init__(
        self,
        learning_rate: float = 0.001,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.gamma1, self.gamma2, self.epsilon = gamma1, gamma2, epsilon
        self.centered, self.clip_weights = centered, clip_weights

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return _histories(weight, 3 if self.centered else 1)

    @ends_in_formula
    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        numbers = next_numbers(self, index) | {"rate": 1 - self.gamma1, "epsilon": self.epsilon}
        if self.clip_weights is not None and self.clip_weights > 0:
            numbers["clip_weights"] = self.clip_weights
        if self.centered:
            numbers["momentum"] = self.gamma2
        formula = descent.centered_rmsprop if self.centered else descent.rmsprop
        apply_formula(formula, grad, [weight, *state], **numbers)


@register
@treats_weights_alike
class Ftrl(Optimizer):
    """Follow the regularized leader. `lamda1` is an L1 penalty, which makes weights exactly 0."""

    def __init__(
        self, lamda1: float = 0.01, learning_rate: float = 0.1, beta: float = 1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.lamda1, self.lr, self.beta = lamda1, learning_rate, beta  # A scheduler keeps its rate.

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return _histories(weight, 2)

    @ends_in_formula
    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        numbers = next_numbers(self, index) | {"lamda1": self.lamda1, "beta": self.beta}
        apply_formula(descent.ftrl, grad, [weight, *state], **numbers)


class _WithMoments(Optimizer):
    """Keeps moving averages of the gradient and of its size, which decay by the two betas."""

    epsilon: float

    def __init__(self, beta1: float, beta2: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
            raise ValueError(
                f"{type(self).__name__}: beta1 and beta2 must be in [0, 1), got {beta1}, {beta2}"
            )
        self.beta1, self.beta2 = beta1, beta2

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return _histories(weight, 2)

    def _next_numbers(self, index: Any) -> dict[str, Any]:
        numbers = next_numbers(self, index)
        return numbers | descent.moment_numbers(self.beta1, self.beta2, self.epsilon)

    def _corrections(self, index: Any) -> dict[str, float]:
        return descent.bias_corrections(self.beta1, self.beta2, self._index_update_count[index])


@register
@treats_weights_alike
class Adam(_WithMoments):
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
        super().__init__(beta1, beta2, learning_rate=learning_rate, **kwargs)
        self.epsilon, self.lazy_update = epsilon, lazy_update

    @ends_in_formula
    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        numbers, scales = self._next_numbers(index), self._corrections(index)
        numbers["lr"] *= scales["mean_scale"] / math.sqrt(scales["square_scale"])
        apply_formula(descent.adam, grad, [weight, *state], **numbers)


@register
@treats_weights_alike
class Adamax(_WithMoments):
    """Adam with a decaying maximum in place of the mean square."""

    def __init__(
        self, learning_rate: float = 0.002, beta1: float = 0.9, beta2: float = 0.999, **kwargs: Any
    ) -> None:
        super().__init__(beta1, beta2, learning_rate=learning_rate, **kwargs)

    @ends_in_formula
    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        numbers = next_numbers(self, index) | {"mean_rate": 1 - self.beta1, "beta2": self.beta2}
        numbers["lr"] *= self._corrections(index)["mean_scale"]
        apply_formula(descent.adamax, grad, [weight, *state], **numbers)


@register
class Nadam(_WithMoments):
    """Adam with Nesterov's momentum, which warms up at a pace set by `schedule_decay`."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        schedule_decay: float = 0.004,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, learning_rate=learning_rate, **kwargs)
        self.epsilon, self.schedule_decay = epsilon, schedule_decay

    @property
    def m_schedule(self) -> float:
        """The product of all momenta so far. As in MXNet, every weight's update extends it."""
        return self._progress.get("m_schedule", 1.0)

    @ends_in_formula
    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        numbers, count = self._next_numbers(index), self._index_update_count[index]
        now, then = (
            self.beta1 * (1 - 0.96 ** (t * self.schedule_decay) / 2) for t in (count, count + 1)
        )
        product = self._progress["m_schedule"] = self.m_schedule * now
        numbers["grad_share"] = (1 - now) / (1 - product)
        numbers["mean_share"] = then / (1 - product * then)
        numbers["square_scale"] = self._corrections(index)["square_scale"]
        apply_formula(descent.nadam, grad, [weight, *state], **numbers)


@register
class LAMB(_WithMoments):
    """Adam's direction, at a length of the rate times the weight's norm within the bounds."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, learning_rate=learning_rate, **kwargs)
        self.epsilon, self.bias_correction = epsilon, bias_correction
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    @ends_in_formula
    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        numbers = self._next_numbers(index)
        numbers |= self._corrections(index) if self.bias_correction else descent.NO_CORRECTIONS
        bounds = {"lower": self.lower_bound, "upper": self.upper_bound}
        numbers |= {name: bound for name, bound in bounds.items() if bound and bound > 0}
        apply_formula(descent.lamb, grad, [weight, *state], **numbers)


@register
@treats_weights_alike
class FTML(_WithMoments):
    """Follow the moving leader."""

    def __init__(
        self, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, **kwargs: Any
    ) -> None:
        super().__init__(beta1, beta2, **kwargs)
        self.epsilon = epsilon

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return _histories(weight, 3)

    @ends_in_formula
    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        numbers = self._next_numbers(index) | self._corrections(index)
        apply_formula(descent.ftml, grad, [weight, *state], **numbers)
