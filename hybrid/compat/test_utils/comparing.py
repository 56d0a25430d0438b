"""Comparing arrays, within tolerances that follow from their types."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from hybrid.core.dtypes import FLOAT16, FLOAT32, FLOAT64, DType
from hybrid.ndarray import NDArray

Tolerance: TypeAlias = float | Mapping[DType, float] | None

_EXACT = [np.dtype(code) for code in ("bool", "i1", "u1", "i4", "u4", "i8", "u8")]


def default_rtols() -> dict[DType, float]:
    return {FLOAT16: 1e-2, FLOAT32: 1e-4, FLOAT64: 1e-5, **dict.fromkeys(_EXACT, 0)}


def default_atols() -> dict[DType, float]:
    return {FLOAT16: 1e-1, FLOAT32: 1e-3, FLOAT64: 1e-20, **dict.fromkeys(_EXACT, 0)}


def default_numeric_eps() -> dict[DType, float]:
    """Steps for finite differences. Powers of two add to most numbers without rounding."""
    return {FLOAT16: 2**-6, FLOAT32: 2**-9, FLOAT64: 2**-14}


def effective_dtype(dat: Any) -> DType:
    dtype: DType = np.dtype(dat.dtype) if hasattr(dat, "dtype") else np.asarray(dat).dtype
    return dtype


def get_tolerance(dat: Any, tol: Tolerance, default_tol: Mapping[DType, float]) -> float:
    """`tol` if it is a number. Otherwise the entry for `dat`'s type, in it or in the defaults."""
    if tol is not None and not isinstance(tol, Mapping):
        return tol
    given = {np.dtype(dtype): value for dtype, value in (tol or {}).items()}
    return {**default_tol, **given}.get(effective_dtype(dat), 0)


def get_tols(x: Any, y: Any, rtol: Tolerance, atol: Tolerance) -> tuple[float, float]:
    """The relative and absolute tolerances of the less precise of two arrays."""
    return (
        max(get_tolerance(array, rtol, default_rtols()) for array in (x, y)),
        max(get_tolerance(array, atol, default_atols()) for array in (x, y)),
    )


def get_atol(atol: float | None = None, dtype: Any = FLOAT64) -> float:
    return default_atols()[np.dtype(dtype)] if atol is None else atol


def get_rtol(rtol: float | None = None, dtype: Any = FLOAT64) -> float:
    return default_rtols()[np.dtype(dtype)] if rtol is None else rtol


def get_etol(etol: float | None = None) -> float:
    return etol or 0


def same(a: Any, b: Any) -> bool:
    """Whether two arrays have one shape and equal elements."""
    return np.array_equal(a, b)


def same_array(array1: NDArray, array2: NDArray) -> bool:
    """Whether two arrays are the same stretch of memory."""
    places = [(x._storage, x._window.offset if x._window else 0, x.shape) for x in (array1, array2)]
    return places[0] == places[1]


def checkShapes(a: Any, b: Any) -> None:
    if np.shape(a) != np.shape(b):
        raise AssertionError(f"the shapes {np.shape(a)} and {np.shape(b)} differ")


def _apart(a: Any, b: Any, rtol: Tolerance, atol: Tolerance, equal_nan: bool) -> np.ndarray:
    relative, absolute = get_tols(a, b, rtol, atol)
    a, b = np.asarray(a), np.asarray(b)
    if not (relative or absolute or equal_nan):
        return np.asarray(a != b)  # Exact for 64-bit integers too.
    # In float16 the bound itself would be rounded.
    a, b = (x.astype(np.result_type(x, np.float64)) for x in (a, b))
    return np.asarray(~np.isclose(a, b, relative, absolute, equal_nan))


def almost_equal(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    equal_nan: bool = False,
    use_broadcast: bool = True,
) -> bool:
    """Whether `|a - b| <= atol + rtol * |b|` everywhere."""
    if not use_broadcast:
        checkShapes(a, b)
    return not _apart(a, b, rtol, atol, equal_nan).any()


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: tuple[int, int] = (10, 10),
) -> None:
    """Raise unless `almost_equal`. The message lists the worst `mismatches[0]` elements."""
    if not use_broadcast:
        checkShapes(a, b)
    assert_almost_equal_with_err(a, b, rtol, atol, None, names, equal_nan, mismatches)


def assert_almost_equal_with_err(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    etol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    mismatches: tuple[int, int] = (10, 10),
) -> None:
    """`assert_almost_equal`, but the share `etol` of the elements may differ."""
    rtol, atol = get_tols(a, b, rtol, atol)
    try:
        a, b = np.broadcast_arrays(np.asarray(a), np.asarray(b))
    except ValueError:
        checkShapes(a, b)
        raise
    apart = _apart(a, b, rtol, atol, equal_nan)
    places = np.flatnonzero(apart)
    if places.size <= get_etol(etol) * apart.size:
        return
    with np.errstate(all="ignore"):
        got, wanted = (x.flat[places].astype(np.result_type(x, np.float64)) for x in (a, b))
        excess = np.abs(got - wanted) / (atol + rtol * np.abs(wanted))
    lines = [
        f"{names[0]} and {names[1]} differ at {places.size} of {apart.size} elements, by more "
        f"than rtol={rtol:g}, atol={atol:g}. The worst:"
    ]
    for place in places[np.argsort(excess)[::-1][: mismatches[0]]]:
        index = tuple(map(int, np.unravel_index(place, apart.shape)))
        lines.append(f"  at {index}: {names[0]}={a[index]!s}, {names[1]}={b[index]!s}")
    raise AssertionError("\n".join(lines))


def assert_allclose(
    a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True
) -> None:
    """`assert_almost_equal` with NumPy's defaults."""
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def assert_almost_equal_ignore_nan(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    names: Sequence[str] = ("a", "b"),
) -> None:
    """`assert_almost_equal` at the places where neither is NaN."""
    a, b = np.asarray(a), np.asarray(b)
    skipped = np.isnan(a) | np.isnan(b)
    assert_almost_equal(np.where(skipped, 0, a), np.where(skipped, 0, b), rtol, atol, names)


def compare_ndarray_tuple(t1: Any, t2: Any, rtol: Tolerance = None, atol: Tolerance = None) -> None:
    """`assert_almost_equal` on each pair of arrays in two nests of tuples, skipping None."""
    if t1 is None or t2 is None:
        return
    if isinstance(t1, tuple | list):
        for first, second in zip(t1, t2, strict=False):
            compare_ndarray_tuple(first, second, rtol, atol)
    else:
        assert_almost_equal(t1, t2, rtol, atol)
