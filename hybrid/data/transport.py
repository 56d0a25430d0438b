"""Sending a batch from a worker process.

Its arrays go in one file in memory, whose descriptor follows the message. The file has no name, so
it is freed when the last array on it is, however either process ends.
"""

import ctypes
import functools
import io
import mmap
import os
import pickle
import socket
import tempfile
import weakref
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any

import numpy as np

from hybrid.core.context import Context
from hybrid.data.host import adopt, peek
from hybrid.ndarray import NDArray

_CAN_PASS_FILES = hasattr(socket, "send_fds")
_ALIGNMENT = 64
_SMALLEST_MAPPED = 1 << 18  # A process may have only some 65,000 mappings.


def _rebuild(host: np.ndarray, ctx: Context) -> NDArray:
    return adopt(host).as_in_context(ctx)


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, NDArray):
            # A new view, or two arrays on one buffer would arrive sharing it unawares.
            return _rebuild, (peek(obj).view(), obj.context)
        return NotImplemented


@dataclass
class Parcel:
    """An object that is ready to send: a pickle of its structure, and the file of its arrays."""

    structure: bytes
    spans: list[tuple[int, int]]
    file: int | None


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):  # Not limited by the size of /dev/shm, as in a container.
        return os.memfd_create("hybrid-batch")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def wrap(contents: Any) -> Parcel:
    structure = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    keep_out = buffers.append if _CAN_PASS_FILES else None
    _Pickler(structure, protocol=5, buffer_callback=keep_out).dump(contents)
    parcel = Parcel(structure.getvalue(), [], None)
    if buffers:
        with open(_nameless_file(), "wb") as file:
            for buffer in buffers:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                start = file.tell()
                parcel.spans.append((start, start + file.write(buffer.raw())))
            file.flush()
            parcel.file = os.dup(file.fileno())
    return parcel


def send(connection: Connection, label: int, parcel: Parcel) -> None:
    connection.send((label, parcel.structure, parcel.spans))
    if parcel.file is not None:
        send_handle(connection, parcel.file, 0)
        os.close(parcel.file)


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    pointer, size, integer = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.argtypes = [pointer, size, integer, integer, integer, ctypes.c_int64]
    libc.mmap.restype, libc.munmap.argtypes = ctypes.c_ssize_t, [pointer, size]
    return libc


def _contents(file: int, size: int) -> memoryview:
    if size < _SMALLEST_MAPPED:
        return memoryview(bytearray(os.pread(file, size, 0)))
    # Python's own mmap would hold a descriptor for every batch that the program keeps.
    access = mmap.PROT_READ | mmap.PROT_WRITE
    address = _libc().mmap(None, size, access, mmap.MAP_PRIVATE, file, 0)
    if address == -1:
        raise MemoryError(f"cannot map a batch of {size} bytes: {os.strerror(ctypes.get_errno())}")
    # NumPy's interface, since ctypes would make and keep an array type for each size.
    return np.asarray(_Mapping(address, size)).data


class _Mapping:
    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
        }
        weakref.finalize(self, _libc().munmap, address, size).atexit = False


def receive(connection: Connection) -> tuple[int, functools.partial[Any]]:
    """The label of the next parcel, and a function that gives its contents."""
    label, structure, spans = connection.recv()
    buffers = []
    if spans:
        file = recv_handle(connection)
        try:
            memory = _contents(file, spans[-1][1])
        finally:
            os.close(file)
        buffers = [memory[start:end] for start, end in spans]
    return label, functools.partial(pickle.loads, structure, buffers=buffers)
