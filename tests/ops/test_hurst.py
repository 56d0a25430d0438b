import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from numpy.testing import assert_allclose
from ops.everywhere import block_of, same_everywhere
from ops.numeric import array, check_gradients, check_second_gradients, gradients

from hybrid import autograd, gluon, nd


def hurst(x, axis=-1):
    def of_series(series):
        walk = [np.sum(series[: end + 1] - series.mean()) for end in range(len(series))]
        return np.log(np.ptp(walk) / series.std()) / np.log(len(series) / 2)

    return np.apply_along_axis(of_series, axis, x)


@given(array_shapes(max_dims=3, min_side=3, max_side=7), st.integers(0, 99))
def test_it_is_the_rescaled_range_along_any_axis(shape, seed):
    rng = np.random.default_rng(seed)
    x, axis = rng.normal(size=shape), rng.integers(-len(shape), len(shape))
    got = nd.hurst_exponent(array(x), axis).asnumpy()
    assert_allclose(got, np.atleast_1d(hurst(x, axis)), atol=1e-10, strict=True)


def test_gradients_to_second_order_and_everywhere(rng):
    x = rng.normal(size=(3, 40, 2))
    check_gradients(lambda x: nd.hurst_exponent(x, 1), x)
    check_second_gradients(lambda x: nd.hurst_exponent(x, 1), x)
    (y,) = same_everywhere(lambda F, x: F.hurst_exponent(x, 1, keepdims=True), np.float32(x))
    assert_allclose(y, hurst(x, 1)[:, None], 1e-5)


def test_tied_extremes_keep_the_gradient_blind_to_scale():
    x = np.array([1.0, -1] * 4)
    (grad,) = gradients(nd.hurst_exponent, x)
    assert abs(grad @ x) < 1e-12


@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (1e30, 0), (1, 1e6)])
def test_float32_survives_any_scale_and_offset(rng, scale, offset):
    x = np.float32(rng.normal(size=(2, 500)) * scale + offset)
    assert_allclose(nd.hurst_exponent(array(x)).asnumpy(), hurst(np.float64(x)), 1e-5)


@pytest.mark.parametrize(("dtype", "hybridize"), [("float16", False), ("float32", True)])
def test_a_constant_series_has_a_finite_loss_and_no_gradient(rng, hybridize, dtype):
    x = nd.array(np.repeat([[0], [0.1], [-3e4]], 21, axis=1), dtype=dtype)
    observed, loss = rng.normal(size=(3, 30)).astype(dtype), gluon.loss.HurstLoss()
    loss.hybridize(hybridize)
    x.attach_grad()
    with autograd.record():
        y = loss(x, array(observed))
    y.backward()
    assert_allclose(y.asnumpy(), np.abs(0.5 - hurst(np.float64(observed))), atol=1e-3)
    assert not x.grad.asnumpy().any()


def test_nan_is_not_taken_for_a_constant():
    assert np.isnan(nd.hurst_exponent(nd.array([1, np.nan, 1, 1])).asscalar())


def test_the_loss_is_a_weighted_mean_for_each_sample(rng):
    generated, observed = rng.normal(size=(30, 2, 3)), rng.normal(size=(20, 2, 3))
    weights, loss = np.array([[[1.0], [3.0]]]), gluon.loss.HurstLoss(0, weight=2, batch_axis=1)
    expected = np.abs(hurst(generated, 0) - hurst(observed, 0)).mean(1) * [2, 6]
    assert_allclose(loss(*map(array, (generated, observed, weights))).asnumpy(), expected)


def test_a_longer_series_takes_no_more_kernels():
    block = block_of(lambda F, x: F.hurst_exponent(x))
    short, long = (block.plan(nd.ones((2, n))).kernels for n in (100, 10_000))
    assert [kernel.name for kernel in short] == [kernel.name for kernel in long]


def test_two_steps_are_too_few():
    with pytest.raises(ValueError, match=r"needs 3 steps or more, but axis 1 of \(9, 2\) has 2"):
        nd.hurst_exponent(nd.ones((9, 2)))
