"""The device array. It holds a NumPy array, and never lets NumPy see it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

# The package is still loading here. Its functions are looked up when a method needs them.
import cupy

from ._dtypes import HostArray, device_dtype, is_scalar
from ._faults import require_current
from ._indexing import wrap_around, wrap_key
from ._queue import counts
from .cuda import Device
from .cuda.memory import Memory, MemoryPointer
from .cuda.stream import _catch_up

Shape = int | Sequence[int]
Axes = int | tuple[int, ...] | None


@dataclass(frozen=True)
class Flags:
    c_contiguous: bool
    f_contiguous: bool


def _unary(name: str) -> Callable[[ndarray], ndarray]:
    return lambda self: getattr(cupy, name)(self)


def _binary(name: str) -> Callable[[ndarray, Any], Any]:
    def method(self: ndarray, other: Any) -> Any:
        if getattr(other, "__array_ufunc__", True) is None:  # Asks for its reflected method.
            return NotImplemented
        return getattr(cupy, name)(self, other)

    return method


def _arithmetic(name: str) -> tuple[Callable[[ndarray, Any], Any], ...]:
    """The plain, reflected and in-place methods of an operator."""
    return (
        _binary(name),
        lambda self, other: getattr(cupy, name)(other, self),
        lambda self, other: getattr(cupy, name)(self, other, out=self),
    )


class ndarray:
    __slots__ = ("__weakref__", "_layout", "_memory")
    __array_priority__ = 100
    __hash__ = None  # type: ignore[assignment]

    _layout: HostArray  # Its contents may lack work that is still queued.
    _memory: Memory

    def __init__(
        self,
        shape: Shape,
        dtype: DTypeLike | None = float,
        memptr: MemoryPointer | None = None,
        strides: Sequence[int] | None = None,
        order: Any = "C",
    ) -> None:
        extents = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
        element = device_dtype(dtype)
        if order not in ("C", "F"):
            raise ValueError(f"order must be 'C' or 'F', got {order!r}")
        if any(extent < 0 for extent in extents):
            raise ValueError(f"negative extent in shape {extents}")
        if memptr is None:
            memptr = MemoryPointer(Memory(math.prod(extents) * element.itemsize), 0)
        self._memory = memptr.mem
        allocation = np.asarray(memptr.mem) if memptr.mem.size else np.empty(0, np.uint8)
        offset = memptr.ptr - memptr.mem.ptr
        self._layout = np.ndarray(extents, element, allocation, offset, strides, order)

    @property
    def _host(self) -> HostArray:
        _catch_up(self._memory.device_id)
        return self._layout

    def _awaited(self) -> HostArray:
        counts["waits"] += 1
        return self._host

    # ---- Description

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def strides(self) -> tuple[int, ...]:
        return self._layout.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._layout.dtype

    @property
    def ndim(self) -> int:
        return self._layout.ndim

    @property
    def size(self) -> int:
        return self._layout.size

    @property
    def itemsize(self) -> int:
        return self._layout.itemsize

    @property
    def nbytes(self) -> int:
        return self._layout.nbytes

    @property
    def flags(self) -> Flags:
        return Flags(self._layout.flags.c_contiguous, self._layout.flags.f_contiguous)

    @property
    def device(self) -> Device:
        return Device(self._memory.device_id)

    @property
    def data(self) -> MemoryPointer:
        memory = self._memory
        return MemoryPointer(memory, self._layout.ctypes.data - memory.ptr if memory.size else 0)

    def __len__(self) -> int:
        return len(self._layout)

    # ---- Transfers, which work whichever device is current

    def get(self, *, order: Any = "C", out: HostArray | None = None) -> HostArray:
        if out is None and order == "C" and not self.flags.c_contiguous:
            with cupy.cuda.get_current_stream():  # As in CuPy, where it undoes a stream's `use()`.
                return self._awaited().copy(order)
        if out is None:
            return self._awaited().copy(order)
        self._check_transfer(out)
        if not (out.flags.c_contiguous or out.flags.f_contiguous):
            raise RuntimeError("get: `out` must be contiguous")
        out[...] = self._awaited()
        return out

    def set(self, arr: HostArray) -> None:
        self._check_transfer(arr)
        if not (self._host.flags.c_contiguous or self._host.flags.f_contiguous):
            raise RuntimeError("set: the device array must be contiguous")
        self._host[...] = arr

    def _check_transfer(self, host: object) -> None:
        if not isinstance(host, np.ndarray):
            raise TypeError(f"a transfer needs a numpy.ndarray, got {type(host)}")
        if host.dtype != self.dtype:
            raise TypeError(f"a transfer cannot convert between {host.dtype} and {self.dtype}")
        if host.shape != self.shape:
            raise ValueError(f"a transfer needs equal shapes, got {host.shape} and {self.shape}")

    def copy(self, order: Any = "C") -> ndarray:
        """A copy on the current device."""
        return upload(self._host, order)

    def item(self) -> Any:
        return self._awaited().item()

    def tolist(self) -> Any:
        return self._awaited().tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        return self._awaited().tobytes(order)

    def __bool__(self) -> bool:
        return bool(self._awaited())

    def __int__(self) -> int:
        return int(self._awaited())

    def __float__(self) -> float:
        return float(self._awaited())

    def __complex__(self) -> complex:
        return complex(self._host)

    def __repr__(self) -> str:
        return repr(self._host)

    def __str__(self) -> str:
        return str(self._host)

    def __format__(self, format_spec: str) -> str:
        return format(self._host, format_spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return cupy.array, (self.get(),)

    def __deepcopy__(self, memo: object) -> ndarray:
        with self.device:
            return self.copy()

    # ---- NumPy's protocols

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("a device array does not convert to NumPy implicitly: call .get()")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or not hasattr(cupy, ufunc.__name__):
            return NotImplemented
        if ufunc.__name__ in ("equal", "not_equal") or ufunc.__name__.startswith(("less", "great")):
            # NumPy makes a 0-d array of the scalar in `np.float32(0) < array`.
            inputs = tuple(x[()] if isinstance(x, np.ndarray) else x for x in inputs)
        if "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        return getattr(cupy, ufunc.__name__)(*inputs, **kwargs)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if func.__module__ != "numpy" or not hasattr(cupy, func.__name__):
            return NotImplemented
        if not all(issubclass(kind, ndarray) for kind in types):
            return NotImplemented
        return getattr(cupy, func.__name__)(*args, **kwargs)

    def __dlpack__(self, *, stream: Any = None, max_version: Any = None) -> Any:
        return cupy._dlpack.export(self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return cupy._dlpack.CUDA, self._memory.device_id

    # ---- Views. Making one touches no memory, so it too works from any device.

    def _derive(self, host: HostArray) -> ndarray:
        """Wraps a NumPy result that is either a view of this array or a fresh copy."""
        if host.size and not np.may_share_memory(host, self._layout):
            require_current(self._memory.device_id)
            return upload(host)
        view = ndarray.__new__(ndarray)
        view._layout, view._memory = host, self._memory
        return view

    def reshape(self, *shape: Any, order: Any = "C") -> ndarray:
        is_view = order == "C" and self._layout.flags.c_contiguous
        return self._derive((self._layout if is_view else self._host).reshape(*shape, order=order))

    def ravel(self, order: Any = "C") -> ndarray:
        return self._derive(self._host.ravel(order))

    def transpose(self, *axes: Any) -> ndarray:
        return self._derive(self._host.transpose(*axes))

    @property
    def T(self) -> ndarray:
        return self.transpose()

    @property
    def real(self) -> ndarray:
        return self._derive(self._host.real)

    @property
    def imag(self) -> ndarray:
        return self._derive(self._host.imag)

    def swapaxes(self, axis1: int, axis2: int) -> ndarray:
        return self._derive(self._host.swapaxes(axis1, axis2))

    def squeeze(self, axis: Axes = None) -> ndarray:
        return self._derive(self._host.squeeze(axis))

    def view(self, dtype: DTypeLike | None = None) -> ndarray:
        return self._derive(self._host.view(self.dtype if dtype is None else device_dtype(dtype)))

    # ---- Indexing

    def _host_key(self, key: Any) -> tuple[Any, ...]:
        parts = key if isinstance(key, tuple) else (key,)
        return wrap_key([_host_index(part) for part in parts], self.shape)

    def __getitem__(self, key: Any) -> ndarray:
        return self._derive(self._host[self._host_key(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        key = self._host_key(key)
        is_slice = not any(isinstance(part, np.ndarray) for part in key)
        if isinstance(value, ndarray):
            value = contents(value)
            if is_slice and _is_overlapping_memcpy(self._layout[key], value):
                raise RuntimeError("CuPy would use cudaMemcpyAsync, for which overlap is undefined")
        elif is_slice:
            # CuPy uploads a host value for an array index, but for a slice it only fills.
            self[key].fill(value)
            return
        with np.errstate(all="ignore"):
            contents(self)[key] = value

    def __iter__(self) -> Iterator[ndarray]:
        return (self[row] for row in range(len(self)))

    def take(self, indices: Any, axis: int | None = None, out: ndarray | None = None) -> ndarray:
        extent = self.size if axis is None else np.size(self._host, axis)
        positions = wrap_around(np.asarray(_host_index(indices)), extent)
        return compute(np.take, contents(self), positions, axis, out=out)

    # ---- Computation

    def fill(self, value: Any) -> None:
        if isinstance(value, ndarray):
            value = contents(value)
        if not (is_scalar(value) or (isinstance(value, np.ndarray) and value.ndim == 0)):
            raise ValueError(f"a non-scalar {type(value).__name__} cannot be used for fill")
        if value == 0 and self.flags.c_contiguous:
            value = 0  # CuPy clears the bytes, even for -0.0.
        with np.errstate(all="ignore"):
            contents(self)[...] = value

    def astype(self, dtype: DTypeLike, order: Any = "K", *, copy: bool = True) -> ndarray:
        with np.errstate(all="ignore"):
            converted = self._host.astype(device_dtype(dtype), order, copy=copy)
        if converted is self._host:
            return self
        require_current(self._memory.device_id)
        return upload(converted, "K")

    def flatten(self, order: Any = "C") -> ndarray:
        return upload(contents(self).ravel(order))

    def sum(
        self, axis: Axes = None, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> ndarray:
        return compute(np.sum, contents(self), axis, dtype, out=out, keepdims=keepdims)

    def prod(
        self, axis: Axes = None, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> ndarray:
        return compute(np.prod, contents(self), axis, dtype, out=out, keepdims=keepdims)

    def mean(
        self, axis: Axes = None, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> ndarray:
        return compute(np.mean, contents(self), axis, dtype, out=out, keepdims=keepdims)

    def max(self, axis: Axes = None, out: Any = None, keepdims: bool = False) -> ndarray:
        return compute(np.max, contents(self), axis, out=out, keepdims=keepdims)

    def min(self, axis: Axes = None, out: Any = None, keepdims: bool = False) -> ndarray:
        return compute(np.min, contents(self), axis, out=out, keepdims=keepdims)

    def any(self, axis: Axes = None, out: Any = None, keepdims: bool = False) -> ndarray:
        return compute(np.any, contents(self), axis, out=out, keepdims=keepdims)

    def all(self, axis: Axes = None, out: Any = None, keepdims: bool = False) -> ndarray:
        return compute(np.all, contents(self), axis, out=out, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> ndarray:
        return compute(np.argmax, contents(self), axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> ndarray:
        return compute(np.argmin, contents(self), axis, keepdims=keepdims)

    def cumsum(self, axis: int | None = None, dtype: Any = None, out: Any = None) -> ndarray:
        return compute(np.cumsum, contents(self), axis, dtype, out=out)

    def cumprod(self, axis: int | None = None, dtype: Any = None, out: Any = None) -> ndarray:
        return compute(np.cumprod, contents(self), axis, dtype, out=out)

    def argsort(self, axis: int | None = -1, kind: str | None = None) -> ndarray:
        if kind not in (None, "stable"):
            raise ValueError(f"sorts are always stable: kind cannot be {kind!r}")
        return compute(np.argsort, contents(self), axis, kind="stable")

    # ---- Operators

    __neg__ = _unary("negative")
    __pos__ = _unary("positive")
    __abs__ = _unary("absolute")
    __invert__ = _unary("invert")
    __eq__ = _binary("equal")
    __ne__ = _binary("not_equal")
    __lt__ = _binary("less")
    __le__ = _binary("less_equal")
    __gt__ = _binary("greater")
    __ge__ = _binary("greater_equal")
    __matmul__ = _binary("matmul")
    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("subtract")
    __mul__, __rmul__, __imul__ = _arithmetic("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("true_divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floor_divide")
    __mod__, __rmod__, __imod__ = _arithmetic("remainder")
    __pow__, __rpow__, __ipow__ = _arithmetic("power")
    __and__, __rand__, __iand__ = _arithmetic("bitwise_and")
    __or__, __ror__, __ior__ = _arithmetic("bitwise_or")
    __xor__, __rxor__, __ixor__ = _arithmetic("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("left_shift")
    __rshift__, __rrshift__, __irshift__ = _arithmetic("right_shift")


def require_array(value: object) -> ndarray:
    if not isinstance(value, ndarray):
        raise TypeError(f"Unsupported type {type(value)}: expected a cupy.ndarray")
    return value


def contents(value: object) -> HostArray:
    """The memory of a device array that a kernel on the current device may use."""
    array = require_array(value)
    require_current(array._memory.device_id)
    return array._host


def operand(value: object) -> Any:
    """Like `contents`, for where a scalar will do too."""
    return value if is_scalar(value) else contents(value)


def upload(host: HostArray, order: Any = "C") -> ndarray:
    """Copies to a new allocation on the current device."""
    if order in ("A", "K") and host.flags.c_contiguous:
        order = "C"
    elif order == "A":
        order = "F" if host.flags.f_contiguous else "C"
    strides = np.empty_like(host).strides if order == "K" else None
    array = ndarray(host.shape, host.dtype, None, strides, "C" if order == "K" else order)
    array._layout[...] = host
    return array


def compute(function: Callable[..., Any], *args: Any, out: Any = None, **kwargs: Any) -> ndarray:
    """Runs a NumPy function as a kernel would: silently, giving an array in row-major order."""
    with np.errstate(all="ignore"):
        if out is None:
            return upload(np.asarray(function(*args, **kwargs)))
        function(*args, out=contents(out), **kwargs)
    return require_array(out)


def _is_overlapping_memcpy(target: HostArray, source: HostArray) -> bool:
    """Other assignments go through a ufunc, which copies a source that overlaps."""
    target, source = target.squeeze(), source.squeeze()
    return (
        (target.shape, target.strides, target.dtype) == (source.shape, source.strides, source.dtype)
        and target.flags.c_contiguous
        and target.ctypes.data != source.ctypes.data
        and np.may_share_memory(target, source)
    )


def _host_index(index: Any) -> Any:
    if isinstance(index, ndarray):
        return contents(index)
    if isinstance(index, list | tuple):
        return np.array(index, dtype=None if index else np.int64)
    return index
