"""Device memory, which is host memory with a device's number on it."""

import ctypes
from typing import Any

from .. import _hardware
from . import runtime
from .device import Device

__all__ = ["Memory", "MemoryPointer", "OutOfMemoryError"]

_ALIGNMENT = 256
_POISON_BYTE = 0xFF  # A NaN in every floating-point type.

_libc = ctypes.CDLL(None)
_libc.posix_memalign.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
_libc.free.argtypes = (ctypes.c_void_p,)
_libc.free.restype = None


class OutOfMemoryError(MemoryError):
    def __init__(self, size: int, total: int) -> None:
        super().__init__(size, total)

    def __str__(self) -> str:
        size, total = self.args
        return f"Out of memory allocating {size:,} bytes, with {total:,} bytes in use"


class Memory:
    """One allocation, of exactly the size asked for, so that a sanitizer sees any overrun."""

    # On the class, since module globals may be gone when the last array dies at exit.
    _free = _libc.free
    _live_sizes: tuple[dict[int, int], ...] = tuple({} for _ in range(_hardware.DEVICE_COUNT))

    def __init__(self, size: int) -> None:
        self.size = size
        self.device_id = runtime.getDevice()
        self.ptr = 0
        if size == 0:
            return
        live_sizes = self._live_sizes[self.device_id]
        address = ctypes.c_void_p()
        if size > _hardware.MEMORY_BYTES or _libc.posix_memalign(
            ctypes.byref(address), _ALIGNMENT, size
        ):
            raise OutOfMemoryError(size, sum(live_sizes.copy().values()))
        self.ptr = address.value or 0
        live_sizes[self.ptr] = size
        ctypes.memset(self.ptr, _POISON_BYTE, size)

    def __del__(self) -> None:
        if self.ptr:
            del self._live_sizes[self.device_id][self.ptr]
            self._free(self.ptr)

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
