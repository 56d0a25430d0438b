"""Iterators over other iterators."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from hybrid.compat.io.base import DataBatch, DataDesc, WholeBatchIter


class ResizeIter(WholeBatchIter):
    """Epochs of `size` batches. `data_iter` is reset whenever it runs out."""

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter, self.size, self.reset_internal = data_iter, size, reset_internal
        self.provide_data, self.provide_label = data_iter.provide_data, data_iter.provide_label
        self.cur = 0
        if hasattr(data_iter, "default_bucket_key"):
            self.default_bucket_key = data_iter.default_bucket_key

    def reset(self) -> None:
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()

    def _next_batch(self) -> DataBatch | None:
        if self.cur >= self.size:
            return None
        if (batch := _next_of(self.data_iter)) is None:
            self.data_iter.reset()
            batch = _next_of(self.data_iter)
        self.cur += 1
        return batch


def _next_of(iterator: Any) -> DataBatch | None:
    try:
        batch: DataBatch = iterator.next()
    except StopIteration:
        return None
    return batch


class PrefetchingIter(WholeBatchIter):
    """Joins the batches of one or more iterators, each of which runs a batch ahead in a thread."""

    def __init__(
        self,
        iters: Any,
        rename_data: Sequence[Mapping[str, str]] | None = None,
        rename_label: Sequence[Mapping[str, str]] | None = None,
    ) -> None:
        self.iters = iters if isinstance(iters, list) else [iters]
        if not self.iters:
            raise ValueError("PrefetchingIter needs at least one iterator")
        self.n_iter, self.rename_data, self.rename_label = (
            len(self.iters),
            rename_data,
            rename_label,
        )
        super().__init__(self.provide_data[0].shape[0])
        self._threads = ThreadPoolExecutor(self.n_iter)
        self._fetch()

    def _describe(self, what: str, renames: Sequence[Mapping[str, str]] | None) -> list[DataDesc]:
        described = []
        for i, iterator in enumerate(self.iters):
            for entry in getattr(iterator, what):
                x = entry if isinstance(entry, DataDesc) else DataDesc(*entry)
                name = x.name if renames is None else renames[i][x.name]
                described.append(DataDesc(name, x.shape, x.dtype, x.layout))
        return described

    @property
    def provide_data(self) -> list[DataDesc]:
        return self._describe("provide_data", self.rename_data)

    @property
    def provide_label(self) -> list[DataDesc]:
        return self._describe("provide_label", self.rename_label)

    def _fetch(self) -> None:
        self._coming = [self._threads.submit(_next_of, iterator) for iterator in self.iters]

    def reset(self) -> None:
        wait(self._coming)
        for iterator in self.iters:
            iterator.reset()
        self._fetch()

    def _next_batch(self) -> DataBatch | None:
        batches = [batch for coming in self._coming if (batch := coming.result()) is not None]
        if not batches:
            return None
        if len(batches) < self.n_iter or len({batch.pad for batch in batches}) > 1:
            raise ValueError("the iterators of a PrefetchingIter must have equally many examples")
        self._fetch()
        return DataBatch(
            [x for batch in batches for x in batch.data],
            [x for batch in batches for x in batch.label or ()],
            batches[0].pad,
            batches[0].index,
            provide_data=self.provide_data,
            provide_label=self.provide_label,
        )

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return self._current()
