"""Matrix products."""

import math
from typing import Any, Literal

from hybrid.core import primitives as p
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import check_positive, check_rank
from hybrid.ops.precision import narrow, widen_numbers
from hybrid.ops.registry import operator


def _as_matrix(x: Value, contracted_first: bool) -> tuple[Value, Shape]:
    """`x` as a batch of one matrix, with its first or last axis apart, and the other axes."""
    if contracted_first:
        return p.reshape(x, (1, x.shape[0], math.prod(x.shape[1:]))), x.shape[1:]
    return p.reshape(x, (1, math.prod(x.shape[:-1]), x.shape[-1])), x.shape[:-1]


def _multiply(a: Value, b: Value, transpose_a: bool, transpose_b: bool) -> Value:
    a = p.flip_matrices(a) if transpose_a else a
    b = p.flip_matrices(b) if transpose_b else b
    if a.shape[2] != b.shape[1]:
        raise OperandError(f"the axes to sum over have sizes {a.shape[2]} and {b.shape[1]}")
    return p.matmul(a, b)


def _contract(a: Value, b: Value, transpose_a: bool, transpose_b: bool) -> Value:
    (a, rows), (b, columns) = _as_matrix(a, transpose_a), _as_matrix(b, not transpose_b)
    return p.reshape(_multiply(a, b, transpose_a, transpose_b), rows + columns or (1,))


@operator("dot")
def dot(
    lhs: Value,
    rhs: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: Literal["default"] | None = None,
) -> Value:
    """Sums over the last axis of `lhs` and the first of `rhs`. Transposing takes the other end."""
    a, b = widen_numbers(lhs, rhs)
    return narrow(_contract(a, b, transpose_a, transpose_b), lhs.dtype)


@operator("batch_dot")
def batch_dot(
    lhs: Value,
    rhs: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: Literal["default"] | None = None,
) -> Value:
    """The products of the matrices in the last two axes, for each position on the others."""
    check_rank(lhs.shape, 3)
    batch = lhs.shape[:-2]
    if rhs.shape[:-2] != batch:
        raise OperandError(f"the batch axes {batch} and {rhs.shape[:-2]} must be equal")
    a, b = (p.reshape(x, (math.prod(batch), *x.shape[-2:])) for x in widen_numbers(lhs, rhs))
    product = _multiply(a, b, transpose_a, transpose_b)
    return narrow(p.reshape(product, batch + product.shape[1:]), lhs.dtype)


def bias_in_use(no_bias: bool, **_: Any) -> list[str]:
    return [] if no_bias else ["bias"]


def _dense_weights(data: Shape, num_hidden: int, flatten: bool, **_: Any) -> dict[str, Shape]:
    check_positive(num_hidden=num_hidden)
    features = math.prod(data[1:]) if flatten else data[-1]
    return {"weight": (num_hidden, features), "bias": (num_hidden,)}


@operator("FullyConnected", weights=_dense_weights, uses=bias_in_use)
def fully_connected(
    data: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Value:
    """data @ weight.T + bias, over all axes but the first if `flatten`, else over the last."""
    x, w, *offsets = widen_numbers(data, weight, *([] if bias is None else [bias]))
    if flatten:
        x = p.reshape(x, (x.shape[0], w.shape[1]))
    y = _contract(x, w, transpose_a=False, transpose_b=True)
    return narrow(y + offsets[0] if offsets else y, data.dtype)
