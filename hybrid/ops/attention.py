"""The two products of multi-head attention, on projections that are interleaved by head.

A projection is (length, batch, heads * parts * size): each head has its queries, keys and values,
or those of them that the operator names, side by side.
"""

import math

from hybrid.core import primitives as p
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.checks import check_layout, check_positive
from hybrid.ops.precision import widen_floats
from hybrid.ops.registry import operator
from hybrid.ops.slicing import split


def _by_head(x: Value, heads: int, parts: int) -> list[Value]:
    """Each part as (batch * heads, length, size)."""
    check_positive(heads=heads)
    check_layout("a projection", x, "length", "batch", "features")
    length, batch, features = x.shape
    if features == 0 or features % (heads * parts):
        raise OperandError(
            f"{features} features do not divide into {parts} for each of {heads} heads"
        )
    return split(
        p.move_axis(p.reshape(x, (length, batch * heads, features // heads)), 0, 1), parts, 2
    )


def _scores(queries: Value, keys: Value) -> Value:
    if queries.shape[::2] != keys.shape[::2]:
        raise OperandError("queries and keys must have the same batch size and size per head")
    return p.matmul(queries, p.flip_matrices(keys)) / math.sqrt(queries.shape[2])


def _attend(projection: Value, attention: Value, heads: int, parts: int) -> Value:
    x, weights = widen_floats(projection, attention)
    values = _by_head(x, heads, parts)[-1]
    check_layout("attention", weights, values.shape[0], "queries", values.shape[1])
    mixed = p.move_axis(p.matmul(weights, values), 1, 0)
    shape = (weights.shape[1], x.shape[1], x.shape[2] // parts)
    return p.cast(p.reshape(mixed, shape), projection.dtype)


@operator("_contrib_interleaved_matmul_selfatt_qk")
def self_attention_scores(queries_keys_values: Value, heads: int) -> Value:
    """Scaled products of queries and keys: (batch * heads, length, length)."""
    queries, keys, _ = _by_head(widen_floats(queries_keys_values)[0], heads, 3)
    return p.cast(_scores(queries, keys), queries_keys_values.dtype)


@operator("_contrib_interleaved_matmul_selfatt_valatt")
def self_attention_values(queries_keys_values: Value, attention: Value, heads: int) -> Value:
    """The values, weighted by `attention`: (length, batch, heads * size)."""
    return _attend(queries_keys_values, attention, heads, 3)


@operator("_contrib_interleaved_matmul_encdec_qk")
def cross_attention_scores(queries: Value, keys_values: Value, heads: int) -> Value:
    """Scaled products of queries and keys: (batch * heads, queries, keys)."""
    first, second = widen_floats(queries, keys_values)
    return p.cast(
        _scores(_by_head(first, heads, 1)[0], _by_head(second, heads, 2)[0]), queries.dtype
    )


@operator("_contrib_interleaved_matmul_encdec_valatt")
def cross_attention_values(keys_values: Value, attention: Value, heads: int) -> Value:
    """The values, weighted by `attention`: (queries, batch, heads * size)."""
    return _attend(keys_values, attention, heads, 2)
