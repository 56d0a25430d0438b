"""Operators of older networks, and the places where they differ from their successors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ops.examples import as_block, assert_printed, wave
from ops.numeric import check_gradients

import hybrid as mx
from hybrid import autograd, nd


def test_local_response_normalization(rng):
    assert_printed(nd.LRN(wave(1, 4, 1, 1), nsize=3, alpha=2), [0, 0.4709, -0.1051, -0.4502])
    check_gradients(lambda x: nd.LRN(x, nsize=5, alpha=2), rng.normal(size=(2, 6, 2, 3)))


def test_the_first_max_pooling_pads_with_zeros():
    assert_printed(nd.Pooling_v1(wave(1, 1, 2, 2) - 1, kernel=(2, 2), pad=(0, 1)), [0, -0.0083, 0])


def synchronized(x, **options):
    vectors = nd.ones(3), nd.zeros(3), nd.zeros(3), nd.ones(3)
    return nd.contrib.SyncBatchNorm(x, *vectors, key="norm", **options)


def test_sync_batch_norm_on_one_device_uses_the_batch_and_reports_its_variance():
    x = wave(4, 3, 2, 2)
    with autograd.train_mode():
        y, _, variance = synchronized(x, output_mean_var=True)
    assert_allclose(variance.asnumpy(), x.asnumpy().var((0, 2, 3)), rtol=1e-5)
    assert_allclose(y.asnumpy().mean((0, 2, 3)), 0, atol=1e-6)


def test_sync_batch_norm_on_several_devices_predicts_but_does_not_train():
    x = wave(4, 3, 2, 2)
    assert_allclose(synchronized(x, ndev=2, eps=0).asnumpy(), x.asnumpy())
    with autograd.train_mode(), pytest.raises(mx.MXNetError, match="among 2 devices"):
        synchronized(x, ndev=2)


def test_a_wider_softmax_of_float16_has_the_digits_that_mxnet_printed(hybridize):
    y = as_block(lambda F, x: F.softmax(x, dtype="float32"), hybridize)(
        wave(1, 3).astype("float16")
    )
    printed = np.float32([[0.2237548828125, 0.60302734375, 0.17333984375]])
    assert_array_equal(y.asnumpy(), printed, strict=True)
