"""Devices, memory and errors."""

from . import compiler, device, driver, memory, runtime
from .device import Device
from .memory import MemoryPointer

__all__ = [
    "Device",
    "MemoryPointer",
    "compiler",
    "device",
    "driver",
    "is_available",
    "memory",
    "runtime",
]


def is_available() -> bool:
    return runtime.getDeviceCount() > 0
