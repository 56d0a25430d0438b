"""`mxnet.kvstore`: named arrays, to which several devices and ranks add their values."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from hybrid.compat.left_out import KVSTORE
from hybrid.core.errors import MXNetError, OperandError, user_line
from hybrid.core.state import Modes
from hybrid.formats.atomic import FileName, atomic_write
from hybrid.formats.reading import open_to_read
from hybrid.ndarray import NDArray
from hybrid.train.optimizer import Optimizer
from hybrid.train.ranks.buckets import sum_over_ranks
from hybrid.train.ranks.lockstep import DISTRIBUTED_KVSTORES, first_ranks_values
from hybrid.train.ranks.world import world
from hybrid.train.snapshot import Snapshot, loading
from hybrid.train.updater import Updater

__all__ = ["KVStore", "create"]

Key: TypeAlias = int | str

_LOCAL_TYPES = (
    *("local", "device", "nccl"),
    *("local_update_cpu", "local_allreduce_cpu", "local_allreduce_device"),
)


def create(name: str = "local") -> "KVStore":
    """An empty store. "dist_sync" spans the ranks of MPI, and all local types act alike."""
    if not isinstance(name, str):
        raise TypeError(f"a store's type is a string, got {name!r} (at {user_line()})")
    return KVStore(name.lower())


class KVStore:
    """A key is a number, a string or a list of them. Its value is an array, or one per device.

    Calls finish in order, so `priority` has nothing to reorder, and no array is sparse. Each rank
    holds a whole copy, and all must `init` and `push` the same keys in the same order.
    """

    rank, num_workers = 0, 1

    def __init__(self, name: str) -> None:
        if name in DISTRIBUTED_KVSTORES:
            self.rank, self.num_workers = world().rank, world().size
        elif name not in _LOCAL_TYPES:
            KVSTORE.refuse(f"kvstore={name!r}")
        self.type = name
        self._stored: dict[Key, NDArray] = {}
        self._updater: Callable[[Key, NDArray, NDArray], None] | None = None

    def init(self, key: Any, value: Any) -> None:
        """Give each new key a copy of its first value, which is that of rank 0."""
        for name, arrays in _by_key(key, value):
            if name in self._stored:
                raise MXNetError(f"the key {name!r} is already initialized (at {user_line()})")
            if len(arrays) != 1:
                raise OperandError(f"init takes one array for {name!r} (at {user_line()})")
            with Modes(recording=False):
                is_alone = self.num_workers == 1
                first = arrays[0].copy() if is_alone else first_ranks_values(arrays[0], name)
            self._stored[name] = first

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Sum each key's values. The sum is a gradient for the updater, or else is what is kept."""
        with Modes(recording=False):
            totals = {}
            for name, (first, *others) in _by_key(key, value):
                ctx = self._fitting(name, [first, *others]).context
                totals[name] = first.copyto(ctx)
                for array in others:
                    totals[name] += array.as_in_context(ctx)
            if self.num_workers > 1:
                world().agree(f"pushes {list(totals)}")
                sum_over_ranks(list(totals.values()))
            for name, total in totals.items():
                if self._updater is None:
                    total.copyto(self._stored[name])
                else:
                    self._updater(name, total, self._stored[name])

    def pull(self, key: Any, out: Any, priority: int = 0, ignore_sparse: bool = True) -> None:
        """Copy what each key holds into its arrays in `out`."""
        for name, arrays in _by_key(key, out):
            stored = self._fitting(name, arrays)
            with Modes(recording=False):
                for array in arrays:
                    stored.copyto(array)

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        self.push(key, value)
        self.pull(key, value if out is None else out)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        self.init(key, value)
        self.pull(key, out)

    def _barrier(self) -> None:
        """Wait for all ranks. MXNet's scripts call this."""
        if self.num_workers > 1:
            world().agree("waits at a barrier")

    def set_optimizer(self, optimizer: Optimizer) -> None:
        self._set_updater(Updater(optimizer))

    def _set_updater(self, updater: Callable[[Key, NDArray, NDArray], None]) -> None:
        """`updater(key, pushed, stored)` changes `stored` in place. MXNet's tutorials call this."""
        self._updater = updater

    def save_optimizer_states(self, fname: FileName, dump_optimizer: bool = False) -> None:
        states = self._optimizing().get_states(dump_optimizer)
        with atomic_write(fname) as file:
            file.write(states)

    def load_optimizer_states(self, fname: FileName) -> None:
        updater = self._optimizing()
        with open_to_read(fname) as file, loading(fname):
            updater._resume(Snapshot.decode(file))

    def _optimizing(self) -> Updater:
        if not isinstance(self._updater, Updater):
            raise MXNetError(f"this store has no states: call set_optimizer (at {user_line()})")
        return self._updater

    def _fitting(self, name: Key, arrays: list[NDArray]) -> NDArray:
        if name not in self._stored:
            raise MXNetError(f"the key {name!r} was never initialized (at {user_line()})")
        stored = self._stored[name]
        if any(array.shape != stored.shape for array in arrays):
            raise OperandError(
                f"the key {name!r} holds the shape {stored.shape}, but got "
                f"{[array.shape for array in arrays]} (at {user_line()})"
            )
        return stored


def _by_key(key: Any, value: Any) -> Iterator[tuple[Key, list[NDArray]]]:
    """Each key once, with all the arrays that are given for it."""
    keys, values = (key, value) if isinstance(key, list | tuple) else ([key], [value])
    if not isinstance(values, list | tuple) or len(values) != len(keys):
        raise OperandError(f"{len(keys)} keys need a list of as many values (at {user_line()})")
    grouped: dict[Key, list[NDArray]] = {}
    for name, given in zip(keys, values, strict=True):
        arrays = list(given) if isinstance(given, list | tuple) else [given]
        if not arrays or not all(isinstance(array, NDArray) for array in arrays):
            raise TypeError(f"the key {name!r} needs an NDArray or a list (at {user_line()})")
        grouped.setdefault(name, []).extend(arrays)
    yield from grouped.items()
