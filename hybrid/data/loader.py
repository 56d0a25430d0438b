"""DataLoader: batches from a data set, loaded here or ahead of time by workers."""

from __future__ import annotations

import collections
import functools
import itertools
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hybrid import ndarray as nd
from hybrid.core.errors import MXNetError
from hybrid.core.random import is_seeded
from hybrid.data import seeds
from hybrid.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from hybrid.ndarray import NDArray

if TYPE_CHECKING:
    from hybrid.data.workers import ProcessPool

__all__ = ["DataLoader", "default_batchify_fn"]


class BatchTimeoutError(MXNetError, TimeoutError, multiprocessing.TimeoutError):
    """No batch came from the workers in time."""

    @classmethod
    def after(cls, timeout: float | None) -> Self:
        return cls(
            f"the DataLoader's workers gave no batch for {timeout} seconds. If loading is that "
            "slow, raise `timeout`; if it hangs, try num_workers=0 to see where"
        )


def default_batchify_fn(data: Sequence[Any]) -> Any:
    """Stack samples along a new first axis. Tuples give a list, with an array for each field."""
    if isinstance(data[0], tuple):
        if len({len(sample) for sample in data}) > 1:
            raise ValueError("the samples of a batch must have equally many fields")
        return [default_batchify_fn(field) for field in zip(*data, strict=True)]
    shapes = {x.shape if hasattr(x, "shape") else np.shape(x) for x in data}
    if len(shapes) > 1:
        raise ValueError(
            f"cannot stack samples of shapes {sorted(shapes)[:4]} into a batch. Resize them in a "
            "transform, or give a batchify_fn that pads"
        )
    if isinstance(data[0], NDArray):
        return nd.stack(*data)
    host = np.asarray(data)
    if host.dtype.kind not in "biufc":
        raise TypeError(f"cannot make a batch of {type(data[0]).__name__}; give a batchify_fn")
    return nd.array(host, dtype=host.dtype)


def _load(dataset: Any, batchify_fn: Callable[[list[Any]], Any], indices: Any) -> Any:
    try:
        return batchify_fn([dataset[i] for i in indices])
    except StopIteration as error:  # It would end the epoch in silence.
        raise RuntimeError("the data set raised StopIteration") from error


class _ThreadPool:
    is_usable = True

    def __init__(self, load: Callable[[Any], Any], count: int) -> None:
        self._load, self._threads = load, ThreadPoolExecutor(count, "DataLoader")

    def submit(self, indices: Any, seed: int) -> Future[Any]:
        return self._threads.submit(self._run, indices, seed)

    def _run(self, indices: Any, seed: int) -> Any:
        seeds.seed_thread(seed)
        return self._load(indices)

    def terminate(self) -> None:
        self.is_usable = False
        self._threads.shutdown(wait=False, cancel_futures=True)


class _Epoch:
    """Gives batches in the sampler's order, and keeps `prefetch` more on the way."""

    def __init__(
        self, pool: ProcessPool | _ThreadPool, sampler: Any, prefetch: int, timeout: float | None
    ) -> None:
        self._pool, self._sampler, self._timeout = pool, sampler, timeout
        self._tasks = zip(sampler, seeds.batch_seeds(), strict=False)
        self._coming: collections.deque[Any] = collections.deque()
        for _ in range(prefetch):
            self._request()

    def _request(self) -> None:
        if (task := next(self._tasks, None)) is not None:
            self._coming.append(self._pool.submit(*task))

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._request()
        if not self._coming:
            raise StopIteration
        coming = self._coming.popleft()
        try:
            return coming.result(self._timeout)
        except TimeoutError:
            if coming.done():  # The data set's own.
                raise
            self._pool.terminate()
            raise BatchTimeoutError.after(self._timeout) from None

    next = __next__


class DataLoader:
    """Iterates over batches of `dataset`.

    With `num_workers`, that many processes (or threads, with `thread_pool`) keep `prefetch` batches
    ready, twice their number by default. With `auto_reload`, they start on an epoch before it is
    asked for. There is one kind of host memory, so `pin_memory` changes nothing.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float | None = 120,
        auto_reload: bool = False,
    ) -> None:
        self._worker_pool: ProcessPool | _ThreadPool | None = None
        if batch_sampler is None:
            if batch_size is None:
                raise ValueError("DataLoader needs a batch_size or a batch_sampler")
            if sampler is None:
                sampler = (RandomSampler if shuffle else SequentialSampler)(len(dataset))
            elif shuffle:
                raise ValueError("a sampler sets the order, so shuffle cannot be given with it")
            batch_sampler = BatchSampler(sampler, batch_size, last_batch or "keep")
        elif shuffle or any(x is not None for x in (batch_size, sampler, last_batch)):
            raise ValueError("a batch_sampler replaces batch_size, shuffle, sampler and last_batch")
        if timeout is not None and not timeout > 0:
            raise ValueError(f"timeout must be a positive number of seconds, got {timeout}")
        self._dataset, self._batch_sampler = dataset, batch_sampler
        self._batchify_fn = default_batchify_fn if batchify_fn is None else batchify_fn
        self._num_workers, self._thread_pool = max(num_workers, 0), thread_pool
        self._pin_memory, self._pin_device_id = pin_memory, pin_device_id
        self._prefetch = 2 * self._num_workers if prefetch is None else max(int(prefetch), 0)
        self._timeout, self._auto_reload = timeout, auto_reload
        self._next_epoch: Iterator[Any] | None = None
        if self._num_workers:
            self._pool()  # Now, while the process is small and may not have used a GPU.
        if auto_reload:
            self.refresh()

    def _pool(self) -> ProcessPool | _ThreadPool:
        from hybrid.data.workers import ProcessPool  # Keeps `import hybrid` quick.

        if self._worker_pool is None or not self._worker_pool.is_usable:
            load = functools.partial(_load, self._dataset, self._batchify_fn)
            kind = _ThreadPool if self._thread_pool else ProcessPool
            self._worker_pool = kind(load, self._num_workers)
        return self._worker_pool

    def _start_epoch(self) -> Iterator[Any]:
        if not self._num_workers:
            # Drawn though unused, so that `random.seed` gives one order for any number of workers.
            unused = seeds.batch_seeds() if is_seeded() else itertools.repeat(0)
            tasks = zip(self._batch_sampler, unused, strict=False)
            return (_load(self._dataset, self._batchify_fn, indices) for indices, _ in tasks)
        return _Epoch(self._pool(), self._batch_sampler, self._prefetch, self._timeout)

    def __iter__(self) -> Iterator[Any]:
        ready = self._worker_pool is not None and self._worker_pool.is_usable
        epoch = self._next_epoch if ready and self._next_epoch is not None else self._start_epoch()
        self._next_epoch = None
        return self._then_refresh(epoch) if self._auto_reload else epoch

    def _then_refresh(self, epoch: Iterator[Any]) -> Iterator[Any]:
        yield from epoch
        self.refresh()

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def refresh(self) -> None:
        """Start loading the next epoch, in place of any that was started ahead."""
        self._next_epoch = self._start_epoch()

    def clean(self) -> None:
        """Drop the epoch that was started ahead."""
        self._next_epoch = None
