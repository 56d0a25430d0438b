"""Samplers: the order in which a data set's indices are visited."""

import numbers
from collections.abc import Callable, Iterator
from typing import Any

from hybrid.data import seeds
from hybrid.nn.choices import one_of

__all__ = ["BatchSampler", "FilterSampler", "RandomSampler", "Sampler", "SequentialSampler"]


def check_count(name: str, count: Any, least: int = 0) -> None:
    if not isinstance(count, numbers.Integral) or int(count) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {count!r}")


class Sampler:
    """A subclass defines `__iter__` and `__len__`."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")


class SequentialSampler(Sampler):
    """`length` indices in order, from `start`."""

    def __init__(self, length: int, start: int = 0) -> None:
        check_count("length", length)
        self._length, self._start = length, start

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._start, self._start + self._length))

    def __len__(self) -> int:
        return self._length


class RandomSampler(Sampler):
    """The indices below `length`, in a new order each time."""

    def __init__(self, length: int) -> None:
        check_count("length", length)
        self._length = length

    def __iter__(self) -> Iterator[int]:
        return map(int, seeds.permutation(self._length))

    def __len__(self) -> int:
        return self._length


class FilterSampler(Sampler):
    """The indices of the samples for which `fn` is true."""

    def __init__(self, fn: Callable[[Any], Any], dataset: Any) -> None:
        self._indices = [i for i in range(len(dataset)) if fn(dataset[i])]

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class IntervalSampler(Sampler):
    """Every `interval`th index from 0. With `rollover`, then those from 1, and so on."""

    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        check_count("interval", interval, least=1)
        check_count("length", length, least=interval)
        self._runs = [range(i, length, interval) for i in range(interval if rollover else 1)]

    def __iter__(self) -> Iterator[int]:
        return (index for run in self._runs for index in run)

    def __len__(self) -> int:
        return sum(map(len, self._runs))


class BatchSampler(Sampler):
    """Lists of `batch_size` indices from another sampler.

    A short last list is given ("keep"), dropped ("discard"), or starts the next epoch ("rollover").
    """

    def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
        check_count("batch_size", batch_size, least=1)
        one_of("last_batch", last_batch, "keep", "discard", "rollover")
        self._sampler, self._batch_size, self._last_batch = sampler, batch_size, last_batch
        self._prev: list[Any] = []

    def __iter__(self) -> Iterator[list[Any]]:
        batch, self._prev = self._prev, []
        for index in self._sampler:
            batch.append(index)
            if len(batch) == self._batch_size:
                yield batch
                batch = []
        if self._last_batch == "rollover":
            self._prev = batch
        elif batch and self._last_batch == "keep":
            yield batch

    def __len__(self) -> int:
        extra = self._batch_size - 1 if self._last_batch == "keep" else len(self._prev)
        return (len(self._sampler) + extra) // self._batch_size
