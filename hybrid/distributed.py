"""Training in many processes, which `mpiexec` starts. Without it there is one rank, and no MPI.

The first call of anything here waits for all ranks to make one. After that, all ranks must call
`barrier`, `broadcast`, `gather`, `total` and `merged` in the same order.
"""

import functools
import operator
import sys
from collections.abc import Iterator
from typing import Any, NoReturn, TypeVar

import numpy as np

from hybrid.core.context import Context, cpu, gpu, num_gpus
from hybrid.core.state import Modes
from hybrid.data import seeds
from hybrid.data.sampler import Sampler, check_count
from hybrid.ndarray import NDArray
from hybrid.nn.choices import one_of
from hybrid.train.ranks.buckets import sum_over_ranks
from hybrid.train.ranks.merging import merged
from hybrid.train.ranks.world import RankError, world

__all__ = [
    "RankError",
    "ShardSampler",
    "abort",
    "barrier",
    "broadcast",
    "context",
    "gather",
    "local_rank",
    "merged",
    "rank",
    "shard",
    "size",
    "total",
]

_Item = TypeVar("_Item")


def rank() -> int:
    """This process's number, from 0."""
    return world().rank


def size() -> int:
    """The number of processes."""
    return world().size


def local_rank() -> int:
    """This process's number among those on its host."""
    return world().local_rank


def context() -> Context:
    """This rank's device. The ranks of a host take its GPUs in turn, or else share its CPU."""
    return gpu(local_rank() % num_gpus()) if num_gpus() else cpu()


def barrier() -> None:
    """Wait for all ranks."""
    world().agree("waits at a barrier")


def broadcast(item: _Item) -> _Item:
    """Rank 0's `item`, which is anything that can be pickled."""
    return world().broadcast(item, "is in broadcast()")


def gather(item: _Item) -> list[_Item]:
    """Every rank's `item`, in their order."""
    return world().gather(item, "is in gather()")


def total(value: Any) -> Any:
    """The sum over all ranks of a number, a NumPy array or an NDArray. It is not recorded."""
    if not isinstance(value, NDArray):
        return functools.reduce(operator.add, world().gather(value, "is in total()"))
    with Modes(recording=False):
        result = value.copy()
    sum_over_ranks([result])
    return result


def shard(batch: Any) -> Any:
    """This rank's consecutive part of an array or a list. The first parts may be one longer."""
    share, spare = divmod(len(batch), size())
    start, stop = (i * share + min(i, spare) for i in (rank(), rank() + 1))
    return batch[start:stop]


def abort(message: str, status: int = 1) -> NoReturn:
    """End all ranks now. However many call this, one prints its message to standard error."""
    world().abort(functools.partial(print, message, file=sys.stderr), status)


class ShardSampler(Sampler):
    """A DataLoader's `batch_sampler` that gives this rank its part of each batch of `batch_size`.

    All ranks get the same number of batches, from one order. A short last batch is given ("keep")
    or dropped ("discard"), and always dropped if it has fewer samples than there are ranks.
    """

    def __init__(
        self, length: int, batch_size: int, shuffle: bool = False, last_batch: str = "keep"
    ) -> None:
        check_count("length", length)
        check_count("batch_size, which is shared out among the ranks,", batch_size, least=size())
        one_of("last_batch", last_batch, "keep", "discard")
        order = "shuffled " if shuffle else ""
        activity = f"samples {length} {order}items in batches of {batch_size}, {last_batch=}"
        seed = world().broadcast(seeds.new_seed() if shuffle else None, activity)
        self._generator = np.random.default_rng(seed) if shuffle else None
        least = size() if last_batch == "keep" else batch_size
        self._starts = range(0, length - least + 1, batch_size)
        self._length, self._batch_size = length, batch_size

    def __iter__(self) -> Iterator[list[int]]:
        order = np.arange(self._length)
        if self._generator is not None:
            self._generator.shuffle(order)
        return (shard(order[start : start + self._batch_size]).tolist() for start in self._starts)

    def __len__(self) -> int:
        return len(self._starts)
