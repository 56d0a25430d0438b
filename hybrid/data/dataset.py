"""Data sets: sequences of samples, and views that choose or transform them."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from hybrid.data.sampler import FilterSampler, Sampler, SequentialSampler, check_count
from hybrid.formats.atomic import FileName
from hybrid.formats.recordio import MXIndexedRecordIO
from hybrid.ndarray import NDArray

__all__ = ["ArrayDataset", "Dataset", "RecordFileDataset", "SimpleDataset"]


class Dataset:
    """A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def sample(self, sampler: Sampler) -> Dataset:
        """The samples at the indices that `sampler` gives now."""
        if not isinstance(sampler, Sampler):
            raise TypeError(f"expected a gluon.data.Sampler, got {type(sampler).__name__}")
        return _SampledDataset(self, sampler)

    def filter(self, fn: Callable[[Any], Any]) -> Dataset:
        """The samples for which `fn` is true."""
        return _SampledDataset(self, FilterSampler(fn, self))

    def take(self, count: int | None) -> Dataset:
        """At most the first `count` samples. None means all."""
        count = len(self) if count is None else min(count, len(self))
        return _SampledDataset(self, SequentialSampler(count))

    def shard(self, num_shards: int, index: int) -> Dataset:
        """One of `num_shards` consecutive parts. The first ones may have one sample more."""
        check_count("num_shards", num_shards, least=1)
        if not 0 <= index < num_shards:
            raise ValueError(f"there is no shard {index} among {num_shards}")
        length, longer = divmod(len(self), num_shards)
        start = length * index + min(index, longer)
        return _SampledDataset(self, SequentialSampler(length + (index < longer), start))

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> Dataset:
        """`fn` of each sample, whose fields are its arguments. Unless `lazy`, it runs now."""
        view = _LazyTransformDataset(self, fn)
        return view if lazy else SimpleDataset([view[i] for i in range(len(view))])

    def transform_first(self, fn: Callable[[Any], Any], lazy: bool = True) -> Dataset:
        """Transform each sample's first field, and keep the others."""
        return self.transform(_TransformFirstClosure(fn), lazy)


class SimpleDataset(Dataset):
    """Anything with a length and indexing, as a data set."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx]


class _LazyTransformDataset(SimpleDataset):
    def __init__(self, data: Any, fn: Callable[..., Any]) -> None:
        super().__init__(data)
        self._fn = fn

    def __getitem__(self, idx: Any) -> Any:
        sample = self._data[idx]
        return self._fn(*sample) if isinstance(sample, tuple) else self._fn(sample)


class _TransformFirstClosure:
    """A class, since workers that are not forked need it pickled."""

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self._fn = fn

    def __call__(self, first: Any, *others: Any) -> Any:
        return (self._fn(first), *others) if others else self._fn(first)


class _SampledDataset(Dataset):
    def __init__(self, dataset: Dataset, sampler: Sampler) -> None:
        self._dataset, self._indices = dataset, list(iter(sampler))

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, idx: int) -> Any:
        return self._dataset[self._indices[idx]]


class ArrayDataset(Dataset):
    """Sample `i` is `(a[i], b[i], ...)` for sequences of one length, or `a[i]` for only one."""

    def __init__(self, *args: Any) -> None:
        lengths = [len(field) for field in args]
        if len(set(lengths)) != 1:
            raise ValueError(f"ArrayDataset needs arrays of one length, got lengths {lengths}")
        self._length = lengths[0]
        # An element of a vector would have shape (1,), and its batches a needless axis.
        self._data = [x.asnumpy() if isinstance(x, NDArray) and x.ndim == 1 else x for x in args]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, idx: Any) -> Any:
        fields = tuple(field[idx] for field in self._data)
        return fields if len(fields) > 1 else fields[0]


class RecordFileDataset(Dataset):
    """The records of a `.rec` file as bytes, in the order of the `.idx` file beside it."""

    def __init__(self, filename: FileName) -> None:
        self.filename = os.fspath(filename)
        self.idx_file = os.path.splitext(self.filename)[0] + ".idx"
        self._record = MXIndexedRecordIO(self.idx_file, self.filename, "r")

    def __len__(self) -> int:
        return len(self._record.keys)

    def __getitem__(self, idx: int) -> Any:
        return self._record.read_idx(self._record.keys[idx])
