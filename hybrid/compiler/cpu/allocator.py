"""Aligned memory for plans. Large blocks are reused: fresh pages cost more than most kernels."""

import collections
import ctypes
import functools
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from hybrid.compiler.memory import ALIGNMENT, round_up
from hybrid.core.dtypes import DType

_WORTH_ALIGNING = 4096
_WORTH_REUSING = 1 << 17
_MAPPING = 64 << 20
_MOST_STAGGER = 4096


def address_of(array: np.ndarray) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))  # The quickest way there is.
    except (TypeError, ValueError):  # Read-only, empty, or bfloat16.
        return array.ctypes.data


def _aligned(nbytes: int) -> np.ndarray:
    block = np.empty(nbytes + ALIGNMENT, np.uint8)
    start = -address_of(block) % ALIGNMENT
    return block[start : start + nbytes]


class _HugePages:
    """Cuts blocks from mappings that Linux may back with huge pages.

    NumPy asks for them only from 4 MB up. With small pages, streaming through activations and
    filters spends much of its time on address translation, most of all in a virtual machine.
    """

    def __init__(self) -> None:
        self._mapping: mmap.mmap | None = None
        self._used = 0

    def take(self, nbytes: int) -> np.ndarray:
        size = round_up(nbytes + _MOST_STAGGER, mmap.PAGESIZE)
        if self._mapping is None or self._used + size > len(self._mapping):
            try:
                self._mapping = mmap.mmap(-1, max(size, _MAPPING), mmap.MAP_PRIVATE)
            except (OSError, OverflowError):
                raise MemoryError(f"cannot allocate {nbytes} bytes") from None
            self._used = 0
            with suppress(OSError):  # The kernel may be built without them.
                self._mapping.madvise(mmap.MADV_HUGEPAGE)
        start, self._used = self._used, self._used + size
        # Arrays that start alike within a page would compete for the same cache sets.
        stagger = start // mmap.PAGESIZE * 7 * ALIGNMENT % _MOST_STAGGER
        block = np.frombuffer(memoryview(self._mapping), np.uint8, nbytes, start + stagger)
        weakref.finalize(block, _release, self._mapping, start, size).atexit = False
        return block


def _release(mapping: mmap.mmap, start: int, size: int) -> None:
    with suppress(OSError):
        mapping.madvise(mmap.MADV_DONTNEED, start, size)
        mapping.madvise(mmap.MADV_NOHUGEPAGE, start, size)  # Or the hole would be filled again.


def _large_blocks() -> Callable[[int], np.ndarray]:
    return _HugePages().take if hasattr(mmap, "MADV_HUGEPAGE") else _aligned


class _Pool:
    """Keeps free blocks, but never more memory than was once in use at the same time."""

    def __init__(self) -> None:
        self.returned: collections.deque[np.ndarray] = collections.deque()
        self._free: dict[int, list[np.ndarray]] = {}
        self._held = self._in_use = self._peak = 0
        self.lock = threading.Lock()
        self._allocate = _large_blocks()

    def take(self, nbytes: int) -> np.ndarray:
        with self.lock:
            while self.returned:
                block = self.returned.popleft()
                self._in_use -= block.size
                self._free.setdefault(block.size, []).append(block)
            if nbytes in self._free:
                block = self._pop(nbytes)
            else:
                while self._free and self._held + nbytes > self._peak:
                    self._held -= self._pop(next(iter(self._free))).size
                block = self._allocate(nbytes)
                self._held += nbytes
            self._in_use += nbytes
            self._peak = max(self._peak, self._in_use)
            return block

    def _pop(self, nbytes: int) -> np.ndarray:
        block = self._free[nbytes].pop()
        if not self._free[nbytes]:
            del self._free[nbytes]
        return block


_pool = _Pool()
if hasattr(os, "register_at_fork"):  # Or a child could start with the lock held by no thread.
    _release_pool = _pool.lock.release
    os.register_at_fork(
        before=_pool.lock.acquire, after_in_parent=_release_pool, after_in_child=_release_pool
    )


class _Lease:
    """The base of an array and of all its views, which hands the block back after the last."""

    def __init__(self, nbytes: int) -> None:
        self._returned = _pool.returned
        self._block = _pool.take(nbytes)
        self.__array_interface__ = {
            "version": 3,
            "shape": (nbytes,),
            "typestr": "|u1",
            "data": (address_of(self._block), False),
        }

    def __del__(self) -> None:
        if hasattr(self, "_block"):
            self._returned.append(self._block)  # Takes no lock: this may run at any moment.


def maker(size: int, dtype: DType) -> Callable[[], np.ndarray]:
    """A function that gives a new flat array on each call."""
    nbytes = size * dtype.itemsize
    if nbytes < _WORTH_ALIGNING:
        return functools.partial(np.empty, size, dtype)
    if nbytes < _WORTH_REUSING:
        return lambda: _aligned(nbytes).view(dtype)
    return lambda: np.asarray(_Lease(nbytes)).view(dtype)


def joint_maker(arrays: Sequence[tuple[int, DType]]) -> Callable[[], list[np.ndarray]]:
    """The same for arrays of these sizes and types that are freed together.

    The small ones are cut from one block, which is many times as quick as aligning each.
    """
    starts: list[int | None] = []
    end = 0
    for size, dtype in arrays:
        nbytes = size * dtype.itemsize
        starts.append(end if nbytes < _WORTH_REUSING else None)
        if nbytes < _WORTH_REUSING:
            # An odd number of lines, or all would want the same cache sets.
            end += round_up(nbytes, ALIGNMENT) | ALIGNMENT
    new_block = maker(max(end, _WORTH_ALIGNING), np.dtype(np.uint8))
    parts = [(*array, start, maker(*array)) for array, start in zip(arrays, starts, strict=True)]

    def make() -> list[np.ndarray]:
        block = new_block().data
        return [own() if at is None else np.ndarray(n, t, block, at) for n, t, at, own in parts]

    return make


class _Arena(threading.local):
    block = np.empty(0, np.uint8)
    address = 0


_arena = _Arena()


def arena(nbytes: int) -> int:
    """The address of this thread's working memory, which all plans use in turn."""
    if _arena.block.size < nbytes:
        _arena.block = _Arena.block  # Frees the old one first.
        _arena.block = _aligned(nbytes)
        _arena.address = address_of(_arena.block)
    return _arena.address
