"""Learning rates as functions of the number of updates."""

import bisect
import itertools
import math
from collections.abc import Sequence

__all__ = [
    "CosineScheduler",
    "FactorScheduler",
    "LRScheduler",
    "MultiFactorScheduler",
    "PolyScheduler",
]


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


class LRScheduler:
    """A subclass defines `__call__(num_update)`, and returns `get_warmup_lr` during warm-up.

    For the first `warmup_steps` updates the rate rises in a line from `warmup_begin_lr` to
    `base_lr`, or with `warmup_mode="constant"` stays at `warmup_begin_lr`.
    """

    def __init__(
        self,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        _require(warmup_steps >= 0, f"warmup_steps must not be negative, got {warmup_steps}")
        _require(
            warmup_begin_lr <= base_lr,
            f"warmup_begin_lr={warmup_begin_lr} must not exceed base_lr={base_lr}",
        )
        _require(
            warmup_mode in ("linear", "constant"),
            f"warmup_mode must be 'linear' or 'constant', got {warmup_mode!r}",
        )
        self.base_lr = self.warmup_final_lr = base_lr
        self.warmup_steps, self.warmup_begin_lr = warmup_steps, warmup_begin_lr
        self.warmup_mode = warmup_mode

    def get_warmup_lr(self, num_update: int) -> float:
        if self.warmup_mode == "constant":
            return self.warmup_begin_lr
        rise = self.warmup_final_lr - self.warmup_begin_lr
        return self.warmup_begin_lr + rise * num_update / self.warmup_steps

    def __call__(self, num_update: int) -> float:
        if num_update < self.warmup_steps:
            return self.get_warmup_lr(num_update)
        return self._after_warmup(num_update)

    def _after_warmup(self, num_update: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(num_update)")


class FactorScheduler(LRScheduler):
    """Multiplies the rate by `factor` after every `step` updates, down to `stop_factor_lr`."""

    def __init__(
        self,
        step: int,
        factor: float = 1,
        stop_factor_lr: float = 1e-8,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        _require(step >= 1, f"step must be at least 1, got {step}")
        _require(factor <= 1, f"factor must be at most 1, got {factor}")
        self.step, self.factor, self.stop_factor_lr = step, factor, stop_factor_lr

    def _after_warmup(self, num_update: int) -> float:
        if num_update <= self.step:
            return self.base_lr
        decays = math.ceil(num_update / self.step) - 1
        return max(self.base_lr * self.factor**decays, self.stop_factor_lr)


class MultiFactorScheduler(LRScheduler):
    """Multiplies the rate by `factor` after each of the updates listed in `step`."""

    def __init__(
        self,
        step: Sequence[int],
        factor: float = 1,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        rising = all(a < b for a, b in itertools.pairwise((0, *step)))
        _require(len(step) > 0 and rising, f"step must list rising positive numbers, got {step}")
        _require(factor <= 1, f"factor must be at most 1, got {factor}")
        self.step, self.factor = list(step), factor

    def _after_warmup(self, num_update: int) -> float:
        return self.base_lr * self.factor ** bisect.bisect_left(self.step, num_update)


class _Annealing(LRScheduler):
    """Goes from `base_lr` at the end of warm-up to `final_lr` at `max_update`, and stays there."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        _require(
            max_update > warmup_steps,
            f"max_update={max_update} must exceed warmup_steps={warmup_steps}",
        )
        self.max_update, self.final_lr = max_update, final_lr
        self.base_lr_orig = base_lr  # As in MXNet, an optimizer's learning_rate leaves it alone.

    def _after_warmup(self, num_update: int) -> float:
        progress = (num_update - self.warmup_steps) / (self.max_update - self.warmup_steps)
        fall = self.base_lr_orig - self.final_lr
        return self.final_lr + fall * self._remaining(min(progress, 1))

    def _remaining(self, progress: float) -> float:
        raise NotImplementedError


class PolyScheduler(_Annealing):
    """Falls to `final_lr` at `max_update`, as `(1 - progress) ** pwr`."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        pwr: float = 2,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(max_update, base_lr, final_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self.power = pwr

    def _remaining(self, progress: float) -> float:
        return math.pow(1 - progress, self.power)


class CosineScheduler(_Annealing):
    """Falls to `final_lr` at `max_update`, along half a cosine wave."""

    def _remaining(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2
