"""Making arrays, and moving data between the host and the devices."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._dtypes import HostArray, device_dtype, is_scalar
from ._ndarray import Shape, contents, ndarray, require_array, upload
from .cuda import Device

__all__ = [
    "arange",
    "array",
    "asarray",
    "ascontiguousarray",
    "asnumpy",
    "copyto",
    "empty",
    "empty_like",
    "full",
    "full_like",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]


def empty(shape: Shape, dtype: DTypeLike | None = float, order: str = "C") -> ndarray:
    return ndarray(shape, dtype, order=order)


def full(
    shape: Shape, fill_value: Any, dtype: DTypeLike | None = None, order: str = "C"
) -> ndarray:
    if dtype is None:
        dtype = (fill_value if isinstance(fill_value, ndarray) else np.asarray(fill_value)).dtype
    return _filled(empty(shape, dtype, order), fill_value)


def zeros(shape: Shape, dtype: DTypeLike | None = float, order: str = "C") -> ndarray:
    return _filled(empty(shape, dtype, order), 0)


def ones(shape: Shape, dtype: DTypeLike | None = float, order: str = "C") -> ndarray:
    return _filled(empty(shape, dtype, order), 1)


def empty_like(prototype: ndarray, dtype: DTypeLike | None = None) -> ndarray:
    layout = np.empty_like(require_array(prototype)._host, dtype)
    return ndarray(layout.shape, layout.dtype, strides=layout.strides)


def full_like(a: ndarray, fill_value: Any, dtype: DTypeLike | None = None) -> ndarray:
    return _filled(empty_like(a, dtype), fill_value)


def zeros_like(a: ndarray, dtype: DTypeLike | None = None) -> ndarray:
    return full_like(a, 0, dtype)


def ones_like(a: ndarray, dtype: DTypeLike | None = None) -> ndarray:
    return full_like(a, 1, dtype)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: DTypeLike | None = None) -> ndarray:
    if stop is None:
        start, stop = 0, start
    if dtype is None:
        dtype = (
            float if any(isinstance(x, float | np.floating) for x in (start, stop, step)) else int
        )
    element = device_dtype(dtype).type
    # Computed in the result's type, where NumPy takes its step from the first two elements.
    counts = np.arange(math.ceil((stop - start) / step)).astype(element)
    return upload(element(start) + counts * element(step))


def array(
    obj: Any, dtype: DTypeLike | None = None, copy: bool | None = True, order: Any = "K"
) -> ndarray:
    order = order or "K"
    if isinstance(obj, ndarray):
        host = obj._host
        unchanged = np.asarray(host, dtype, order) is host and obj.device == Device()
        if unchanged and not copy:
            return obj
    else:
        host = np.asarray(_stacked(obj) if _holds_arrays(obj) else obj, dtype)
        host = host.astype(host.dtype.newbyteorder("="), copy=False)
        # From the host, only a wholly column-major layout is kept.
        order = "A" if order == "K" else order
    if copy is False:
        raise ValueError("copy=False, but making this array needs a copy")
    with np.errstate(all="ignore"):
        result = upload(np.asarray(host, dtype), order)
    if not (result.ndim or isinstance(obj, ndarray)):
        result.fill(host)
    return result


def asarray(
    a: Any, dtype: DTypeLike | None = None, order: str | None = None, *, copy: bool | None = None
) -> ndarray:
    return array(a, dtype, copy, order)


def ascontiguousarray(a: ndarray, dtype: DTypeLike | None = None) -> ndarray:
    result = require_array(a).astype(a.dtype if dtype is None else dtype, "C", copy=False)
    return result if result.ndim else result.reshape(1)


def asnumpy(a: Any, *, order: Any = "C") -> HostArray:
    return a.get(order=order) if isinstance(a, ndarray) else np.asarray(a, order=order)


def copyto(dst: ndarray, src: Any, casting: Any = "same_kind", where: Any = None) -> None:
    """Without `where`, an array may be copied between any two devices."""
    if isinstance(src, np.ndarray):
        if src.size != 1:
            raise ValueError("a non-scalar numpy.ndarray cannot be used for copyto: use set()")
        src = src.reshape(())[()]
    if is_scalar(src):
        target, source = contents(dst), src
    elif where is None:
        target, source = require_array(dst)._host, require_array(src)._host
    else:
        target, source = contents(dst), contents(src)
    with np.errstate(all="ignore"):
        np.copyto(target, source, casting, True if where is None else contents(where))


def _filled(target: ndarray, value: Any) -> ndarray:
    copyto(target, value, "unsafe")
    return target


def _holds_arrays(obj: Any) -> bool:
    if isinstance(obj, list | tuple):
        return bool(obj) and _holds_arrays(obj[0])
    return isinstance(obj, ndarray)


def _stacked(obj: Any) -> Any:
    return [_stacked(item) for item in obj] if isinstance(obj, list | tuple) else contents(obj)
