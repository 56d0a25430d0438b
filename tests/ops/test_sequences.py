"""The sequence operators, the CTC loss and the RNN operator."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from ops.numeric import array, check_gradients, check_second_gradients

import hybrid as mx
from hybrid import nd, nn


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.sampled_from([0, 1]))
def test_each_sample_is_cut_at_its_length(lengths, axis):
    data = np.arange(8.0 * len(lengths)).reshape(4, -1, 2)
    arguments = array(data.swapaxes(0, axis)), nd.array(lengths), True
    masked = nd.SequenceMask(*arguments, value=-1, axis=axis).asnumpy().swapaxes(0, axis)
    turned = nd.SequenceReverse(*arguments, axis=axis).asnumpy().swapaxes(0, axis)
    last = nd.SequenceLast(*arguments, axis=axis).asnumpy()
    for sample, n in enumerate(lengths):
        valid, padding = data[:n, sample], data[n:, sample]
        assert_array_equal(masked[:, sample], np.vstack([valid, np.full_like(padding, -1)]))
        assert_array_equal(turned[:, sample], np.vstack([valid[::-1], padding]))
        assert_array_equal(last[sample], valid[-1])


@pytest.mark.parametrize(
    ("name", "expected"),
    [("SequenceMask", [[1], [2]]), ("SequenceLast", [2]), ("SequenceReverse", [[2], [1]])],
)
def test_without_lengths_everything_is_valid(name, expected):
    assert getattr(nd, name)(nd.array([[1], [2]])).asnumpy().tolist() == expected


@pytest.mark.parametrize("name", ["SequenceMask", "SequenceLast", "SequenceReverse"])
def test_sequence_gradients(rng, name):
    check_gradients(
        lambda x: getattr(nd, name)(x, nd.array([3, 1]), True), rng.normal(size=(3, 2, 2))
    )


def ctc_by_enumeration(scores, label, blank):
    p = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    paths = itertools.product(range(p.shape[1]), repeat=len(p))
    spelling = [x for x in paths if [k for k, _ in itertools.groupby(x) if k != blank] == label]
    return -np.log(sum(p[range(len(p)), path].prod() for path in spelling))


@given(st.lists(st.integers(1, 2), max_size=2), st.integers(3, 4), st.booleans())
def test_ctc_sums_over_all_paths(tokens, frames, blank_is_last):
    scores = np.random.default_rng(0).normal(size=(4, 1, 3))
    padded = np.array([[*tokens, 0, 0, 0][:3]]) - blank_is_last
    options = {"use_data_lengths": True, "blank_label": "last" if blank_is_last else "first"}
    loss = nd.CTCLoss(array(scores), nd.array(padded), nd.array([frames]), **options)
    label = padded[0, : len(tokens)].tolist()
    assert_allclose(
        loss.asscalar(), ctc_by_enumeration(scores[:frames, 0], label, 2 * blank_is_last)
    )


def test_ctc_gradients(rng):
    def loss(x):
        return nd.ctc_loss(x, nd.array([[1, 1], [2, 1]]), nd.array([2, 1]), use_label_lengths=True)

    check_gradients(loss, rng.normal(size=(4, 2, 3)))
    check_second_gradients(loss, rng.normal(size=(3, 2, 3)))


def test_ctc_compiles(rng, ctx):
    scores, block = rng.normal(size=(3, 1, 3)), nn.HybridLambda("CTCLoss")
    block.hybridize()
    loss = block(nd.array(scores, ctx), nd.array([[2, 0]], ctx))
    assert_allclose(loss.asscalar(), ctc_by_enumeration(scores[:, 0], [2], 0), rtol=1e-5)


@pytest.mark.parametrize(("mode", "size"), [("rnn_tanh", 28), ("gru", 84), ("lstm", 112)])
def test_rnn_gradients(rng, mode, size):
    def layer(*inputs):
        options = {"state_size": 2, "num_layers": 1, "bidirectional": True, "state_outputs": True}
        return nd.concat(*(y.reshape(-1) for y in nd.RNN(*inputs, mode=mode, **options)), dim=0)

    shapes = [(3, 2, 3), size, *[(2, 2, 2)] * (1 + (mode == "lstm"))]
    check_gradients(layer, *(rng.normal(size=shape) for shape in shapes))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nd.SequenceLast(x, nd.array([0, 1]), True), "SequenceLast"),
        (lambda x: nd.SequenceReverse(x, nd.array([4, 1]), True), "SequenceReverse"),
        (lambda x: nd.SequenceMask(x, nd.ones(3), True), r"shape \(2,\)"),
        (lambda x: nd.SequenceMask(x, nd.ones(2)), "does not take"),
        (lambda x: nd.CTCLoss(x, nd.array([[9], [1]])), r"CTCLoss \(label\)"),
        (lambda x: nd.RNN(x, x, x, state_size=2, num_layers=10**9, mode="gru"), "parameters of"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call(nd.ones((3, 2, 4))).asnumpy()
