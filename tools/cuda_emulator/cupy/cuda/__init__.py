"""Devices, memory, streams and errors."""

from . import compiler, device, driver, graph, memory, pinned_memory, runtime, stream
from .device import Device
from .graph import Graph
from .memory import MemoryPointer
from .pinned_memory import alloc_pinned_memory
from .stream import Event, Stream, get_current_stream, get_elapsed_time

__all__ = [
    "Device",
    "Event",
    "Graph",
    "MemoryPointer",
    "Stream",
    "alloc_pinned_memory",
    "compiler",
    "device",
    "driver",
    "get_current_stream",
    "get_elapsed_time",
    "graph",
    "is_available",
    "memory",
    "pinned_memory",
    "runtime",
    "stream",
]


def is_available() -> bool:
    return runtime.getDeviceCount() > 0
