"""Host memory that a device reads when it comes to the copy, and not before."""

import ctypes
from typing import Any

from .. import _queue
from . import runtime

__all__ = ["alloc_pinned_memory"]

_sizes: dict[int, int] = {}  # By address.
_host = _queue.Queue(-1)  # Always empty: the pool of pinned memory knows nothing of streams.


class _Allocation:
    def __init__(self, size: int) -> None:
        self._sizes, self._release = _sizes, _host.release
        self.ptr = _queue.allocate(size) if size else 0
        if self.ptr:
            _sizes[self.ptr] = size
        elif size:
            raise runtime.CUDARuntimeError(runtime._OUT_OF_MEMORY)

    def __del__(self) -> None:
        if self.ptr:
            self._release(self.ptr, self._sizes.pop(self.ptr))


def alloc_pinned_memory(size: int) -> Any:
    """A buffer with `ptr` and `mem`. As from CuPy's pool, it may be larger than was asked for."""
    size = -(-size // 512) * 512
    allocation = _Allocation(size)
    pointer: Any = (ctypes.c_byte * size).from_address(allocation.ptr)
    pointer.mem, pointer.ptr = allocation, allocation.ptr
    return pointer


def _is_pinned(address: int) -> bool:
    return any(start <= address < start + size for start, size in _sizes.copy().items())
