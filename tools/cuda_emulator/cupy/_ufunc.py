"""The elementwise function, and the formulas in which CuPy's differ from NumPy's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ._dtypes import HostArray
from ._indexing import wrap_around
from ._ndarray import contents, ndarray, operand, require_array, upload

_ATOMIC_TYPES = ("int32", "float16", "float32", "float64", "uint32", "uint64")


class ufunc:
    """Takes its types and broadcasting from a NumPy ufunc, and its values too unless told."""

    def __init__(self, model: np.ufunc, formula: Callable[..., Any] | None = None) -> None:
        self._model = model
        self._formula = formula
        self.__name__ = model.__name__
        self.nin = model.nin

    def __repr__(self) -> str:
        return f"<ufunc 'cupy_{self.__name__}'>"

    def __call__(
        self, *args: Any, out: Any = None, casting: Any = "same_kind", dtype: Any = None
    ) -> ndarray:
        if len(args) == self.nin + 1 and out is None:
            args, out = args[:-1], args[-1]
        if len(args) != self.nin:
            raise TypeError(f"{self.__name__} takes {self.nin} inputs, got {len(args)}")
        operands = [operand(arg) for arg in args]
        with np.errstate(all="ignore"):
            result = np.asarray(self._evaluate(operands, casting, dtype))
            if out is None:
                return upload(result)
            target = contents(out)
            # Unlike copyto, a ufunc does not drop leading axes of length 1.
            np.copyto(target, np.broadcast_to(result, target.shape), casting)
        return require_array(out)

    def at(self, a: ndarray, indices: ndarray, b: Any) -> None:
        """Only addition, along the first axis. CuPy does it with atomics, which few types have."""
        target = contents(a)
        if self._model is not np.add:
            raise NotImplementedError(f"`cupy_{self.__name__}.at` is not supported yet")
        if target.dtype.name not in _ATOMIC_TYPES:
            raise TypeError(f"cupy.add.at only supports {', '.join(_ATOMIC_TYPES)} as data type")
        np.add.at(target, wrap_around(contents(indices), len(target)), operand(b))

    def _evaluate(self, operands: list[Any], casting: Any, dtype: Any) -> Any:
        if self._formula is None:
            return self._model(*operands, casting=casting, dtype=dtype)
        # With no elements to compute, the model only resolves the type. Scalars stay weak.
        probes = [np.empty(0, x.dtype) if isinstance(x, np.ndarray) else x for x in operands]
        element = self._model(*probes, casting=casting, dtype=dtype).dtype
        return self._formula(*(np.asarray(x, element) for x in operands))


def floored_quotient(x: HostArray, y: HostArray) -> Any:
    """Floors the rounded quotient, so 1.0 // 0.1 is 10. NumPy floors the exact one, and gets 9."""
    if x.dtype.kind != "f":
        return x // y
    return np.floor(_widened(x) / _widened(y)).astype(x.dtype)


def floored_remainder(x: HostArray, y: HostArray) -> Any:
    """Not exact as NumPy's is, and NaN for an infinite divisor."""
    if x.dtype.kind != "f":
        return x % y
    dividend, divisor = _widened(x), _widened(y)
    # The product is fused into the subtraction on a GPU, so it is not rounded to float32.
    product = np.floor(dividend / divisor).astype(np.float64) * divisor
    return (dividend - product).astype(x.dtype)


def truncated_remainder(x: HostArray, y: HostArray) -> Any:
    """Integers go through float64, which rounds those past 2^53."""
    if x.dtype.kind not in "iu":
        return np.fmod(x, y)
    return np.where(y == 0, 0, np.fmod(x, y, dtype=np.float64)).astype(x.dtype)


def total_power(base: HostArray, exponent: HostArray) -> Any:
    """A kernel cannot raise, so a negative power of an integer is truncated towards zero."""
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    negative = exponent < 0
    power = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (np.abs(base) != 1), 0, power)


def _widened(x: HostArray) -> HostArray:
    return x.astype(np.promote_types(x.dtype, np.float32), copy=False)
