"""The loops over a data iterator that predict, score and fit."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from hybrid import ndarray as nd
from hybrid.compat import io, metric
from hybrid.compat.kvstore import KVStore
from hybrid.compat.left_out import MONITOR, SPARSE
from hybrid.compat.model import BatchEndParam, read_params, write_params
from hybrid.core.errors import MXNetError, user_line
from hybrid.formats.atomic import FileName
from hybrid.ndarray import NDArray


class NotReadyError(MXNetError, AssertionError):
    """A module's methods were called out of order. MXNet raises AssertionError for this."""


def _call_all(callbacks: Any, *args: Any) -> None:
    for callback in callbacks if isinstance(callbacks, list | tuple) else [callbacks]:
        if callback is not None:
            callback(*args)


def _as_metric(given: Any) -> Any:
    return given if isinstance(given, metric.EvalMetric) else metric.create(given)


class BaseModule:
    """A subclass defines `bind`, `forward`, `get_outputs` and the other single steps."""

    def __init__(self, logger: Any = logging) -> None:
        self.logger = logger
        self.binded = self.for_training = self.inputs_need_grad = False
        self.params_initialized = self.optimizer_initialized = False

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def _require(self, params: bool = True, optimizer: bool = False) -> None:
        for is_missing, step in (
            (not self.binded, "bind()"),
            (params and not self.params_initialized, "init_params() or set_params()"),
            (optimizer and not self.optimizer_initialized, "init_optimizer()"),
        ):
            if is_missing:
                raise NotReadyError(f"call the module's {step} first (at {user_line()})")

    def prepare(self, data_batch: Any, sparse_row_id_fn: Any = None) -> None:
        """A hook before each batch. Dense parameters need no preparing."""
        if sparse_row_id_fn is not None:
            SPARSE.refuse("sparse_row_id_fn")

    def forward_backward(self, data_batch: Any) -> None:
        self.forward(data_batch, is_train=True)
        self.backward()

    def save_params(self, fname: FileName) -> None:
        write_params(fname, *self.get_params())

    def load_params(self, fname: FileName) -> None:
        self.set_params(*read_params(fname))

    def _predictions(
        self, data: Any, num_batch: int | None, reset: bool, sparse_row_id_fn: Any
    ) -> Iterator[tuple[int, Any]]:
        self._require()
        if reset:
            data.reset()
        for nbatch, batch in enumerate(itertools.islice(data, num_batch)):
            self.prepare(batch, sparse_row_id_fn=sparse_row_id_fn)
            self.forward(batch, is_train=False)
            yield nbatch, batch

    def iter_predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        reset: bool = True,
        sparse_row_id_fn: Any = None,
    ) -> Iterator[tuple[list[NDArray], int, Any]]:
        """For each batch: its outputs less the padding, its number, and the batch itself."""
        for nbatch, batch in self._predictions(eval_data, num_batch, reset, sparse_row_id_fn):
            pad = getattr(batch, "pad", None) or 0
            yield [x[: len(x) - pad].copy() for x in self.get_outputs()], nbatch, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        """The outputs for an iterator's batches, or the first output for one array."""
        if isinstance(eval_data, NDArray | np.ndarray):
            self.forward(io.DataBatch([eval_data]), is_train=False)
            return self.get_outputs()[0].copy()
        batches = [
            x for x, _, _ in self.iter_predict(eval_data, num_batch, reset, sparse_row_id_fn)
        ]
        if not merge_batches:
            return batches
        merged = [nd.concat(*parts, dim=0) for parts in zip(*batches, strict=True)]
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        """The metric's (name, value) pairs over an iterator's batches."""
        eval_metric, count = _as_metric(eval_metric), 0
        eval_metric.reset()
        for nbatch, batch in self._predictions(eval_data, num_batch, reset, sparse_row_id_fn):
            self.update_metric(eval_metric, batch.label)
            _call_all(batch_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
            count += 1
        _call_all(score_end_callback, BatchEndParam(epoch, count, eval_metric, locals()))
        return eval_metric.get_name_value()

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: KVStore | str | None = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = (("learning_rate", 0.01),),
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = None,
        arg_params: dict[str, NDArray] | None = None,
        aux_params: dict[str, NDArray] | None = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: Any = None,
    ) -> None:
        """Bind, initialize, and train from `begin_epoch` until `num_epoch`."""
        if num_epoch is None:
            raise ValueError(f"fit needs num_epoch (at {user_line()})")
        if monitor is not None:
            MONITOR.refuse("fit")
        if force_rebind or not self.binded:
            shapes = train_data.provide_data, train_data.provide_label
            self.bind(*shapes, for_training=True, force_rebind=force_rebind)
        if force_init or not self.params_initialized:
            self.init_params(initializer, arg_params, aux_params, allow_missing, force_init)
        if not self.optimizer_initialized:
            self.init_optimizer(kvstore, optimizer, optimizer_params)
        eval_metric = _as_metric(eval_metric)
        for epoch in range(begin_epoch, num_epoch):
            started = time.monotonic()
            eval_metric.reset()
            for nbatch, data_batch in enumerate(train_data):
                self.prepare(data_batch, sparse_row_id_fn=sparse_row_id_fn)
                self.forward_backward(data_batch)
                self.update()
                self.update_metric(eval_metric, data_batch.label)
                _call_all(batch_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
            # Log parsers rely on the form of these lines.
            for name, value in eval_metric.get_global_name_value():
                self.logger.info("Epoch[%d] Train-%s=%f", epoch, name, value)
            self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.monotonic() - started)
            # Each context has moved its own statistics. All now take the average that is saved.
            arg_params, aux_params = self.get_params()
            self.set_params(arg_params, aux_params)
            _call_all(epoch_end_callback, epoch, self.symbol, arg_params, aux_params)
            if eval_data is not None:
                callbacks = eval_batch_end_callback, eval_end_callback
                chosen = eval_metric if validation_metric is None else validation_metric
                for name, value in self.score(eval_data, chosen, None, *callbacks, epoch=epoch):
                    self.logger.info("Epoch[%d] Validation-%s=%f", epoch, name, value)
            train_data.reset()
