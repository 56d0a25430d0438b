"""Device memory, which is host memory with a device's number on it."""

import ctypes
from functools import partial
from typing import Any, ClassVar

from .. import _hardware, _queue
from . import pinned_memory, runtime
from .device import Device
from .stream import get_current_stream

__all__ = ["Memory", "MemoryPointer", "OutOfMemoryError"]


class OutOfMemoryError(MemoryError):
    def __init__(self, size: int, total: int) -> None:
        super().__init__(size, total)

    def __str__(self) -> str:
        size, total = self.args
        return f"Out of memory allocating {size:,} bytes, with {total:,} bytes in use"


class Memory:
    """One allocation, of exactly the size asked for, so that a sanitizer sees any overrun."""

    # On the class, since module globals may be gone when the last array dies at exit.
    _used: ClassVar[list[int]] = [0] * _hardware.DEVICE_COUNT

    def __init__(self, size: int) -> None:
        self.size = size
        self.device_id = runtime.getDevice()
        self.ptr = 0
        if size == 0:
            return
        runtime.setDevice(self.device_id)  # Allocating needs a context.
        self._line = get_current_stream()._line
        if self._used[self.device_id] + size <= _hardware.MEMORY_BYTES:
            self.ptr = _queue.allocate(size)
        if not self.ptr:
            raise OutOfMemoryError(size, self._used[self.device_id])
        self._used[self.device_id] += size
        _queue.counts["allocations"] += 1

    def __del__(self) -> None:
        if self.ptr:
            self._used[self.device_id] -= self.size
            self._line.release(self.ptr, self.size)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """Lets a NumPy array view the allocation and keep it alive."""
        return {"version": 3, "shape": (self.size,), "typestr": "|u1", "data": (self.ptr, False)}


class MemoryPointer:
    def __init__(self, mem: Memory, offset: int) -> None:
        self.mem = mem
        self.ptr = mem.ptr + offset
        self.device_id = mem.device_id

    def __int__(self) -> int:
        return self.ptr

    def __add__(self, offset: int) -> "MemoryPointer":
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    @property
    def device(self) -> Device:
        return Device(self.device_id)

    def copy_from_host_async(self, mem: int, size: int, stream: Any = None) -> None:
        """Pinned memory is read as late as can be. Any other is read before this returns."""
        stream = stream or get_current_stream()
        if stream.is_capturing():
            raise RuntimeError("a copy from the host cannot be captured")
        self._require(size)
        _queue.counts["copies"] += 1
        source = mem if pinned_memory._is_pinned(mem) else ctypes.string_at(mem, size)
        stream._line.defer(partial(ctypes.memmove, self.ptr, source, size))

    def copy_from_device_async(self, src: "MemoryPointer", size: int, stream: Any = None) -> None:
        self._require(size)
        src._require(size)
        (stream or get_current_stream())._submit(partial(ctypes.memmove, self.ptr, src.ptr, size))

    def _require(self, size: int) -> None:
        if self.ptr + size > self.mem.ptr + self.mem.size:
            raise ValueError(f"a copy of {size} bytes runs past the end of its allocation")


class _Pool:
    def free_all_blocks(self) -> None:
        """Memory that queued work may touch is the only kind that is kept."""
        _queue.run_all(runtime.getDevice())


def get_default_memory_pool() -> _Pool:
    return _Pool()
