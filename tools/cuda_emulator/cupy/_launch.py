"""Checks a launch against the device's limits and hands it to the scheduler."""

import ctypes
import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from . import _arguments, _build, _hardware, _queue, _settings
from ._faults import DriverFault, Status
from ._library import Kernel
from .cuda import get_current_stream

_schedulers: dict[bool, ctypes.CDLL] = {}

# A struct parameter may be over-aligned, and the kernel reads it in place.
_ARGUMENT_ALIGNMENT = 64


class _Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("dynamic_shared_bytes", ctypes.c_uint),
        ("shared_limit", ctypes.c_uint),
        ("descending", ctypes.c_bool),
    )


def launch(
    kernel: Kernel,
    grid: tuple[int, ...],
    block: tuple[int, ...],
    arguments: Sequence[object],
    shared_bytes: int,
    requested_shared_limit: int | None,
) -> None:
    grid = _extents(kernel, "grid", grid, _hardware.MAX_GRID)
    block = _extents(kernel, "block", block, _hardware.MAX_BLOCK)
    max_threads = min(kernel.max_threads, _hardware.MAX_THREADS)
    if math.prod(block) > max_threads:
        raise DriverFault(
            Status.INVALID_VALUE, f"{kernel.name}: block {block} has over {max_threads} threads"
        )
    if requested_shared_limit is None:
        dynamic_limit = total_limit = _hardware.DEFAULT_SHARED_BYTES
    else:
        dynamic_limit, total_limit = requested_shared_limit, _hardware.MAX_SHARED_BYTES
    if not 0 <= operator.index(shared_bytes) <= dynamic_limit:
        raise DriverFault(
            Status.INVALID_VALUE,
            f"{kernel.name}: shared_mem={shared_bytes} is outside 0..{dynamic_limit}; "
            "see max_dynamic_shared_size_bytes",
        )

    copies = [_aligned_copy(value) for value in _arguments.pack(kernel, arguments)]
    addresses = (ctypes.c_void_p * len(copies))(*map(ctypes.addressof, copies))
    request = _Launch(
        kernel.address, addresses, grid, block, shared_bytes, total_limit, _settings.descending()
    )
    stream = get_current_stream()
    _queue.counts["kernel launches"] += not stream.is_capturing()
    stream._submit(partial(_run, kernel, request, copies))


def _run(kernel: Kernel, request: _Launch, arguments: object) -> None:
    """The queues' lock is held: the scheduler and __shared__ variables exist once per process."""
    request.descending = _settings.descending()  # Not frozen in a graph.
    fault = _scheduler().emulator_launch(ctypes.byref(request))
    if fault:
        raise DriverFault(Status.LAUNCH_FAILED, f"{kernel.name}: {fault.decode()}")


def _extents(kernel: Kernel, what: str, given: object, limits: Sequence[int]) -> tuple[int, ...]:
    if not isinstance(given, tuple) or not 1 <= len(given) <= 3:
        raise TypeError(f"{kernel.name}: {what} must be a tuple of 1 to 3 integers, got {given!r}")
    # CuPy turns 0 into 1, so a launch over an empty array still runs a block.
    extents = tuple(max(1, operator.index(extent)) for extent in (*given, 1, 1)[:3])
    if any(extent > limit for extent, limit in zip(extents, limits, strict=True)):
        raise DriverFault(Status.INVALID_VALUE, f"{kernel.name}: {what} {given} exceeds {limits}")
    return extents


def _aligned_copy(value: bytes) -> "ctypes.Array[Any]":
    storage = ctypes.create_string_buffer(len(value) + _ARGUMENT_ALIGNMENT)
    offset = -ctypes.addressof(storage) % _ARGUMENT_ALIGNMENT
    copy = (ctypes.c_char * len(value)).from_buffer(storage, offset)
    copy.raw = value
    return copy


def _scheduler() -> ctypes.CDLL:
    sanitize = _settings.sanitize()
    if sanitize not in _schedulers:
        _schedulers[sanitize] = ctypes.CDLL(str(_build.build_scheduler()))
        _schedulers[sanitize].emulator_launch.restype = ctypes.c_char_p
    return _schedulers[sanitize]
