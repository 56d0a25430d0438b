"""Gradient descent, and its relatives that keep a velocity.

`lazy_update` concerns only sparse gradients, so here it makes no difference.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar

from hybrid import ndarray as nd
from hybrid.ndarray import NDArray
from hybrid.ops import descent
from hybrid.train.optimizer import Optimizer, register
from hybrid.train.update import (
    apply_formula,
    ends_in_formula,
    next_numbers,
    treats_weights_alike,
    zeros_like,
)


class _WithMomentum(Optimizer):
    def __init__(self, momentum: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return zeros_like(weight) if self.momentum else None


@register
@treats_weights_alike
class SGD(_WithMomentum):
    """Gradient descent. As in MXNet, the velocity includes the learning rate of each step."""

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(momentum, **kwargs)
        self.lazy_update = lazy_update

    @ends_in_formula
    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        numbers = next_numbers(self, index)
        apply_formula(descent.sgd, grad, [weight, state], momentum=self.momentum, **numbers)


@register
@treats_weights_alike
class NAG(_WithMomentum):
    """Gradient descent with Nesterov's momentum."""

    def __init__(self, momentum: float = 0.0, **kwargs: Any) -> None:
        super().__init__(momentum, **kwargs)

    @ends_in_formula
    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        formula = descent.sgd if state is None else descent.nag
        numbers = next_numbers(self, index)
        apply_formula(formula, grad, [weight, state], momentum=self.momentum, **numbers)


@register
@treats_weights_alike
class Signum(_WithMomentum):
    """Steps by the sign of the gradient's moving average. `wd_lh` is a decay outside the sign."""

    def __init__(
        self, learning_rate: float = 0.01, momentum: float = 0.9, wd_lh: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(momentum, learning_rate=learning_rate, **kwargs)
        self.wd_lh = wd_lh

    @ends_in_formula
    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        numbers = next_numbers(self, index)
        if state is None:
            wd = numbers["wd"] + self.wd_lh
            apply_formula(descent.signsgd, grad, [weight], lr=numbers["lr"], wd=wd)
        else:
            numbers |= {"rate": 1 - self.momentum, "wd_lh": self.wd_lh}
            apply_formula(descent.signum, grad, [weight, state], **numbers)


@register
class SGLD(Optimizer):
    """Langevin dynamics: half a step of descent, and normal noise whose variance is the rate."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        numbers = next_numbers(self, index)
        rate = numbers.pop("lr")
        apply_formula(descent.sgd, grad, [weight], lr=rate / 2, **numbers)
        weight += nd.random.normal(0, math.sqrt(rate), weight.shape, weight.dtype, weight.context)


@register
class DCASGD(_WithMomentum):
    """SGD that corrects for a gradient taken one step earlier, in proportion to `lamda`."""

    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(momentum, **kwargs)
        self.lamda = lamda

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return super().create_state(index, weight), weight.copy()

    @ends_in_formula
    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        velocity, previous = state
        numbers = next_numbers(self, index) | {"momentum": self.momentum, "lamda": self.lamda}
        apply_formula(descent.dcasgd, grad, [weight, previous, velocity], **numbers)


@register
class LARS(_WithMomentum):
    """SGD with each weight's rate scaled by `eta * |weight| / (|grad| + wd * |weight| + eps)`.

    Biases, gammas and betas named in `param_idx2name` keep the plain rate. With
    `momentum_correction`, the velocity follows changes of the learning rate.
    """

    _DECAYING = ("_weight",)

    def __init__(
        self,
        momentum: float = 0.0,
        lazy_update: bool = True,
        eta: float = 0.001,
        eps: float = 0,
        momentum_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(momentum, **kwargs)
        self.lazy_update, self.eta, self.eps = lazy_update, eta, eps
        self.momentum_correction = momentum_correction

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return [super().create_state(index, weight), 0.0]  # The velocity, and its learning rate.

    @ends_in_formula
    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        numbers = next_numbers(self, index) | {"momentum": self.momentum}
        velocity, last_rate = state
        state[1] = rate = self.learning_rate
        if self.momentum_correction and last_rate:
            numbers["momentum"] *= rate / last_rate
        if self.idx2name.get(index, "").endswith(("bias", "gamma", "beta")):
            apply_formula(descent.sgd, grad, [weight, velocity], **numbers)
        else:
            numbers |= {"eta": self.eta, "epsilon": self.eps}
            apply_formula(descent.lars, grad, [weight, velocity], **numbers)


@register
class LBSGD(_WithMomentum):
    """SGD on the mean of every `batch_scale` gradients, at a rate that warms up to that multiple.

    The strategy "lars" scales each weight's rate by its norms instead. As in MXNet, `num_epochs`
    is only kept.
    """

    _WARMUPS: ClassVar[dict[str, Callable[[float], float]]] = {
        "linear": lambda progress: progress,
        "power2": lambda progress: progress**2,
        "sqrt": math.sqrt,
    }

    def __init__(
        self,
        momentum: float = 0.0,
        multi_precision: bool = False,
        warmup_strategy: str = "linear",
        warmup_epochs: int = 5,
        batch_scale: int = 1,
        updates_per_epoch: int = 32,
        begin_epoch: int = 0,
        num_epochs: int = 60,
        **kwargs: Any,
    ) -> None:
        super().__init__(momentum, multi_precision=multi_precision, **kwargs)
        if warmup_strategy not in (*self._WARMUPS, "lars") or batch_scale < 1:
            raise ValueError(
                f"LBSGD: warmup_strategy must be {', '.join(self._WARMUPS)} or lars, and "
                f"batch_scale at least 1; got {warmup_strategy!r} and {batch_scale}"
            )
        self.warmup_strategy, self.warmup_epochs = warmup_strategy, warmup_epochs
        self.batch_scale, self.updates_per_epoch = batch_scale, updates_per_epoch
        self.init_updates, self.num_epochs = begin_epoch * updates_per_epoch, num_epochs

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return super().create_state(index, weight), zeros_like(weight)

    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        velocity, total = state
        rate = self._get_lr(index)  # As in MXNet, this one reads its schedule before it counts.
        numbers = next_numbers(self, index) | {"lr": rate, "momentum": self.momentum}
        count = self.init_updates + self._index_update_count[index] - self.begin_num_update
        total += grad
        if count % self.batch_scale:
            return
        formula = descent.lbsgd
        if self.warmup_strategy != "lars":
            formula, numbers["lr"] = descent.sgd, rate * self._warmed(count)
        apply_formula(formula, total / self.batch_scale, [weight, velocity], **numbers)
        total[:] = 0

    def _warmed(self, count: int) -> float:
        progress = min(count / max(self.warmup_epochs * self.updates_per_epoch, 1), 1)
        return 1 + (self.batch_scale - 1) * self._WARMUPS[self.warmup_strategy](progress)
