"""Convolutions and products at sizes that reach each template's edges, against float64 NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid import autograd, nd, nn


def results(function, arrays, ctx, dtype, hybridize):
    inputs = [nd.array(array, ctx=ctx, dtype=dtype) for array in arrays]
    for x in inputs:
        x.attach_grad()
    block = nn.HybridLambda(function)
    block.hybridize(hybridize)
    with autograd.record():
        y = block(*inputs)
    y.backward(nd.array(np.cos(np.arange(y.size)).reshape(y.shape), ctx=ctx, dtype=dtype))
    return [x.asnumpy() for x in (y, *(x.grad for x in inputs))]


def check(function, shapes, ctx, rng):
    arrays = [rng.normal(size=shape) for shape in shapes]
    expected = results(function, arrays, mx.cpu(), "float64", hybridize=False)
    for actual, wanted in zip(
        results(function, arrays, ctx, "float32", True), expected, strict=True
    ):
        assert_allclose(actual, wanted, atol=3e-5 * np.abs(wanted).max())


@pytest.mark.parametrize("operator", ["Convolution", "Deconvolution"])
@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [
        ((2, 3, 19, 17), 20, {"kernel": (7, 7), "stride": (2, 2), "pad": (3, 3)}),  # A stem.
        ((1, 48, 21, 18), 70, {"kernel": (3, 3), "pad": (1, 1)}),  # Winograd.
        ((3, 33, 5, 6), 17, {"kernel": (3, 3)}),
        ((2, 40, 9, 7), 65, {"kernel": (1, 1), "stride": (2, 2)}),
        ((2, 37, 11, 9), 37, {"kernel": (3, 3), "stride": (2, 1), "pad": (1, 1), "num_group": 37}),
        ((1, 12, 9, 9), 18, {"kernel": (3, 2), "dilate": (2, 3), "num_group": 3}),
        ((2, 17, 40), 5, {"kernel": (4,), "stride": (3,), "pad": (2,)}),
        ((1, 5, 4, 6, 5), 19, {"kernel": (2, 3, 3), "stride": (1, 2, 1), "pad": (0, 1, 1)}),
    ],
)
def test_convolution_and_its_gradients(ctx, rng, operator, image, filters, options):
    first, second = (filters, image[1]) if operator == "Convolution" else (image[1], filters)
    weight = (first, second // options.get("num_group", 1), *options["kernel"])

    def function(F, x, w):
        return getattr(F, operator)(x, w, num_filter=filters, no_bias=True, **options)

    check(function, [image, weight], ctx, rng)


@pytest.mark.parametrize(
    ("batch", "m", "k", "n"), [(1, 1, 700, 33), (3, 67, 19, 130), (2, 5, 1, 1)]
)
def test_products_and_their_gradients(ctx, rng, batch, m, k, n):
    check(lambda F, a, b: F.batch_dot(a, b), [(batch, m, k), (batch, k, n)], ctx, rng)


@pytest.mark.parametrize("how", ["max", "avg"])
def test_pooling_and_its_gradient(ctx, rng, how):
    def function(F, x):
        return F.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type=how)

    check(function, [(2, 37, 9, 12)], ctx, rng)


@pytest.mark.parametrize("axis", [0, 1, (0, 2), None])
def test_long_reductions(ctx, rng, axis):
    check(lambda F, x: F.sum(x * x, axis=axis), [(3, 7001, 5)], ctx, rng)


def test_a_float32_sum_of_millions_keeps_its_digits():
    total = nn.HybridLambda(lambda F, x: x.sum())
    total.hybridize()
    assert_allclose(total(nd.full(4_000_000, 0.1)).asscalar(), 400_000, rtol=1e-6)
