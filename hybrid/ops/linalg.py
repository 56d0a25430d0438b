"""Linear algebra on the matrices in the last two axes, for each position on the others."""

import math
from collections.abc import Callable
from typing import Any

from hybrid.core import primitives as p
from hybrid.core.dtypes import FLOAT64, INT64
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import axis_of, check_count, check_float, check_rank, check_same_shape
from hybrid.ops.indexing import take_along
from hybrid.ops.precision import narrow, widen_numbers
from hybrid.ops.registry import Function, operator
from hybrid.ops.slicing import diag


def _linalg(name: str, **options: Any) -> Callable[[Function], Function]:
    return operator(f"_linalg_{name}", f"linalg_{name}", **options)


def _two(**_: Any) -> int:
    return 2


def _matrices(*inputs: Value) -> list[Value]:
    """The inputs with one batch axis, in a type that has a matrix library."""
    batch = inputs[0].shape[:-2]
    for x in inputs:
        check_rank(x.shape, 2)
        if x.shape[:-2] != batch:
            raise OperandError(f"the batch axes {batch} and {x.shape[:-2]} must be equal")
    return [p.reshape(x, (math.prod(batch), *x.shape[-2:])) for x in widen_numbers(*inputs)]


def _side(a: Value) -> int:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise OperandError(f"expected square matrices, got shape {a.shape}")
    return a.shape[-1]


def _square(a: Value) -> Value:
    _side(a)
    return _matrices(a)[0]


def _like(result: Value, source: Value, each: Shape | None = None) -> Value:
    """`result` in the type and the batch axes of `source`. `each` is the shape of one item."""
    shape = source.shape[:-2] + (result.shape[1:] if each is None else each)
    return narrow(p.reshape(result, shape or (1,)), source.dtype)


def _flipped(a: Value, transpose: bool) -> Value:
    return p.flip_matrices(a) if transpose else a


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


def _product(a: Value, b: Value, alpha: float) -> Value:
    if a.shape[2] != b.shape[1]:
        raise OperandError(f"the axes to sum over have sizes {a.shape[2]} and {b.shape[1]}")
    return _scaled(p.matmul(a, b), alpha)


@_linalg("gemm2")
def gemm2(
    A: Value,
    B: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
    axis: int = -2,
) -> Value:
    """alpha * A @ B. The rows of the matrices lie along `axis`, and the columns along the last."""
    check_rank(A.shape, 2)
    check_rank(B.shape, A.ndim, A.ndim)
    if (axis := axis_of(axis, A.ndim)) == A.ndim - 1:
        raise OperandError("axis names the rows, so it cannot be the last axis")
    A, B = (p.move_axis(x, axis, -2) for x in (A, B))
    a, b = _matrices(A, B)
    product = _product(_flipped(a, transpose_a), _flipped(b, transpose_b), alpha)
    return p.move_axis(_like(product, A), -2, axis)


@_linalg("gemm")
def gemm(
    A: Value,
    B: Value,
    C: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
    beta: float = 1,
    axis: int = -2,
) -> Value:
    """alpha * A @ B + beta * C, with the arguments of `gemm2`."""
    a, b, c = widen_numbers(A, B, C)
    product = gemm2(a, b, transpose_a, transpose_b, alpha, axis)
    check_same_shape(product, c)
    return narrow(product + _scaled(c, beta), A.dtype)


@_linalg("syrk")
def syrk(A: Value, transpose: bool = False, alpha: float = 1) -> Value:
    """alpha * A @ A.T, or alpha * A.T @ A if `transpose`."""
    return gemm2(A, A, transpose, not transpose, alpha)


@_linalg("trmm")
def trmm(
    A: Value,
    B: Value,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1,
) -> Value:
    """alpha * A @ B, or alpha * B @ A if `rightside`. Only one triangle of `A` is read."""
    _side(A)
    a, b = _matrices(A, B)
    a = _flipped(p.triangle(a, lower), transpose)
    return _like(_product(b, a, alpha) if rightside else _product(a, b, alpha), B)


@_linalg("trsm")
def trsm(
    A: Value,
    B: Value,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1,
) -> Value:
    """The X for which A @ X, or X @ A if `rightside`, is alpha * B. `A` is triangular."""
    side = _side(A)
    a, b = _matrices(A, B)
    b, flip = _flipped(b, rightside), transpose != rightside
    if b.shape[1] != side:
        raise OperandError(f"B must have {side} {'columns' if rightside else 'rows'}")
    solved = p.solve_triangular(_flipped(a, flip), b, lower != flip)
    return _like(_scaled(_flipped(solved, rightside), alpha), B)


@_linalg("potrf")
def potrf(A: Value) -> Value:
    """The lower triangular Cholesky factor of a symmetric positive definite matrix."""
    return _like(p.cholesky(_square(A)), A)


@_linalg("potri")
def potri(A: Value) -> Value:
    """The inverse of the matrix whose Cholesky factor is `A`."""
    check_float(A.dtype)
    a = _square(A)
    identity = p.broadcast(p.cast(p.equal(p.diagonal_numbers(a), 0), a.dtype), a.shape)
    return _like(syrk(p.solve_triangular(a, identity, lower=True), transpose=True), A)


@_linalg("inverse")
def inverse(A: Value) -> Value:
    """The inverse. A singular matrix is an error."""
    return _like(p.inverse(_square(A)), A)


@_linalg("det")
def det(A: Value) -> Value:
    """The determinant. That of a singular matrix has a gradient of zero."""
    sign, logarithm = p.slogdet(p.cast(_square(A), FLOAT64))
    return _like(sign * p.exp(logarithm), A, ())


@_linalg("slogdet", outputs=_two)
def slogdet(A: Value) -> list[Value]:
    """The sign of the determinant, and the logarithm of its size."""
    return [_like(x, A, ()) for x in p.slogdet(_square(A))]


@_linalg("syevd", outputs=_two)
def syevd(A: Value) -> list[Value]:
    """The eigenvectors of a symmetric matrix, as rows, and its eigenvalues in ascending order."""
    vectors, values = p.eigh(_square(A))
    return [_like(vectors, A), _like(values, A, A.shape[-1:])]


@_linalg("gelqf", outputs=_two)
def gelqf(A: Value) -> list[Value]:
    """Q with orthonormal rows and lower triangular L, such that A = L @ Q."""
    (a,) = _matrices(A)
    if a.shape[1] > a.shape[2]:
        raise OperandError(f"matrices must have no more rows than columns, got shape {A.shape}")
    return [_like(x, A) for x in reversed(p.lq(a))]


@_linalg("sumlogdiag")
def sumlogdiag(A: Value) -> Value:
    """The sum of the logarithms of the diagonal."""
    return _like(p.reduce("sum", p.log(extractdiag(_square(A))), (1,)), A, ())


def _length_at(a: Value, offset: int) -> int:
    """The length of diagonal `offset`."""
    if offset and abs(offset) >= _side(a):
        raise OperandError(f"matrices of shape {a.shape[-2:]} have no diagonal {offset}")
    return _side(a) - abs(offset)


@_linalg("extractdiag")
def extractdiag(A: Value, offset: int = 0) -> Value:
    """The diagonal that lies `offset` above the main one."""
    _length_at(A, offset)
    return diag(A, offset, -2, -1)


@_linalg("makediag")
def makediag(A: Value, offset: int = 0) -> Value:
    """Square matrices with the last axis of `A` on the diagonal `offset` above the main one."""
    *batch, length = A.shape
    side = length + abs(offset)
    start = offset if offset > 0 else -offset * side
    zeros = p.full((*batch, side * side), 0, A.dtype, A.ctx)
    places = p.along(zeros.shape, len(batch), range(start, start + length * (side + 1), side + 1))
    return p.reshape(p.update_slice(zeros, places, A), (*batch, side, side))


def _in_lower_triangle(matrices: Value, offset: int) -> Value:
    """Whether each place of a flattened matrix is at least |offset| below the diagonal."""
    return p.reshape(p.diagonal_numbers(matrices) <= -abs(offset), (matrices.shape[-1] ** 2,))


def _as_lower(matrices: Value, offset: int, lower: bool) -> Value:
    """An upper triangle goes column by column, so it is the lower one of the transpose."""
    return matrices if offset < 0 or (offset == 0 and lower) else p.move_axis(matrices, -1, -2)


@_linalg("extracttrian")
def extracttrian(A: Value, offset: int = 0, lower: bool = True) -> Value:
    """The triangle that diagonal `offset` bounds, as a vector. `lower` matters at offset 0."""
    length, inside = _length_at(A, offset), _in_lower_triangle(A, offset)
    places = p.argsort(p.cast(inside, INT64), 0, descending=True, keep=length * (length + 1) // 2)
    flat = p.reshape(_as_lower(A, offset, lower), A.shape[:-2] + inside.shape)
    return take_along(flat, places, A.ndim - 2)


@_linalg("maketrian")
def maketrian(A: Value, offset: int = 0, lower: bool = True) -> Value:
    """The matrices, zero elsewhere, from which `extracttrian` gives `A`."""
    *batch, count = A.shape
    length = math.isqrt(2 * count)
    if length * (length + 1) != 2 * count:
        raise OperandError(f"{count} elements do not fill a triangle")
    side = length + abs(offset)
    zeros = p.full((*batch, side, side), 0, A.dtype, A.ctx)
    inside = _in_lower_triangle(zeros, offset)
    spread = take_along(A, p.cumsum(p.cast(inside, INT64), 0) - 1, len(batch))
    return _as_lower(p.reshape(p.where(inside, spread, 0), zeros.shape), offset, lower)


@operator("khatri_rao")
def khatri_rao(*args: Value, num_args: int | None = None) -> Value:
    """The Kronecker product of the matrices' columns, column by column."""
    check_count(args, num_args)
    for x in args:
        if x.ndim != 2 or x.shape[1] != args[0].shape[-1]:
            raise OperandError("expected matrices with equal numbers of columns")
    product, *others = args
    for x in others:
        rows, columns = product.shape
        product = p.reshape(
            p.reshape(product, (rows, 1, columns)) * x, (rows * x.shape[0], columns)
        )
    return product
