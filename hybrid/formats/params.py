"""MXNet's `.params` files: a list of arrays, then their names if they have any.

Numbers are little-endian. An array is a header followed by its elements in row-major order:

    before 0.11   rank, 32-bit sizes                             | device, id, type
    version 1     magic, rank, 64-bit sizes                      | device, id, type
    version 2, 3  magic, storage type, rank, 64-bit sizes        | device, id, type
"""

import io
import math
import os
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybrid.core.context import Context, cpu, gpu, num_gpus
from hybrid.core.dtypes import BOOL, TRAITS, DType, dtype_of_flag
from hybrid.core.errors import FormatError
from hybrid.core.value import Shape, from_numpy
from hybrid.formats.atomic import FileName, atomic_write
from hybrid.formats.reading import open_to_read
from hybrid.ndarray import NDArray

_FILE_MAGIC = 0x112
_VERSION_1, _VERSION_2, _VERSION_3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE = 0
_SPARSE = {1: "row_sparse", 2: "csr"}
_CPU, _GPU = 1, 2
_UNSUPPORTED_TYPES = {8: "int16", 9: "uint16", 10: "uint32", 11: "uint64"}
_HIGHEST_RANK = 32
_SMALLEST_ARRAY = 20  # Bytes in the shortest header.


def save(fname: FileName, data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]) -> None:
    """Write an array, a list of arrays or a dict of named arrays, as MXNet does."""
    names: list[Any] = list(data) if isinstance(data, Mapping) else []
    arrays: list[Any] = [data]
    if isinstance(data, Mapping):
        arrays = list(data.values())
    elif isinstance(data, list | tuple):
        arrays = list(data)
    for items, kind in ((names, str), (arrays, NDArray)):
        for item in items:
            if not isinstance(item, kind):
                raise TypeError(
                    "save takes an NDArray, a list of NDArrays or a dict from str to NDArray, "
                    f"but found {type(item).__name__} in place of {kind.__name__}"
                )
    with atomic_write(fname) as file:
        file.write(struct.pack("<QQQ", _FILE_MAGIC, 0, len(arrays)))
        for array in arrays:
            host = np.atleast_1d(array.asnumpy())
            file.write(_array_header(host, array.context))
            file.write(host.reshape(-1).view(np.uint8).data)
        file.write(struct.pack("<Q", len(names)))
        for encoded in map(str.encode, names):
            file.write(struct.pack("<Q", len(encoded)) + encoded)


def _array_header(host: np.ndarray, ctx: Context) -> bytes:
    device = _GPU if ctx.device_type == "gpu" else _CPU
    shape = struct.pack(f"<Iii{host.ndim}q", _VERSION_2, _DENSE, host.ndim, *host.shape)
    return shape + struct.pack("<iii", device, ctx.device_id, TRAITS[host.dtype].flag)


def load(fname: FileName) -> Any:
    """The list or the dict of arrays that `save`, here or in any MXNet 1.x or older, wrote.

    An array saved from a GPU goes back to it if this machine has it, and otherwise to `cpu(0)`.
    """
    with open_to_read(fname) as file:
        assert isinstance(file, io.BufferedIOBase)  # Unlike BinaryIO, it declares `readinto`.
        return _load(file if file.seekable() else io.BytesIO(file.read()), os.fspath(fname))


def load_frombuffer(buf: bytes) -> Any:
    """As `load`, from the bytes of such a file."""
    return _load(io.BytesIO(buf), "the buffer")


def _load(file: io.BufferedIOBase, source: str) -> Any:
    try:
        return _Reader(file).contents()
    except FormatError as reason:
        raise FormatError(f"cannot load {source}: {reason}") from None


class _Reader:
    """Checks every size against the bytes that are left before it allocates anything."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file = file
        self._left = file.seek(0, os.SEEK_END)
        file.seek(0)

    def contents(self) -> list[NDArray] | dict[str, NDArray]:
        if not self._left:
            raise FormatError("the file is empty")
        if self._left < 8 or self._number("Q", "the header") != _FILE_MAGIC:
            raise FormatError("it does not start as MXNet's .params files do")
        _, count = self._numbers("QQ", "the header")
        self._require(count * _SMALLEST_ARRAY, f"a list of {count} arrays")
        arrays = [self._array(f"array {i}") for i in range(count)]
        named = self._number("Q", "the list of names")
        if named not in (0, count):
            raise FormatError(f"it has {count} arrays but {named} names")
        names = [self._name(f"name {i}") for i in range(named)]
        if self._left:
            raise FormatError(f"{self._left} bytes follow the end of its contents")
        return dict(zip(names, arrays, strict=True)) if names else arrays

    def _array(self, what: str) -> NDArray:
        shape = self._shape(what)
        device, device_id, flag = self._numbers("iii", what)
        if (dtype := dtype_of_flag(flag)) is None:
            described = _UNSUPPORTED_TYPES.get(flag, f"number {flag}")
            raise FormatError(f"{what} has the type {described}, which is not supported")
        host = self._elements(shape, dtype, f"{what}, of shape {shape},")
        ctx = gpu(device_id) if device == _GPU and 0 <= device_id < num_gpus() else cpu()
        return NDArray._wrap(from_numpy(host, ctx))

    def _shape(self, what: str) -> Shape:
        magic = self._number("I", what)
        if magic in (_VERSION_2, _VERSION_3) and (storage := self._number("i", what)) != _DENSE:
            if storage in _SPARSE:
                raise FormatError(
                    f"{what} is sparse ({_SPARSE[storage]}), which is not supported. "
                    "Convert it in MXNet with tostype('default') and save it again"
                )
            raise FormatError(f"{what} has the unknown storage type {storage}")
        versioned = magic in (_VERSION_1, _VERSION_2, _VERSION_3)
        rank = self._number("i", what) if versioned else magic
        if rank == 0 and magic == _VERSION_3:
            return (1,)  # A scalar of MXNet's NumPy mode.
        if not 0 < rank <= _HIGHEST_RANK:
            raise FormatError(f"{what} has the impossible rank {rank}")
        shape = self._numbers(f"{rank}{'q' if versioned else 'I'}", what)
        if min(shape) < 0 or math.prod(size or 1 for size in shape) >= 2**59:
            raise FormatError(f"{what} has the impossible shape {shape}")
        return shape

    def _elements(self, shape: Shape, dtype: DType, what: str) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        self._require(size, what)
        raw = np.empty(size, np.uint8)
        if self._file.readinto(raw.data) != size:
            raise FormatError("it was cut short while it was being read")
        self._left -= size
        # Generated code relies on a boolean being exactly 0 or 1.
        elements: np.ndarray = raw != 0 if dtype == BOOL else raw.view(dtype)
        return elements.reshape(shape)

    def _name(self, what: str) -> str:
        try:
            return self._bytes(self._number("Q", what), what).decode()
        except UnicodeDecodeError:
            raise FormatError(f"{what} is not UTF-8 text") from None

    def _number(self, code: str, what: str) -> int:
        return self._numbers(code, what)[0]

    def _numbers(self, codes: str, what: str) -> tuple[int, ...]:
        return struct.unpack(f"<{codes}", self._bytes(struct.calcsize(f"<{codes}"), what))

    def _bytes(self, size: int, what: str) -> bytes:
        return self._elements((size,), np.dtype(np.uint8), what).tobytes()

    def _require(self, size: int, what: str) -> None:
        if size > self._left:
            raise FormatError(
                f"it is truncated or damaged: {what} needs {size} more bytes, "
                f"but only {self._left} are left"
            )


def without_role(name: str) -> str:
    """A saved name, less the mark with which `export` tells arguments from auxiliary states."""
    return name[4:] if name.startswith(("arg:", "aux:")) else name
