"""Converts kernel arguments by CuPy's rules, then checks them, which CuPy cannot."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._dtypes import HostArray, is_scalar
from ._faults import require_current
from ._library import Kernel
from ._ndarray import ndarray
from .cuda.memory import MemoryPointer

_KIND_NAMES = {b"f": "a float", b"i": "an integer or pointer", b"s": "a struct"}


def pack(kernel: Kernel, arguments: Sequence[object]) -> list[bytes]:
    """The bytes of each argument."""
    if len(arguments) != len(kernel.parameters):
        raise TypeError(
            f"{kernel.name} takes {len(kernel.parameters)} arguments, got {len(arguments)}"
        )
    values = [_by_value(argument) for argument in arguments]
    for position, (value, parameter) in enumerate(zip(values, kernel.parameters, strict=True)):
        kind = b"f" if value.dtype.kind == "f" else b"i"
        kinds_agree = parameter.kind in (kind, b"s") or value.dtype.kind == "V"
        if value.nbytes != parameter.bytes or not kinds_agree:
            raise TypeError(
                f"{kernel.name}: parameter {position} is {_KIND_NAMES[parameter.kind]} of "
                f"{parameter.bytes} bytes, but its argument is {value.dtype} of {value.nbytes} "
                "bytes. A GPU would compute with garbage. Python numbers are passed in 64 bits."
            )
    return [value.tobytes() for value in values]


def _by_value(argument: Any) -> HostArray:
    if isinstance(argument, ndarray):
        argument = argument.data
    if isinstance(argument, MemoryPointer):
        require_current(argument.device_id)
        return np.array(argument.ptr, np.uint64)
    if argument is None:
        return np.array(0, np.uint64)
    if isinstance(argument, np.ndarray):
        if argument.size != 1:
            raise TypeError(
                f"a NumPy array is passed by value and must have one element, got {argument.shape}"
            )
        return argument
    if is_scalar(argument):
        return np.array(argument, np.int64 if type(argument) is int else None)
    raise TypeError(f"Unsupported type {type(argument)} for a kernel argument")
