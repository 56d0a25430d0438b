"""The base of all optimizers, with the protected methods on which MXNet subclasses rely."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np

from hybrid import ndarray as nd
from hybrid.core.dtypes import HALVES, is_complex
from hybrid.core.errors import user_line
from hybrid.ndarray import NDArray
from hybrid.nn.parameter import Parameter
from hybrid.symbol import Symbol

_Class = TypeVar("_Class", bound="type[Optimizer]")


class Optimizer:
    """A subclass defines `update`, and `create_state` if it remembers anything.

    A gradient is multiplied by `rescale_grad` and then clipped to `±clip_gradient`. `wd` is the
    weight decay. With `multi_precision`, 16-bit weights are updated through a float32 copy.
    """

    opt_registry: ClassVar[dict[str, type[Optimizer]]] = {}
    aggregate_num = 0  # How many weights MXNet gave to one call of `update`. Here it is always one.
    _DECAYING: ClassVar[tuple[str, ...]] = ("_weight", "_gamma")

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: Mapping[Any, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: Callable[[int], float] | None = None,
        sym: Symbol | None = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[Any, Parameter] | None = None,
    ) -> None:
        self.rescale_grad, self.wd, self.clip_gradient = rescale_grad, wd, clip_gradient
        self.lr = 0.01 if learning_rate is None else learning_rate
        self.lr_scheduler, self.multi_precision = lr_scheduler, multi_precision
        if lr_scheduler is not None and learning_rate is not None:
            _set_base_lr(lr_scheduler, learning_rate)
        self.begin_num_update = self.num_update = begin_num_update
        self._all_index_update_counts: dict[int, dict[Hashable, int]] = {}
        self._all_progress: dict[int, dict[str, float]] = {}
        self._set_current_context(0)
        self.idx2name = dict(param_idx2name or {})
        self.param_dict = param_dict or {}
        nodes = [] if sym is None else sym._nodes()
        self._notes = {node.name: node.notes for node in nodes if node.operator is None}
        self.set_lr_mult({})
        self.set_wd_mult({})

    @staticmethod
    def register(klass: _Class) -> _Class:
        """A class decorator that lets a Trainer find an optimizer by its name, in any case."""
        if not issubclass(klass, Optimizer):
            raise TypeError(f"only a subclass of Optimizer can be registered, got {klass!r}")
        Optimizer.opt_registry[klass.__name__.lower()] = klass
        return klass

    @staticmethod
    def create_optimizer(name: str, **kwargs: Any) -> Optimizer:
        """The registered optimizer of this name."""
        if name.lower() not in Optimizer.opt_registry:
            known = ", ".join(sorted(Optimizer.opt_registry))
            raise ValueError(f"there is no optimizer {name!r}; there are {known}")
        return Optimizer.opt_registry[name.lower()](**kwargs)

    @property
    def learning_rate(self) -> float:
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    def set_learning_rate(self, lr: float) -> None:
        if self.lr_scheduler is not None:
            # A warning class, but raised: that is what MXNet does.
            raise UserWarning("the learning rate cannot be set, since an lr_scheduler decides it")
        self.lr = lr

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        """Scale the learning rate by name or index. A Trainer uses `Parameter.lr_mult` instead."""
        self.lr_mult = self._noted("__lr_mult__") | dict(args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        """Scale the weight decay by name or index. A Trainer uses `Parameter.wd_mult` instead.

        Of the names in `param_idx2name`, only those of weights and gammas decay by default.
        """
        names = self.idx2name.values()
        exempt = {name: 0.0 for name in names if not name.endswith(self._DECAYING)}
        self.wd_mult = exempt | self._noted("__wd_mult__") | dict(args_wd_mult)

    def create_state(self, index: Any, weight: NDArray) -> Any:
        """What `update` remembers about one weight."""
        return None

    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Change `weight` and `state` in place."""
        raise NotImplementedError(f"{type(self).__name__} must define update()")

    def create_state_multi_precision(self, index: Any, weight: NDArray) -> Any:
        """`create_state`, paired with the float32 copy where one is kept."""
        if is_complex(weight._spec.dtype):
            return self.create_state(index, _as_reals(weight))
        if not self._keeps_copy(weight):
            return self.create_state(index, weight)
        precise = weight.astype(np.float32)
        return precise, self.create_state(index, precise)

    def update_multi_precision(
        self, index: Any, weight: NDArray, grad: NDArray, state: Any
    ) -> None:
        """`update`, for a state from `create_state_multi_precision`."""
        if is_complex(weight._spec.dtype):
            reals = _as_reals(weight)
            self.update(index, reals, _as_reals(grad), state)
            weight[:] = nd.complex(reals[..., ::2], reals[..., 1::2])
            return
        if not self._keeps_copy(weight):
            self.update(index, weight, grad, state)
            return
        precise, state = state
        self.update(index, precise, grad.astype(np.float32), state)
        weight[:] = precise.astype(weight.dtype)

    def _keeps_copy(self, weight: NDArray) -> bool:
        return self.multi_precision and np.dtype(weight.dtype) in HALVES

    def _set_current_context(self, device_id: int) -> None:
        """Each copy of a weight counts its own updates, and has its own running numbers."""
        self._progress = self._all_progress.setdefault(device_id, {})
        self._index_update_count = self._all_index_update_counts.setdefault(device_id, {})

    def _update_count(self, index: Any) -> None:
        counts = self._index_update_count
        for each in index if isinstance(index, list | tuple) else (index,):
            counts[each] = counts.get(each, self.begin_num_update) + 1
            self.num_update = max(self.num_update, counts[each])

    def _get_lr(self, index: Any) -> float:
        return self.learning_rate * self._multiplier(index, "lr_mult")

    def _get_wd(self, index: Any) -> float:
        return self.wd * self._multiplier(index, "wd_mult")

    def _get_lrs(self, indices: list[Any]) -> list[float]:
        return [self._get_lr(index) for index in indices]

    def _get_wds(self, indices: list[Any]) -> list[float]:
        return [self._get_wd(index) for index in indices]

    def _multiplier(self, index: Any, kind: str) -> float:
        if index in self.param_dict:
            return float(getattr(self.param_dict[index], kind))
        table = getattr(self, kind)
        return float(table.get(index, table.get(self.idx2name.get(index), 1.0)))

    def _noted(self, key: str) -> dict[Any, float]:
        return {name: float(notes[key]) for name, notes in self._notes.items() if key in notes}


def _as_reals(z: NDArray) -> NDArray:
    """A complex number is updated as two real ones, each with its own history, as in PyTorch."""
    pairs: NDArray = nd.stack(z.detach().real, z.detach().imag, axis=-1)
    return pairs.reshape((*z.shape[:-1], 2 * z.shape[-1]))


def _set_base_lr(scheduler: Any, learning_rate: float) -> None:
    if getattr(scheduler, "base_lr", learning_rate) != learning_rate:
        warnings.warn(
            f"learning_rate={learning_rate} replaces the scheduler's base_lr={scheduler.base_lr}. "
            "As in MXNet, a warm-up, a PolyScheduler and a CosineScheduler keep the rate that "
            f"they were made with. Give both the same value (at {user_line()})",
            stacklevel=2,
        )
        scheduler.base_lr = learning_rate


register = Optimizer.register
create = Optimizer.create_optimizer
