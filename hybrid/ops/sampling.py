"""Random arrays."""

from typing import Any

import numpy as np

from hybrid.core import primitives as p
from hybrid.core import random
from hybrid.core.context import Context, current_context
from hybrid.core.dtypes import FLOAT32, DType
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.checks import check_float, refusal
from hybrid.ops.creation import new_shape, placement
from hybrid.ops.registry import Call, frontend, operator


@operator("_random_uniform")
def uniform(
    low: float = 0,
    high: float = 1,
    shape: tuple[int, ...] | None = None,
    ctx: Context | None = None,
    dtype: DType | None = None,
) -> Value:
    """Draws spread evenly over [low, high)."""
    dtype = FLOAT32 if dtype is None else dtype
    check_float(dtype)
    draws = random.uniform(new_shape(shape or ()), dtype, ctx or current_context())
    return p.cast(draws * (high - low) + low, dtype)


@operator("_random_normal")
def normal(
    loc: float = 0,
    scale: float = 1,
    shape: tuple[int, ...] | None = None,
    ctx: Context | None = None,
    dtype: DType | None = None,
) -> Value:
    """Normal draws with mean `loc` and standard deviation `scale`."""
    dtype = FLOAT32 if dtype is None else dtype
    check_float(dtype)
    if not scale >= 0:
        raise OperandError(f"scale must not be negative, got {scale}")
    draws = random.normal(new_shape(shape or ()), dtype, ctx or current_context())
    return p.cast(draws * scale + loc, dtype)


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


@operator("_random_uniform_like")
def uniform_like(data: Value, low: float = 0, high: float = 1) -> Value:
    """Draws spread evenly over [low, high), in the shape and type of `data`."""
    return uniform(low, high, data.shape, data.ctx, data.dtype)


@operator("_random_normal_like")
def normal_like(data: Value, loc: float = 0, scale: float = 1) -> Value:
    """Normal draws in the shape and type of `data`."""
    return normal(loc, scale, data.shape, data.ctx, data.dtype)


def _plain_numbers(name: str, **parameters: Any) -> dict[str, Any]:
    for key, value in parameters.items():
        if not isinstance(value, int | float | np.generic):
            raise refusal(
                name,
                f"{key} must be a number, got {type(value).__name__}. "
                "Array-valued parameters are not supported: scale and shift standard draws",
            )
    return parameters


@frontend("random.uniform")
def draw_uniform(
    call: Call,
    low: float = 0,
    high: float = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Any = None,
    out: Any = None,
    **options: Any,
) -> Any:
    """Draws spread evenly over [low, high)."""
    bounds = _plain_numbers("random.uniform", low=low, high=high)
    return call("_random_uniform", **bounds, **placement(shape, ctx, dtype, out), **options)


@frontend("random.normal")
def draw_normal(
    call: Call,
    loc: float = 0,
    scale: float = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Any = None,
    out: Any = None,
    **options: Any,
) -> Any:
    """Normal draws with mean `loc` and standard deviation `scale`."""
    moments = _plain_numbers("random.normal", loc=loc, scale=scale)
    return call("_random_normal", **moments, **placement(shape, ctx, dtype, out), **options)


@frontend("random.randn")
def draw_randn(call: Call, *shape: int, **options: Any) -> Any:
    """`normal`, with the sizes as separate arguments."""
    return draw_normal(call, shape=shape or None, **options)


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
    bounds = _plain_numbers("random.randint", low=low, high=high)
    return call("_random_randint", **bounds, **placement(shape, ctx, dtype, out), **options)


@frontend("random.uniform_like")
def draw_uniform_like(
    call: Call, data: Any, low: float = 0, high: float = 1, **options: Any
) -> Any:
    """Draws spread evenly over [low, high), in the shape and type of `data`."""
    bounds = _plain_numbers("random.uniform_like", low=low, high=high)
    return call("_random_uniform_like", data, **bounds, **options)


@frontend("random.normal_like")
def draw_normal_like(
    call: Call, data: Any, loc: float = 0, scale: float = 1, **options: Any
) -> Any:
    """Normal draws in the shape and type of `data`."""
    moments = _plain_numbers("random.normal_like", loc=loc, scale=scale)
    return call("_random_normal_like", data, **moments, **options)


def _context_first(draw: Call, *parameters: str) -> Call:
    """The older spelling of a draw, which takes `ctx` before `dtype`."""
    names = (*parameters, "shape", "ctx", "dtype", "out")

    def reordered(call: Call, *args: Any, **kwargs: Any) -> Any:
        return draw(call, **dict(zip(names[: len(args)], args, strict=True)), **kwargs)

    reordered.__doc__ = draw.__doc__
    return reordered


frontend("uniform", "random_uniform")(_context_first(draw_uniform, "low", "high"))
frontend("normal", "random_normal")(_context_first(draw_normal, "loc", "scale"))
frontend("random_randint")(_context_first(draw_randint, "low", "high"))
