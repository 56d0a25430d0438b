import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ops.numeric import array, check_gradients, gradients

import hybrid as mx
from hybrid import autograd, nd


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


FUNCTIONS = {
    "softrelu": (lambda x: nd.Activation(x, "softrelu"), lambda x: np.logaddexp(x, 0)),
    "softsign": (lambda x: nd.Activation(x, "softsign"), lambda x: x / (1 + abs(x))),
    "leaky": (lambda x: nd.LeakyReLU(x, slope=0.1), lambda x: np.maximum(x, x / 10)),
    "elu": (
        lambda x: nd.LeakyReLU(x, act_type="elu", slope=2),
        lambda x: np.where(x > 0, x, 2 * np.expm1(x)),
    ),
    "selu": (
        lambda x: nd.LeakyReLU(x, act_type="selu"),
        lambda x: np.where(x > 0, 1.05070099 * x, 1.75809934 * np.expm1(x)),
    ),
    "gelu": (
        lambda x: nd.LeakyReLU(x, act_type="gelu"),
        np.vectorize(lambda x: x * math.erfc(-x / math.sqrt(2)) / 2),
    ),
    "softmax": (lambda x: x.softmax(axis=1, temperature=2), lambda x: softmax(x / 2, 1)),
    "softmin": (nd.softmin, lambda x: softmax(-x)),
    "log_softmax": (lambda x: x.log_softmax(0), lambda x: np.log(softmax(x, 0))),
    "instance": (nd.SoftmaxActivation, softmax),
    "channel": (lambda x: nd.SoftmaxActivation(x, "channel"), lambda x: softmax(x, 1)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_match_their_formulas_and_slopes(name, rng):
    (function, formula), x = FUNCTIONS[name], rng.normal(size=(2, 3, 4))
    assert_allclose(function(array(x)).asnumpy(), formula(x))
    check_gradients(function, x)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_large_inputs_give_finite_values_and_gradients(name, dtype):
    function, x = FUNCTIONS[name][0], np.array([[[-1e4, 0], [1e4, 5]]], dtype)
    y = function(array(x))
    assert y.dtype == np.dtype(dtype)
    assert np.isfinite([y.asnumpy(), *gradients(function, x)]).all()


@pytest.mark.parametrize("slopes", [1, 3])
def test_prelu_has_one_slope_or_one_per_channel(slopes, rng):
    x, gamma = rng.normal(size=(2, 3, 4)), rng.normal(size=slopes)
    y = nd.LeakyReLU(array(x), array(gamma), "prelu")
    assert_allclose(y.asnumpy(), np.where(x > 0, x, x * gamma[:, None]))
    check_gradients(lambda *a: nd.LeakyReLU(*a, "prelu"), x, gamma)


def test_rrelu_draws_slopes_only_in_training():
    mx.random.seed(0)
    x, bounds = -nd.ones(1000), {"act_type": "rrelu", "lower_bound": 0.1, "upper_bound": 0.3}
    with autograd.train_mode():
        slopes = -nd.LeakyReLU(x, **bounds).asnumpy()
    assert_allclose(np.quantile(slopes, [0, 0.5, 1]), [0.1, 0.2, 0.3], atol=0.01)
    assert_allclose(nd.LeakyReLU(x, **bounds).asnumpy(), -0.2)


def test_softmax_stops_at_each_length(rng):
    def masked(x):
        return nd.softmax(x, nd.array([2, 0], dtype="int32"), use_length=True)

    x = rng.normal(size=(2, 3))
    assert_allclose(masked(array(x)).asnumpy(), [[*softmax(x[0, :2]), 0], [0, 0, 0]])
    check_gradients(masked, x)


def test_dropout_scales_what_it_keeps_and_so_does_its_gradient(ctx):
    mx.random.seed(0)
    x = nd.ones(4000, ctx=ctx)
    x.attach_grad()
    with autograd.record():
        y = nd.Dropout(x, 0.75)
    y.backward()
    assert set(y.asnumpy()) == {0, 4}
    assert y.asnumpy().mean() == pytest.approx(1, abs=0.1)
    assert_array_equal(x.grad.asnumpy(), y.asnumpy())


def test_dropout_in_prediction_needs_mode_always():
    x = nd.ones(8)
    assert_array_equal(nd.Dropout(x, 1).asnumpy(), 1)
    assert_array_equal(nd.Dropout(x, 1, "always").asnumpy(), 0)


def test_dropout_shares_draws_along_axes():
    mx.random.seed(0)
    y = nd.Dropout(nd.ones((3, 50)), mode="always", axes=(0,)).asnumpy()
    assert (y == y[0]).all() and set(y[0]) == {0, 2}


@pytest.mark.parametrize(
    ("settings", "scale"),
    [
        ({"grad_scale": 3}, 3),
        ({"normalization": "batch"}, 1 / 4),
        ({"normalization": "valid", "use_ignore": True}, 1 / 3),
        ({"out_grad": True}, 5),
    ],
)
def test_softmax_output_starts_the_cross_entropy_gradient(settings, scale, rng):
    x, label = rng.normal(size=(4, 3)), np.array([2, 0, -1, 1])
    expected = softmax(x) - (label[:, None] == np.arange(3))
    expected[2] *= "use_ignore" not in settings
    (grad,) = gradients(lambda x: 5 * nd.SoftmaxOutput(x, nd.array(label), **settings), x)
    assert_allclose(grad, expected * scale)


def test_softmax_output_averages_over_positions(rng):
    x, label = rng.normal(size=(2, 3, 4)), rng.integers(0, 3, (2, 4))
    (grad,) = gradients(lambda x: nd.SoftmaxOutput(x, nd.array(label), multi_output=True), x)
    assert_allclose(grad, (softmax(x, 1) - np.eye(3)[label].swapaxes(1, 2)) / 4)


@pytest.mark.parametrize(
    ("label", "settings", "recorded"),
    [
        ([1], {"smooth_alpha": 0.3}, [0.183333, -0.366667, 0.183333]),
        ([[0.5, 0.5, 0]], {"grad_scale": 2}, [-0.333333, -0.333333, 0.666667]),
    ],
)
def test_softmax_output_with_soft_labels_matches_mxnet(label, settings, recorded):
    (grad,) = gradients(lambda x: nd.SoftmaxOutput(x, nd.array(label), **settings), [[0.0] * 3])
    assert_allclose(grad, [recorded], atol=1e-6)


@pytest.mark.parametrize(("normalization", "expected"), [("null", 6), ("batch", 3), ("valid", 2)])
def test_make_loss_ignores_what_follows_it(normalization, expected):
    (grad,) = gradients(lambda x: 7 * nd.MakeLoss(x, 6, 0.5, normalization), [[0.0, 1], [2, 3]])
    assert_array_equal(grad, np.full((2, 2), expected))
