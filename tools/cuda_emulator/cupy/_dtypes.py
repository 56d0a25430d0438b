"""The element types and scalars that a device accepts."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

HostArray = NDArray[Any]

_SUPPORTED = "?bBhHiIlLqQefdFDE"  # The last is the bfloat16 of ml_dtypes.


def device_dtype(dtype: DTypeLike | None) -> np.dtype[Any]:
    resolved = np.dtype(dtype)
    if resolved.char not in _SUPPORTED or not resolved.isnative:
        raise ValueError(f"Unsupported dtype {resolved}")
    return resolved


def is_scalar(value: object) -> bool:
    if isinstance(value, np.generic):
        return value.dtype.char in _SUPPORTED
    return type(value) in (bool, int, float, complex)
