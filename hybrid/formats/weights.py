"""Files of named weights: safetensors, or MXNet's `.params`."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from hybrid.core.context import cpu
from hybrid.core.dtypes import BOOL, as_dtype
from hybrid.core.errors import FormatError
from hybrid.core.value import from_numpy
from hybrid.formats import params
from hybrid.formats.atomic import FileName, atomic_write
from hybrid.formats.reading import open_to_read
from hybrid.ndarray import NDArray

_TYPE_NAMES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "C64": "complex64",
    "I64": "int64",
    "I32": "int32",
    "I8": "int8",
    "U8": "uint8",
    "BOOL": "bool",
}
_RESERVED = "__metadata__"
# Both formats start with eight bytes of a number. Zeros follow in one, and JSON in the other.
_AFTER_NUMBER = slice(8, 9)


def save(fname: FileName, arrays: Mapping[str, NDArray]) -> None:
    """Write safetensors if the name ends in `.safetensors`, and otherwise `.params`."""
    if not _is_named_safetensors(fname):
        params.save(fname, arrays)
        return
    import safetensors.numpy

    tensors = {name: np.ascontiguousarray(array.asnumpy()) for name, array in arrays.items()}
    for name, tensor in tensors.items():
        if name == _RESERVED or tensor.dtype.name not in _TYPE_NAMES.values():
            what = "this name" if name == _RESERVED else f"the type {tensor.dtype}"
            raise FormatError(
                f"cannot save {name!r} to {os.fspath(fname)}: safetensors cannot hold {what}. "
                "Save a .params file"
            )
    with atomic_write(fname) as file:
        file.write(safetensors.numpy.save(tensors))


def load(fname: FileName) -> dict[str, NDArray] | list[NDArray]:
    """The arrays in a file of either format, whatever its name. Only `.params` may hold a list."""
    mark = b""
    if os.path.isfile(fname):  # A pipe can be read only once.
        with open_to_read(fname) as file:
            mark = file.read(_AFTER_NUMBER.stop)[_AFTER_NUMBER]
    if mark == b"{" or (mark != b"\0" and _is_named_safetensors(fname)):
        return _load_safetensors(fname)
    arrays: dict[str, NDArray] | list[NDArray] = params.load(fname)
    return arrays


def _is_named_safetensors(fname: FileName) -> bool:
    return os.fsdecode(fname).lower().endswith(".safetensors")


def _load_safetensors(fname: FileName) -> dict[str, NDArray]:
    import safetensors

    try:
        with open_to_read(fname) as file:
            tensors = dict(safetensors.deserialize(file.read()))  # type: ignore[no-untyped-call]
        return {name: _array(name, tensors[name]) for name in sorted(tensors)}
    except safetensors.SafetensorError as error:
        reason = f"it is truncated, damaged or no safetensors file ({error})"
    except FormatError as error:
        reason = str(error)
    raise FormatError(f"cannot load {os.fspath(fname)}: {reason}")


def _array(name: str, tensor: Mapping[str, Any]) -> NDArray:
    if tensor["dtype"] not in _TYPE_NAMES:
        raise FormatError(f"{name!r} has the type {tensor['dtype']}, which is not supported")
    dtype, raw = as_dtype(_TYPE_NAMES[tensor["dtype"]]), np.frombuffer(tensor["data"], np.uint8)
    # Generated code relies on a boolean being exactly 0 or 1.
    elements = raw != 0 if dtype == BOOL else raw.copy().view(dtype)
    try:
        host = elements.reshape(tensor["shape"] or (1,))
    except ValueError:
        raise FormatError(f"{name!r} has the impossible shape {tuple(tensor['shape'])}") from None
    return NDArray._wrap(from_numpy(host, cpu()))
