"""Matrix decompositions and solvers, on (batch, rows, columns) of float32 or float64."""

import contextlib
import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hybrid.core.context import Array
from hybrid.core.dispatch import apply
from hybrid.core.errors import OperandError
from hybrid.core.primitives import elementwise as e
from hybrid.core.primitives.generated import iota
from hybrid.core.primitives.linear import flip_matrices, matmul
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
    return e.where(diagonal_numbers(a) <= 0, a, flip_matrices(a))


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

    def solve(self, xp: Any, *inputs: Array) -> Array:
        a, b = inputs
        if self.lower:
            return _substitute(xp, a, b)
        return _substitute(xp, a[:, ::-1, ::-1].copy(), b[:, ::-1])[:, ::-1].copy()

    def grads(
        self, needed: Sequence[bool], g: Value, out: Value, *inputs: Value
    ) -> list[Value | None]:
        of_b = solve_triangular(flip_matrices(inputs[0]), g, not self.lower)
        of_a = -triangle(matmul(of_b, flip_matrices(out)), self.lower) if needed[0] else None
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

    def solve(self, xp: Any, *inputs: Array) -> Array:
        return xp.linalg.inv(inputs[0])

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        return -matmul(matmul(flip_matrices(out), g), flip_matrices(out))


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

    The lower triangle is read. The largest entry of each vector is positive.
    """

    def infer(self, *inputs: Shaped) -> Spec:
        batch, n, _ = inputs[0].shape
        return Spec((batch, n + 1, n), inputs[0].dtype)

    def solve(self, xp: Any, *inputs: Array) -> Array:
        values, columns = xp.linalg.eigh(inputs[0])
        largest = xp.absolute(columns).argmax(1, keepdims=True)
        columns = columns * xp.sign(xp.take_along_axis(columns, largest, 1))
        return xp.concatenate([columns.transpose(0, 2, 1), values[:, None]], 1)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        (vectors, values), (of_vectors, of_values) = (_cut(x, 1, x.shape[2]) for x in (out, g))
        turn = matmul(of_vectors, flip_matrices(vectors))
        gaps = flip_matrices(values) - values
        # Equal eigenvalues leave their vectors undetermined, so that turn is left out.
        equal = e.equal(gaps, 0)
        inner = e.where(equal, 0, (turn - flip_matrices(turn)) / (2 * e.where(equal, 1, gaps)))
        inner = e.where(e.equal(diagonal_numbers(inner), 0), of_values, inner)
        return matmul(matmul(flip_matrices(vectors), inner), vectors)


@dataclass(frozen=True)
class LQ(_Decomposition):
    """(batch, m, n) -> (batch, m, m + n): lower triangular L beside Q with orthonormal rows."""

    def infer(self, *inputs: Shaped) -> Spec:
        batch, m, n = inputs[0].shape
        return Spec((batch, m, m + n), inputs[0].dtype)

    def solve(self, xp: Any, *inputs: Array) -> Array:
        q, r = xp.linalg.qr(inputs[0].transpose(0, 2, 1))
        return xp.concatenate([r.transpose(0, 2, 1), q.transpose(0, 2, 1)], 2)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        (lower, q), (of_lower, of_q) = (_cut(x, 2, x.shape[1]) for x in (out, g))
        upper = flip_matrices(lower)
        inner = _mirror_lower(matmul(upper, of_lower) - matmul(of_q, flip_matrices(q)))
        return solve_triangular(upper, of_q + matmul(inner, q), lower=False)


def solve_triangular(a: Value, b: Value, lower: bool) -> Value:
    return apply(SolveTriangular(lower), a, b)


def cholesky(a: Value) -> Value:
    return apply(Cholesky(), a)


def inverse(a: Value) -> Value:
    return apply(Inverse(), a)


def slogdet(a: Value) -> tuple[Value, Value]:
    """The sign of each determinant and the logarithm of its size, both (batch, 1, 1)."""
    return _cut(apply(SlogDet(), a), 2, 1)


def eigh(a: Value) -> tuple[Value, Value]:
    """Eigenvectors as rows, and eigenvalues (batch, 1, n)."""
    return _cut(apply(Eigh(), a), 1, a.shape[1])


def lq(a: Value) -> tuple[Value, Value]:
    """L and Q, for matrices with no more rows than columns."""
    return _cut(apply(LQ(), a), 2, a.shape[1])
