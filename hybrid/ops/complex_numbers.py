"""Making complex numbers, and taking them apart. A real array has an imaginary part of zero."""

from typing import Any

from hybrid.core import primitives as p
from hybrid.core.dtypes import DType, complex_dtype, is_complex, real_dtype
from hybrid.core.value import Value
from hybrid.ops.checks import check_numeric
from hybrid.ops.creation import zeros_like
from hybrid.ops.precision import widen, widen_floats
from hybrid.ops.registry import operator


def real_result(dtype: DType, **_: Any) -> list[DType]:
    return [real_dtype(dtype)]


def complex_result(dtype: DType, **_: Any) -> list[DType]:
    return [complex_dtype(dtype)]


def float_result(dtype: DType, **_: Any) -> list[DType]:
    return [real_dtype(complex_dtype(dtype))]


@operator("complex", types=complex_result)
def make_complex(real: Value, imag: Value) -> Value:
    """real + 1j * imag, for arrays that broadcast."""
    return p.compose(*widen_floats(real, imag))


@operator("real", types=real_result)
def real(data: Value) -> Value:
    """The real part of each element."""
    return p.real(data)


@operator("imag", types=real_result)
def imag(data: Value) -> Value:
    """The imaginary part of each element."""
    return p.imag(data) if is_complex(data.dtype) else zeros_like(data)


@operator("conj", "conjugate", methods=["conj", "conjugate"])
def conj(data: Value) -> Value:
    """The complex conjugate of each element."""
    return p.conj(data)


@operator("angle", methods=["angle"], types=float_result)
def angle(data: Value) -> Value:
    """The angle of each element from the positive real axis, from -pi to pi."""
    check_numeric(data.dtype)
    z = widen(data)
    return p.atan2(imag(z), p.real(z))
