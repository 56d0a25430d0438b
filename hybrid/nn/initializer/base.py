"""The base class of initializers, and finding one by its name."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from hybrid.core import random
from hybrid.core.value import from_numpy
from hybrid.ndarray import NDArray

# The method that fills an array with no initializer of its own, by the end of its name.
_METHOD_BY_SUFFIX = {
    "weight": "_init_weight",
    "bias": "_init_bias",
    "gamma": "_init_gamma",
    "beta": "_init_beta",
    "moving_mean": "_init_zero",
    "moving_var": "_init_one",
    "running_mean": "_init_zero",
    "running_var": "_init_one",
}


class InitDesc(str):
    """The name of an array to fill. `attrs["__init__"]` is its own initializer, if it has one."""

    attrs: dict[str, Any]
    global_init: Initializer | None

    def __new__(
        cls, name: str, attrs: dict[str, Any] | None = None, global_init: Initializer | None = None
    ) -> InitDesc:
        desc = super().__new__(cls, name)
        desc.attrs, desc.global_init = attrs or {}, global_init
        return desc


class Initializer:
    """A subclass defines `_init_weight(name, arr)`, which writes into `arr`.

    The keyword arguments given to this constructor are those that `dumps` records.
    """

    # Class-level, because subclasses in the wild skip `super().__init__()`.
    _kwargs: dict[str, Any] = {}  # noqa: RUF012
    _summarize: Callable[[NDArray], str] | None = None

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def set_verbosity(
        self, verbose: bool = False, print_func: Callable[[NDArray], str] | None = None
    ) -> Initializer:
        """Log each array that is filled, as `print_func` describes it."""
        self._summarize = (print_func or _root_mean_square) if verbose else None
        return self

    def dumps(self) -> str:
        """The JSON text from which `create` makes an equal initializer."""
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=_as_lists)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return self._kwargs.keys() == other._kwargs.keys() and all(
            np.array_equal(_on_host(value), _on_host(other._kwargs[key]))
            for key, value in self._kwargs.items()
        )

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in self._kwargs.items())
        return f"{type(self).__name__}({arguments})"

    @random.initializing()
    def __call__(self, desc: str, arr: NDArray) -> None:
        """Fill `arr` with its own initializer if `desc` gives one, or as its name suggests."""
        if not isinstance(desc, str):
            raise TypeError(f"expected a name or an InitDesc, got {type(desc).__name__}")
        if not isinstance(desc, InitDesc):
            desc = InitDesc(desc)
        desc.global_init = desc.global_init or self
        if own := desc.attrs.get("__init__"):
            create(own)._init_weight(desc, arr)
        else:
            methods = (name for end, name in _METHOD_BY_SUFFIX.items() if desc.endswith(end))
            getattr(self, next(methods, "_init_default"))(desc, arr)
        if self._summarize is not None:
            logging.info("Initialized %s with %s: %s", desc, own or self, self._summarize(arr))

    def _init_weight(self, name: str, arr: NDArray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _init_weight(name, arr)")

    def _init_zero(self, name: str, arr: NDArray) -> None:
        _fill_with(arr, 0)

    def _init_one(self, name: str, arr: NDArray) -> None:
        _fill_with(arr, 1)

    _init_bias = _init_beta = _init_zero
    _init_gamma = _init_one

    def _init_default(self, name: str, arr: NDArray) -> None:
        raise ValueError(
            f"cannot tell how to initialize {name!r}: give it an initializer of its own, or a "
            f"name that ends in one of {', '.join(_METHOD_BY_SUFFIX)}"
        )


def _fill_with(arr: NDArray, number: int) -> None:
    """`arr[:] = number` with no operator, whose overhead would dwarf the work on a small bias."""
    arr._write(from_numpy(np.full(arr.shape, number, arr.dtype), arr.context))


def _on_host(value: Any) -> Any:
    return value.asnumpy() if isinstance(value, NDArray) else value


def _as_lists(value: Any) -> Any:
    if not isinstance(value, NDArray | np.ndarray | np.generic):
        raise TypeError(f"an initializer's {type(value).__name__} cannot be written as JSON")
    return _on_host(value).tolist()


def _root_mean_square(arr: NDArray) -> str:
    return str(np.sqrt(np.mean(np.square(arr.asnumpy(), dtype=np.float64))))


_Class = TypeVar("_Class", bound=type[Initializer])
_REGISTERED: dict[str, type[Initializer]] = {}


def register(klass: _Class, name: str | None = None) -> _Class:
    """A class decorator that lets `create` find an initializer by its name, in any case."""
    if not issubclass(klass, Initializer):
        raise TypeError(f"only a subclass of Initializer can be registered, got {klass!r}")
    _REGISTERED[(name or klass.__name__).lower()] = klass
    return klass


def alias(*names: str) -> Callable[[_Class], _Class]:
    """A class decorator that registers an initializer under these names."""

    def register_all(klass: _Class) -> _Class:
        for name in names:
            register(klass, name)
        return klass

    return register_all


def create(initializer: Initializer | str, *args: Any, **kwargs: Any) -> Initializer:
    """An initializer, given as itself, as a registered name or as the text from `dumps`."""
    if not isinstance(initializer, Initializer | str):
        raise TypeError(f"expected an Initializer or the name of one, got {initializer!r}")
    if isinstance(initializer, str) and not initializer.startswith("["):
        if initializer.lower() not in _REGISTERED:
            known = ", ".join(sorted(_REGISTERED))
            raise ValueError(f"there is no initializer {initializer!r}; there are {known}")
        return _REGISTERED[initializer.lower()](*args, **kwargs)
    if args or kwargs:
        raise TypeError("create takes further arguments only with an initializer's name")
    if isinstance(initializer, Initializer):
        return initializer
    match json.loads(initializer):
        case [str(name), dict(arguments)]:
            return create(name, **arguments)
    raise ValueError(f'expected a text such as ["xavier", {{}}], got {initializer!r:.200}')
