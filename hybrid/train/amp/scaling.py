"""Dynamic loss scaling, which keeps small gradients from vanishing in float16."""

import functools
import operator
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from hybrid.compiler import jit
from hybrid.core import primitives as p
from hybrid.core.context import Context
from hybrid.core.dtypes import FLOAT32, HALVES
from hybrid.core.errors import MXNetError, user_line
from hybrid.core.value import Value, from_numpy
from hybrid.ndarray import NDArray
from hybrid.ops import casting
from hybrid.ops.precision import widen
from hybrid.ops.registry import OPERATORS
from hybrid.symbol.trace import outside_trace
from hybrid.train.trainer import Trainer

_FIRST_SCALE, _LARGEST_SCALE, _SMALLEST_SCALE = 2.0**16, 2.0**24, 2.0**-24


@jit
def _all_finite(*grads: Value) -> list[Value]:
    return OPERATORS["multi_all_finite"].run(grads, {"num_arrays": len(grads)})[0]


@jit
def _multiplied(factor: Value, *grads: Value) -> list[Value]:
    wide = map(widen, grads)
    return [p.cast(x * p.cast(factor, x.dtype), g.dtype) for x, g in zip(wide, grads, strict=True)]


def _by_context(arrays: Iterable[NDArray]) -> dict[Context, list[NDArray]]:
    groups: dict[Context, list[NDArray]] = {}
    for array in arrays:
        groups.setdefault(array.context, []).append(array)
    return groups


def _are_finite(grads: Sequence[NDArray]) -> bool:
    """One plan on each device, and one number for the host to wait for."""
    groups = _by_context(grads).values()
    flags = [NDArray._wrap(_all_finite(*(x._read() for x in group))[0]) for group in groups]
    gathered = (flag.as_in_context(flags[0].context) for flag in flags)
    return not flags or bool(functools.reduce(operator.mul, gathered).asscalar())


class LossScaler:
    """Halves the scale after an overflow, and doubles it after a long run with none.

    As in MXNet, a change takes effect one step late. The private names are MXNet's too, since
    setting them is its only way to choose a scale.
    """

    def __init__(self, rescale_grad: float) -> None:
        self.rescale_grad = rescale_grad  # The trainer's own.
        self._loss_scale = self._next_loss_scale = _FIRST_SCALE
        self._max_loss_scale, self._scale_seq_len = _LARGEST_SCALE, 2000
        self._unskipped = 0

    @property
    def loss_scale(self) -> float:
        return self._loss_scale

    def admits(self, grads: Sequence[NDArray]) -> bool:
        """Whether to take a step with these gradients. It counts as one either way."""
        is_finite = _are_finite(grads)
        scale = self._loss_scale = self._next_loss_scale
        self._unskipped = self._unskipped + 1 if is_finite else 0
        if not is_finite:
            self._next_loss_scale = max(scale / 2, _SMALLEST_SCALE)
            if scale <= _SMALLEST_SCALE:
                warnings.warn(
                    "steps are being skipped: the gradients are not finite at any loss scale, so "
                    f"the forward pass overflows or the loss is NaN (at {user_line()})",
                    stacklevel=1,
                )
        elif self._unskipped >= self._scale_seq_len:
            self._next_loss_scale, self._unskipped = min(scale * 2, self._max_loss_scale), 0
        return is_finite


def _as_trainer(given: object) -> Trainer:
    if not isinstance(given, Trainer):
        raise TypeError(f"loss scaling needs a gluon.Trainer, got {type(given).__name__}")
    return given


def _scaler_of(trainer: Trainer) -> LossScaler:
    if (scaler := _as_trainer(trainer)._amp_loss_scaler) is None:
        raise MXNetError(f"call amp.init_trainer() on this trainer first (at {user_line()})")
    return scaler


def init_trainer(optimizer_or_trainer: Trainer) -> None:
    """Give a trainer a loss scale, and make it skip each step whose gradients are not finite."""
    trainer = _as_trainer(optimizer_or_trainer)
    if casting.installed is None:
        raise MXNetError(f"call amp.init() before amp.init_trainer() (at {user_line()})")
    casting.installed.scales_losses = True
    if trainer._amp_loss_scaler is None:
        trainer._amp_loss_scaler = LossScaler(trainer._scale)


@contextmanager
def scale_loss(loss: Any, optimizer_or_trainer: Trainer) -> Iterator[Any]:
    """Gives the loss, or a list of them, scaled for `backward`. The next step divides it out."""
    scaler = _scaler_of(optimizer_or_trainer)

    def scaled(x: Any) -> Any:
        if not isinstance(x, NDArray):
            raise TypeError(f"a loss must be an NDArray, got {type(x).__name__} (at {user_line()})")
        return (x.astype(FLOAT32) if np.dtype(x.dtype) in HALVES else x) * scaler.loss_scale

    result = list(map(scaled, loss)) if isinstance(loss, list | tuple) else scaled(loss)
    optimizer_or_trainer._scale = scaler.rescale_grad / scaler.loss_scale
    yield result


def unscale(optimizer_or_trainer: Trainer) -> None:
    """Divide the scale out of the gradients now, so that they can be read or clipped.

    As in MXNet, this also applies the trainer's `rescale_grad`.
    """
    trainer = optimizer_or_trainer
    _scaler_of(trainer)
    if trainer._scale == 1:
        return
    with outside_trace():
        for ctx, grads in _by_context(x.grad for x in trainer._fresh_arrays()).items():
            factor = from_numpy(np.array(trainer._scale, FLOAT32), ctx)
            results = _multiplied(factor, *(grad._read() for grad in grads))
            for grad, result in zip(grads, results, strict=True):
                grad._write(result)
    trainer._scale = 1.0
