"""Matrix decompositions and solvers, on (batch, rows, columns) of float32 or float64.

Those that say so also take complex matrices. Their real results are packed as complex ones.
"""

import contextlib
import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hybrid.core.context import Array
from hybrid.core.dispatch import apply
from hybrid.core.dtypes import is_complex
from hybrid.core.errors import OperandError
from hybrid.core.primitives import elementwise as e
from hybrid.core.primitives.generated import iota
from hybrid.core.primitives.linear import adjoint, flip_matrices, matmul
from hybrid.core.primitives.movement import along, reshape, take_slice
from hybrid.core.primitives.opaque import Opaque
from hybrid.core.value import Shaped, Spec, Value

__all__ = [
    "cholesky",
    "diagonal_numbers",
    "eigh",
    "inverse",
    "lq",
    "slogdet",
    "solve_triangular",
    "svd",
    "triangle",
]


def diagonal_numbers(a: Value) -> Value:
    """Column minus row, for each place in a matrix of `a`: positive above the main diagonal."""
    rows, columns = a.shape[-2:]
    return iota(columns, a.ctx) - reshape(iota(rows, a.ctx), (rows, 1))


def triangle(a: Value, lower: bool) -> Value:
    """`a`, with zeros on the other side of the diagonal."""
    numbers = diagonal_numbers(a)
    return e.where(numbers <= 0 if lower else numbers >= 0, a, 0)


def _mirror_lower(a: Value) -> Value:
    """The Hermitian matrix with the lower triangle of `a`."""
    mirrored = e.where(diagonal_numbers(a) <= 0, a, adjoint(a))
    return (mirrored + adjoint(mirrored)) / 2 if is_complex(a.dtype) else mirrored


def _over(top: Value, bottom: Value) -> Value:
    """top / bottom, or zero where that is undefined."""
    is_zero = e.equal(bottom, 0)
    return e.where(is_zero, 0, top / e.where(is_zero, 1, bottom))


def _kept_real(x: Value) -> Value:
    """Real results cannot move off the real axis, so that part of their gradient means nothing."""
    return e.cast(e.real(x), x.dtype)


def _cut(packed: Value, axis: int, at: int) -> tuple[Value, Value]:
    first, second = (
        take_slice(packed, along(packed.shape, axis, part))
        for part in (range(at), range(at, packed.shape[axis]))
    )
    return first, second


class _Decomposition(Opaque):
    allowed_when_strict = True
    failure: ClassVar[str] = "the decomposition did not converge"

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec(inputs[-1].shape, e.common_dtype(inputs))

    def compute(self, xp: Any, *inputs: Array) -> Array:
        shape, dtype = self.infer(*inputs)
        if not inputs[-1].size:
            return xp.zeros(shape, dtype)
        try:
            with contextlib.ExitStack() as scope:
                if xp is not np:  # Left alone, CuPy returns nonsense for a failure.
                    scope.enter_context(importlib.import_module("cupyx").errstate(linalg="raise"))
                return self.solve(xp, *inputs).astype(dtype)
        except np.linalg.LinAlgError:
            raise OperandError(self.failure) from None

    def solve(self, xp: Any, *inputs: Array) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class SolveTriangular(_Decomposition):
    """(a, b) -> x with a @ x = b. Only one triangle of `a` is read."""

    lower: bool
    takes_complex = True

    def solve(self, xp: Any, *inputs: Array) -> Array:
        a, b = inputs
        if self.lower:
            return _substitute(xp, a, b)
        return _substitute(xp, a[:, ::-1, ::-1].copy(), b[:, ::-1])[:, ::-1].copy()

    def grads(
        self, needed: Sequence[bool], g: Value, out: Value, *inputs: Value
    ) -> list[Value | None]:
        of_b = solve_triangular(adjoint(inputs[0]), g, not self.lower)
        of_a = -triangle(matmul(of_b, adjoint(out)), self.lower) if needed[0] else None
        return [of_a, of_b if needed[1] else None]


def _substitute(xp: Any, a: Array, b: Array) -> Array:
    """Forward substitution by halves, so that nearly all the work is in matrix products."""
    half = a.shape[1] // 2
    if not half:
        return b / a
    first = _substitute(xp, a[:, :half, :half], b[:, :half])
    rest = b[:, half:] - xp.matmul(a[:, half:, :half], first)
    return xp.concatenate([first, _substitute(xp, a[:, half:, half:], rest)], 1)


@dataclass(frozen=True)
class Cholesky(_Decomposition):
    """The lower triangular factor. The lower triangle is read, and the gradient is symmetric."""

    failure = "a matrix is not positive definite, so it has no Cholesky factor"

    def solve(self, xp: Any, *inputs: Array) -> Array:
        return xp.linalg.cholesky(inputs[0])

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        upper = flip_matrices(out)
        left = solve_triangular(upper, _mirror_lower(matmul(upper, g)), lower=False)
        return solve_triangular(upper, flip_matrices(left), lower=False) / 2


@dataclass(frozen=True)
class Inverse(_Decomposition):
    failure = "a matrix is singular, so it has no inverse"
    takes_complex = True

    def solve(self, xp: Any, *inputs: Array) -> Array:
        return xp.linalg.inv(inputs[0])

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        return -matmul(matmul(adjoint(out), g), adjoint(out))


@dataclass(frozen=True)
class SlogDet(_Decomposition):
    """-> (batch, 1, 2): the determinant's sign, and the logarithm of its size."""

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec((inputs[0].shape[0], 1, 2), inputs[0].dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        (a,) = inputs  # A singular matrix is no failure here.
        return xp.stack(list(xp.linalg.slogdet(a)), 1).reshape(len(a), 1, 2).astype(a.dtype)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        (a,) = inputs
        singular = e.equal(_cut(out, 2, 1)[0], 0)  # These get a gradient of zero.
        regular = e.where(singular, e.cast(e.equal(diagonal_numbers(a), 0), a.dtype), a)
        return e.where(singular, 0, _cut(g, 2, 1)[1] * flip_matrices(inverse(regular)))


@dataclass(frozen=True)
class Eigh(_Decomposition):
    """-> (batch, n + 1, n): eigenvectors as rows, and then their eigenvalues, ascending.

    The lower triangle is read. If `signed`, the largest entry of each real vector is positive.
    """

    signed: bool

    @property
    def takes_complex(self) -> bool:
        return not self.signed

    def infer(self, *inputs: Shaped) -> Spec:
        batch, n, _ = inputs[0].shape
        return Spec((batch, n + 1, n), inputs[0].dtype)

    def solve(self, xp: Any, *inputs: Array) -> Array:
        values, columns = xp.linalg.eigh(inputs[0])
        if self.signed:
            largest = xp.absolute(columns).argmax(1, keepdims=True)
            columns = columns * xp.sign(xp.take_along_axis(columns, largest, 1))
        return xp.concatenate([columns.transpose(0, 2, 1), values[:, None]], 1)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        (vectors, values), (of_vectors, of_values) = (_cut(x, 1, x.shape[2]) for x in (out, g))
        turn = matmul(of_vectors, adjoint(vectors))
        # Equal eigenvalues leave their vectors undetermined, so that turn is left out.
        inner = _over(turn - adjoint(turn), 2 * (flip_matrices(values) - values))
        inner = e.where(e.equal(diagonal_numbers(inner), 0), _kept_real(of_values), inner)
        return e.conj(matmul(matmul(adjoint(vectors), inner), vectors))


@dataclass(frozen=True)
class LQ(_Decomposition):
    """(batch, m, n) -> (batch, m, m + n): lower triangular L beside Q with orthonormal rows."""

    takes_complex = True

    def infer(self, *inputs: Shaped) -> Spec:
        batch, m, n = inputs[0].shape
        return Spec((batch, m, m + n), inputs[0].dtype)

    def solve(self, xp: Any, *inputs: Array) -> Array:
        q, r = xp.linalg.qr(inputs[0].transpose(0, 2, 1))
        return xp.concatenate([r.transpose(0, 2, 1), q.transpose(0, 2, 1)], 2)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        (lower, q), (of_lower, of_q) = (_cut(x, 2, x.shape[1]) for x in (out, g))
        upper = adjoint(lower)
        inner = _mirror_lower(matmul(upper, of_lower) - matmul(of_q, adjoint(q)))
        return solve_triangular(upper, of_q + matmul(inner, q), lower=False)


@dataclass(frozen=True)
class SVD(_Decomposition):
    """(batch, m, n) -> (batch, m + 1 + n, min(m, n)): U, a row of singular values, and V."""

    takes_complex = True

    def infer(self, *inputs: Shaped) -> Spec:
        batch, m, n = inputs[0].shape
        return Spec((batch, m + 1 + n, min(m, n)), inputs[0].dtype)

    def solve(self, xp: Any, *inputs: Array) -> Array:
        u, s, vh = xp.linalg.svd(inputs[0], full_matrices=False)
        return xp.concatenate([u, s[:, None], xp.conjugate(vh).transpose(0, 2, 1)], 1)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        _, m, n = inputs[0].shape
        (u, s, v), (of_u, of_s, of_v) = _singular_parts(out, m), _singular_parts(g, m)
        along_u, along_v = matmul(adjoint(u), of_u), matmul(adjoint(v), of_v)
        turn_u, turn_v = along_u - adjoint(along_u), along_v - adjoint(along_v)
        # Turning U and V together is undetermined between equal values, and so is left out.
        together = _over(turn_u + turn_v, 2 * (s - flip_matrices(s)))
        apart = _over(turn_u - turn_v, 2 * (s + flip_matrices(s)))
        is_diagonal = e.equal(diagonal_numbers(apart), 0)
        left = matmul(u, e.where(is_diagonal, _kept_real(of_s), together) + apart)
        if m > n:
            left = left + _over(of_u - matmul(u, along_u), s)
        result = matmul(left, adjoint(v))
        if m < n:
            result = result + matmul(u, adjoint(_over(of_v - matmul(v, along_v), s)))
        return result


def _singular_parts(packed: Value, rows: int) -> tuple[Value, Value, Value]:
    u, rest = _cut(packed, 1, rows)
    return u, *_cut(rest, 1, 1)


def solve_triangular(a: Value, b: Value, lower: bool) -> Value:
    return apply(SolveTriangular(lower), a, b)


def cholesky(a: Value) -> Value:
    return apply(Cholesky(), a)


def inverse(a: Value) -> Value:
    return apply(Inverse(), a)


def slogdet(a: Value) -> tuple[Value, Value]:
    """The sign of each determinant and the logarithm of its size, both (batch, 1, 1)."""
    return _cut(apply(SlogDet(), a), 2, 1)


def eigh(a: Value, signed: bool = True) -> tuple[Value, Value]:
    """Eigenvectors as rows, and real eigenvalues (batch, 1, n)."""
    vectors, values = _cut(apply(Eigh(signed), a), 1, a.shape[1])
    return vectors, e.real(values)


def svd(a: Value) -> tuple[Value, Value, Value]:
    """U, real singular values (batch, 1, k), and the adjoint of V."""
    u, s, v = _singular_parts(apply(SVD(), a), a.shape[1])
    return u, e.real(s), adjoint(v)


def lq(a: Value) -> tuple[Value, Value]:
    """L and Q, for matrices with no more rows than columns."""
    return _cut(apply(LQ(), a), 2, a.shape[1])
