"""Keeping one Trainer's parameters equal on all ranks."""

from collections.abc import Container, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from hybrid import ndarray as nd
from hybrid.core import random
from hybrid.core.errors import user_line
from hybrid.core.value import Shape, Version
from hybrid.ndarray import NDArray
from hybrid.nn.parameter import Parameter
from hybrid.symbol.trace import outside_trace
from hybrid.train.optimizer import Optimizer
from hybrid.train.ranks.buckets import sum_over_ranks
from hybrid.train.ranks.world import RankError, world

# MXNet's names for a store whose workers all take each step together.
DISTRIBUTED_KVSTORES = ("dist_sync", "dist_device_sync", "dist_sync_device", "dist")


def first_ranks_values(own: NDArray, name: object) -> NDArray:
    """A copy of rank 0's array of this name, on the device of this rank's."""
    activity = f"takes rank 0's values for {name!r}, of {own._spec.dtype}{own.shape}"
    return nd.array(world().broadcast(own.asnumpy(), activity), own.context, own.dtype)


class _Form(NamedTuple):
    """Names are not compared, since they depend on what else a process has built."""

    name: str
    shape: Shape | None
    dtype: str
    has_values: bool

    def fits(self, first: "_Form") -> bool:
        """A size that is not known yet fits any."""
        pairs = zip(self.shape or (), first.shape or (), strict=False)
        same_rank = not self.shape or not first.shape or len(self.shape) == len(first.shape)
        same_sizes = all(a == b or not a or not b for a, b in pairs)
        return self.dtype == first.dtype and same_rank and same_sizes

    def __str__(self) -> str:
        return f"{self.name!r} as {self.dtype}{self.shape}"


def _different_models(how: str) -> RankError:
    return RankError(f"the ranks have different models: {how} (at {user_line()})")


def _check_alike(params: Sequence[Parameter]) -> list[_Form]:
    """Rank 0's forms, if all ranks' fit them."""
    own = [_Form(x.name, x.shape, x.dtype.name, not x._is_deferred) for x in params]
    first, *others = world().gather(own, "compares its parameters with the others'")
    for rank, forms in enumerate(others, 1):
        if len(forms) != len(first):
            raise _different_models(
                f"rank 0 has {len(first)} parameters, but rank {rank} has {len(forms)}"
            )
        for form, wanted in zip(forms, first, strict=True):
            if not form.fits(wanted):
                raise _different_models(f"rank 0 has {wanted}, but rank {rank} has {form}")
    return first


def _version(param: Parameter) -> Version:
    return param.list_data()[0]._read().version


def _broadcast(params: Sequence[Parameter], kept: Container[Parameter] = ()) -> list[Parameter]:
    """Give all ranks the values of rank 0, and return the parameters that have none there yet."""
    waiting = []
    with outside_trace():
        for param, form in zip(params, _check_alike(params), strict=True):
            if not form.has_values:
                waiting.append(param)
                continue
            own = None if param._is_deferred else param.list_data()[0].asnumpy()
            first = world().broadcast(own, "takes rank 0's parameters")
            assert first is not None
            # A write would outdate what a backward pass may still need.
            if param not in kept and (own is None or own.tobytes() != first.tobytes()):
                param.set_data(first)
    return waiting


class Lockstep:
    """What a Trainer does with the other ranks. `params` are in the same order on all."""

    def __init__(self, params: Sequence[Parameter]) -> None:
        self._params = params
        _broadcast(params)
        # Again at the first step, as MXNet does: a script may load weights on rank 0 until then.
        self._unsent = list(params)
        self._states = {x: _version(x) for x in params if not (x._differentiable or x._is_deferred)}
        # Weights whose shapes are not known yet then come out the same on all ranks.
        trunk = world().broadcast(random.trunk(), "takes rank 0's random state")
        self._trunk = trunk
        random.branch_off(trunk, random.get_state(), world().rank)

    def drawing_alike(self) -> AbstractContextManager[None]:
        """For an optimizer that adds noise, which must be the same everywhere."""
        return self._trunk.drawing()

    def check_step(self, batch_size: float, optimizer: Optimizer) -> None:
        rate = "" if optimizer.lr_scheduler else f" and learning rate {float(optimizer.lr)!r}"
        world().agree(
            f"takes step {optimizer.num_update + 1} with batch size {float(batch_size):.17g}{rate}"
        )

    def sum_gradients(self) -> None:
        """Each parameter's contexts must hold equal gradients. A stale one counts as zero."""
        if self._unsent:
            # Running statistics that a forward pass has moved by now are each rank's own.
            moved = {x for x, version in self._states.items() if _version(x) is not version}
            self._unsent = _broadcast(self._unsent, kept=moved)
        fresh = self._fresh_anywhere()
        with outside_trace():
            for param in fresh:
                if not param.list_data()[0]._fresh_grad:
                    param.zero_grad()
            sum_over_ranks([param.list_grad()[0] for param in fresh])
            for param in fresh:
                total, *others = param.list_grad()
                for grad in others:
                    total.copyto(grad)
                for array in param.list_data():
                    array._fresh_grad = True

    def _fresh_anywhere(self) -> list[Parameter]:
        flags = np.zeros((len(self._params), 2), np.int32)
        for row, param in zip(flags, self._params, strict=True):
            if param._is_trained and not param._is_deferred:
                row[:] = True, param.list_data()[0]._fresh_grad
        counts = world().sum(flags, f"sums the gradients of {len(flags)} parameters")
        for param, (trained, _) in zip(self._params, counts, strict=True):
            if 0 < trained < world().size:
                raise _different_models(f"only {trained} of {world().size} train {param.name!r}")
        return [param for param, (_, fresh) in zip(self._params, counts, strict=True) if fresh]
