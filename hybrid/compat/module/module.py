"""Module: a symbol, its parameters and an optimizer."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Sequence
from typing import Any

from hybrid import ndarray as nd
from hybrid.compat import io
from hybrid.compat.executor import Requests, copy_into, requests_by_name
from hybrid.compat.kvstore import KVStore
from hybrid.compat.kvstore import create as create_store
from hybrid.compat.left_out import KVSTORE, PLACEMENT
from hybrid.compat.model import Params, load_checkpoint, save_checkpoint
from hybrid.compat.module.base_module import BaseModule, NotReadyError
from hybrid.compat.module.replicas import Replicas, batch_axis, gathered, summed
from hybrid.core.context import Context, cpu
from hybrid.core.errors import MXNetError, user_line
from hybrid.core.value import Shape
from hybrid.formats.atomic import FileName, atomic_write
from hybrid.formats.reading import open_to_read
from hybrid.ndarray import NDArray
from hybrid.nn.initializer import InitDesc, Uniform
from hybrid.symbol import Symbol
from hybrid.train.optimizer import Optimizer, create
from hybrid.train.ranks.buckets import sum_over_ranks
from hybrid.train.ranks.lockstep import first_ranks_values
from hybrid.train.snapshot import Snapshot, loading
from hybrid.train.updater import Updater

_DEFAULT_LABELS = ("softmax_label",)
_MOST_BINDINGS = 16  # Sets of input shapes whose executors are kept.


class Module(BaseModule):
    """Runs a symbol on batches. A batch of a new shape gets new executors, on the same weights."""

    def __init__(
        self,
        symbol: Symbol,
        data_names: Sequence[str] | None = ("data",),
        label_names: Sequence[str] | None = _DEFAULT_LABELS,
        logger: Any = logging,
        context: Context | Sequence[Context] | None = None,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        super().__init__(logger)
        if group2ctxs:
            PLACEMENT.refuse("Module")
        if compression_params:
            KVSTORE.refuse("compression_params")
        self._context = [context] if isinstance(context, Context) else list(context or [cpu()])
        self._loads = list(
            zip(self._context, work_load_list or [1] * len(self._context), strict=True)
        )
        self.symbol = self._symbol = symbol
        self.data_names, self.label_names = list(data_names or ()), list(label_names or ())
        self._state_names, self._fixed_names = list(state_names or ()), set(fixed_param_names or ())
        self.output_names, self._aux_names = symbol.list_outputs(), symbol.list_auxiliary_states()
        self._arguments = dict.fromkeys(symbol.list_arguments())
        for name in (*self.data_names, *self._state_names, *self._fixed_names, *self.label_names):
            if name not in self._arguments and name not in _DEFAULT_LABELS:
                message = f"the symbol has no {name!r}; its first arguments are "
                message += f"{list(self._arguments)[:10]} (at {user_line()})"
                if name not in self.label_names:
                    raise ValueError(message)
                warnings.warn(message, stacklevel=2)
        fed = {*self.data_names, *self.label_names, *self._state_names}
        # A label is no parameter even if nobody declared it, as is usual for prediction.
        self._param_names = [n for n in self._arguments if n not in fed and n[-5:] != "label"]
        self._bindings: dict[tuple[Any, ...], Replicas] = {}
        self._preloaded: tuple[Params, Params] | None = None  # Waits for bind().
        self._states_file: str | None = None

    @staticmethod
    def load(prefix: str, epoch: int, load_optimizer_states: bool = False, **kwargs: Any) -> Module:
        """A module from a checkpoint. Its parameters are in place once it is bound."""
        symbol, arg_params, aux_params = load_checkpoint(prefix, epoch)
        module = Module(symbol, **kwargs)
        module._preloaded, module.params_initialized = (arg_params, aux_params), True
        if load_optimizer_states:
            module._states_file = f"{prefix}-{epoch:04d}.states"
        return module

    def save_checkpoint(
        self,
        prefix: str,
        epoch: int,
        save_optimizer_states: bool = False,
        remove_amp_cast: bool = True,
    ) -> None:
        save_checkpoint(prefix, epoch, self.symbol, *self.get_params(), remove_amp_cast)
        if save_optimizer_states:
            self.save_optimizer_states(f"{prefix}-{epoch:04d}.states")

    def bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Module | None = None,
        grad_req: Requests = "write",
    ) -> None:
        """Allocate for inputs described by `DataDesc`s or by (name, shape) pairs."""
        if self.binded and not force_rebind:
            self.logger.warning("This module is bound already; pass force_rebind=True to redo it")
            return
        if inputs_need_grad and not for_training:
            raise ValueError(f"inputs_need_grad needs for_training (at {user_line()})")
        if shared_module is not None:
            shared_module._require()
        saved = self.get_params() if self.params_initialized else None
        self.for_training, self.inputs_need_grad = for_training, inputs_need_grad
        learned = [n for n in self._param_names if for_training and n not in self._fixed_names]
        wanting = learned + (self.data_names if inputs_need_grad else [])
        asked = requests_by_name(grad_req, list(self._arguments), default="write")
        self._requests = {name: asked[name] for name in wanting}
        self._bindings = {}
        lender = None if shared_module is None else shared_module._exec_group
        self._switch(data_shapes, label_shapes, lender)
        self.binded, self._preloaded = True, None
        if shared_module is not None:
            self.params_initialized = True
            if shared_module.optimizer_initialized:
                self.borrow_optimizer(shared_module)
        elif saved is not None:
            self.set_params(*saved)

    def reshape(
        self, data_shapes: Sequence[Any], label_shapes: Sequence[Any] | None = None
    ) -> None:
        self._require(params=False)
        self._switch(data_shapes, label_shapes, self._exec_group)

    def _switch(self, data_shapes: Any, label_shapes: Any, lender: Replicas | None) -> None:
        data, labels = _described(data_shapes), _described(label_shapes or ())
        if sorted(x.name for x in data) != sorted(self.data_names):
            raise ValueError(
                f"got shapes for {[x.name for x in data]}, but the module's data_names are "
                f"{self.data_names} (at {user_line()})"
            )
        inputs = data + [label for label in labels if label.name in self._arguments]
        key = tuple((x.name, tuple(x.shape), x.dtype, x.layout) for x in inputs)
        group = self._bindings.pop(key, None)
        if group is None:
            names = self._param_names
            group = Replicas(self.symbol, self._loads, inputs, self._requests, names, lender)
        self._bindings = dict([*list(self._bindings.items())[1 - _MOST_BINDINGS :], (key, group)])
        self._exec_group, self.data_shapes, self.label_shapes = group, data, labels or None

    @property
    def output_shapes(self) -> list[tuple[str, Shape]]:
        self._require(params=False)
        outputs = zip(*(executor.outputs for executor in self._exec_group.execs), strict=True)
        shapes = [(sum(map(len, parts)), *parts[0].shape[1:]) for parts in outputs]
        return list(zip(self.output_names, shapes, strict=True))

    def init_params(
        self,
        initializer: Any = None,
        arg_params: Params | None = None,
        aux_params: Params | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """Take the given arrays, and fill the others by `initializer`, or by `Uniform(0.01)`.

        As in MXNet, arrays that the symbol does not use are skipped here whatever `allow_extra`
        says, since that is how a network is cut short of its last layers.
        """
        if self.params_initialized and not force_init:
            warnings.warn("the parameters keep their values; pass force_init=True", stacklevel=2)
            return
        self._require(params=False)
        fill, notes, values = initializer or Uniform(0.01), self.symbol.attr_dict(), {}
        for names, given in ((self._param_names, arg_params), (self._aux_names, aux_params)):
            for name in names:
                if given is not None and name in given:
                    values[name] = given[name]
                elif given is None or allow_missing:
                    like = self._exec_group.copies(name)[0]
                    values[name] = nd.zeros(like.shape, cpu(), like.dtype)
                    fill(InitDesc(name, notes.get(name)), values[name])
                else:
                    raise MXNetError(
                        f"the given parameters lack {name!r}; pass allow_missing=True to go on "
                        f"without it (at {user_line()})"
                    )
        self._assign(values)

    def set_params(
        self,
        arg_params: Params | None,
        aux_params: Params | None,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Take the given arrays. With `allow_missing`, the other parameters stay as they are."""
        if not allow_missing or (self.params_initialized and not force_init):
            self.init_params(None, arg_params or {}, aux_params or {}, False, force_init)
            return
        self._require(params=False)
        given = {**(arg_params or {}), **(aux_params or {})}
        if not allow_extra and (extra := given.keys() - {*self._arguments, *self._aux_names}):
            raise ValueError(
                f"the symbol has no {min(extra)!r}; pass allow_extra=True to skip such "
                f"(at {user_line()})"
            )
        self._assign({n: given[n] for n in (*self._param_names, *self._aux_names) if n in given})

    def _assign(self, values: Params) -> None:
        for name, value in values.items():
            for array in self._exec_group.copies(name):
                copy_into(array, value, name)
        self.params_initialized = True

    def get_params(self) -> tuple[Params, Params]:
        """Copies, on the CPU, of the parameters and of the states averaged over contexts."""
        if self._preloaded is not None:
            return self._preloaded
        self._require()
        copies, count = self._exec_group.copies, len(self._context)
        return (
            {name: copies(name)[0].copyto(cpu()) for name in self._param_names},
            {name: summed(copies(name)).as_in_context(cpu()) / count for name in self._aux_names},
        )

    def init_optimizer(
        self,
        kvstore: KVStore | str | None = "local",
        optimizer: Optimizer | str = "sgd",
        optimizer_params: Any = (("learning_rate", 0.01),),
        force_init: bool = False,
    ) -> None:
        """An optimizer given by name divides gradients by the batch size, unless told otherwise."""
        self._require()
        if self.optimizer_initialized and not force_init:
            self.logger.warning("This module has an optimizer; pass force_init=True to replace it")
            return
        store = kvstore if isinstance(kvstore, KVStore) else create_store(kvstore or "local")
        self._ranks = store.num_workers
        for name in (*self._param_names, *self._aux_names) if self._ranks > 1 else ():
            copies = self._exec_group.copies(name)
            first = first_ranks_values(copies[0], name)
            for array in copies:
                first.copyto(array)
        names = dict(enumerate(self._param_names))
        if isinstance(optimizer, str):
            batch_size = self._exec_group.batch_size * self._ranks
            options = {"rescale_grad": 1 / batch_size} | dict(optimizer_params)
            optimizer = create(optimizer, sym=self.symbol, param_idx2name=names, **options)
        elif not optimizer.idx2name:
            optimizer.idx2name = names
        self._optimizer, self._updater = optimizer, Updater(optimizer)
        self.optimizer_initialized = True
        if self._states_file is not None:
            self.load_optimizer_states(self._states_file)
            self._states_file = None

    def borrow_optimizer(self, shared_module: Module) -> None:
        shared_module._require(optimizer=True)
        self._optimizer, self._updater = shared_module._optimizer, shared_module._updater
        self._ranks = shared_module._ranks
        self.optimizer_initialized = True

    def save_optimizer_states(self, fname: FileName) -> None:
        self._require(optimizer=True)
        with atomic_write(fname) as file:
            file.write(self._updater.get_states())

    def load_optimizer_states(self, fname: FileName) -> None:
        self._require(optimizer=True)
        with open_to_read(fname) as file, loading(fname):
            snapshot, copies = Snapshot.decode(file), self._exec_group.copies
            weights = {i: (name, copies(name)[0]) for i, name in enumerate(self._param_names)}
            snapshot.memories[0].check_fits(weights, snapshot.preview(self._optimizer))
            self._updater._resume(snapshot)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Run a batch, which needs `data` and may have `label`. Both are lists of arrays."""
        self._require()
        data, labels = data_batch.data, getattr(data_batch, "label", None) or ()
        if not isinstance(data, list | tuple) or len(data) != len(self.data_shapes):
            raise TypeError(
                f"a batch's data must be a list with an array for each of {self.data_names} "
                f"(at {user_line()})"
            )
        declared = self.label_shapes
        described = _resized(self.data_shapes, data), _resized(declared or (), labels)
        self._switch(*described, self._exec_group)
        self.label_shapes = self.label_shapes or declared  # A later batch may have labels again.
        for descriptions, arrays in zip(described, (data, labels), strict=True):
            for description, array in zip(descriptions, arrays, strict=False):
                if description.name in self._arguments:
                    self._exec_group.feed(description.name, array)
        for executor in self._exec_group.execs:
            executor.forward(self.for_training if is_train is None else is_train)

    def backward(self, out_grads: Any = None) -> None:
        self._require()
        if not self.for_training:
            raise NotReadyError(f"backward needs bind(for_training=True) (at {user_line()})")
        seeds = [out_grads] if isinstance(out_grads, NDArray) else out_grads or ()
        shares = [self._exec_group.shares_of(seed) for seed in seeds]
        for i, executor in enumerate(self._exec_group.execs):
            executor.backward([parts[i] for parts in shares])

    def update(self) -> None:
        """Apply the optimizer to the gradients, summed over contexts and ranks."""
        self._require(optimizer=True)
        grads = enumerate(map(self._exec_group.grads, self._param_names))
        totals = {index: summed(parts) for index, parts in grads if parts}
        if self._ranks > 1:
            sum_over_ranks(list(totals.values()))
        for index, total in totals.items():
            weight, *others = self._exec_group.copies(self._param_names[index])
            self._updater(index, total, weight)
            for other in others:
                weight.copyto(other)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The outputs of the last batch, which the next one overwrites."""
        self._require()
        outputs = zip(*(executor.outputs for executor in self._exec_group.execs), strict=True)
        return [gathered(parts, merge_multi_context) for parts in outputs]

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        self._require()
        if not self.inputs_need_grad:
            raise NotReadyError(f"this needs bind(inputs_need_grad=True) (at {user_line()})")
        grads = self._exec_group.grads
        return [
            gathered(grads(x.name), merge_multi_context, batch_axis(x)) for x in self.data_shapes
        ]

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        self._require()
        return [
            gathered(self._exec_group.copies(n), merge_multi_context) for n in self._state_names
        ]

    def set_states(self, states: Sequence[Any] | None = None, value: float | None = None) -> None:
        """Set the inputs named in `state_names`, to what `get_states` gave or to one number."""
        self._require()
        if (states is None) == (value is None):
            raise ValueError(f"give either states or a value (at {user_line()})")
        for i, name in enumerate(self._state_names):
            arrays = self._exec_group.copies(name)
            parts = [value] * len(arrays) if states is None else states[i]
            parts = self._exec_group.shares_of(parts) if isinstance(parts, NDArray) else parts
            for array, part in zip(arrays, parts, strict=True):
                array[:] = part

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        """`pre_sliced` labels come as one list for each context."""
        if pre_sliced:
            labels = [gathered(parts, merge=True) for parts in zip(*labels, strict=True)]
        eval_metric.update_dict(
            dict(zip(self.label_names, labels or (), strict=False)),
            dict(zip(self.output_names, self.get_outputs(), strict=True)),
        )


def _described(shapes: Sequence[Any]) -> list[Any]:
    return [x if isinstance(x, io.DataDesc) else io.DataDesc(x[0], tuple(x[1])) for x in shapes]


def _resized(described: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
    pairs = zip(described, arrays, strict=False)
    return [io.DataDesc(x.name, array.shape, x.dtype, x.layout) for x, array in pairs]
