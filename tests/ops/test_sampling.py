from statistics import NormalDist

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
from hybrid import nd

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(0)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_draws_follow_their_distributions(dtype):
    uniform = nd.random.uniform(-1, 3, 20_000, dtype).asnumpy()
    normal = nd.random.normal(1, 2, 20_000, dtype).asnumpy()
    assert uniform.dtype == normal.dtype == dtype
    assert_allclose(np.quantile(uniform, [0, *LEVELS, 1]), [-1, *(4 * LEVELS - 1), 3], atol=0.05)
    assert_allclose(np.quantile(normal, LEVELS), [*map(NormalDist(1, 2).inv_cdf, LEVELS)], atol=0.1)


def test_randint_covers_its_range_evenly():
    draws = nd.random.randint(-2, 3, 10_000).asnumpy()
    assert draws.dtype == np.int32
    assert_allclose(np.bincount(draws + 2), [2000] * 5, rtol=0.1)


def test_a_seed_gives_the_same_draws_on_every_device(ctx):
    first, second = nd.random.randn(2, 3).asnumpy(), nd.random.randn(2, 3).asnumpy()
    mx.random.seed(0)
    assert_allclose(nd.random.randn(2, 3, ctx=ctx).asnumpy(), first, atol=1e-6)
    assert (first != second).all()


def test_out_supplies_shape_type_and_device(ctx):
    out = nd.zeros((2, 3), ctx=ctx, dtype="float64")
    assert nd.random.uniform(1, 2, out=out) is out
    assert len(np.unique(out.asnumpy())) == 6 and out.asnumpy().min() >= 1


@pytest.mark.parametrize("name", ["uniform_like", "normal_like"])
def test_like_draws_copy_shape_type_and_device(name, ctx):
    draws = getattr(nd.random, name)(nd.zeros((2, 3), ctx=ctx, dtype="float16"))
    assert (draws.shape, draws.dtype, draws.context) == ((2, 3), np.float16, ctx)


def test_the_older_spelling_takes_the_context_before_the_type():
    old = nd.random_uniform(0, 1, 4, mx.cpu(), "float64").asnumpy()
    mx.random.seed(0)
    assert_array_equal(old, nd.random.uniform(0, 1, 4, "float64", mx.cpu()).asnumpy(), strict=True)
