"""Random arrays from the usual distributions.

Each gives three operators: `_random_x` has numbers as parameters, `_random_x_like` takes its shape
and type from an array, and `_sample_x` draws for each element of arrays of parameters.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybrid.core import primitives as p
from hybrid.core import random
from hybrid.core.context import Context, current_context
from hybrid.core.dtypes import FLOAT32, FLOAT64, DType, math_dtype
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import check_float, check_same_shape, refusal
from hybrid.ops.creation import new_shape, placement
from hybrid.ops.methods import Methods
from hybrid.ops.registry import Call, frontend, operator


@dataclass(frozen=True)
class _Draws:
    """Standard draws for one array. Parameters are numbers, or values that broadcast to it."""

    shape: Shape
    dtype: DType
    ctx: Context

    def uniform(self) -> Value:
        return random.uniform(self.shape, self.dtype, self.ctx)

    def normal(self) -> Value:
        return random.normal(self.shape, self.dtype, self.ctx)

    def spread(self, parameter: Value | float) -> Value:
        if isinstance(parameter, Value):
            return p.broadcast(p.cast(parameter, FLOAT64), self.shape)
        return p.full(self.shape, parameter, FLOAT64, self.ctx)

    def gamma(self, alpha: Value | float, scale: Value | float) -> Value:
        return random.gamma(self.spread(alpha)) * self.spread(scale)


def _uniform(draws: _Draws, low: Any, high: Any) -> Value:
    """Draws spread evenly over [low, high)."""
    scaled: Value = draws.uniform() * (high - low) + low
    return scaled


def _normal(draws: _Draws, mean: Value | float, deviation: Value | float) -> Value:
    """Normal draws with this mean and standard deviation."""
    return draws.normal() * deviation + mean


def _exponential(draws: _Draws, lam: Value | float) -> Value:
    """Exponential draws with rate `lam`."""
    return -p.log1p(-draws.uniform()) / lam


def _gamma(draws: _Draws, alpha: Value | float, beta: Value | float) -> Value:
    """Gamma draws with shape `alpha` and scale `beta`."""
    return draws.gamma(alpha, beta)


def _poisson(draws: _Draws, lam: Value | float) -> Value:
    """Poisson draws with mean `lam`."""
    return random.poisson(draws.spread(lam))


def _negative_binomial(draws: _Draws, k: Value | float, chance: Value | float) -> Value:
    """Counts of failures before the `k`th success, which has chance `p`."""
    return random.poisson(draws.gamma(k, 1 / draws.spread(chance) - 1))


def _generalized_negative_binomial(draws: _Draws, mu: Value | float, alpha: Value | float) -> Value:
    """Negative binomial draws with mean `mu` and variance mu + alpha * mu²."""
    mu, alpha = draws.spread(mu), draws.spread(alpha)
    return random.poisson(p.where(p.equal(alpha, 0), mu, draws.gamma(1 / alpha, alpha * mu)))


_RANGES: dict[str, Callable[[float], bool]] = {
    "a number": lambda x: True,
    "at least 0": lambda x: x >= 0,
    "positive": lambda x: x > 0,
    "above 0 and at most 1": lambda x: 0 < x <= 1,
}


@dataclass(frozen=True)
class _Parameter:
    name: str
    default: float
    must_be: str = "a number"
    as_array: str = ""  # Its name in `_sample_x`, where that differs.


def _declare(function: Any, source: Any, *parameters: tuple[Any, ...]) -> Any:
    """Give `function` these (name, annotation, default) parameters, for the registry to read."""
    kind, absent = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    function.__signature__ = inspect.Signature(
        [
            inspect.Parameter(name, kind, annotation=annotation, default=(*default, absent)[0])
            for name, annotation, *default in parameters
        ]
    )
    function.__doc__ = source.__doc__
    return function


def _float_type(dtype: DType | None) -> DType:
    dtype = FLOAT32 if dtype is None else dtype
    check_float(dtype)
    return dtype


def _register_operators(name: str, draw: Callable[..., Value], *parameters: _Parameter) -> None:
    def from_numbers(
        shape: Shape | None = None,
        ctx: Context | None = None,
        dtype: DType | None = None,
        **given: float,
    ) -> Value:
        dtype = _float_type(dtype)
        numbers = [given.get(parameter.name, parameter.default) for parameter in parameters]
        for parameter, number in zip(parameters, numbers, strict=True):
            if not _RANGES[parameter.must_be](number):
                raise OperandError(f"{parameter.name} must be {parameter.must_be}, got {number}")
        draws = _Draws(new_shape(shape or ()), dtype, ctx or current_context())
        return p.cast(draw(draws, *numbers), dtype)

    def like(data: Value, **given: float) -> Value:
        return from_numbers(data.shape, data.ctx, data.dtype, **given)

    def from_arrays(
        *arrays: Value, shape: Shape | None = None, dtype: DType | None = None
    ) -> Value:
        dtype = _float_type(dtype)
        check_same_shape(*arrays)
        each, outer = new_shape(shape) if shape else (), arrays[0].shape
        fixed = (p.cast(p.stop_gradient(x), math_dtype(dtype)) for x in arrays)
        columns = [p.reshape(x, outer + (1,) * len(each)) for x in fixed]
        return p.cast(draw(_Draws(outer + each, dtype, arrays[0].ctx), *columns), dtype)

    numbers = [(parameter.name, float, parameter.default) for parameter in parameters]
    arrays = [(parameter.as_array or parameter.name, Value) for parameter in parameters]
    shape, ctx = ("shape", tuple[int, ...] | None, None), ("ctx", Context | None, None)
    dtype = ("dtype", DType | None, None)
    operator(f"_random_{name}")(_declare(from_numbers, draw, *numbers, shape, ctx, dtype))
    operator(f"_random_{name}_like")(_declare(like, draw, ("data", Value), *numbers))
    operator(f"_sample_{name}", f"sample_{name}")(
        _declare(from_arrays, draw, *arrays, shape, dtype)
    )


def _named(function: str, names: Sequence[str], args: Sequence[Any], kwargs: Any) -> dict[str, Any]:
    if len(args) > len(names):
        raise refusal(function, f"takes at most {len(names)} arguments, got {len(args)}")
    return dict(**dict(zip(names, args, strict=False)), **kwargs)


def _draw(call: Call, name: str, parameters: dict[str, Any], options: dict[str, Any]) -> Any:
    """Call the operator that suits the parameters: all numbers, or all arrays."""
    shape, ctx, dtype, out = (options.pop(key, None) for key in ("shape", "ctx", "dtype", "out"))
    are_arrays = {isinstance(parameter, Methods) for parameter in parameters.values()}
    if are_arrays == {False}:
        return call(f"_random_{name}", **parameters, **placement(shape, ctx, dtype, out), **options)
    if are_arrays != {True}:
        raise refusal(
            f"random.{name}", f"{' and '.join(parameters)} must both be numbers or arrays"
        )
    if out is not None:
        options, dtype = options | {"out": out}, out.dtype if dtype is None else dtype
    return call(f"_sample_{name}", *parameters.values(), shape=shape, dtype=dtype, **options)


def _register_frontends(name: str, draw: Callable[..., Value], *parameters: _Parameter) -> None:
    def taking(*placing: str) -> Call:
        def function(call: Call, *args: Any, **kwargs: Any) -> Any:
            options = _named(name, [*(x.name for x in parameters), *placing], args, kwargs)
            return _draw(
                call, name, {x.name: options.pop(x.name, x.default) for x in parameters}, options
            )

        function.__doc__ = draw.__doc__
        return function

    def like(call: Call, *args: Any, **kwargs: Any) -> Any:
        return call(f"_random_{name}_like", *args, **kwargs)

    like.__doc__ = f"{draw.__doc__} They have the shape and type of `data`."
    frontend(f"random.{name}_like")(like)
    frontend(f"random.{name}")(taking("shape", "dtype", "ctx", "out"))
    older = [f"random_{name}", *([name] if name in ("uniform", "normal") else [])]
    frontend(*older)(taking("shape", "ctx", "dtype", "out"))


def _distribution(draw: Callable[..., Value], *parameters: _Parameter) -> None:
    _register_operators(draw.__name__.lstrip("_"), draw, *parameters)
    _register_frontends(draw.__name__.lstrip("_"), draw, *parameters)


_distribution(_uniform, _Parameter("low", 0), _Parameter("high", 1))
_distribution(
    _normal, _Parameter("loc", 0, as_array="mu"), _Parameter("scale", 1, "at least 0", "sigma")
)
_distribution(_exponential, _Parameter("lam", 1, "positive"))
_distribution(_gamma, _Parameter("alpha", 1, "positive"), _Parameter("beta", 1, "positive"))
_distribution(_poisson, _Parameter("lam", 1, "at least 0"))
_distribution(
    _negative_binomial,
    _Parameter("k", 1, "at least 0"),
    _Parameter("p", 1, "above 0 and at most 1"),
)
_distribution(
    _generalized_negative_binomial,
    _Parameter("mu", 1, "at least 0"),
    _Parameter("alpha", 1, "at least 0"),
)


@frontend("random.exponential")
def draw_exponential(call: Call, scale: Any = 1, *args: Any, **kwargs: Any) -> Any:
    """Exponential draws with mean `scale`. The other spellings take the rate instead."""
    if not isinstance(scale, Methods) and not scale > 0:
        raise refusal("random.exponential", f"scale must be positive, got {scale}")
    options = _named("exponential", ("shape", "dtype", "ctx", "out"), args, kwargs)
    return _draw(call, "exponential", {"lam": 1.0 / scale}, options)


@frontend("random.randn")
def draw_randn(call: Call, *shape: int, loc: Any = 0, scale: Any = 1, **options: Any) -> Any:
    """`normal`, with the sizes as separate arguments."""
    return _draw(call, "normal", {"loc": loc, "scale": scale}, {"shape": shape or None} | options)


@operator("_random_randint")
def randint(
    low: int,
    high: int,
    shape: tuple[int, ...] | None = None,
    ctx: Context | None = None,
    dtype: DType | None = None,
) -> Value:
    """Integers drawn evenly from [low, high)."""
    dtype = np.dtype("int32") if dtype is None else dtype
    if dtype.kind not in "iu":
        raise OperandError(f"dtype must be an integer type, got {dtype}")
    limits = np.iinfo(dtype)
    if not limits.min <= low < high <= limits.max + 1 or high - low >= 2**63:
        raise OperandError(
            f"[{low}, {high}) must be a range of {dtype}, not empty and shorter than 2**63"
        )
    draws = p.top_bits(random.bits(new_shape(shape or ()), ctx or current_context()), 63)
    return p.cast(p.mod(draws, high - low) + low, dtype)


@frontend("random.randint")
def draw_randint(
    call: Call,
    low: int,
    high: int,
    shape: Any = None,
    dtype: Any = None,
    ctx: Any = None,
    out: Any = None,
    **options: Any,
) -> Any:
    """Integers drawn evenly from [low, high)."""
    return call("_random_randint", low, high, **placement(shape, ctx, dtype, out), **options)


@frontend("random_randint")
def draw_randint_context_first(call: Call, *args: Any, **kwargs: Any) -> Any:
    """Integers drawn evenly from [low, high)."""
    names = ("low", "high", "shape", "ctx", "dtype", "out")
    return draw_randint(call, **_named("random_randint", names, args, kwargs))
