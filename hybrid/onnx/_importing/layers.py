"""ONNX's products, normalisations, dropout and attention."""

import math
from typing import Any, Literal

import numpy as np

from hybrid.core.dtypes import BOOL, FLOAT64, INT64, is_float
from hybrid.core.errors import OperandError
from hybrid.onnx._importing.arithmetic import combine, where
from hybrid.onnx._importing.indexing import gather
from hybrid.onnx._importing.rules import rule
from hybrid.onnx._importing.shapes import squeeze, unsqueeze
from hybrid.onnx._importing.tensors import F, Tensor, aligned, along, padded


@rule("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if not is_float(a.dtype):
        return matmul(a.astype(FLOAT64), b.astype(FLOAT64)).astype(a.dtype)
    if b.rank == 1:
        return squeeze(matmul(a, unsqueeze(b, [1])), [-1])
    if a.rank == 1:
        return squeeze(matmul(unsqueeze(a, [0]), b), [-2])
    if b.rank == 2:
        return Tensor(F.dot(a.array, b.array))
    arrays, _ = aligned(a, b)
    if a.shape[:-2] != b.shape[:-2]:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        arrays = [F.broadcast_to(array, (*batch, 0, 0)) for array in arrays]
    return Tensor(F.batch_dot(*arrays))


@rule("Gemm", weights=(1, 2))
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if a.rank != 2 or b.rank != 2:
        raise OperandError(f"expected two matrices, got the shapes {a.shape} and {b.shape}")
    if (alpha, beta, transA, transB) == (1, 1, 0, 1) and (c is None or c.shape == b.shape[:1]):
        operands = a.array, b.array, c and c.array
        return Tensor(F.FullyConnected(*operands, num_hidden=b.shape[0], no_bias=c is None))
    y = F.dot(a.array, b.array, bool(transA), bool(transB))
    y = y if alpha == 1 else y * alpha
    return Tensor(y if c is None or beta == 0 else y + c.with_rank(2) * beta)


@rule("Einsum")
def einsum(first: Tensor, *others: Tensor, equation: str) -> Tensor:
    operands = [first, *others]
    # NumPy knows the rank of the result, which an array with no axes cannot show.
    rank = np.einsum(equation, *(np.zeros((1,) * x.rank) for x in operands)).ndim
    terms, arrow, result = equation.replace(" ", "").partition("->")
    named = [(term, x) for term, x in zip(terms.split(","), operands, strict=True) if x.rank]
    subscripts = ",".join(term for term, _ in named) + arrow + result
    product = Tensor(F.einsum(subscripts, *(x.array for _, x in named)), rank) if named else None
    for x in (x for x in operands if not x.rank):
        product = combine(F.multiply, product, x) if product else x
    assert product is not None
    return product


@rule("BatchNormalization", weights=(1, 2), states=(3, 4))
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: int = 0,
) -> Tensor:
    """As in Gluon, it is autograd's mode that decides which statistics are used."""
    arrays = (tensor.array for tensor in (x, scale, bias, mean, variance))
    return Tensor(F.BatchNorm(*arrays, eps=epsilon, momentum=momentum, fix_gamma=False))


@rule("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return Tensor(F.InstanceNorm(x.array, scale.array, bias.array, eps=epsilon))


def _widened(x: Tensor) -> Any:
    return x.array if x.dtype.itemsize >= 4 else F.cast(x.array, "float32")


def _standardized(array: Any, axes: tuple[int, ...], epsilon: float) -> Any:
    centred = array - F.mean(array, axes, True)
    return centred * F.rsqrt(F.mean(F.square(centred), axes, True) + epsilon)


@rule("LayerNormalization", weights=(1, 2))
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Tensor:
    axis = x.axis(axis)
    if axis == x.rank - 1 and all(w.shape == x.shape[-1:] for w in (scale, bias or scale)):
        beta = F.zeros_like(scale.array) if bias is None else bias.array
        return Tensor(F.LayerNorm(x.array, scale.array, beta, eps=epsilon))
    normal = Tensor(_standardized(_widened(x), tuple(range(axis, x.rank)), epsilon))
    y = combine(F.multiply, normal.astype(x.dtype), scale)
    return y if bias is None else combine(F.add, y, bias)


@rule("RMSNormalization", weights=(1,))
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Literal[1] = 1
) -> Tensor:
    array, axes = _widened(x), tuple(range(x.axis(axis), x.rank))
    normal = Tensor(array * F.rsqrt(F.mean(F.square(array), axes, True) + epsilon))
    return combine(F.multiply, normal.astype(scale.dtype), scale)


@rule("GroupNormalization", weights=(1, 2))
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    epsilon: float = 1e-5,
    num_groups: int,
    stash_type: Literal[1] = 1,
) -> Tensor:
    """The parameters are one per channel, or in opset 18 one per group."""
    normal = _standardized(F.reshape(_widened(x), (0, num_groups, -1)), (2,), epsilon)
    normal = F.cast(F.reshape(normal, (0, scale.size, -1)), x.dtype)
    gamma, beta = (F.reshape(w.array, (1, -1, 1)) for w in (scale, bias))
    return Tensor(F.reshape_like(normal * gamma + beta, x.array))


@rule("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    length = F.norm(x.array, p, axis, keepdims=True)
    return Tensor(x.array / (length + (length == 0)))


@rule("LRN")
def local_response_norm(
    x: Tensor, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1, size: int
) -> Tensor:
    if x.rank == 4 and size % 2:
        return Tensor(F.LRN(x.array, alpha, beta, bias, nsize=size))
    squares = F.reshape(F.square(x.array), (0, 1, x.shape[1], -1))
    squares = padded(squares, [((size - 1) // 2, size // 2), (0, 0)])
    mean = F.reshape_like(F.Pooling(squares, (size, 1), "avg"), x.array)
    return Tensor(x.array * (mean * alpha + bias) ** -beta)


@rule("Dropout", is_random=True)
def dropout(x: Tensor, ratio: float = 0.5, training_mode: Any = None, *, seed: int = 0) -> Tensor:
    """As in Gluon, it drops in autograd's training mode, with the draws of `random.seed`."""
    return x.like(F.Dropout(x.array, ratio))


def _by_head(x: Tensor, heads: int) -> Any:
    """(batch, heads, length, size)."""
    return x.array if x.rank == 4 else F.swapaxes(F.reshape(x.array, (0, 0, heads, -1)), 1, 2)


@rule("Attention")
def attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 1,
    q_num_heads: int = 1,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: Literal[1] = 1,
) -> Tensor:
    q = _by_head(queries, q_num_heads)
    k, v = (_by_head(x, kv_num_heads) for x in (keys, values))
    if (shared := q.shape[1] // k.shape[1]) > 1:
        k, v = F.repeat(k, shared, 1), F.repeat(v, shared, 1)
    products = F.batch_dot(q * (q.shape[3] ** -0.5 if scale is None else scale), k, False, True)
    scores = Tensor(F.tanh(products / softcap) * softcap if softcap else products)
    never = Tensor(np.array(-math.inf, scores.dtype))
    if mask is not None:
        scores = where(mask, scores, never) if mask.dtype == BOOL else combine(F.add, scores, mask)
    if is_causal:
        rows, columns = (F.arange(n, dtype=INT64) for n in scores.shape[2:])
        scores = where(Tensor(F.expand_dims(rows, 1) >= F.expand_dims(columns, 0)), scores, never)
    if mask is None:
        shares = scores.like(F.softmax(scores.array))
    else:  # A query that may see nothing gives zeros.
        is_open = Tensor(F.max(scores.array, 3, True) > -math.inf)
        zero = Tensor(np.zeros((), scores.dtype))
        shares = where(is_open, Tensor(F.softmax(where(is_open, scores, zero).array)), zero)
    y = F.batch_dot(shares.array, v)
    return Tensor(y if queries.rank == 4 else F.reshape(F.swapaxes(y, 1, 2), (0, 0, -1)))


@rule("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cosines: Tensor,
    sines: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = _by_head(x, num_heads)
    half = (rotary_embedding_dim or heads.shape[3]) // 2
    cos, sin = (
        F.expand_dims((gather(table, positions) if positions else table).array, 1)
        for table in (cosines, sines)
    )
    parts = [
        slice(i, 2 * half, 2) if interleaved else slice(i * half, (i + 1) * half) for i in (0, 1)
    ]
    a, b = (along(heads, 3, part) for part in parts)
    pairs = F.stack(cos * a - sin * b, sin * a + cos * b, axis=4 if interleaved else 3)
    y = F.reshape(pairs, (0, 0, 0, -1))
    if 2 * half < heads.shape[3]:
        y = F.concat(y, along(heads, 3, slice(2 * half, None)), dim=3)
    return Tensor(y if x.rank == 4 else F.reshape(F.swapaxes(y, 1, 2), (0, 0, -1)))
