"""Convolutions and products at sizes that reach each template's edges, against float64 NumPy."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid import autograd, nd, nn
from hybrid.compiler.cpu import CpuBackend, winograd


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
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HYBRID_DISABLE", "eager")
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
        ((1, 530, 11, 13), 300, {"kernel": (1, 1)}),  # Each thread keeps its own rows.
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


@pytest.mark.parametrize("algorithm", [(2, False), (2, True), (4, False), (4, True)])
@pytest.mark.parametrize(
    ("image", "filters", "pad", "dilate"),
    [
        ((2, 40, 45, 38), 21, (1, 1), (1, 1)),
        ((3, 131, 6, 7), 150, (0, 0), (1, 1)),
        ((1, 100, 50, 70), 90, (2, 2), (1, 1)),
        ((2, 70, 19, 19), 130, (6, 6), (6, 6)),
        ((2, 24, 31, 42), 40, (1, 5), (3, 2)),
        ((1, 20, 7, 23), 17, (9, 0), (9, 1)),
    ],
)
def test_every_form_of_winograd(rng, monkeypatch, algorithm, image, filters, pad, dilate):
    def forced(problem, estimates):
        return min(estimates, key=lambda x: (x.winograd != algorithm[0], x != algorithm))

    monkeypatch.setattr(CpuBackend.__init__, "__defaults__", (forced,))
    monkeypatch.setattr(winograd, "_SHARED_BYTES", 0)  # So that tiles take several steps.

    def function(F, x, w):
        window = {"kernel": (3, 3), "pad": pad, "dilate": dilate}
        return F.Convolution(x, w, num_filter=filters, no_bias=True, **window)

    check(function, [image, (filters, image[1], 3, 3)], mx.cpu(), rng)


@pytest.mark.parametrize(
    ("image", "options"),
    [
        ((2, 275, 5, 16), {"kernel": (3, 3), "pad": (1, 1)}),
        ((1, 24, 9, 61), {"kernel": (5, 5), "stride": (2, 2), "pad": (2, 2)}),
        ((2, 5, 8, 33), {"kernel": (2, 3), "stride": (1, 3), "dilate": (2, 2), "pad": (1, 4)}),
        ((1, 19, 30), {"kernel": (9,), "pad": (9,)}),
    ],
)
def test_depthwise_convolution(rng, image, options):
    def function(F, x, w):
        return F.Convolution(x, w, num_filter=image[1], num_group=image[1], no_bias=True, **options)

    check(function, [image, (image[1], 1, *options["kernel"])], mx.cpu(), rng)


@pytest.mark.parametrize(
    ("batch", "m", "k", "n"), [(1, 1, 700, 33), (3, 67, 19, 130), (2, 5, 1, 1)]
)
def test_products_and_their_gradients(ctx, rng, batch, m, k, n):
    check(lambda F, a, b: F.batch_dot(a, b), [(batch, m, k), (batch, k, n)], ctx, rng)


@pytest.mark.parametrize("channels", [37, 300])
@pytest.mark.parametrize("how", ["max", "avg"])
def test_pooling_and_its_gradient(ctx, rng, how, channels):
    def function(F, x):
        return F.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type=how)

    check(function, [(2, channels, 9, 12)], ctx, rng)


@pytest.mark.parametrize("axis", [0, 1, (0, 2), None])
def test_long_reductions(ctx, rng, axis):
    check(lambda F, x: F.sum(x * x, axis=axis), [(3, 7001, 5)], ctx, rng)


def test_a_float32_sum_of_millions_keeps_its_digits():
    total = nn.HybridLambda(lambda F, x: x.sum())
    total.hybridize()
    assert_allclose(total(nd.full(4_000_000, 0.1)).asscalar(), 400_000, rtol=1e-6)


@pytest.mark.parametrize("name", ["erf", "log1p", "expm1", "tanh", "exp", "log", "sin", "cos"])
def test_vector_functions_are_right_to_a_few_units_in_the_last_place(name):
    special = [0.0, 1, -1, np.inf, -np.inf, np.nan]
    x = np.float32([*special, *np.linspace(-6, 6, 4001), *np.geomspace(1e-30, 3e38, 4001)])
    block = nn.HybridLambda(name)
    block.hybridize()
    with np.errstate(all="ignore"):
        expected = getattr(np, name, np.vectorize(math.erf))(x.astype("float64")).astype("float32")
    assert_allclose(block(nd.array(x)).asnumpy(), expected, rtol=6e-7)


@pytest.mark.parametrize("axes", [(0, 2), (2,), (0,)])
def test_a_variance_takes_one_pass_and_keeps_its_digits_far_from_zero(rng, axes):
    x = np.float32(rng.normal(3000, 0.5, size=(40, 19, 300)))
    block = nn.HybridLambda(lambda F, x: F.moments(x, axes=axes))
    block.hybridize()
    mean, variance = block(nd.array(x))
    assert_allclose(mean.asnumpy(), x.mean(axes, "float64"), rtol=1e-6)
    assert_allclose(variance.asnumpy(), x.var(axes, "float64"), rtol=1e-5)
    assert sum(kernel.before is not None for kernel in block.plan(nd.array(x)).kernels) == 1


def test_exp_and_tanh_hold_at_the_ends_of_their_ranges():
    x = np.float32([-1e30, -200, -86.9, -20, -1e-20, -0.0, 9.9, 10.1, 88.7228, 88.7229, 89.5, 1e30])
    block = nn.HybridLambda(lambda F, x: (F.exp(x), F.tanh(x)))
    block.hybridize()
    exp, tanh = (y.asnumpy() for y in block(nd.array(x)))
    with np.errstate(over="ignore"):
        assert_allclose(exp, np.exp(x.astype("float64")).astype("float32"), rtol=2e-7)
    assert_allclose(tanh, np.tanh(x.astype("float64")), rtol=4e-7)
    assert np.array_equal(np.signbit(tanh), np.signbit(x))


@pytest.mark.parametrize("name", ["maximum", "minimum"])
@pytest.mark.parametrize("bound", [0.5, np.nan])
def test_a_constant_bound_passes_on_nan_from_either_side(name, bound):
    x = np.float32([np.nan, -np.inf, 0, 0.5, 1, np.inf] * 7)
    block = nn.HybridLambda(lambda F, x: getattr(F, name)(x, bound))
    block.hybridize()
    assert_allclose(block(nd.array(x)).asnumpy(), getattr(np, name)(x, bound))


@pytest.mark.parametrize("width", [37, 100])
def test_loops_and_reductions_over_more_than_the_caches_hold(rng, monkeypatch, width):
    monkeypatch.setattr("hybrid.compiler.cpu.bodies.level2_bytes", lambda: 64)
    x, scale = rng.normal(size=(50, width)), rng.normal(size=(1, width))
    block = nn.HybridLambda(lambda F, x, s: (F.broadcast_mul(x, s), x.sum(axis=0), x.max(axis=1)))
    block.hybridize()
    arrays = nd.array(x), nd.array(scale)
    for found, expected in zip(block(*arrays), (x * scale, x.sum(0), x.max(1)), strict=True):
        assert_allclose(found.asnumpy(), expected, rtol=1e-5, atol=1e-5)
    assert sum("__builtin_prefetch" in text for text in block.plan(*arrays).sources) == 3
