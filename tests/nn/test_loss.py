import numpy as np
import pytest
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid.gluon import loss


def run(block, hybridize, *arrays):
    block.hybridize(hybridize)
    return block(*map(mx.nd.array, arrays)).asnumpy()


def log_softmax(x, axis):
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def test_l2_is_half_the_square_and_reshapes_its_label(rng, hybridize):
    pred, label, weights = (
        rng.normal(size=(3, 2, 2)),
        rng.normal(size=(3, 4)),
        rng.random((3, 1, 1)),
    )
    expected = (1.5 * weights * (pred - label.reshape(3, 2, 2)) ** 2).mean((1, 2))
    assert_allclose(run(loss.L2Loss(3), hybridize, pred, label, weights), expected, rtol=1e-5)


def test_l1_keeps_the_batch_axis(rng, hybridize):
    pred, label = rng.normal(size=(2, 3, 4))
    got = run(loss.L1Loss(batch_axis=1), hybridize, pred, label)
    assert_allclose(got, abs(pred - label).mean(0), rtol=1e-5)


def test_cross_entropy_and_its_gradient(rng, hybridize):
    logits, labels = rng.normal(size=(3, 5)), [4, 0, 2]
    block, x = loss.SoftmaxCELoss(), mx.nd.array(logits)
    block.hybridize(hybridize)
    x.attach_grad()
    with mx.autograd.record():
        losses = block(x, mx.nd.array(labels))
    losses.backward()
    log_p = log_softmax(logits, 1)
    assert_allclose(losses.asnumpy(), -log_p[range(3), labels], rtol=1e-5)
    assert_allclose(x.grad.asnumpy(), np.exp(log_p) - np.eye(5)[labels], atol=1e-6)


@pytest.mark.parametrize("from_logits", [False, True])
def test_cross_entropy_with_distributions_along_an_inner_axis(rng, from_logits):
    pred, label = rng.normal(size=(2, 3, 4)), rng.random((2, 3, 4))
    block = loss.SoftmaxCrossEntropyLoss(1, sparse_label=False, from_logits=from_logits)
    log_p = pred if from_logits else log_softmax(pred, 1)
    assert_allclose(run(block, False, pred, label), -(log_p * label).sum(1).mean(1), atol=1e-6)


def test_cross_entropy_of_huge_logits_is_finite():
    assert run(loss.SoftmaxCELoss(), False, [[1e4, 0]], [1]).tolist() == [1e4]


def test_label_of_another_size_is_refused_with_both_shapes():
    with pytest.raises(mx.MXNetError, match=r"(?s)\(2, 1\).*\(2, 3\)"):
        run(loss.L2Loss(), False, np.ones((2, 3)), np.ones((2, 1)))
