"""NumPy's discrete Fourier transforms."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from hybrid.core import primitives as p
from hybrid.core.dtypes import complex_dtype, is_complex
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.checks import axes_of, axis_of, check_numeric
from hybrid.ops.complex_numbers import complex_result, float_result
from hybrid.ops.registry import operator

Norm: TypeAlias = Literal["backward", "ortho", "forward"]
Numbers: TypeAlias = tuple[int, ...]


def _resized(x: Value, axis: int, size: int) -> Value:
    """`x` cut short, or padded with zeros."""
    if size < 1:
        raise OperandError(
            f"a transform needs at least one point, but axis {axis} would have {size}"
        )
    if size <= x.shape[axis]:
        return p.slice_along(x, axis, range(size))
    padding = (*x.shape[:axis], size - x.shape[axis], *x.shape[axis + 1 :])
    return p.concat([x, p.full(padding, 0, x.dtype, x.ctx)], axis)


def _as_complex(x: Value) -> Value:
    check_numeric(x.dtype)
    return p.cast(x, complex_dtype(x.dtype))


def _transform(
    x: Value, sizes: Numbers | None, axes: Sequence[int] | None, norm: Norm | None, inverse: bool
) -> Value:
    if axes is None:
        axes = range(-(x.ndim if sizes is None else len(sizes)), 0)
    axes = axes_of(axes, x.ndim)
    if sizes is not None and len(sizes) != len(axes):
        raise OperandError(f"s {sizes} must have one size for each of the axes {axes}")
    for axis, size in zip(axes, sizes or [x.shape[axis] for axis in axes], strict=True):
        x = _resized(x, axis, size)
    return p.fourier(_as_complex(x), axes, inverse, norm or "backward")


def _register(prefix: str, described: str) -> None:
    inverse = bool(prefix)

    def over_one(
        data: Value, n: int | None = None, axis: int = -1, norm: Norm | None = None
    ) -> Value:
        return _transform(data, None if n is None else (n,), (axis,), norm, inverse)

    def over_two(
        data: Value, s: Numbers | None = None, axes: Numbers = (-2, -1), norm: Norm | None = None
    ) -> Value:
        return _transform(data, s, axes, norm, inverse)

    def over_all(
        data: Value, s: Numbers | None = None, axes: Numbers | None = None, norm: Norm | None = None
    ) -> Value:
        return _transform(data, s, axes, norm, inverse)

    def shift(data: Value, axes: Numbers | None = None) -> Value:
        for axis in range(data.ndim) if axes is None else axes_of(axes, data.ndim):
            size = data.shape[axis]
            cut = (size + (not inverse)) // 2
            halves = [p.slice_along(data, axis, r) for r in (range(cut, size), range(cut))]
            data = p.concat(halves, axis)
        return data

    forms: dict[str, tuple[Any, str]] = {
        "": (over_one, "one axis, cut or padded to `n` points"),
        "2": (over_two, "two axes, cut or padded to the sizes `s`"),
        "n": (over_all, "`axes` or all axes, cut or padded to the sizes `s`"),
    }
    for suffix, (function, over) in forms.items():
        function.__doc__ = f"The {described} over {over}."
        operator(f"{prefix}fft{suffix}", types=complex_result)(function)
    shift.__doc__ = f"Moves frequency zero {'from' if inverse else 'to'} the middle of `axes`."
    operator(f"{prefix}fftshift")(shift)


_register("", "Fourier transform")
_register("i", "inverse Fourier transform")


@operator("rfft", types=complex_result)
def rfft(data: Value, n: int | None = None, axis: int = -1, norm: Norm | None = None) -> Value:
    """The Fourier transform of real data, without the negative frequencies."""
    if is_complex(data.dtype):
        raise OperandError(f"expected real data, got {data.dtype}; use fft")
    spectrum = _transform(data, None if n is None else (n,), (axis,), norm, inverse=False)
    return p.slice_along(spectrum, axis_of(axis, data.ndim), range(spectrum.shape[axis] // 2 + 1))


@operator("irfft", types=float_result)
def irfft(data: Value, n: int | None = None, axis: int = -1, norm: Norm | None = None) -> Value:
    """The real signal of `n` points whose `rfft` is `data`. Unless given, `n` is even."""
    axis = axis_of(axis, data.ndim)
    size = 2 * (data.shape[axis] - 1) if n is None else n
    half = _resized(_as_complex(data), axis, min(size // 2 + 1, size))
    mirrored = p.conj(p.slice_along(half, axis, range((size - 1) // 2, 0, -1)))
    return p.real(_transform(p.concat([half, mirrored], axis), None, (axis,), norm, inverse=True))
