"""Operators that make an array from numbers, or from another array's shape alone."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

from hybrid.core import primitives as p
from hybrid.core.context import Context, current_context
from hybrid.core.dtypes import FLOAT32, FLOAT64, INT64, DType, is_complex, is_inexact
from hybrid.core.errors import OperandError, user_line
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import axis_of, check_positive, refusal
from hybrid.ops.registry import Call, frontend, operator


def new_shape(shape: Shape) -> Shape:
    """The shape of a new array. With no axes it is (1,), MXNet's scalar."""
    if min(shape, default=0) < 0:
        raise OperandError(f"shape {shape} has a negative size")
    return shape or (1,)


def positions(shape: Shape, axis: int, ctx: Context) -> Value:
    """Each element's index along `axis`, in a shape that broadcasts to `shape`."""
    kept = [n if i == axis else 1 for i, n in enumerate(shape)]
    return p.reshape(p.iota(shape[axis], ctx), kept)


@operator("_full")
def full(
    shape: tuple[int, ...] = (),
    ctx: Context | None = None,
    dtype: DType = FLOAT32,
    *,
    value: complex,
) -> Value:
    """An array filled with `value`."""
    if isinstance(value, complex) and not is_complex(dtype):
        raise OperandError(f"{dtype} cannot hold {value}; give a complex dtype")
    return p.full(new_shape(shape), value, dtype, ctx or current_context())


@operator("_zeros")
def zeros(shape: tuple[int, ...] = (), ctx: Context | None = None, dtype: DType = FLOAT32) -> Value:
    """An array of zeros."""
    return full(shape, ctx, dtype, value=0)


@operator("_ones")
def ones(shape: tuple[int, ...] = (), ctx: Context | None = None, dtype: DType = FLOAT32) -> Value:
    """An array of ones."""
    return full(shape, ctx, dtype, value=1)


def _no_gradient(g: Value, model: Value) -> tuple[None]:
    return (None,)


def _filled_like(model: Value, number: float, ctx: Context | None, dtype: DType | None) -> Value:
    # Scripts pass these two because MXNet never looked at them.
    if ctx not in (None, model.ctx) or (dtype is not None and dtype != model.dtype):
        warnings.warn(
            f"ctx and dtype are ignored, as in MXNet: the result is {model.dtype} on {model.ctx} "
            f"like the input (at {user_line()})",
            stacklevel=1,
        )
    # It stays on the tape, so that a backward pass writes zero into the model's gradient.
    return p.custom_gradient(p.full_like(model, number), _no_gradient, model)


@operator("zeros_like", methods=["zeros_like"])
def zeros_like(data: Value, *, ctx: Context | None = None, dtype: DType | None = None) -> Value:
    """Zeros in the shape and type of `data`."""
    return _filled_like(data, 0, ctx, dtype)


@operator("ones_like", methods=["ones_like"])
def ones_like(data: Value, *, ctx: Context | None = None, dtype: DType | None = None) -> Value:
    """Ones in the shape and type of `data`."""
    return _filled_like(data, 1, ctx, dtype)


def _progression(
    size: int, start: float, step: float, repeat: int, dtype: DType, ctx: Context
) -> Value:
    check_positive(repeat=repeat)
    index = p.iota(size, ctx)
    # Most GPUs are slow at float64, and float32 is exact for the usual grids and indices.
    is_exact = start * 4 % 1 == step * 4 % 1 == 0 and abs(start) + abs(step) * size < 2**22
    wide = (FLOAT32 if is_exact else FLOAT64) if is_inexact(dtype) else INT64
    steps = p.cast(index / repeat if repeat > 1 else index, wide)
    return p.cast(steps * step + start, dtype)


@operator("_arange")
def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    repeat: int = 1,
    infer_range: bool = False,
    ctx: Context | None = None,
    dtype: DType = FLOAT32,
) -> Value:
    """Numbers from `start` up to but not including `stop`, each `repeat` times."""
    if infer_range:
        raise OperandError("infer_range is not supported; give stop, or use contrib.arange_like")
    if stop is None:
        start, stop = 0, start
    if step == 0 or not all(map(math.isfinite, (start, stop, step))):
        raise OperandError(f"cannot count from {start} to {stop} in steps of {step}")
    count = max(0, math.ceil((stop - start) / step))
    return _progression(count * repeat, start, step, repeat, dtype, ctx or current_context())


@operator("_contrib_arange_like")
def arange_like(
    data: Value,
    start: float = 0,
    step: float = 1,
    repeat: int = 1,
    ctx: Context | None = None,
    axis: int | None = None,
) -> Value:
    """Evenly spaced numbers in the shape of `data`, or as many as one of its axes is long."""
    if ctx not in (None, data.ctx):
        raise OperandError(f"the result is made where data is, on {data.ctx}, not on {ctx}")
    shape = data.shape if axis is None else (data.shape[axis_of(axis, data.ndim)],)
    numbers = _progression(math.prod(shape), start, step, repeat, data.dtype, data.ctx)
    return p.reshape(numbers, shape)


@operator("_linspace")
def linspace(
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    ctx: Context | None = None,
    dtype: DType = FLOAT32,
) -> Value:
    """`num` evenly spaced numbers from `start` to `stop`."""
    if num < 0:
        raise OperandError(f"num must not be negative, got {num}")
    index = p.cast(p.iota(num, ctx or current_context()), FLOAT64)
    # Dividing last keeps whole numbers whole, which matters to a cast that truncates.
    return p.cast(index * (stop - start) / max(num - endpoint, 1) + start, dtype)


@operator("_eye")
def eye(
    N: int, M: int = 0, k: int = 0, ctx: Context | None = None, dtype: DType = FLOAT32
) -> Value:
    """An N by M matrix with ones on diagonal `k`. It is square if M is 0."""
    shape = new_shape((N, M or N))
    row, column = (positions(shape, axis, ctx or current_context()) for axis in (0, 1))
    return p.cast(p.equal(row + k, column), dtype)


def _vector(numbers: Sequence[int], ctx: Context) -> Value:
    return p.concat([p.full((1,), number, INT64, ctx) for number in numbers], 0)


@operator("shape_array", methods=["shape_array"])
def shape_array(data: Value) -> Value:
    """The shape of `data`, as an int64 array."""
    return _vector(data.shape, data.ctx)


@operator("size_array", methods=["size_array"])
def size_array(data: Value) -> Value:
    """The number of elements of `data`, as an int64 array."""
    return _vector([data.size], data.ctx)


@frontend("zeros", "empty")
def make_zeros(
    call: Call, shape: Any, ctx: Any = None, dtype: Any = None, stype: Any = None, **options: Any
) -> Any:
    """An array of zeros."""
    if stype not in (None, "default"):
        raise refusal("zeros", f"sparse storage ({stype!r}) is not supported; use dense arrays")
    return call("_zeros", shape=shape, ctx=ctx, dtype=dtype, **options)


@frontend("ones")
def make_ones(call: Call, shape: Any, ctx: Any = None, dtype: Any = None, **options: Any) -> Any:
    """An array of ones."""
    return call("_ones", shape=shape, ctx=ctx, dtype=dtype, **options)


@frontend("full")
def make_full(
    call: Call,
    shape: Any,
    val: float,
    ctx: Any = None,
    dtype: Any = None,
    out: Any = None,
    **options: Any,
) -> Any:
    """An array filled with `val`."""
    return call("_full", value=val, **placement(shape, ctx, dtype, out), **options)


def placement(shape: Any, ctx: Any, dtype: Any, out: Any) -> dict[str, Any]:
    """The arguments that say what array to make. `out` supplies those that are left out."""
    given = {"shape": shape, "ctx": ctx, "dtype": dtype}
    if out is None:
        return given
    implied = {"shape": out.shape, "ctx": out.context, "dtype": out.dtype, "out": out}
    return implied | {name: value for name, value in given.items() if value is not None}


@frontend("arange")
def make_range(call: Call, *args: Any, **kwargs: Any) -> Any:
    """arange(start, stop=None, step=1, repeat=1, infer_range=False, ctx=None, dtype=float32)"""
    return call("_arange", *args, **kwargs)


@frontend("linspace")
def make_linspace(call: Call, *args: Any, **kwargs: Any) -> Any:
    """linspace(start, stop, num, endpoint=True, ctx=None, dtype=float32)"""
    return call("_linspace", *args, **kwargs)


@frontend("eye")
def make_eye(call: Call, *args: Any, **kwargs: Any) -> Any:
    """eye(N, M=0, k=0, ctx=None, dtype=float32)"""
    return call("_eye", *args, **kwargs)
