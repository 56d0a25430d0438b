"""The methods of NDArray that differ from the operator of the same name."""

from collections.abc import Callable
from typing import Any

from hybrid.ndarray.ndarray import NDArray
from hybrid.ndarray.storage import run_named
from hybrid.ops.methods import Methods
from hybrid.ops.registry import OPERATORS


def _or_view(name: str, operator: str, *parameters: str) -> Callable[..., Any]:
    copying = getattr(Methods, name)

    def method(self: NDArray, *args: Any, inplace: bool = False, **kwargs: Any) -> Any:
        if len(args) == len(parameters) + 1:
            *args, inplace = args  # type: ignore[assignment]
        if not inplace:
            return copying(self, *args, **kwargs)
        _, attributes = OPERATORS[operator].bind((self, *args), kwargs)
        return self._view(run_named(operator, self._read(), **attributes))

    method.__doc__ = f"{copying.__doc__} With `inplace`, it is a view."
    return method


def broadcast_like(self: NDArray, other: NDArray, *args: Any, **kwargs: Any) -> Any:
    """The array, stretched to the shape of `other`."""
    return self._call("broadcast_like", self, other, *args, **kwargs)


def slice_assign(self: NDArray, rhs: NDArray, begin: Any, end: Any, step: Any = ()) -> Any:
    """Write `rhs` into a slice, and return the array."""
    return self._call("_slice_assign", self, rhs, begin, end, step, out=self)


def slice_assign_scalar(self: NDArray, value: float, begin: Any, end: Any, step: Any = ()) -> Any:
    """Set a slice to a number, and return the array."""
    return self._call("_slice_assign_scalar", self, value, begin, end, step, out=self)


def attach() -> None:
    """Call this after the operators have given their methods."""
    methods = {
        "expand_dims": _or_view("expand_dims", "expand_dims", "axis"),
        "flatten": _or_view("flatten", "Flatten"),
        "squeeze": _or_view("squeeze", "squeeze", "axis"),
        "broadcast_like": broadcast_like,
        "slice_assign": slice_assign,
        "slice_assign_scalar": slice_assign_scalar,
    }
    for name, method in methods.items():
        setattr(NDArray, name, method)
