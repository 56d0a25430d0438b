"""The arithmetic and the methods that NDArray and Symbol share."""

import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hybrid.core.errors import user_line


def is_number(given: object) -> bool:
    return isinstance(given, numbers.Complex | np.bool_)


def _binary(with_array: str | None, with_number: str) -> Callable[[Any, Any], Any]:
    def method(self: "Methods", other: Any) -> Any:
        if with_array is not None and isinstance(other, Methods):
            return self._combine(with_array, other)
        if is_number(other):
            return self._call(with_number, self, scalar=other)
        if isinstance(other, np.ndarray):
            raise TypeError(
                f"cannot combine a NumPy array with a {type(self).__name__}; convert it with "
                f"nd.array() (at {user_line()})"
            )
        return NotImplemented

    return method


class Methods:
    """Subclasses say how an operator is called. The operator table adds most methods."""

    __array_priority__ = 1000.0  # Makes `np.float32(2) * array` call `__rmul__`.

    def _call(self, operator: str, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def _combine(self, operator: str, other: "Methods") -> Any:
        return self._call(operator, self, other)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    __add__ = _binary("broadcast_add", "_plus_scalar")
    __sub__ = _binary("broadcast_sub", "_minus_scalar")
    __mul__ = _binary("broadcast_mul", "_mul_scalar")
    __truediv__ = _binary("broadcast_div", "_div_scalar")
    __mod__ = _binary("broadcast_mod", "_mod_scalar")
    __pow__ = _binary("broadcast_power", "_power_scalar")
    __radd__ = _binary(None, "_plus_scalar")
    __rsub__ = _binary(None, "_rminus_scalar")
    __rmul__ = _binary(None, "_mul_scalar")
    __rtruediv__ = _binary(None, "_rdiv_scalar")
    __rmod__ = _binary(None, "_rmod_scalar")
    __rpow__ = _binary(None, "_rpower_scalar")
    __eq__ = _binary("broadcast_equal", "_equal_scalar")
    __ne__ = _binary("broadcast_not_equal", "_not_equal_scalar")
    __gt__ = _binary("broadcast_greater", "_greater_scalar")
    __ge__ = _binary("broadcast_greater_equal", "_greater_equal_scalar")
    __lt__ = _binary("broadcast_lesser", "_lesser_scalar")
    __le__ = _binary("broadcast_lesser_equal", "_lesser_equal_scalar")
    __hash__ = object.__hash__

    def __matmul__(self, other: Any) -> Any:
        return self._call("matmul", self, other)

    @property
    def real(self) -> Any:
        return self._call("real", self)

    @property
    def imag(self) -> Any:
        return self._call("imag", self)

    def __neg__(self) -> Any:
        return self._call("negative", self)

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Any:
        return self._call("abs", self)
