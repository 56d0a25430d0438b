"""A GPU takes a variance with its mean, and a softmax's sum with its maximum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid import nd, nn


def on_gpu(function, array):
    block, x = nn.HybridLambda(function), nd.array(array, mx.gpu())
    block.hybridize()
    passes = sum(kernel.before is not None for kernel in block.plan(x).kernels)
    return block(x).asnumpy(), passes


@pytest.mark.parametrize(
    ("shape", "axes"), [((3, 5, 7), (0, 2)), ((9000, 4), (0,)), ((2, 20001), (1,)), ((6, 1), (1,))]
)
def test_a_gpu_variance_is_accurate_around_a_large_mean(shape, axes, rng):
    x = rng.normal(1000, 1, shape).astype("float32")
    variance, passes = on_gpu(lambda F, x: F.moments(x, axes=axes)[1], x)
    assert_allclose(variance, x.astype("float64").var(axes), rtol=2e-4)
    assert passes <= 1


@pytest.mark.parametrize(("shape", "axis"), [((4, 37), 1), ((37, 4), 0), ((2, 20001), 1)])
def test_a_gpu_softmax_takes_masks_and_large_values(shape, axis, rng):
    x = rng.normal(500, 3, shape).astype("float32")
    np.moveaxis(x, axis, 0)[rng.random(shape[axis]) < 0.7] = -np.inf
    powers = np.exp(x.astype("float64") - x.max(axis, keepdims=True))
    result, passes = on_gpu(lambda F, x: F.softmax(x, axis=axis), x)
    assert_allclose(result, powers / powers.sum(axis, keepdims=True), rtol=1e-4)
    assert passes == 1


@pytest.mark.parametrize("row", [[-np.inf] * 3, [0, np.inf, 1], [0, np.nan, 1]])
def test_a_gpu_softmax_with_no_answer_is_as_eager(row):
    x = np.array([row, [0, 0, 0]], "float32")
    with np.errstate(invalid="ignore"):
        assert_allclose(on_gpu(lambda F, x: F.softmax(x), x)[0], nd.softmax(nd.array(x)).asnumpy())
