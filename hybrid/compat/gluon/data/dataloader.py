"""`mxnet.gluon.data.dataloader`, with the private iterator that GluonCV's loaders extend."""

import multiprocessing
import pickle
import time
from collections.abc import Callable
from typing import Any, Self

from hybrid.data import seeds
from hybrid.data.loader import BatchTimeoutError, DataLoader, default_batchify_fn

__all__ = ["DataLoader", "DataLoaderV1", "default_batchify_fn", "default_mp_batchify_fn"]

DataLoaderV1 = DataLoader
default_mp_batchify_fn = default_batchify_fn  # The loader shares whatever arrays it is given.


def _worker_fn(samples: Any, batchify_fn: Callable[[list[Any]], Any], dataset: Any) -> Any:
    return pickle.dumps(batchify_fn([dataset[i] for i in samples]))


def _run_seeded(seed: int, owner: int, function: Callable[..., Any], *args: Any) -> Any:
    is_thread = multiprocessing.current_process().pid == owner
    (seeds.seed_thread if is_thread else seeds.seed_process)(seed)
    return function(*args)


class _WatchedPool:
    """A caller's `multiprocessing.Pool`, with a seed for each task and an eye on its workers."""

    def __init__(self, pool: Any) -> None:
        self._pool, self._seeds = pool, seeds.batch_seeds()
        self._processes = list(pool._pool)  # It replaces a dead one, whose task is then lost.

    def apply_async(self, func: Callable[..., Any], args: Any = ()) -> Any:
        owner = multiprocessing.current_process().pid
        return self._pool.apply_async(_run_seeded, (next(self._seeds), owner, func, *args))

    def result_of(self, task: Any, timeout: float) -> Any:
        from hybrid.data.workers import POLL_SECONDS, death_of

        deadline = time.monotonic() + timeout
        while not task.ready():
            for process in self._processes:
                if process.exitcode:
                    raise death_of(process)
            if time.monotonic() > deadline:
                raise BatchTimeoutError.after(timeout)
            task.wait(POLL_SECONDS)
        return task.get()


class _MultiWorkerIter:
    """Batches from a `multiprocessing.Pool`. A subclass's `_push_next` decides on the tasks."""

    def __init__(
        self,
        worker_pool: Any,
        batchify_fn: Callable[[list[Any]], Any],
        batch_sampler: Any,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        worker_fn: Callable[..., Any] = _worker_fn,
        prefetch: int = 0,
        dataset: Any = None,
        data_loader: Any = None,
        timeout: float = 120,
    ) -> None:
        self._worker_pool, self._worker_fn = _WatchedPool(worker_pool), worker_fn
        self._batchify_fn, self._batch_sampler = batchify_fn, batch_sampler
        self._pin_memory, self._pin_device_id = pin_memory, pin_device_id
        self._dataset, self._data_loader, self._timeout = dataset, data_loader, timeout
        self._iter = iter(batch_sampler)
        self._data_buffer: dict[int, Any] = {}
        self._sent_idx = self._rcvd_idx = 0
        for _ in range(prefetch):
            self._push_next()

    def _push_next(self) -> None:
        if (indices := next(self._iter, None)) is not None:
            task = (indices, self._batchify_fn, self._dataset)
            self._data_buffer[self._sent_idx] = self._worker_pool.apply_async(self._worker_fn, task)
            self._sent_idx += 1

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._push_next()
        if self._rcvd_idx == self._sent_idx:
            raise StopIteration
        task = self._data_buffer.pop(self._rcvd_idx)
        self._rcvd_idx += 1
        batch = self._worker_pool.result_of(task, self._timeout)
        return pickle.loads(batch) if isinstance(batch, bytes) else batch

    next = __next__
