"""Array functions, each with no more parameters than CuPy gives it."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ._indexing import wrap_around
from ._ndarray import Axes, Shape, compute, contents, ndarray, operand, require_array

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "broadcast_to",
    "concatenate",
    "cumprod",
    "cumsum",
    "expand_dims",
    "flip",
    "matmul",
    "max",
    "may_share_memory",
    "mean",
    "min",
    "moveaxis",
    "pad",
    "prod",
    "reshape",
    "sort",
    "squeeze",
    "stack",
    "sum",
    "swapaxes",
    "take",
    "take_along_axis",
    "transpose",
    "where",
]


def _from_method(method: Any) -> Any:
    """The function form of a method. It takes the array first, and only a device array."""

    def function(a: ndarray, *args: Any, **kwargs: Any) -> Any:
        return method(require_array(a), *args, **kwargs)

    self, *others = inspect.signature(method).parameters.values()
    function.__name__ = function.__qualname__ = method.__name__
    function.__dict__["__signature__"] = inspect.Signature([self.replace(name="a"), *others])
    return function


all = _from_method(ndarray.all)
any = _from_method(ndarray.any)
argmax = _from_method(ndarray.argmax)
argmin = _from_method(ndarray.argmin)
argsort = _from_method(ndarray.argsort)
cumprod = _from_method(ndarray.cumprod)
cumsum = _from_method(ndarray.cumsum)
max = _from_method(ndarray.max)
mean = _from_method(ndarray.mean)
min = _from_method(ndarray.min)
prod = _from_method(ndarray.prod)
squeeze = _from_method(ndarray.squeeze)
sum = _from_method(ndarray.sum)
swapaxes = _from_method(ndarray.swapaxes)
take = _from_method(ndarray.take)


def reshape(a: ndarray, newshape: Shape, order: str = "C") -> ndarray:
    return require_array(a).reshape(newshape, order=order)


def transpose(a: ndarray, axes: Sequence[int] | None = None) -> ndarray:
    return require_array(a).transpose(axes)


def broadcast_to(array: ndarray, shape: Shape) -> ndarray:
    return require_array(array)._derive(np.broadcast_to(array._host, shape))


def expand_dims(a: ndarray, axis: int | tuple[int, ...]) -> ndarray:
    return require_array(a)._derive(np.expand_dims(a._host, axis))


def moveaxis(a: ndarray, source: int | Sequence[int], destination: int | Sequence[int]) -> ndarray:
    return require_array(a)._derive(np.moveaxis(a._host, source, destination))


def flip(a: ndarray, axis: Axes = None) -> ndarray:
    return require_array(a)._derive(np.asarray(np.flip(a._host, axis)))


def concatenate(
    tup: Iterable[ndarray], axis: int | None = 0, out: Any = None, *, dtype: Any = None
) -> ndarray:
    return compute(np.concatenate, [contents(a) for a in tup], axis, out=out, dtype=dtype)


def stack(tup: Iterable[ndarray], axis: int = 0, out: Any = None, *, dtype: Any = None) -> ndarray:
    return compute(np.stack, [contents(a) for a in tup], axis, out=out, dtype=dtype)


def pad(array: ndarray, pad_width: Any, mode: str = "constant", **kwargs: Any) -> ndarray:
    if mode == "median":
        raise ValueError("pad: CuPy has no mode 'median'")
    return compute(np.pad, contents(array), pad_width, mode, **kwargs)


def where(condition: ndarray, x: Any, y: Any) -> ndarray:
    return compute(np.where, contents(condition), operand(x), operand(y))


def matmul(x1: ndarray, x2: ndarray, /, *, out: ndarray | None = None) -> ndarray:
    return compute(np.matmul, contents(x1), contents(x2), out=out)


def may_share_memory(a: ndarray, b: ndarray) -> bool:
    return np.may_share_memory(require_array(a)._layout, require_array(b)._layout)


def take_along_axis(a: ndarray, indices: ndarray, axis: int | None) -> ndarray:
    values = contents(a)
    positions = wrap_around(contents(indices), np.size(values, axis))
    return compute(np.take_along_axis, values, positions, axis)


def sort(a: ndarray, axis: int | None = -1, kind: str | None = None) -> ndarray:
    return take_along_axis(a, argsort(a, axis, kind), axis)
