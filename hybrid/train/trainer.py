"""The Trainer, which applies an optimizer to a network's parameters."""

import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from hybrid.nn.parameter import Parameter
from hybrid.nn.parameter_dict import ParameterDict
from hybrid.symbol.trace import outside_trace
from hybrid.train import optimizers  # noqa: F401  (registers them)
from hybrid.train.optimizer import Optimizer, Updater, create

_LOCAL_KVSTORES = ("device", "local", "nccl")


class Trainer:
    """Updates parameters from their gradients, summed over their contexts.

    `optimizer` is an Optimizer, or the name of one with its arguments in `optimizer_params`.
    Every `kvstore` that works within one process means summing, and None means that each context
    is updated from its own gradient. `update_on_kvstore` chose where MXNet did the same sums.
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
        if kvstore is not None and kvstore not in _LOCAL_KVSTORES:
            raise ValueError(
                f"kvstore={kvstore!r} is not supported: training runs in one process. "
                f"Use one of {', '.join(map(repr, _LOCAL_KVSTORES))} or None"
            )
        if compression_params:
            raise ValueError("compression_params is not supported: gradients are summed exactly")
        self._sums_gradients = kvstore is not None
        self._params = _as_parameters(params)
        for param in self._params:
            param.list_ctx()  # Raises if it was never initialized.
        options = dict(optimizer_params or {})
        self._optimizer = _as_optimizer(optimizer, options)
        self._optimizer.param_dict = dict(enumerate(self._params))
        self._scale = float(options.get("rescale_grad", 1.0))
        self._updaters: list[Updater] = []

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
        self.allreduce_grads()
        self._update()

    def allreduce_grads(self) -> None:
        """Replace each gradient by its sum over contexts. Follow it by `update`, not `step`."""
        for _, param in self._trained() if self._sums_gradients else ():
            arrays = param.list_data()
            if len(arrays) > 1 and any(array._fresh_grad for array in arrays):
                _share_sum(param)

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """The second half of `step`, for changing gradients after `allreduce_grads`."""
        self._prepare(batch_size, ignore_stale_grad)
        self._update()

    def _trained(self) -> list[tuple[int, Parameter]]:
        return [
            (index, param)
            for index, param in enumerate(self._params)
            if param.grad_req != "null" and not param._is_deferred
        ]

    def _prepare(self, batch_size: float, ignore_stale_grad: bool) -> None:
        """Everything that can refuse a step, so that a refused one changes nothing."""
        if not batch_size > 0:
            raise ValueError(f"batch_size must be positive, got {batch_size}")
        for param in () if ignore_stale_grad else self._params:
            for array in param.list_data() if param.grad_req != "null" else ():
                if not array._fresh_grad:
                    # A warning class, but raised: that is what MXNet does.
                    raise UserWarning(
                        f"the gradient of {param.name!r} on {array.context} is stale: no "
                        "backward() has reached it since the last step. If the loss is not meant "
                        "to depend on it, pass ignore_stale_grad=True"
                    )
        self._optimizer.rescale_grad = self._scale / batch_size

    def _update(self) -> None:
        with outside_trace():
            for index, param in self._trained():
                for position, array in enumerate(param.list_data()):
                    if position == len(self._updaters):
                        self._updaters.append(Updater(self._optimizer))
                    if array._fresh_grad:
                        self._optimizer._set_current_context(position)
                        self._updaters[position](index, param.grad(array.context), array)
                        array._fresh_grad = False


def _share_sum(param: Parameter) -> None:
    """Give every context the sum of the fresh gradients, so that all copies take the same step."""
    arrays = param.list_data()
    with outside_trace():
        fresh = [param.grad(array.context) for array in arrays if array._fresh_grad]
        total = functools.reduce(operator.add, (g.as_in_context(fresh[0].context) for g in fresh))
        for array in arrays:
            param.grad(array.context)[:] = total.as_in_context(array.context)
            array._fresh_grad = True


def _as_parameters(params: Any) -> list[Parameter]:
    if isinstance(params, ParameterDict | Mapping):
        params = [params[name] for name in sorted(params.keys())]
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
