"""Values that are used many times: their gradients' sums, and their products."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from hybrid import autograd, nd, nn
from hybrid.compiler.profile import profile


def gradients(function, *arrays, ctx=None):
    """The gradients of a compiled function, and the kernels of both passes."""
    net, inputs = nn.HybridLambda(function), [nd.array(x, ctx) for x in arrays]
    net.hybridize()
    for x in inputs:
        x.attach_grad()
    with profile() as timings:
        with autograd.record():
            y = net(*inputs)
        y.backward()
    return [x.grad.asnumpy() for x in inputs], [timing.kernel.name for timing in timings]


runs = st.builds(
    lambda start, size: slice(start, start + size), st.integers(0, 5), st.integers(1, 4)
)
keys = st.tuples(runs) | st.tuples(st.just(slice(None)), runs | st.just(slice(1, 6, 2)))


@settings(max_examples=25)
@given(st.lists(keys | st.tuples(runs, runs), min_size=2, max_size=5))
def test_slices_with_gaps_repeats_and_overlaps_sum_their_gradients(chosen):
    expected = np.zeros((6, 6))
    for factor, key in enumerate(chosen, 2):
        expected[key] += factor

    def weighted(F, x):
        return [x[key] * factor for factor, key in enumerate(chosen, 2)]

    net, x = nn.HybridLambda(weighted), nd.ones((6, 6))
    net.hybridize()
    x.attach_grad()
    with autograd.record():
        parts = net(x)
    autograd.backward(parts)
    assert_array_equal(x.grad.asnumpy(), expected)


def test_the_gradient_of_a_split_adds_nothing(ctx, rng):
    x = rng.normal(size=(3, 8))
    (grad,), kernels = gradients(lambda F, x: F.concat(*F.split(x, 4)[::-1]) * 2, x, ctx=ctx)
    assert_array_equal(grad, np.full((3, 8), 2))
    assert not any("add" in name for name in kernels)


@pytest.mark.parametrize("batch", [3, 13])  # Joined, below and past the depth of another template.
def test_a_weight_in_a_loop_is_packed_once_and_has_one_product_for_a_gradient(rng, batch):
    def loop(F, h, w):
        for _ in range(6):
            h = F.FullyConnected(h, w, num_hidden=20, no_bias=True)
        return h

    h, w = rng.normal(size=(batch, 20)), rng.normal(size=(20, 20)) / 4
    (_, grad), kernels = gradients(loop, h, w)

    power = np.linalg.matrix_power
    terms = [(np.ones_like(h) @ power(w, 5 - t)).T @ h @ power(w.T, t) for t in range(6)]
    assert_allclose(grad, sum(terms), rtol=1e-4, atol=1e-3)
    assert sum(name.startswith(("matmul", "filtergrad")) for name in kernels) == 6 + 6 + 1
    assert kernels.count("pack") <= 3


@pytest.mark.parametrize(("rows", "inputs", "units"), [(64, 1, 17), (700, 70, 1), (130, 33, 300)])
def test_a_dense_layers_gradients_over_many_rows(rng, rows, inputs, units):
    x, w, g = (rng.normal(size=s) for s in ((rows, inputs), (units, inputs), (rows, units)))
    (of_x, of_w, _), _ = gradients(lambda F, x, w, g: F.dot(x, w, transpose_b=True) * g, x, w, g)
    assert_allclose(of_x, g @ w, atol=1e-4)
    assert_allclose(of_w, g.T @ x, atol=1e-4)


@pytest.mark.parametrize("batch", [15, 20])
def test_a_loop_whose_rows_are_divided_among_the_threads(rng, batch):
    def formula(F, x, w):
        for _ in range(5):
            x = F.tanh(F.dot(x, w))
        return x

    x, w = rng.normal(size=(batch, 200)), rng.normal(size=(200, 200)) / 15
    block = nn.HybridLambda(formula)
    block.hybridize()
    assert_allclose(block(nd.array(x), nd.array(w)).asnumpy(), formula(np, x, w), atol=1e-5)
