"""Sending host data to a GPU through pinned memory, without waiting for its queued work."""

import functools
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

# Waiting for a whole device is an error while any thread captures a graph on it.
capture_lock = threading.RLock()

_SMALL = 2**18  # Bytes below which a second stream costs more than it hides.
_HUGE = 2**29  # Bytes that a device should not have to hold twice.
_MOST_AHEAD = 2**28  # Bytes on their way, past which the host waits for the oldest.


class _Transfer(NamedTuple):
    end: Any  # An event.
    held: object  # Memory that a pool must not hand out until then.
    nbytes: int


class Link:
    """The way to one device. Its methods expect that device to be current."""

    def __init__(self, cupy: Any) -> None:
        self._cupy, self._lock = cupy, threading.Lock()
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._transfers: deque[_Transfer] = deque()
        self._nbytes = 0

    def write(self, target: Any, host: np.ndarray, stream: Any) -> None:
        """Fill a contiguous device array, when `stream` comes to it."""
        pinned = self._pinned(host)
        target.data.copy_from_host_async(pinned.ptr, host.nbytes, stream)
        self._hold(pinned, host.nbytes, stream)

    def upload(self, host: np.ndarray) -> Any:
        """A copy of `host` as it is now. A large one travels while the device still computes."""
        cupy = self._cupy
        if not host.size:
            return cupy.empty(host.shape, host.dtype)
        if not host.ndim:  # It goes as a kernel's argument. `cupy.array` would make 0.0 of -0.0.
            return cupy.full((), host[()], host.dtype)
        stream = cupy.cuda.get_current_stream()
        if host.nbytes > _HUGE:
            result = cupy.array(host)
            stream.synchronize()  # If `host` is itself pinned, CuPy reads it late.
            return result
        result = cupy.empty(host.shape, host.dtype)
        if host.nbytes < _SMALL:
            self.write(result, host, stream)
            return result
        while (oldest := self._blocking()) is not None:
            oldest.end.synchronize()
        pinned = self._pinned(host)
        # The pool may give `result` memory that queued work still uses, so the copy lands apart.
        with queuing_on(cupy, self._stream):
            landing = cupy.empty(host.nbytes, np.uint8)
        landing.data.copy_from_host_async(pinned.ptr, host.nbytes, self._stream)
        stream.wait_event(mark(cupy, self._stream))
        result.data.copy_from_device_async(landing.data, host.nbytes, stream)
        self._hold((pinned, landing), host.nbytes, stream)
        return result

    def release(self) -> None:
        """Give the memory of finished transfers back to the pools."""
        with self._lock:
            while self._transfers and self._transfers[0].end.done:
                self._nbytes -= self._transfers.popleft().nbytes

    def _blocking(self) -> _Transfer | None:
        self.release()
        with self._lock:
            return self._transfers[0] if self._nbytes > _MOST_AHEAD else None

    def _pinned(self, host: np.ndarray) -> Any:
        self.release()
        pinned = self._cupy.cuda.alloc_pinned_memory(host.nbytes)
        np.frombuffer(pinned, host.dtype, host.size)[:] = host.reshape(-1)
        return pinned

    def _hold(self, held: object, nbytes: int, stream: Any) -> None:
        transfer = _Transfer(mark(self._cupy, stream), held, nbytes)
        with self._lock:
            self._transfers.append(transfer)
            self._nbytes += nbytes


@functools.cache
def link_to(cupy: Any, device_id: int) -> Link:
    with cupy.cuda.Device(device_id):
        return Link(cupy)


@contextmanager
def queuing_on(cupy: Any, stream: Any) -> Iterator[Any]:
    """As `with stream:`, whose end would forget a stream that the user chose by `use()`."""
    outer = cupy.cuda.get_current_stream()
    try:
        yield stream.use()
    finally:
        outer.use()


def download(array: Any) -> np.ndarray:
    """A row-major copy. Left to rearrange it, `get` would do so under `with stream:`."""
    return np.asarray(array.astype(array.dtype, order="C", copy=False).get())


def mark(cupy: Any, stream: Any) -> Any:
    """An event for all that `stream` has been given so far."""
    return stream.record(cupy.cuda.Event(disable_timing=True))
