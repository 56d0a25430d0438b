"""Convolution and pooling with random settings, against loops over output positions."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ops.numeric import array, check_gradients, check_second_gradients, gradients

from hybrid import nd

CHANNELS_LAST = {1: "NWC", 2: "NHWC", 3: "NDHWC"}


def draw_convolution(axes, seed):
    rng = np.random.default_rng([axes, seed])
    kernel, stride, dilate = rng.integers(1, 4, (3, axes))
    pad, (groups, depth, filters) = rng.integers(0, 3, axes), rng.integers(1, 4, 3)
    extents = np.maximum((kernel - 1) * dilate + 1 - 2 * pad, 1) + rng.integers(0, 4, axes)
    x = rng.normal(size=(2, groups * depth, *extents))
    w = rng.normal(size=(groups * filters, depth, *kernel))
    settings = {"kernel": kernel, "stride": stride, "dilate": dilate, "pad": pad}
    return x, w, rng.normal(size=len(w)), settings | {"num_filter": len(w), "num_group": groups}


def convolve(x, w, kernel, stride, dilate, pad, num_filter, num_group):
    x = np.pad(x, [(0, 0), (0, 0), *zip(pad, pad, strict=True)])
    span = (kernel - 1) * dilate + 1
    y = np.zeros((len(x), num_filter, *((x.shape[2:] - span) // stride + 1)))
    for at, f in itertools.product(np.ndindex(y.shape[2:]), range(num_filter)):
        group = np.split(x, num_group, 1)[f * num_group // num_filter]
        patch = group[..., *map(slice, at * stride, at * stride + span, dilate)]
        y[:, f, *at] = (patch * w[f]).reshape(len(x), -1).sum(1)
    return y


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_convolution_matches_the_direct_sum(axes, seed, ctx):
    x, w, b, settings = draw_convolution(axes, seed)
    y = nd.Convolution(*(array(a, ctx) for a in (x, w, b)), **settings)
    expected = convolve(x, w, **settings) + b.reshape(-1, *[1] * axes)
    assert_allclose(y.asnumpy(), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_convolution_gradients_to_second_order(axes, seed):
    *inputs, settings = draw_convolution(axes, seed)
    check_gradients(lambda *a: nd.Convolution(*a, **settings), *inputs)
    check_second_gradients(lambda *a: nd.Convolution(*a, **settings) / 4, *inputs)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_deconvolution_is_the_transpose_of_convolution(axes, seed, rng):
    x, w, _, settings = draw_convolution(axes, seed)
    forward = convolve(x, w, **settings)
    y = rng.normal(size=forward.shape)
    span = (settings["kernel"] - 1) * settings["dilate"] + 1
    adj = (x.shape[2:] + 2 * settings["pad"] - span) % settings["stride"]

    def transposed(y, w):
        return nd.Deconvolution(y, w, **settings | {"adj": adj, "num_filter": x.shape[1]})

    back = transposed(array(y), array(w)).asnumpy()
    assert back.shape == x.shape
    assert_allclose(np.sum(back * x), np.sum(forward * y))
    check_gradients(transposed, y, w)


@pytest.mark.parametrize(
    ("size", "recorded"), [(6, [0, 1, 10, 102, 20, 200]), (4, [1, 10, 102, 20])]
)
def test_target_shape_trims_as_in_mxnet(size, recorded):
    x, w = nd.array([[[0, 1, 2]]]), nd.array([[[1, 10, 100]]])
    y = nd.Deconvolution(x, w, kernel=3, stride=2, num_filter=1, target_shape=size)
    assert_array_equal(y.asnumpy(), [[recorded]])


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_convolution_with_channels_last(axes):
    x, w, _, settings = draw_convolution(axes, seed=0)
    inputs = (array(np.moveaxis(a, 1, -1)) for a in (x, w))
    y = nd.Convolution(*inputs, no_bias=True, layout=CHANNELS_LAST[axes], **settings)
    assert_allclose(y.asnumpy(), np.moveaxis(convolve(x, w, **settings), 1, -1), atol=1e-12)


def test_attributes_by_position_follow_mxnets_order():
    x, w = nd.ones((1, 1, 5)), nd.ones((2, 1, 3))
    y = nd.Convolution(x, w, None, (3,), (2,), (1,), (1,), 2, 1, 256, True)
    assert_array_equal(y.asnumpy(), [[[2, 3, 2]] * 2])


POOLS = {
    "max": ({"pool_type": "max"}, lambda inside, padded: inside.max(-1)),
    "sum": ({"pool_type": "sum"}, lambda inside, padded: inside.sum(-1)),
    "avg": ({"pool_type": "avg"}, lambda inside, padded: inside.sum(-1) / padded),
    "avg inside": (
        {"pool_type": "avg", "count_include_pad": False},
        lambda inside, padded: inside.mean(-1),
    ),
    "l2": (
        {"pool_type": "lp", "p_value": 2},
        lambda inside, padded: np.linalg.norm(inside, axis=-1),
    ),
}


def pool(x, reduce, kernel, stride, pad, pooling_convention):
    extents = np.array(x.shape[2:])
    rounding = np.ceil if pooling_convention == "full" else np.floor
    y = np.zeros((*x.shape[:2], *rounding((extents + 2 * pad - kernel) / stride + 1).astype(int)))
    for at in np.ndindex(y.shape[2:]):
        start = at * stride - pad
        inside = x[..., *map(slice, np.maximum(start, 0), start + kernel)]
        padded = np.prod(np.minimum(start + kernel, extents + pad) - start)
        y[..., *at] = reduce(inside.reshape(*x.shape[:2], -1), padded)
    return y


@pytest.mark.parametrize("convention", ["valid", "full"])
@pytest.mark.parametrize("name", POOLS)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_pooling_matches_the_direct_loop_and_its_slopes(axes, seed, name, convention):
    rng = np.random.default_rng([axes, seed])
    kernel = rng.integers(2, 5, axes)
    pad = rng.integers(0, 2, axes)
    stride = rng.integers(1, kernel - pad + 1)  # So that every window meets the data.
    x = rng.normal(size=(2, 2, *(kernel + rng.integers(0, 4, axes))))
    window = {"kernel": kernel, "stride": stride, "pad": pad, "pooling_convention": convention}
    settings, reduce = POOLS[name]

    y = nd.Pooling(array(x), **window, **settings)

    assert_allclose(y.asnumpy(), pool(x, reduce, **window), strict=True)
    check_gradients(lambda x: nd.Pooling(x, **window, **settings), x)


@pytest.mark.parametrize("name", POOLS)
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_global_pooling_with_channels_last(axes, name, rng, ctx):
    x, (settings, reduce) = rng.normal(size=(2, 3, *[4] * axes)), POOLS[name]
    last = array(np.moveaxis(x, 1, -1), ctx)
    y = nd.Pooling(last, global_pool=True, layout=CHANNELS_LAST[axes], **settings)
    expected = reduce(x.reshape(2, 3, -1), 4**axes).reshape(2, *[1] * axes, 3)
    assert_allclose(y.asnumpy(), expected, strict=True)


@pytest.mark.parametrize("window", [{"global_pool": True}, {"kernel": (2, 2)}])
def test_the_first_of_tied_maxima_gets_the_gradient(window):
    (grad,) = gradients(lambda x: nd.Pooling(x, **window), [[[[1.0, 4], [4, 4]]]])
    assert_array_equal(grad, [[[[0, 1], [0, 0]]]])


@pytest.mark.parametrize(
    ("settings", "recorded"),
    [
        ({"pool_type": "max"}, [1, 3, np.finfo("float32").min]),
        ({"pool_type": "avg"}, [0.5, 2.5, 0]),
        ({"pool_type": "avg", "count_include_pad": False}, [1, 2.5, 0]),
    ],
)
def test_a_window_beyond_the_data_gives_what_mxnet_gives(settings, recorded):
    x = nd.array([[[1, 2, 3]]])
    y = nd.Pooling(x, kernel=2, stride=2, pad=1, pooling_convention="full", **settings)
    assert_array_equal(y.asnumpy(), [[recorded]])


def test_same_convention_starts_a_window_at_every_stride():
    y = nd.Pooling(nd.array([[[1, 2, 3, 4, 5]]]), kernel=2, stride=2, pooling_convention="same")
    assert_array_equal(y.asnumpy(), [[[2, 4, 5]]])


def test_lp_pooling_of_zeros_has_a_finite_gradient():
    (grad,) = gradients(lambda x: nd.Pooling(x, 2, "lp", p_value=2), [[[0.0, 0, -1]]])
    assert_array_equal(grad, [[[0, 0, -1]]])


@pytest.mark.parametrize("mode", ["concat", "sum"])
def test_nearest_upsampling_brings_inputs_to_one_size(mode, rng):
    small, large = rng.normal(size=(1, 2, 1, 2)), rng.normal(size=(1, 2, 2, 4))
    parts = [np.kron(small, np.ones((4, 4))), np.kron(large, np.ones((2, 2)))]
    settings = {"scale": 4, "sample_type": "nearest", "multi_input_mode": mode}
    y = nd.UpSampling(array(small), array(large), **settings)
    assert_allclose(y.asnumpy(), sum(parts) if mode == "sum" else np.concatenate(parts, 1))


def test_bilinear_upsampling_keeps_a_ramp_straight():
    taps = [0.25, 0.75, 0.75, 0.25]
    ramp, weight = nd.array([[[[0, 4, 8]] * 3]]), nd.array([[np.outer(taps, taps)]])
    y = nd.UpSampling(ramp, weight, scale=2, sample_type="bilinear", num_filter=1)
    assert_allclose(y.asnumpy()[0, 0, 1:-1, 1:-1], [[1, 3, 5, 7]] * 4)
