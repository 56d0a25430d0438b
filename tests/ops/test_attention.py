"""The interleaved attention products, against einsum."""

import numpy as np
from numpy.testing import assert_allclose
from ops.numeric import array

from hybrid import nd

BATCH, HEADS, SIZE = 2, 3, 4


def interleave(*parts):
    return array(np.stack(parts, 3).reshape(len(parts[0]), BATCH, -1))


def attend(queries, keys, values):
    scores = np.einsum("qbhd,kbhd->bhqk", queries, keys) / np.sqrt(SIZE)
    mixed = np.einsum("bhqk,kbhd->qbhd", scores, values)
    return scores.reshape(-1, *scores.shape[2:]), mixed.reshape(len(queries), BATCH, -1)


def test_self_attention(rng):
    parts = rng.normal(size=(3, 5, BATCH, HEADS, SIZE))
    scores = nd.contrib.interleaved_matmul_selfatt_qk(interleave(*parts), HEADS)
    mixed = nd.contrib.interleaved_matmul_selfatt_valatt(interleave(*parts), scores, HEADS)
    for got, expected in zip((scores, mixed), attend(*parts), strict=True):
        assert_allclose(got.asnumpy(), expected)


def test_attention_to_a_sequence_of_another_length(rng):
    queries, memory = (
        rng.normal(size=(7, BATCH, HEADS, SIZE)),
        rng.normal(size=(2, 5, BATCH, HEADS, SIZE)),
    )
    scores = nd.contrib.interleaved_matmul_encdec_qk(
        interleave(queries), interleave(*memory), HEADS
    )
    mixed = nd.contrib.interleaved_matmul_encdec_valatt(interleave(*memory), scores, HEADS)
    for got, expected in zip((scores, mixed), attend(queries, *memory), strict=True):
        assert_allclose(got.asnumpy(), expected)
