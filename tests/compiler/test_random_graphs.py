"""Random programs give the same values and gradients eager, as compiled C and as CUDA."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid import autograd, nd, nn

# Each seed builds its own kernels, so a longer search is run by hand.
SEEDS = range(*map(int, os.environ.get("HYBRID_TEST_SEEDS", "0,10").split(",")))
SIZES = (1, 2, 3, 5, 7, 17)


class Program(nn.HybridBlock):
    """Steps drawn from a seed. Each may read any earlier value, and several are returned."""

    def __init__(self, seed):
        super().__init__()
        self.seed = seed

    def hybrid_forward(self, F, *inputs):
        rng, values = np.random.default_rng(self.seed), list(inputs)
        for _ in range(12):
            step = STEPS[rng.integers(len(STEPS))]
            x = values[-1 - min(rng.geometric(0.5) - 1, len(values) - 1)]
            values.append(step(F, rng, x, values))
        return [values[-1], *(values[i] for i in rng.integers(len(inputs), len(values), 3))]


def filled(F, rng, shape, values):
    """An array of this shape, cut from an earlier value so that gradients reach it."""
    source, size = values[rng.integers(len(values))], int(np.prod(shape))
    repeated = F.tile(source.reshape(-1), -(-size // source.size))
    return F.tanh(repeated[:size].reshape(shape))


def unary(F, rng, x, values):
    return getattr(F, rng.choice(["tanh", "sigmoid", "relu", "sin", "negative", "softsign"]))(x)


def binary(F, rng, x, values):
    fitting = [
        y
        for y in values
        if all(1 in (m, n) or m == n for m, n in zip(x.shape, y.shape, strict=True))
    ]
    y = fitting[rng.integers(len(fitting))]
    return [x + y, x * F.tanh(y), x - y, x / (2 + F.cos(y))][rng.integers(4)]


def reduction(F, rng, x, values):
    axes = rng.choice(4, rng.integers(1, 4), replace=False).tolist()
    return getattr(F, rng.choice(["sum", "mean", "max"]))(x, axis=axes, keepdims=True)


def softmax(F, rng, x, values):
    return F.softmax(x, axis=rng.integers(4))


def transpose(F, rng, x, values):
    return x.transpose(rng.permutation(4).tolist())


def reshape(F, rng, x, values):
    return x.reshape(rng.permutation(x.shape).tolist())


def strided(F, rng, x, values):
    return x[tuple(slice(None, None, rng.choice([1, 1, 2, -1])) for _ in range(4))]


def concat(F, rng, x, values):
    return F.concat(x, filled(F, rng, x.shape, values), dim=rng.integers(4))


def take(F, rng, x, values):
    index = nd.array(rng.integers(0, 9, rng.choice(SIZES[:4])), ctx=x.context)
    return F.take(x, index, axis=rng.integers(4))


def running_sum(F, rng, x, values):
    return F.cumsum(x, axis=rng.integers(4))


def product(F, rng, x, values):
    weight = filled(F, rng, (rng.choice(SIZES), x.shape[3]), values)
    return F.FullyConnected(x, weight, no_bias=True, num_hidden=len(weight), flatten=False) / 4


def convolution(F, rng, x, values):
    groups, side = rng.choice([1, 1, x.shape[1]]), rng.choice([1, 3])
    filters = rng.choice(SIZES) if groups == 1 else groups
    weight = filled(F, rng, (filters, x.shape[1] // groups, side, side), values)
    window = {"kernel": (side,) * 2, "pad": (side // 2,) * 2, "stride": rng.integers(1, 3, 2)}
    return (
        F.Convolution(x, weight, no_bias=True, num_filter=filters, num_group=groups, **window) / 4
    )


def pooling(F, rng, x, values):
    return F.Pooling(x, kernel=(3, 2), pad=(1, 1), stride=(1, 2), pool_type="avg")


STEPS = [
    *(unary, unary, binary, binary, binary, reduction, softmax, transpose, reshape, strided),
    *(concat, take, running_sum, product, convolution, pooling),
]


def run(seed, ctx, hybridize):
    rng = np.random.default_rng(seed)
    shape = rng.choice(SIZES, 4)
    # float64, so that rounding cannot hide a fault or move a maximum.
    shapes = [shape, shape, np.where(rng.random(4) < 0.5, 1, shape)]
    inputs = [nd.array(rng.normal(size=s), ctx=ctx, dtype="float64") for s in shapes]
    for x in inputs:
        x.attach_grad()
    program = Program(seed)
    program.hybridize(hybridize)
    with autograd.record():
        outputs = program(*inputs)
    heads = [nd.array(rng.normal(size=y.shape), ctx=ctx, dtype="float64") for y in outputs]
    autograd.backward(outputs, heads)
    return [x.asnumpy() for x in (*outputs, *(x.grad for x in inputs))]


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_equals_eager(ctx, seed):
    for actual, expected in zip(run(seed, ctx, True), run(seed, mx.cpu(), False), strict=True):
        assert_allclose(actual, expected, rtol=1e-8, atol=1e-9)
