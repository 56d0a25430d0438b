"""The device queries of the CUDA runtime, and each thread's current device."""

import operator
import threading
from typing import Any

import cupy

from .. import _hardware

__all__ = [
    "CUDARuntimeError",
    "deviceSynchronize",
    "getDevice",
    "getDeviceCount",
    "getDeviceProperties",
    "memGetInfo",
    "setDevice",
]

_OUT_OF_MEMORY, _INVALID_DEVICE, _INVALID_HANDLE, _ILLEGAL_STATE = 2, 101, 400, 401
_NOT_READY, _CAPTURE_UNSUPPORTED, _CAPTURE_INVALIDATED = 600, 900, 901
_MESSAGES = {
    _OUT_OF_MEMORY: "cudaErrorMemoryAllocation",
    _INVALID_DEVICE: "cudaErrorInvalidDevice: invalid device ordinal",
    _INVALID_HANDLE: "cudaErrorInvalidResourceHandle",
    _ILLEGAL_STATE: "cudaErrorIllegalState",
    _NOT_READY: "cudaErrorNotReady",
    _CAPTURE_UNSUPPORTED: "cudaErrorStreamCaptureUnsupported",
    _CAPTURE_INVALIDATED: "cudaErrorStreamCaptureInvalidated",
}


class CUDARuntimeError(RuntimeError):
    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        return _MESSAGES.get(self.status, f"CUDA runtime error {self.status}")


class _Current(threading.local):
    device = 0
    has_context = False


_current = _Current()
_with_context: set[int] = set()  # Each costs a real device hundreds of megabytes.


def getDeviceCount() -> int:
    return _hardware.DEVICE_COUNT


def getDevice() -> int:
    return _current.device


def setDevice(device: int) -> None:
    """From CUDA 12 on, this starts a context there."""
    _current.device, _current.has_context = _existing(device), True
    _with_context.add(_current.device)


def getDeviceProperties(device: int) -> dict[str, Any]:
    _existing(device)
    return dict(_hardware.PROPERTIES)


def deviceSynchronize() -> None:
    cupy.cuda.stream._synchronize(getDevice())


def memGetInfo() -> tuple[int, int]:
    used = cupy.cuda.memory.Memory._used[getDevice()]
    return _hardware.MEMORY_BYTES - used, _hardware.MEMORY_BYTES


def _existing(device: int) -> int:
    if not 0 <= operator.index(device) < _hardware.DEVICE_COUNT:
        raise CUDARuntimeError(_INVALID_DEVICE)
    return int(device)
