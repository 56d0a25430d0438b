"""Initializers: the rules that give parameters their first values."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from hybrid import ndarray as nd
from hybrid.ndarray import NDArray
from hybrid.nn.choices import one_of

__all__ = [
    "Bilinear",
    "Constant",
    "InitDesc",
    "Initializer",
    "MSRAPrelu",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "Xavier",
    "Zero",
    "alias",
    "create",
    "register",
]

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
        arr[:] = 0

    def _init_one(self, name: str, arr: NDArray) -> None:
        arr[:] = 1

    _init_bias = _init_beta = _init_zero
    _init_gamma = _init_one

    def _init_default(self, name: str, arr: NDArray) -> None:
        raise ValueError(
            f"cannot tell how to initialize {name!r}: give it an initializer of its own, or a "
            f"name that ends in one of {', '.join(_METHOD_BY_SUFFIX)}"
        )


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


def _require_matrix(initializer: Initializer, name: str, arr: NDArray) -> None:
    if arr.ndim < 2:
        raise ValueError(
            f"{type(initializer).__name__} needs at least two axes, but {name!r} has shape "
            f"{arr.shape}. Give that parameter an initializer of its own"
        )


def _fill(arr: NDArray, distribution: Callable[..., NDArray], *parameters: float) -> None:
    dtype = "float64" if arr.dtype == np.float64 else "float32"
    drawn = distribution(*parameters, shape=arr.shape, dtype=dtype, ctx=arr.context)
    arr[:] = drawn.astype(arr.dtype, copy=False)


@register
@alias("zeros")
class Zero(Initializer):
    """Zeros."""

    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_zero


@register
@alias("ones")
class One(Initializer):
    """Ones."""

    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_one


@register
class Constant(Initializer):
    """A number, or an array that broadcasts to the parameter's shape."""

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = self.value


@register
class Uniform(Initializer):
    """Uniform draws between `-scale` and `scale`."""

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _fill(arr, nd.random.uniform, -self.scale, self.scale)


@register
class Normal(Initializer):
    """Normal draws with mean 0 and standard deviation `sigma`."""

    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = sigma

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _fill(arr, nd.random.normal, 0, self.sigma)


@register
class Xavier(Initializer):
    """Draws with the bound, or the standard deviation, `sqrt(magnitude / fan)`.

    `factor_type` says whether `fan` counts a unit's inputs, its outputs or the mean of both.
    """

    def __init__(
        self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3
    ) -> None:
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type = one_of("rnd_type", rnd_type, "uniform", "gaussian")
        self.factor_type = one_of("factor_type", factor_type, "avg", "in", "out")
        self.magnitude = float(magnitude)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _require_matrix(self, name, arr)
        outputs, inputs, *window = arr.shape
        channels = {"avg": (inputs + outputs) / 2, "in": inputs, "out": outputs}[self.factor_type]
        scale = math.sqrt(self.magnitude / (channels * math.prod(window)))
        if self.rnd_type == "uniform":
            _fill(arr, nd.random.uniform, -scale, scale)
        else:
            _fill(arr, nd.random.normal, 0, scale)


@register
class MSRAPrelu(Xavier):
    """He's normal initialization, for layers before a leaky ReLU with this `slope`."""

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Orthogonal(Initializer):
    """A random orthogonal matrix times `scale`. All axes but the first count as its columns."""

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        super().__init__(scale=scale, rand_type=rand_type)
        self.scale = scale
        self.rand_type = one_of("rand_type", rand_type, "uniform", "normal")

    def _init_weight(self, name: str, arr: NDArray) -> None:
        shape = (arr.shape[0], math.prod(arr.shape[1:]))
        if self.rand_type == "uniform":
            drawn = nd.random.uniform(-1, 1, shape=shape, dtype="float64", ctx=arr.context)
        else:
            drawn = nd.random.normal(0, 1, shape=shape, dtype="float64", ctx=arr.context)
        left, _, right = np.linalg.svd(drawn.asnumpy(), full_matrices=False)
        # The product, unlike either factor, does not depend on the signs that LAPACK picks.
        arr[:] = (self.scale * left @ right).reshape(arr.shape)


@register
class Bilinear(Initializer):
    """The kernel with which a 2-D transposed convolution interpolates linearly."""

    def __init__(self) -> None:
        super().__init__()

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if arr.ndim != 4:
            raise ValueError(f"Bilinear needs four axes, but {name!r} has shape {arr.shape}")
        factor = math.ceil(arr.shape[3] / 2)
        centre = factor - (1 + factor % 2) / 2
        rows, columns = (1 - abs(np.arange(size) - centre) / factor for size in arr.shape[2:])
        arr[:] = np.broadcast_to(np.outer(rows, columns), arr.shape)
