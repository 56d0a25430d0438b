"""DLPack capsules: NumPy's own, with a CUDA device written into them."""

import ctypes
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._ndarray import ndarray
from .cuda.memory import Memory, MemoryPointer

_HOST, CUDA = 1, 2
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_exported: weakref.WeakValueDictionary[int, Memory] = weakref.WeakValueDictionary()


class _Head(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("kind", ctypes.c_int32), ("index", ctypes.c_int32))


@dataclass
class _OnHost:
    capsule: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def export(array: ndarray) -> Any:
    capsule = array._host.__dlpack__()
    head = _Head.from_address(_address_in(capsule, b"dltensor"))
    head.kind, head.index = CUDA, array.device.id
    _exported[head.data] = array._memory
    return capsule


def from_dlpack(array: Any) -> ndarray:
    capsule = array.__dlpack__() if hasattr(array, "__dlpack__") else array
    head = _Head.from_address(_address_in(capsule, b"dltensor"))
    if head.kind != CUDA:
        raise TypeError("from_dlpack: the memory is not on a CUDA device")
    memory = _exported[head.data]
    head.kind, head.index = _HOST, 0
    layout = np.from_dlpack(_OnHost(capsule))  # type: ignore[arg-type]
    pointer = MemoryPointer(memory, layout.ctypes.data - memory.ptr)
    return ndarray(layout.shape, layout.dtype, pointer, layout.strides)
