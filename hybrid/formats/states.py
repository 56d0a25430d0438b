"""The `.states` file: a tree of plain Python values and arrays, which loads without running code.

    16 bytes   "HYBRID-STATES" and three zero bytes
     4 bytes   the version, little-endian
     4 bytes   the CRC-32 of the rest, little-endian
    the rest   a safetensors file: the tree as UTF-8 JSON in "tree", and arrays in "0", "1", ...

None, booleans, numbers and strings are themselves in the JSON. Anything else is an object with one
key, its kind: "list", "tuple", "dict" (pairs), or "array" and "numpy" (the number of an array).
"""

import json
import struct
import zlib
from typing import Any, BinaryIO

import numpy as np

from hybrid.core.context import cpu
from hybrid.core.dtypes import TRAITS, as_dtype, bfloat16, is_bfloat16
from hybrid.core.errors import FormatError
from hybrid.core.value import from_numpy
from hybrid.ndarray import NDArray

_MAGIC = b"HYBRID-STATES\0\0\0"
_VERSION = 1
_HEADER = struct.Struct("<16sII")
_DEEPEST = 32
_PICKLE_STARTS = (*(bytes([0x80, protocol]) for protocol in range(2, 6)), b"(dp", b"((dp")


def encode(tree: Any) -> bytes:
    """The contents of a file that holds `tree`."""
    import safetensors.numpy

    arrays: list[Any] = []
    text = json.dumps(_described(tree, arrays, _DEEPEST)).encode()
    tensors = {str(i): np.asarray(array, order="C") for i, array in enumerate(arrays)}
    body = safetensors.numpy.save(tensors | {"tree": np.frombuffer(text, np.uint8)})
    return _HEADER.pack(_MAGIC, _VERSION, zlib.crc32(body)) + body


def can_hold(value: Any) -> bool:
    try:
        _described(value, [], _DEEPEST // 2)  # Leaves room for the tree around it.
    except TypeError:
        return False
    return True


def _described(value: Any, arrays: list[Any], depth: int) -> Any:
    if depth < 0:
        raise TypeError(f"an optimizer's state cannot be saved if it nests over {_DEEPEST} deep")
    if isinstance(value, NDArray | np.ndarray | np.generic) and np.dtype(value.dtype) in TRAITS:
        if isinstance(value, NDArray) and is_bfloat16(np.dtype(value.dtype)):
            arrays.append(value.asnumpy().view(np.int16))  # Not every safetensors reads it back.
            return {"bfloat16": len(arrays) - 1}
        arrays.append(value)
        return {"array" if isinstance(value, NDArray) else "numpy": len(arrays) - 1}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) is dict:
        return {"dict": [[_described(x, arrays, depth - 1) for x in kv] for kv in value.items()]}
    if type(value) in (list, tuple):
        return {type(value).__name__: [_described(x, arrays, depth - 1) for x in value]}
    raise TypeError(
        f"an optimizer's state cannot be saved with a {type(value).__name__} in it. Build it from "
        "arrays, numbers, strings, None, and plain lists, tuples and dicts"
    )


def decode(file: BinaryIO) -> Any:
    """The tree in a file, with its arrays on the CPU. The caller names the file in an error."""
    import safetensors.numpy

    checksum = _read_header(file.read(_HEADER.size))
    body = file.read()
    if zlib.crc32(body) != checksum:
        raise FormatError("it is truncated or damaged: its checksum is wrong")
    try:
        tensors = safetensors.numpy.load(body)
        return _rebuilt(json.loads(tensors.pop("tree").tobytes()), tensors, _DEEPEST)
    except (safetensors.SafetensorError, ValueError, TypeError, KeyError, RecursionError) as error:
        raise FormatError(f"its contents are not well formed ({error!r:.200})") from None


def _read_header(header: bytes) -> int:
    if header.startswith(_PICKLE_STARTS):
        raise FormatError(
            "it is a pickle, as MXNet's .states files are, and loading a pickle can run any code. "
            "Load the weights and go on with a fresh optimizer; its begin_num_update keeps the "
            "place in a schedule"
        )
    if not _MAGIC.startswith(header[: len(_MAGIC)]):
        raise FormatError("it does not start as the files from save_states do")
    if len(header) < _HEADER.size:
        raise FormatError(f"it is truncated, to {len(header)} bytes")
    _, version, checksum = _HEADER.unpack(header)
    if version != _VERSION:
        raise FormatError(f"its format has version {version}, and this library reads {_VERSION}")
    return int(checksum)


def _rebuilt(node: Any, tensors: dict[str, Any], depth: int) -> Any:
    if not isinstance(node, dict | list):
        return node
    if depth < 0 or isinstance(node, list):
        raise ValueError("a bare list, or too deep a nesting")
    ((kind, content),) = node.items()
    if kind in ("array", "bfloat16", "numpy"):
        # Each array is taken once, so a small file cannot ask for many copies.
        stored = tensors.pop(str(content))
        stored = stored.view(bfloat16()) if kind == "bfloat16" else stored
        host = stored.astype(as_dtype(stored.dtype))
        return host[()] if kind == "numpy" else NDArray._wrap(from_numpy(host, cpu()))
    if kind == "dict":
        return dict([_rebuilt(x, tensors, depth - 1) for x in pair] for pair in content)
    return {"list": list, "tuple": tuple}[kind](_rebuilt(x, tensors, depth - 1) for x in content)
