import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ops.numeric import array, check_gradients, check_second_gradients, gradients

from hybrid import autograd, nd


def standardize(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def batch_norm(x, gamma, beta, fix_gamma=False, **settings):
    running = nd.zeros_like(gamma).detach(), nd.ones_like(gamma).detach()
    return nd.BatchNorm(x, gamma, beta, *running, fix_gamma=fix_gamma, **settings)


def test_training_uses_the_batch_and_moves_the_running_statistics(rng, ctx):
    x = rng.normal(3, 2, size=(4, 5, 3))
    gamma, beta, mean, variance = rng.uniform(0.5, 2, (4, 3))
    arrays = [array(a, ctx) for a in (x, gamma, beta, mean, variance)]

    with autograd.train_mode():
        y = nd.BatchNorm(*arrays, eps=0.1, momentum=0.75, fix_gamma=False, axis=-1)

    assert_allclose(y.asnumpy(), standardize(x, (0, 1), 0.1) * gamma + beta)
    assert_allclose(arrays[3].asnumpy(), 0.75 * mean + 0.25 * x.mean((0, 1)))
    assert_allclose(arrays[4].asnumpy(), 0.75 * variance + 0.25 * x.var((0, 1)))


@pytest.mark.parametrize("training", [False, True])
def test_running_statistics_are_used_and_left_alone_otherwise(training, rng):
    x = rng.normal(size=(4, 3))
    gamma, beta, mean, variance = rng.uniform(0.5, 2, (4, 3))
    arrays = [array(a) for a in (x, gamma, beta, mean, variance)]

    with autograd.record(train_mode=training):
        outputs = nd.BatchNorm(*arrays, use_global_stats=training, output_mean_var=True)

    inverse = (variance + 1e-3) ** -0.5
    for output, expected in zip(outputs, [(x - mean) * inverse + beta, mean, inverse], strict=True):
        assert_allclose(output.asnumpy(), expected)
    assert_array_equal(arrays[3].asnumpy(), mean)


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((4, 3, 2, 5), {}),
        ((6, 3), {"fix_gamma": True}),
        ((4, 2, 3), {"axis": -1}),
        ((4, 1, 3), {}),
        ((4, 3, 2), {"use_global_stats": True}),
    ],
)
def test_batch_norm_gradients_to_second_order(shape, settings, rng):
    inputs = rng.normal(1, 2, size=shape), *rng.uniform(0.5, 2, (2, shape[settings.get("axis", 1)]))
    check_gradients(lambda *a: batch_norm(*a, **settings), *inputs)
    check_second_gradients(lambda *a: batch_norm(*a, **settings), *inputs)


def test_float16_data_is_normalised_in_float32(rng):
    x = rng.normal(0, 1000, size=(64, 2)).astype("float16")  # Its squares overflow float16.
    with autograd.train_mode():
        y = batch_norm(array(x), nd.ones(2), nd.zeros(2))
    assert y.dtype == np.float16
    assert_allclose(y.asnumpy(), standardize(x.astype("float64"), 0, 0), atol=2e-3)


def test_an_empty_batch_does_not_spoil_the_running_statistics():
    mean, variance = nd.zeros(2), nd.ones(2)
    with autograd.train_mode():
        nd.BatchNorm(nd.ones((0, 2)), nd.ones(2), nd.zeros(2), mean, variance)
    assert_array_equal([mean.asnumpy(), variance.asnumpy()], [[0, 0], [1, 1]])


@pytest.mark.parametrize(
    ("name", "settings", "grouped", "axes"),
    [
        ("LayerNorm", {"axis": 1}, (2, 6, 5), 1),
        ("InstanceNorm", {}, (2, 6, 5), 2),
        ("GroupNorm", {"num_groups": 3}, (2, 3, 10), 2),
    ],
)
def test_per_sample_norms(name, settings, grouped, axes, rng):
    x, (gamma, beta) = rng.normal(size=(2, 6, 5)), rng.normal(size=(2, grouped[1]))

    def normalize(*inputs):
        return getattr(nd, name)(*inputs, eps=0.1, **settings)

    expected = standardize(x.reshape(grouped), axes, 0.1) * gamma[:, None] + beta[:, None]
    assert_allclose(normalize(*map(array, (x, gamma, beta))).asnumpy(), expected.reshape(x.shape))
    check_gradients(normalize, x, gamma, beta)


def test_layer_norm_gives_its_statistics_as_mxnet_does():
    _, mean, deviation = nd.LayerNorm(
        nd.array([[1, 5]]), nd.ones(2), nd.zeros(2), output_mean_var=True
    )
    assert_allclose([mean.asnumpy(), deviation.asnumpy()], [[[3]], [[2.0000024]]], rtol=1e-6)


@pytest.mark.parametrize(
    ("mode", "axes"), [("instance", (1, 2, 3)), ("channel", 1), ("spatial", (2, 3))]
)
def test_l2_normalization(mode, axes, rng):
    x = rng.normal(size=(2, 3, 4, 2))
    expected = x / np.sqrt(np.sum(x * x, axes, keepdims=True) + 0.1)
    assert_allclose(nd.L2Normalization(array(x), 0.1, mode).asnumpy(), expected)


def test_l2_normalization_of_zeros_has_a_finite_gradient():
    assert_allclose(gradients(nd.L2Normalization, np.zeros((1, 2)))[0], 1e5)
