"""Sharing memory with NumPy and, through DLPack, with other libraries."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybrid.core.context import Array, Context, array_module, computing_on, cpu, gpu
from hybrid.core.dtypes import as_dtype
from hybrid.core.errors import user_line
from hybrid.core.state import state
from hybrid.core.value import Value
from hybrid.ndarray.ndarray import NDArray, array

_HOST, _CUDA, _PINNED_HOST = 1, 2, 3  # DLPack's numbers for kinds of device.


def _memory(data: NDArray, for_writing: bool) -> Array:
    if state.trace is not None:
        state.trace.interrupt("hands an array's memory to another library")
    storage = data._storage
    if for_writing:
        storage.share()
    start = data._offset
    return storage.value.read().reshape(-1)[start : start + data.size].reshape(data.shape)


def to_dlpack_for_read(data: NDArray) -> Any:
    """A DLPack capsule of the array's memory, which is valid until the array is next written."""
    with computing_on(data.context):
        return _memory(data, for_writing=False).__dlpack__()


def to_dlpack_for_write(data: NDArray) -> Any:
    """A DLPack capsule of the array's memory. From now on, each side sees the other's writes.

    The call counts as a write. Repeat it after changing a parameter from outside, so that a
    hybridized block notices.
    """
    return export(data)


def export(self: NDArray, **options: Any) -> Any:
    """`__dlpack__`, which shares memory as `to_dlpack_for_write` does."""
    with computing_on(self.context):
        return _memory(self, for_writing=not options.get("copy")).__dlpack__(**options)


def device(self: NDArray) -> tuple[int, int]:
    """`__dlpack_device__`."""
    return (_HOST, 0) if self.context.device_type == "cpu" else (_CUDA, self.context.device_id)


class _TensorHead(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("kind", ctypes.c_int32), ("index", ctypes.c_int32))


@dataclass
class _Capsule:
    """A bare capsule, as the object that array libraries now expect."""

    capsule: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        try:
            address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(
                self.capsule, b"dltensor"
            )
        except ValueError:
            raise ValueError(
                "from_dlpack needs an object with __dlpack__, or a DLPack capsule that has not "
                f"been used yet, got {type(self.capsule).__name__} (at {user_line()})"
            ) from None
        head = _TensorHead.from_address(address)
        return head.kind, head.index


class _Writable:
    """Bare capsules have no read-only flag, and NumPy sets one to be safe."""

    def __init__(self, host: np.ndarray) -> None:
        self._owner = host
        self.__array_interface__ = host.__array_interface__ | {"data": (host.ctypes.data, False)}


def _adopt(memory: Array, ctx: Context) -> NDArray:
    if state.trace is not None:
        state.trace.interrupt("takes an array from another library")
    memory = memory.reshape(memory.shape or (1,))
    if ctx.device_type == "cpu" and not (memory.flags.writeable and memory.flags.aligned):
        memory = memory.copy()
    result = NDArray._wrap(Value(memory.shape, as_dtype(memory.dtype), ctx, memory))
    result._storage.share()
    return result


def from_dlpack(dlpack: Any) -> NDArray:
    """An array over the memory of a DLPack capsule, or of an object with `__dlpack__`.

    Memory that is not row-major, or is read-only, is copied.
    """
    is_bare = not hasattr(dlpack, "__dlpack__")
    source = _Capsule(dlpack) if is_bare else dlpack
    kind, index = source.__dlpack_device__()
    if kind not in (_HOST, _PINNED_HOST, _CUDA):
        raise ValueError(f"DLPack's device type {kind} is not supported (at {user_line()})")
    ctx = gpu(index) if kind == _CUDA else cpu()
    with computing_on(ctx):
        memory = array_module(ctx).from_dlpack(source)
    return _adopt(np.asarray(_Writable(memory)) if is_bare and kind != _CUDA else memory, ctx)


def from_numpy(ndarray: np.ndarray, zero_copy: bool = True) -> NDArray:
    """An array in the type of `ndarray`. With `zero_copy` it takes over that one's memory, and
    leaves it read-only.
    """
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"expected a NumPy array, got {type(ndarray).__name__} (at {user_line()})")
    if not zero_copy:
        return array(ndarray, cpu(), ndarray.dtype)
    if not ndarray.flags.c_contiguous:
        raise ValueError(f"zero_copy needs a row-major, contiguous array (at {user_line()})")
    result = _adopt(ndarray.view(), cpu())
    ndarray.flags.writeable = False
    return result
