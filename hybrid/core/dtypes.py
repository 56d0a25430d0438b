"""The table of element types."""

import functools
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from hybrid.core.errors import OperandError

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype("bool")
INT64: DType = np.dtype("int64")
FLOAT16: DType = np.dtype("float16")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")
COMPLEX64: DType = np.dtype("complex64")
COMPLEX128: DType = np.dtype("complex128")
# These are only stored, and computed with as float32. `bfloat16()` joins them when first used.
HALVES = {FLOAT16}


@dataclass(frozen=True)
class Traits:
    """How files and generated code spell a type. The formats take one C expression."""

    flag: int  # MXNet's number for it.
    stored: str  # The C type in memory.
    held: str  # The C type in a register.
    math_suffix: str = ""  # As in `expf`.
    load: str = "{}"
    store: str = "{}"
    round: str = "{}"  # Makes a register hold exactly what memory would.


TRAITS: dict[DType, Traits] = {
    FLOAT32: Traits(0, "float", "float", "f"),
    FLOAT64: Traits(1, "double", "double"),
    FLOAT16: Traits(
        2, "unsigned short", "float", "f", "from_half({})", "to_half({})", "from_half(to_half({}))"
    ),
    np.dtype("uint8"): Traits(3, "unsigned char", "unsigned char"),
    np.dtype("int32"): Traits(4, "int", "int"),
    np.dtype("int8"): Traits(5, "signed char", "signed char"),
    INT64: Traits(6, "long long", "long long"),
    BOOL: Traits(7, "unsigned char", "int"),
    # MXNet has none, so their numbers lie far from its own. Kernels see only their real parts.
    COMPLEX64: Traits(64, "", ""),
    COMPLEX128: Traits(65, "", ""),
}
_BFLOAT16 = Traits(
    12, "short", "float", "f", "from_bfloat({})", "to_bfloat({})", "from_bfloat(to_bfloat({}))"
)


@functools.cache
def bfloat16() -> DType:
    """It enters the tables on demand, since its package takes a second to import."""
    import ml_dtypes  # CuPy takes the same type.

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    TRAITS[dtype] = _BFLOAT16
    HALVES.add(dtype)
    return dtype


def is_bfloat16(dtype: DType) -> bool:
    return dtype.type.__name__ == "bfloat16"


def dtype_of_flag(flag: int) -> DType | None:
    if flag == _BFLOAT16.flag:
        return bfloat16()
    return next((dtype for dtype, traits in TRAITS.items() if traits.flag == flag), None)


def as_dtype(given: Any) -> DType:
    """The supported type that `given` names. `None` means float32."""
    try:
        dtype: DType | None = FLOAT32 if given is None else np.dtype(given)
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or dtype not in TRAITS:
        if str(given if dtype is None else dtype) == "bfloat16":
            return bfloat16()
        known = ", ".join(dict.fromkeys([*(dtype.name for dtype in TRAITS), "bfloat16"]))
        raise OperandError(f"dtype {given!r} is not supported; use one of {known}")
    return dtype


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


def float_limits(dtype: DType) -> Any:
    """As `np.finfo`, which does not know bfloat16."""
    if not is_bfloat16(dtype):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: DType) -> bool:
    """Whether it is a float or complex, and so can have a gradient."""
    return dtype.kind in "fc" or is_bfloat16(dtype)


def real_dtype(dtype: DType) -> DType:
    """The type of its real part."""
    if not is_complex(dtype):
        return dtype
    return FLOAT32 if dtype == COMPLEX64 else FLOAT64


def complex_dtype(*dtypes: DType) -> DType:
    """The complex type that holds all of these. Integers count only if there is nothing else."""
    counted = list(filter(is_inexact, dtypes)) or map(math_dtype, dtypes)
    return COMPLEX128 if FLOAT64 in map(real_dtype, counted) else COMPLEX64


def math_dtype(dtype: DType) -> DType:
    """The type in which formulas over `dtype` are worked out."""
    if is_complex(dtype):
        return dtype
    if not is_float(dtype):
        return FLOAT64 if dtype.itemsize >= 4 else FLOAT32
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def scalar(number: complex, dtype: DType) -> np.ndarray:
    """`number` as a rank-0 array. Integer types truncate and wrap, as a C cast does."""
    if type(number) in (int, float) and dtype == FLOAT32 and 1e-30 < abs(number) < 1e30:
        return np.array(number, dtype)  # The usual case, in which NumPy cannot warn.
    with np.errstate(all="ignore"):
        exact = np.asarray(number)
        if dtype.kind in "iu":
            exact = exact.astype(INT64)
        return exact.astype(dtype)
