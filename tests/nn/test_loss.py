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


PRED = [[0.5, -1.5, 2.0], [0.25, 1.0, -0.75]]
SIGNS = [[1, -1, -1], [1, -1, 1]]
BITS = [[1, 0, 0], [1, 0, 1]]
SHARES = [[0.2, 0.5, 0.3], [0.6, 0.1, 0.3]]
WEIGHTS = [[2], [0.5]]
# The expected values were printed by MXNet 1.9.1.
RECORDED = [
    (loss.SigmoidBCELoss(), [PRED, BITS], [0.934139, 1.008691]),
    (loss.SigmoidBCELoss(weight=2), [PRED, BITS, WEIGHTS, [[1, 2, 3]]], [3.736558, 1.766605]),
    (loss.SigmoidBCELoss(from_sigmoid=True), [SHARES, BITS], [0.88642, 0.60672]),
    (loss.LogisticLoss(), [PRED, SIGNS], [0.934139, 1.008691]),
    (loss.LogisticLoss(label_format="binary"), [PRED, BITS, WEIGHTS], [1.868279, 0.504345]),
    (loss.KLDivLoss(from_logits=False), [PRED, SHARES], [1.246152, 0.575485]),
    (loss.HuberLoss(rho=0.5, batch_axis=1), [PRED, SHARES], [0.10625, 1.2, 1.125]),
    (loss.HingeLoss(margin=2), [PRED, SIGNS], [2.0, 2.5]),
    (loss.SquaredHingeLoss(), [PRED, SIGNS, WEIGHTS], [6.166667, 1.270833]),
    (loss.TripletLoss(margin=3), [PRED, SIGNS, BITS], [6.0, 6.0]),
    (loss.PoissonNLLLoss(), [PRED, BITS], [2.289263]),
    (
        loss.PoissonNLLLoss(from_logits=False, compute_full=True),
        [SHARES, [[1, 2, 3], [4, 1, 6]]],
        [5.385984],
    ),
    (loss.CosineEmbeddingLoss(margin=0.1), [SHARES, BITS, [1, -1]], [[0.675557], [0.838315]]),
    (loss.SDMLLoss(), [PRED, SHARES], [0.650929, 0.275]),
    (loss.CTCLoss(), [[PRED, SHARES], [[1, 0], [1, -1]]], [4.974236, 1.181216]),
]


@pytest.mark.parametrize(
    ("block", "inputs", "expected"), RECORDED, ids=[type(case[0]).__name__ for case in RECORDED]
)
def test_losses_give_mxnets_numbers(block, inputs, expected, hybridize):
    got = run(block, hybridize, *inputs)
    assert got.shape == np.shape(expected)
    assert_allclose(got, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("block", "label"), [(loss.SigmoidBCELoss(), 0), (loss.LogisticLoss(), -1)]
)
def test_logistic_losses_of_huge_scores_are_finite(block, label):
    assert run(block, False, [[1e4], [-1e4]], [[label]] * 2).tolist() == [1e4, 0]


def test_poisson_with_a_count_of_zero_is_finite():
    assert run(loss.PoissonNLLLoss(compute_full=True), False, [[0]], [[0]]).tolist() == [1]
