"""Operators that end a network, against the derivatives of their losses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from ops.numeric import array, check_gradients, gradients

import hybrid as mx
from hybrid import nd


@pytest.mark.parametrize(
    ("name", "slope"),
    [
        ("LinearRegressionOutput", lambda x, y: x - y),
        ("MAERegressionOutput", lambda x, y: np.sign(x - y)),
        ("LogisticRegressionOutput", lambda x, y: 1 / (1 + np.exp(-x)) - y),
    ],
)
def test_regression_heads_average_over_a_sample_and_ignore_the_head_gradient(rng, name, slope):
    x, label, head = rng.normal(size=(3, 4, 5))
    grad, _ = gradients(lambda *a: getattr(nd, name)(*a, grad_scale=2), x, label, head=head)
    assert_allclose(grad, slope(x, label) * 2 / 5)


def test_a_single_regression_output_has_a_vector_of_labels():
    head = mx.sym.LinearRegressionOutput(mx.sym.var("x"))
    assert head.infer_shape(x=(4, 1))[0] == [(4, 1), (4,)]


@pytest.mark.parametrize(("use_linear", "expected"), [(True, [-2, 2, 0]), (False, [-2, 5, 0])])
def test_svm_output(use_linear, expected):
    x, label = np.array([[0.5, 0.25, -3]]), np.zeros(1)
    grad, _ = gradients(lambda *a: nd.SVMOutput(*a, 1, 2, use_linear), x, label)
    assert_allclose(grad, [expected])


def test_softmax_cross_entropy(rng):
    x, label = rng.normal(size=(3, 4)), array([2.0, 0, 3])
    expected = np.sum(np.log(np.exp(x).sum(1)) - x[range(3), [2, 0, 3]])
    assert_allclose(nd.softmax_cross_entropy(array(x), label).asnumpy(), [expected])
    check_gradients(lambda a: nd.softmax_cross_entropy(a, label), x)
    with pytest.raises(mx.MXNetError, match="index 4 is out of range"):
        nd.softmax_cross_entropy(array(x), label + 1)


def test_the_sparseness_penalty_follows_the_running_mean():
    x, running = np.array([[0.2, 0.5], [0.4, 0.9]]), array([0.1, 0.3])
    (grad,) = gradients(lambda a: nd.IdentityAttachKLSparseReg(a, running, 0.2, 1, 0.5), x)
    assert_allclose(running.asnumpy(), [0.2, 0.5])
    assert_allclose(grad, [[1, 1 + 0.8 / 0.5 - 0.2 / 0.5]] * 2)
