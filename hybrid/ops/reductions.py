"""Sums, extremes and other reductions over axes."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from hybrid.core import primitives as p
from hybrid.core.dtypes import BOOL, INT64, DType, is_complex, is_inexact
from hybrid.core.value import Value
from hybrid.ops.checks import axes_of, axis_of, check_float, check_rank
from hybrid.ops.complex_numbers import real_result
from hybrid.ops.creation import positions
from hybrid.ops.precision import widen
from hybrid.ops.registry import operator
from hybrid.ops.reshaping import drop_axes

Axes: TypeAlias = tuple[int, ...]
Reducer: TypeAlias = Callable[[Value, Axes], Value]  # Keeps the reduced axes, at size 1.


def _chosen_axes(ndim: int, axis: Axes | None, exclude: bool = False) -> Axes:
    if not axis:
        return tuple(range(ndim))
    named = axes_of(axis, ndim)
    return tuple(i for i in range(ndim) if (i in named) != exclude)


def _finish(reduced: Value, axes: Axes, keepdims: bool, dtype: DType) -> Value:
    return p.cast(reduced if keepdims else drop_axes(reduced, axes), dtype)


def _summable(x: Value) -> Value:
    return widen(x) if is_inexact(x.dtype) else p.cast(x, INT64)


def _accumulating(how: p.Reduction, instead_of_nan: float | None = None) -> Reducer:
    def reducer(x: Value, axes: Axes) -> Value:
        if instead_of_nan is not None:
            x = p.where(p.equal(x, x), x, instead_of_nan)
        return p.reduce(how, _summable(x), axes)

    return reducer


def _extreme(how: p.Reduction) -> Reducer:
    return lambda x, axes: p.reduce(how, p.cast(x, INT64) if x.dtype == BOOL else x, axes)


def _register(described: str, reducer: Reducer, name: str, *aliases: str) -> None:
    def function(
        data: Value, axis: Axes | None = None, keepdims: bool = False, exclude: bool = False
    ) -> Value:
        axes = _chosen_axes(data.ndim, axis, exclude)
        return _finish(reducer(data, axes), axes, keepdims, data.dtype)

    function.__doc__ = (
        f"The {described} over `axis`, over the other axes if `exclude`, or over all."
    )
    operator(name, *aliases, methods=[name])(function)


_register("sum", _accumulating("sum"), "sum", "sum_axis")
_register("product", _accumulating("prod"), "prod")
_register("sum of all but NaN", _accumulating("sum", instead_of_nan=0), "nansum")
_register("product of all but NaN", _accumulating("prod", instead_of_nan=1), "nanprod")
_register("mean", lambda x, axes: p.mean(_summable(x), axes), "mean")
_register("maximum", _extreme("max"), "max", "max_axis")
_register("minimum", _extreme("min"), "min", "min_axis")


@operator("norm", methods=["norm"], types=real_result)
def norm(
    data: Value,
    ord: Literal[1, 2] = 2,
    axis: Axes | None = None,
    out_dtype: DType | None = None,
    keepdims: bool = False,
) -> Value:
    """The L1 or L2 norm of the elements over `axis`, or over all axes."""
    axes = _chosen_axes(data.ndim, axis)
    data = p.magnitude(data) if is_complex(data.dtype) else data
    x = widen(data if out_dtype is None or out_dtype.itemsize < 8 else p.cast(data, out_dtype))
    total = p.reduce("sum", p.absolute(x) if ord == 1 else x * x, axes)
    dtype = data.dtype if out_dtype is None else out_dtype
    return _finish(total if ord == 1 else p.sqrt(total), axes, keepdims, dtype)


def mean_and_variance(x: Value, axes: Axes) -> tuple[Value, Value]:
    """Two passes, because the mean of squares less the squared mean cancels badly."""
    check_float(x.dtype)
    mean = p.mean(x, axes)
    centred = x - mean
    return mean, p.mean(centred * centred, axes)


@operator("moments", outputs=lambda **_: 2)
def moments(data: Value, axes: Axes | None = None, keepdims: bool = False) -> list[Value]:
    """The mean and the variance over `axes`, or over all axes."""
    axes = _chosen_axes(data.ndim, axes)
    return [_finish(x, axes, keepdims, data.dtype) for x in mean_and_variance(widen(data), axes)]


def first_position(x: Value, extreme: Value, axis: int) -> Value:
    """Where along `axis` the `extreme` of `x` first occurs. A NaN is the extreme."""
    found = p.equal(x, extreme) | p.not_equal(x, x)
    index = p.where(found, positions(x.shape, axis, x.ctx), x.shape[axis])
    return p.reduce("min", index, (axis,))


def _locate(how: p.Reduction, data: Value, axis: int | None, keepdims: bool) -> Value:
    x = p.cast(data, INT64) if data.dtype == BOOL else data
    axes: Sequence[int] = range(x.ndim) if axis is None else [axis_of(axis, x.ndim)]
    if axis is None:
        x = p.reshape(x, (1,) * (x.ndim - 1) + (x.size,))
    index = first_position(x, p.reduce(how, x, axes[-1:]), axes[-1])
    return _finish(index, tuple(axes), keepdims, data.dtype)


@operator("argmax", methods=["argmax"])
def argmax(data: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """The index of the first maximum along `axis`, or in the flat array, in `data`'s type."""
    return _locate("max", data, axis, keepdims)


@operator("argmin", methods=["argmin"])
def argmin(data: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """The index of the first minimum along `axis`, or in the flat array, in `data`'s type."""
    return _locate("min", data, axis, keepdims)


@operator("argmax_channel", methods=["argmax_channel"])
def argmax_channel(data: Value) -> Value:
    """The index of the first maximum along axis 1."""
    check_rank(data.shape, 2)
    return argmax(data, axis=1)
