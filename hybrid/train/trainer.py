"""The Trainer, which applies an optimizer to a network's parameters."""

import functools
import operator
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from hybrid.core.errors import FormatError, MXNetError, user_line
from hybrid.formats.atomic import FileName, atomic_write
from hybrid.ndarray import NDArray
from hybrid.nn.parameter import Parameter
from hybrid.nn.parameter_dict import ParameterDict
from hybrid.symbol.trace import outside_trace
from hybrid.train import adaptive, momentum  # noqa: F401  (registers them)
from hybrid.train.optimizer import Optimizer, create
from hybrid.train.own_optimizers import OwnOptimizers
from hybrid.train.ranks.lockstep import DISTRIBUTED_KVSTORES, Lockstep
from hybrid.train.ranks.world import world
from hybrid.train.repeating import Repeater
from hybrid.train.snapshot import Snapshot, loading
from hybrid.train.update import updating_together
from hybrid.train.updater import Updater

if TYPE_CHECKING:
    from hybrid.train.amp.scaling import LossScaler

__all__ = ["Trainer"]

_KVSTORES = ("device", "local", "nccl", *DISTRIBUTED_KVSTORES)


class Trainer:
    """Updates parameters from their gradients, summed over their contexts.

    `optimizer` is an Optimizer, or the name of one with its arguments in `optimizer_params`.
    Every `kvstore` that works within one process means summing, and None means that each context
    is updated from its own gradient. The first context's copy of a parameter is updated and the
    others follow it, unless `update_on_kvstore=False` gives each its own optimizer state.

    With "dist_sync", the ranks of MPI all start from the first one's parameters, and gradients are
    summed over them too. So `step` takes the size of the whole batch.
    """

    def __init__(
        self,
        params: ParameterDict | Mapping[str, Parameter] | Iterable[Parameter],
        optimizer: Optimizer | str,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: str | None = "device",
        compression_params: Mapping[str, Any] | None = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        kind = getattr(kvstore, "type", kvstore)
        if kind is not None and kind not in _KVSTORES:
            raise ValueError(
                f"kvstore={kvstore!r} is not supported. "
                f"Use one of {', '.join(map(repr, _KVSTORES))} or None"
            )
        if compression_params:
            raise ValueError("compression_params is not supported: gradients are summed exactly")
        self._sums_gradients = kvstore is not None
        self._updates_once = self._sums_gradients and update_on_kvstore is not False
        self._has_summed = False  # Whether allreduce_grads() was called since the last update.
        self._given = _as_parameters(params)
        by_name = isinstance(params, ParameterDict | Mapping)
        self._params = sorted(self._given, key=lambda x: x.name) if by_name else self._given
        for param in self._params:
            param.list_ctx()  # Raises if it was never initialized.
        options = dict(optimizer_params or {})
        self._optimizer = _as_optimizer(optimizer, options)
        self._optimizer.param_dict = dict(enumerate(self._params))
        self._scale = float(options.get("rescale_grad", 1.0))
        self._updaters = [Updater(self._optimizer, 0)]
        self._repeater = Repeater(self._updaters[0])
        self._own = OwnOptimizers(self._params, self._optimizer)
        self._amp_loss_scaler: LossScaler | None = None
        has_peers = kind in DISTRIBUTED_KVSTORES and world().size > 1
        self._lockstep = Lockstep(self._given) if has_peers else None

    @property
    def optimizer(self) -> Optimizer:
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Sum the gradients over contexts, divide them by `batch_size`, and update.

        A gradient is stale if no backward pass has reached it since the last step. That is an
        error, unless `ignore_stale_grad` says to skip its parameter.
        """
        self._prepare(batch_size, ignore_stale_grad)
        self._has_summed = False
        if not self._updates_once or self._lockstep:
            self.allreduce_grads()
        self._update()

    def allreduce_grads(self) -> None:
        """Replace each gradient by its sum over contexts. Follow it by `update`, not `step`."""
        for _, param in self._trained() if self._sums_gradients else ():
            arrays = param.list_data()
            if len(arrays) > 1 and any(array._fresh_grad for array in arrays):
                _share_sum(param)
        if self._lockstep:
            self._lockstep.sum_gradients()
        self._has_summed = True

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """The second half of `step`, for changing gradients after `allreduce_grads`."""
        is_shared = self._updates_once and any(x.list_ctx()[1:] for x in self._params)
        if (is_shared or self._lockstep) and not self._has_summed:
            raise MXNetError(
                "with several contexts or ranks, update() follows allreduce_grads(). To update "
                f"each context from its own gradient, pass update_on_kvstore=False "
                f"(at {user_line()})"
            )
        self._prepare(batch_size, ignore_stale_grad)
        self._update()

    def save_states(self, fname: FileName) -> None:
        """Write the optimizer's states, counts, settings and schedule, but not the weights."""
        places = {param: place for place, param in enumerate(self._given)}
        indices = {index: places[param] for index, param in enumerate(self._params)}
        memories = [updater._memory().renumbered(indices) for updater in self._updaters]
        snapshot = Snapshot.of(self._optimizer, memories, with_settings=True)
        snapshot.names = [param.name for param in self._given]
        snapshot.own = self._own.snapshots(indices)
        contents = snapshot.encode()
        with atomic_write(fname) as file:
            file.write(contents)

    def load_states(self, fname: FileName) -> None:
        """Go on from what `save_states` wrote, on any contexts. A refusal changes nothing."""
        count = 1 if self._updates_once else max([1, *(len(x.list_ctx()) for x in self._params)])
        with open(fname, "rb") as file, loading(fname):
            snapshot = Snapshot.decode(file)
            indices = self._indices_of(snapshot.names)
            memories = [memory.renumbered(indices) for memory in snapshot.memories]
            weights = {index: (x.name, x.list_data()[0]) for index, x in self._trained()}
            memories[0].check_fits(weights, snapshot.preview(self._optimizer))
            places = {index: place for place, index in indices.items()}
            restore_own = self._own.restorer(snapshot.own, places, count)
            snapshot.restore(self._optimizer)
            restore_own()
        self._updaters = [Updater(self._optimizer, position) for position in range(count)]
        self._repeater = Repeater(self._updaters[0])
        for position, updater in enumerate(self._updaters):
            updater._recall(memories[position if len(memories) == count else 0])

    def _indices_of(self, names: list[str]) -> dict[int, int]:
        """Matches by name if the names are the same, and otherwise in the order given.

        The sorted order would not do: a second network's `dense10` comes before its `dense9`.
        """
        if len(names) != len(self._given):
            raise FormatError(
                f"it is for {len(names)} named parameters, but the trainer has {len(self._given)}"
            )
        named = {param.name: param for param in self._given}
        by_name = len(named) == len(names) and named.keys() == set(names)
        indices = {param: index for index, param in enumerate(self._params)}
        matched = [named[name] for name in names] if by_name else self._given
        return {place: indices[param] for place, param in enumerate(matched)}

    def _trained(self) -> list[tuple[int, Parameter]]:
        return [
            (index, param)
            for index, param in enumerate(self._params)
            if param._is_trained and not param._is_deferred
        ]

    def _prepare(self, batch_size: float, ignore_stale_grad: bool) -> None:
        """Everything that can refuse a step, so that a refused one changes nothing."""
        if not batch_size > 0:
            raise ValueError(f"batch_size must be positive, got {batch_size}")
        for param in () if ignore_stale_grad else self._params:
            for array in param.list_data() if param._is_trained else ():
                if not array._fresh_grad:
                    # A warning class, but raised: that is what MXNet does.
                    raise UserWarning(
                        f"the gradient of {param.name!r} on {array.context} is stale: no "
                        "backward() has reached it since the last step. If the loss is not meant "
                        "to depend on it, pass ignore_stale_grad=True"
                    )
        if self._lockstep:
            self._lockstep.check_step(batch_size, self._optimizer)
        self._optimizer.rescale_grad = self._scale / batch_size

    def _fresh_arrays(self) -> list[NDArray]:
        return [x for _, param in self._trained() for x in param.list_data() if x._fresh_grad]

    def _drop_overflowed_grads(self, scaler: "LossScaler") -> None:
        """If any gradient is not finite, all become stale, and so nothing is updated."""
        self._scale = scaler.rescale_grad  # Until the next loss is scaled.
        arrays = self._fresh_arrays()
        if not scaler.admits([array.grad for array in arrays]):
            for array in arrays:
                array._fresh_grad = False

    def _update(self) -> None:
        with outside_trace(), self._lockstep.drawing_alike() if self._lockstep else nullcontext():
            if self._amp_loss_scaler is not None:
                self._drop_overflowed_grads(self._amp_loss_scaler)
            leaders: list[Parameter] = []
            self._repeater.begin_step()
            try:
                with updating_together():
                    for index, param in self._trained():
                        if self._repeater.update(index, param):
                            continue
                        if not self._updates_once or len(param.list_data()) == 1:
                            self._update_each(index, param)
                        elif self._update_first(index, param):
                            leaders.append(param)
            finally:
                for first, *others in (param.list_data() for param in leaders):
                    for array in others:
                        first.copyto(array)
        self._has_summed = False

    def _update_each(self, index: int, param: Parameter) -> None:
        for position, array in enumerate(param.list_data()):
            if position == len(self._updaters):
                self._updaters.append(Updater(self._optimizer, position))
            if array._fresh_grad:
                self._apply(position, index, param.grad(array.context), array)
                array._fresh_grad = False

    def _update_first(self, index: int, param: Parameter) -> bool:
        """One update for all copies, which so stay equal even if the optimizer draws noise."""
        first, *_ = arrays = param.list_data()
        if not any(array._fresh_grad for array in arrays):
            return False
        grad = param.grad(first.context) if self._has_summed else _summed_grad(param)
        self._apply(0, index, grad, first)
        for array in arrays:
            array._fresh_grad = False
        return True

    def _apply(self, position: int, index: int, grad: NDArray, weight: NDArray) -> None:
        if self._own.serves(self._params[index]):
            self._own.update(position, index, grad, weight)
        else:
            self._updaters[position](index, grad, weight)


def _summed_grad(param: Parameter) -> NDArray:
    """The sum of the fresh gradients, on the first context."""
    arrays = param.list_data()
    fresh = (param.grad(array.context) for array in arrays if array._fresh_grad)
    return functools.reduce(operator.add, (x.as_in_context(arrays[0].context) for x in fresh))


def _share_sum(param: Parameter) -> None:
    """Give every context the sum of the fresh gradients, so that all copies take the same step."""
    with outside_trace():
        total = _summed_grad(param)
        for array in param.list_data():
            param.grad(array.context)[:] = total
            array._fresh_grad = True


def _as_parameters(params: Any) -> list[Parameter]:
    if isinstance(params, ParameterDict | Mapping):
        params = params.values()
    listed = list(params) if isinstance(params, Iterable) else [params]
    for param in listed:
        if not isinstance(param, Parameter):
            raise ValueError(
                "params must be a list or dict of Parameters, such as net.collect_params(), "
                f"but holds a {type(param).__name__}"
            )
    return list(dict.fromkeys(listed))  # A tied weight is updated once.


def _as_optimizer(optimizer: Optimizer | str, options: dict[str, Any]) -> Optimizer:
    if isinstance(optimizer, str):
        return create(optimizer, **options)
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"expected an Optimizer or the name of one, got {optimizer!r}")
    if options:
        raise ValueError("optimizer_params goes with an optimizer's name, not with an instance")
    return optimizer
