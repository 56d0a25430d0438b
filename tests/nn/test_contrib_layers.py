"""Embedding, padding, the learned activations, and the layers of `gluon.contrib`."""

import math

import numpy as np
import pytest
from nn.blocks import assert_same, chain

import hybrid as mx
from hybrid import autograd, nd, nn
from hybrid.gluon import contrib


@pytest.fixture
def x(rng):
    return rng.normal(size=(2, 4, 3, 3))


@pytest.mark.parametrize(
    ("build", "formula"),
    [
        (lambda: nn.PReLU(in_channels=4), lambda x: np.where(x > 0, x, x / 4)),
        (lambda: nn.ELU(2), lambda x: np.where(x > 0, x, 2 * np.expm1(x))),
        (nn.SELU, lambda x: 1.050701 * np.where(x > 0, x, 1.673263 * np.expm1(x))),
        (nn.GELU, lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2),
        (lambda: nn.Swish(2), lambda x: x / (1 + np.exp(-2 * x))),
        (nn.BatchNormReLU, lambda x: np.maximum(x, 0) / (1 + 1e-5) ** 0.5),
        (
            lambda: nn.ReflectionPad2D(2),
            lambda x: np.pad(x, [(0, 0)] * 2 + [(2, 2)] * 2, "reflect"),
        ),
    ],
)
def test_layers_follow_their_formula(x, build, formula):
    assert_same(chain(build())(nd.array(x)), formula(x))


def test_embedding_gathers_rows_and_adds_their_gradients(hybridize):
    net = chain(nn.Embedding(3, 2))
    net.hybridize(hybridize)
    with autograd.record():
        y = net(nd.array([[2, 0, 2]]))
    y.backward()
    assert_same(y, net[0].weight.data().asnumpy()[np.array([[2, 0, 2]])])
    assert net[0].weight.grad().asnumpy().tolist() == [[1, 1], [0, 0], [2, 2]]


@pytest.mark.parametrize("factors", [(3,), (2, 3), (2, 1, 3)])
def test_pixel_shuffle_interleaves_runs_of_channels(rng, factors):
    rank = len(factors)
    x = rng.normal(size=(1, 2 * math.prod(factors), *(2,) * rank))
    y = getattr(contrib.nn, f"PixelShuffle{rank}D")(factors)(nd.array(x)).asnumpy()
    for channel, offsets in enumerate(np.ndindex(factors)):
        places = [slice(start, None, step) for start, step in zip(offsets, factors, strict=True)]
        assert_same(y[..., *places], x[:, channel :: math.prod(factors)])


@pytest.mark.parametrize("kind", [contrib.nn.Concurrent, contrib.nn.HybridConcurrent])
def test_concurrent_joins_its_branches_and_a_slice_keeps_the_axis(x, kind):
    block = kind(axis=1)
    block.add(nn.Activation("tanh"), contrib.nn.Identity(), nn.HybridLambda("negative"))
    assert_same(block[1:](nd.array(x)), np.concatenate([x, -x], 1))


def test_sync_batch_norm_on_one_device_is_batch_norm(x):
    with autograd.train_mode():
        y = chain(contrib.nn.SyncBatchNorm(num_devices=1))(nd.array(x))
    mean, variance = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
    assert_same(y, (x - mean) / np.sqrt(variance + 1e-5))


@pytest.mark.parametrize("kind", ["DeformableConvolution", "ModulatedDeformableConvolution"])
def test_a_new_deformable_convolution_is_an_ordinary_one(x, kind):
    layer, x = getattr(contrib.cnn, kind)(2, 3, padding=1, num_deformable_group=2), nd.array(x)
    layer.initialize(mx.init.Normal(1))
    y, weight = layer(x), layer.deformable_conv_weight.data()
    assert_same(y, nd.Convolution(x, weight, kernel=(3, 3), pad=(1, 1), num_filter=2, no_bias=True))
