"""Work that a device has been given and has not done yet.

The emulated device is as late as it may be. A copy from pinned memory waits in its stream's queue,
and so does all that follows it there, until something needs the result.
"""

import ctypes
import os
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable
from functools import partial

Work = Callable[[], object]

POISON_BYTE = 0xFF  # A NaN in every floating-point type.
_MOST_QUEUED = 256
_MOST_RETIRED_BYTES = 2**26

# For tests: "allocations", "copies", "graph launches", "kernel launches" and the host's "waits".
counts: Counter[str] = Counter()

_libc = ctypes.CDLL(None)
_libc.posix_memalign.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
_libc.free.argtypes = (ctypes.c_void_p,)
_libc.free.restype = None

_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
_busy: set["Queue"] = set()
_retired: deque[tuple[int, int]] = deque()  # Freed memory that queued work may still touch.


class Queue:
    # On the class, since module globals may be gone when the last array dies at exit.
    _is_exiting = staticmethod(sys.is_finalizing)

    def __init__(self, device: int) -> None:
        self.device = device
        self.work: deque[Work] = deque()

    def defer(self, work: Work) -> None:
        with _lock:
            self.work.append(work)
            _busy.add(self)
            self.run(lambda: len(self.work) <= _MOST_QUEUED)

    def submit(self, work: Work) -> None:
        """At once if nothing is ahead of it, so that a kernel's fault is raised by its launch."""
        with _lock:
            if self.work:
                self.defer(work)
            else:
                work()

    def run(self, until: Callable[[], bool] = lambda: False) -> None:
        with _lock:
            while self.work and not until():
                try:
                    self.work[0]()
                finally:
                    self.work.popleft()
            if not self.work:
                _busy.discard(self)
            while _retired and not _busy:
                _libc.free(_retired.popleft()[0])

    def release(self, address: int, size: int) -> None:
        """Spoil memory in this queue's order, as its next owner would from CuPy's pool."""
        if self._is_exiting():
            return
        with _lock:
            if not _busy:
                _libc.free(address)
                return
            _retired.append((address, size))
            spoil = partial(ctypes.memset, address, POISON_BYTE, size)
            if self.work:
                self.work.append(spoil)  # The collector may have interrupted `run`.
            else:
                spoil()


def run_all(device: int | None = None) -> None:
    with _lock:
        for queue in list(_busy):
            if device in (None, queue.device):
                queue.run()


def allocate(size: int) -> int:
    """Poisoned memory, aligned as a GPU's is. The address is 0 if there is none."""
    if sum(retired for _, retired in _retired.copy()) > _MOST_RETIRED_BYTES:
        run_all()
    address = ctypes.c_void_p()
    if _libc.posix_memalign(ctypes.byref(address), 256, size):
        return 0
    ctypes.memset(address, POISON_BYTE, size)
    return address.value or 0
