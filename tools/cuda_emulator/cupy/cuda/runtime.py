"""The device queries of the CUDA runtime, and each thread's current device."""

import operator
import threading
from typing import Any

from .. import _hardware

__all__ = [
    "CUDARuntimeError",
    "deviceSynchronize",
    "getDevice",
    "getDeviceCount",
    "getDeviceProperties",
    "setDevice",
]

_INVALID_DEVICE = 101
_MESSAGES = {_INVALID_DEVICE: "cudaErrorInvalidDevice: invalid device ordinal"}


class CUDARuntimeError(RuntimeError):
    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        return _MESSAGES.get(self.status, f"CUDA runtime error {self.status}")


class _Current(threading.local):
    device = 0


_current = _Current()


def getDeviceCount() -> int:
    return _hardware.DEVICE_COUNT


def getDevice() -> int:
    return _current.device


def setDevice(device: int) -> None:
    _current.device = _existing(device)


def getDeviceProperties(device: int) -> dict[str, Any]:
    _existing(device)
    return dict(_hardware.PROPERTIES)


def deviceSynchronize() -> None:
    """Returns at once: every emulated call has finished by the time it returns."""


def _existing(device: int) -> int:
    if not 0 <= operator.index(device) < _hardware.DEVICE_COUNT:
        raise CUDARuntimeError(_INVALID_DEVICE)
    return int(device)
