"""The processes of one launch: joining them, keeping them in step, and ending them together."""

import atexit
import functools
import hashlib
import importlib
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NoReturn, TypeVar

import numpy as np

from hybrid.compiler.cpu.host import thread_count
from hybrid.core import replicas
from hybrid.core.errors import MXNetError, user_line
from hybrid.core.launcher import launched_as, launched_ranks

_Item = TypeVar("_Item")
_SPIN_SECONDS, _LONGEST_NAP = 0.002, 0.01
_NOTICE_SECONDS = 0.5  # For word of a failure to reach the other ranks.
_PATIENCE_SECONDS = 10  # For the rank that reports a failure to end the others.
_DRAIN_SECONDS = 0.2  # For the launcher to pass on what was printed.
_HEAD_START_SECONDS = 1.5
_ENDED = "has ended"


class RankError(MXNetError):
    """The ranks of a launch cannot start, or do not agree on what they are doing."""


class World:
    """One process by itself. Every method but `abort` must be called by all ranks, in one order.

    An `activity` completes the sentence "rank 3 ...", and has to be the same on all.
    """

    rank, size, local_rank = 0, 1, 0

    def agree(self, activity: str) -> None:
        """Wait for all ranks, and raise if they are not all doing this."""

    def gather(self, item: _Item, activity: str) -> list[_Item]:
        return [item]

    def broadcast(self, item: _Item, activity: str) -> _Item:
        return item

    def add_in_place(self, flat: np.ndarray) -> None:
        """Only after the ranks have agreed on an activity that fixes its size and type."""

    def sum(self, part: np.ndarray, activity: str) -> np.ndarray:
        self.agree(activity)
        total = np.array(part, order="C")
        self.add_in_place(total.reshape(-1))
        return total

    def abort(self, report: Callable[[], object], status: int) -> NoReturn:
        """End every rank. However many call this, one calls its `report`."""
        report()
        raise SystemExit(status)


class _MpiWorld(World):
    def __init__(self, mpi: Any) -> None:
        # Copies, so that nothing here can be mistaken for a message of the user's own.
        self._mpi, self._comm, self._alarms = mpi, mpi.COMM_WORLD.Dup(), mpi.COMM_WORLD.Dup()
        self.rank, self.size = self._comm.rank, self._comm.size
        self.local_rank = self._comm.Split_type(mpi.COMM_TYPE_SHARED, key=self.rank).rank
        self._pid, self._is_cut_off = os.getpid(), False

    @contextmanager
    def _talking(self) -> Iterator[None]:
        if os.getpid() != self._pid:
            raise RankError(
                "only a rank's own process can talk to the others, and not one that it forked, "
                f"such as a DataLoader's worker (at {user_line()})"
            )
        if self._is_cut_off:
            raise RankError(f"rank {self.rank} was interrupted while it talked to the others")
        self._is_cut_off = True  # It stays so after an exception: the others are then elsewhere.
        yield
        self._is_cut_off = False

    def agree(self, activity: str) -> None:
        digest = int.from_bytes(hashlib.blake2b(ascii(activity).encode(), digest_size=7).digest())
        extremes = np.array([digest, -digest])
        with self._talking():
            _wait(self._comm.Iallreduce(self._mpi.IN_PLACE, extremes, self._mpi.MAX))
            if extremes[0] == -extremes[1]:
                return
            activities = self._comm.allgather(activity)
        odd = next(rank for rank, other in enumerate(activities) if other != activities[0])
        raise RankError(
            f"the ranks are out of step: rank 0 {activities[0]}, but rank {odd} {activities[odd]}. "
            "All must take the same steps, each with the size of the whole batch "
            f"(at {user_line()})"
        )

    def gather(self, item: _Item, activity: str) -> list[_Item]:
        self.agree(activity)
        with self._talking():
            return list(self._comm.allgather(item))

    def broadcast(self, item: _Item, activity: str) -> _Item:
        self.agree(activity)
        with self._talking():
            received: _Item = self._comm.bcast(None if self.rank else item)
        return received

    def add_in_place(self, flat: np.ndarray) -> None:
        with self._talking():
            self._comm.Allreduce(self._mpi.IN_PLACE, flat)

    def abort(self, report: Callable[[], object], status: int) -> NoReturn:
        if os.getpid() != self._pid:
            super().abort(report, status)
        try:
            sys.stdout.flush()
            if not self._is_first_to_fail():
                time.sleep(_PATIENCE_SECONDS)
            report()
            sys.stderr.flush()
            time.sleep(_DRAIN_SECONDS)
        finally:
            self._mpi.COMM_WORLD.Abort(status)
        raise SystemExit(status)

    def _is_first_to_fail(self) -> bool:
        """Of ranks that fail at once, the lowest counts. Those that are well need not answer."""
        if self._alarms.Iprobe():
            return False
        notices = [self._alarms.Isend(b"", rank) for rank in range(self.size) if rank != self.rank]
        deadline = time.monotonic() + _NOTICE_SECONDS
        while time.monotonic() < deadline:
            self._mpi.Request.Testall(notices)
            if any(self._alarms.Iprobe(lower) for lower in range(self.rank)):
                return False
            time.sleep(_LONGEST_NAP)
        return True

    def on_uncaught(self, show: Callable[..., object], *exception: Any) -> None:
        def report() -> None:
            print(f"Rank {self.rank} of {self.size} failed:", file=sys.stderr)
            show(*exception)

        self.abort(report, 1)

    def on_exit(self) -> None:
        """Answer ranks that still wait for this one, which makes them raise instead of hang."""
        if os.getpid() != self._pid or self._mpi.Is_finalized():
            return
        sys.stdout.flush()
        while not self._is_cut_off:
            with suppress(RankError):
                return self.agree(_ENDED)
        self.abort(partial(print, f"Rank {self.rank} was interrupted", file=sys.stderr), 1)


def _wait(request: Any) -> None:
    """MPI's own wait would spin on a core that a slower rank may need, and ignore Ctrl-C."""
    start = time.monotonic()
    while not request.Test():
        if (waited := time.monotonic() - start) > _SPIN_SECONDS:
            time.sleep(min(waited / 50, _LONGEST_NAP))


@functools.cache
def world() -> World:
    """Joins the other ranks, if a launcher started any."""
    launched = launched_ranks()
    if launched == 1:
        if "DMLC_ROLE" in os.environ:
            raise RankError("MXNet's parameter server is not supported. Start the job by mpiexec")
        return World()
    try:
        mpi, blas = importlib.import_module("mpi4py.MPI"), importlib.import_module("threadpoolctl")
    except (ImportError, RuntimeError) as error:
        raise RankError(
            f"{launched} ranks were started, but MPI cannot be loaded ({error}). Install this "
            "package's extra 'mpi'"
        ) from error
    if mpi.COMM_WORLD.size == 1:
        raise RankError(
            f"{launched} ranks were started, but MPI finds this one alone. Use the mpiexec of the "
            "MPI that mpi4py loads, or srun --mpi=pmi2"
        )
    joined = _MpiWorld(mpi)
    blas.threadpool_limits(thread_count(), "blas")
    replicas.ranks = replicas.Ranks(joined.size, joined.sum)
    sys.excepthook = partial(joined.on_uncaught, sys.excepthook)
    atexit.register(joined.on_exit)
    return joined


def _on_uncaught_before_joining(show: Callable[..., object], *exception: Any) -> None:
    """The other ranks would wait for this one for ever: a launcher ends them only on a signal."""
    if world.cache_info().currsize:
        show(*exception)
        return
    sys.stdout.flush()
    # Ranks cannot talk yet. If a lower one has failed too, this one ends before it prints.
    time.sleep(min(launched_as() * _HEAD_START_SECONDS, 3 * _HEAD_START_SECONDS))
    show(*exception)
    sys.stderr.flush()
    time.sleep(_DRAIN_SECONDS)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)


if launched_ranks() > 1:
    sys.excepthook = partial(_on_uncaught_before_joining, sys.excepthook)
