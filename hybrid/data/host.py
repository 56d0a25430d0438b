"""Between NDArrays and NumPy, without the copies that `nd.array` and `asnumpy` make."""

from typing import Any

import numpy as np

from hybrid.core.context import cpu
from hybrid.core.dtypes import as_dtype
from hybrid.core.state import state
from hybrid.core.value import from_numpy
from hybrid.ndarray import NDArray, array


def adopt(host: np.ndarray) -> NDArray:
    """An array on the CPU that takes over `host`, which nothing else may use afterwards."""
    as_dtype(host.dtype)
    if state.trace is not None or not host.flags.writeable:
        return array(host, cpu(), host.dtype)
    return NDArray._wrap(from_numpy(host, cpu()))


def peek(x: Any) -> np.ndarray:
    """The numbers of an array, only to be read, and before the array next changes."""
    if isinstance(x, NDArray) and x.context.device_type == "cpu" and state.trace is None:
        x = x._read().read()
    return np.asarray(x)
