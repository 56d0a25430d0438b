"""NumPy's svd, qr and eigh, of the real or complex matrices in the last two axes."""

import math
from collections.abc import Callable
from typing import Any, Literal

from hybrid.core import primitives as p
from hybrid.core.dtypes import DType, real_dtype
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.checks import check_rank
from hybrid.ops.precision import widen_numbers
from hybrid.ops.registry import Function, operator


def _factorization(
    name: str, real_outputs: Callable[..., list[bool]]
) -> Callable[[Function], Function]:
    """`real_outputs(**attributes)` says of each output whether it is always real."""

    def types(dtype: DType, **attributes: Any) -> list[DType]:
        return [real_dtype(dtype) if is_real else dtype for is_real in real_outputs(**attributes)]

    def outputs(**attributes: Any) -> int:
        return len(real_outputs(**attributes))

    return operator(name, f"_linalg_{name}", f"linalg_{name}", outputs=outputs, types=types)


def _matrices(a: Value) -> Value:
    check_rank(a.shape, 2)
    return p.reshape(widen_numbers(a)[0], (math.prod(a.shape[:-2]), *a.shape[-2:]))


def _like(result: Value, source: Value) -> Value:
    return p.cast(p.reshape(result, source.shape[:-2] + result.shape[1:]), source.dtype)


def _spectrum_like(values: Value, source: Value) -> Value:
    return p.cast(p.reshape(values, source.shape[:-2] + values.shape[2:]), real_dtype(source.dtype))


def _padded(a: Value, axis: int, size: int) -> Value:
    shape = (*a.shape[:axis], size - a.shape[axis], *a.shape[axis + 1 :])
    return p.concat([a, p.full(shape, 0, a.dtype, a.ctx)], axis)


def _completed(rows: Value) -> Value:
    """Orthonormal rows, followed by as many more as make a square."""
    _, count, size = rows.shape
    if count == size:
        return rows
    square = p.lq(_padded(p.detach(rows), 1, size))[1]
    rest = p.slice_along(square, 1, range(count, size))
    # These steps change no value. They keep the rest orthonormal as the rows turn, which gives it
    # gradients of every order. The triangle holds only the signs that LAPACK chose.
    signs, rest = p.lq(rest - p.matmul(p.matmul(rest, p.adjoint(rows)), rows))
    return p.concat([rows, p.matmul(p.detach(signs), rest)], 1)


@_factorization("svd", lambda compute_uv, **_: [False, True, False] if compute_uv else [True])
def svd(a: Value, full_matrices: bool = False, compute_uv: bool = True) -> list[Value]:
    """u, s and vh, such that a = (u * s) @ vh, with s descending. Without `compute_uv`, only s.

    With `full_matrices`, u and vh are completed to squares.
    """
    u, s, vh = p.svd(_matrices(a))
    if not compute_uv:
        return [_spectrum_like(s, a)]
    if full_matrices:
        u, vh = p.flip_matrices(_completed(p.flip_matrices(u))), _completed(vh)
    return [_like(u, a), _spectrum_like(s, a), _like(vh, a)]


@_factorization("qr", lambda mode: [False] if mode == "r" else [False, False])
def qr(a: Value, mode: Literal["reduced", "complete", "r"] = "reduced") -> list[Value]:
    """q with orthonormal columns and upper triangular r, such that a = q @ r.

    In mode "complete" q is square, and mode "r" gives only r.
    """
    x = _matrices(a)
    _, rows, columns = x.shape
    leading = p.slice_along(x, 2, range(min(rows, columns)))
    lower, basis = p.lq(p.flip_matrices(leading))
    r = p.flip_matrices(lower)
    if columns > rows:
        rest = p.slice_along(x, 2, range(rows, columns))
        r = p.concat([r, p.matmul(p.conj(basis), rest)], 2)
    elif mode == "complete":
        basis, r = _completed(basis), _padded(r, 1, rows)
    return [_like(r, a)] if mode == "r" else [_like(p.flip_matrices(basis), a), _like(r, a)]


@_factorization("eigh", lambda **_: [True, False])
def eigh(a: Value, UPLO: Literal["L", "U"] = "L") -> list[Value]:
    """The eigenvalues of a Hermitian matrix, ascending, and its eigenvectors, as columns.

    Only the lower triangle is read, or the upper one if `UPLO` is "U".
    """
    x = _matrices(a)
    if x.shape[1] != x.shape[2]:
        raise OperandError(f"expected square matrices, got shape {a.shape}")
    vectors, values = p.eigh(x if UPLO == "L" else p.adjoint(x), signed=False)
    return [_spectrum_like(values, a), _like(p.flip_matrices(vectors), a)]
