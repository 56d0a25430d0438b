import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from ops.everywhere import block_of, same_everywhere
from ops.numeric import check_gradients

import hybrid as mx
from hybrid import autograd, nd

X = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
BOUNDS = st.none() | st.integers(-6, 6)
INDICES = st.integers(-3, 2)
ITEMS = (
    INDICES
    | st.builds(slice, BOUNDS, BOUNDS, st.sampled_from([None, 2, -1]))
    | arrays(np.int64, st.sampled_from([(2,), (1,), (3, 1), (3, 2)]), elements=INDICES)
)


@st.composite
def keys(draw):
    items = draw(st.lists(ITEMS, min_size=1, max_size=3))
    if len(items) < 3 and draw(st.booleans()):
        items.insert(draw(st.integers(0, len(items))), ...)
    if draw(st.booleans()):
        items.insert(draw(st.integers(0, len(items))), None)
    return tuple(items)


@given(keys())
def test_reading_is_numpys(key):
    assert_array_equal(nd.array(X)[key].asnumpy(), np.atleast_1d(X[key]), strict=True)


@given(keys(), st.sampled_from(["in place", "recorded", "gpu"]))
def test_writing_is_numpys(key, how):
    expected = X.copy()
    update = -np.arange(X[key].size, dtype=np.float32).reshape(X[key].shape)
    expected[key] = update
    source = nd.array(X, mx.gpu() if how == "gpu" else mx.cpu())
    source.attach_grad()
    with autograd.record() if how == "recorded" else autograd.pause():
        x = source * 1
        x[key] = update
    assert_array_equal(x.asnumpy(), expected)


@pytest.mark.parametrize(
    "index", [[2, 0], range(2, -1, -2), nd.array([2.5, 0]), np.array([2.0, 0])]
)
def test_many_things_are_arrays_of_indices(index):
    assert_array_equal(nd.array(X)[index].asnumpy(), X[[2, 0]])


def test_a_boolean_mask_selects():
    x, mask = nd.array(X), X[0] % 3 == 0
    assert_array_equal(x[..., mask].asnumpy(), X[..., mask])
    x[:, nd.array(mask, dtype="bool")] = -1
    assert_array_equal(x.asnumpy(), np.where(mask, -1, X))


@pytest.mark.parametrize(
    ("key", "reason"),
    [
        ([0, 3], "index 3 is out of range"),
        (([0, 1], [0, 1, 2]), "do not broadcast"),
        (([0],) * 4, "too many indices"),
        ([True, False], "mask of length 2"),
        (["a"], "must hold numbers"),
        (1.5, "float is not supported"),
    ],
)
def test_a_bad_subscript_is_refused_and_writes_nothing(key, reason):
    x = nd.array(X)
    with pytest.raises(IndexError, match=reason):
        x[key] = -1
    assert_array_equal(x.asnumpy(), X)


@pytest.mark.parametrize(
    ("select", "is_view"),
    [
        (lambda x: x[1], True),
        (lambda x: x[1, 1:3], True),
        (lambda x: x.reshape(-1), True),
        (lambda x: x.detach(), True),
        (lambda x: x.flatten(inplace=True), True),
        (lambda x: x.expand_dims(0, True).squeeze(inplace=True), True),
        (lambda x: x.flatten(), False),
        (lambda x: x[:, 1], False),
        (lambda x: x[[1]], False),
        (lambda x: x.tostype("default"), False),
    ],
)
def test_views_are_those_of_mxnet(select, is_view):
    x = nd.array(X)
    select(x)[[0]] = -1
    assert (x.min().asscalar() == -1) == is_view


def _edited(F, x, i):
    y = x * x
    y[i, 1:, [0]] = x[0, 0, :3]
    y[1][i] += x[0, :2]
    return y[:, i, i]


def test_subscripts_mean_the_same_in_a_traced_block(rng):
    x, i = rng.normal(size=(3, 4, 5)), np.array([2, 0])
    expected = x * x
    expected[i, 1:, [0]] = x[0, 0, :3]
    expected[1][i] += x[0, :2]
    assert_array_equal(same_everywhere(_edited, x, i)[0], expected[:, i, i])
    check_gradients(lambda x: _edited(nd, x, nd.array(i)), x)


def test_an_exported_subscript_fits_other_batch_sizes(tmp_path):
    block = block_of(lambda F, x: x[:, [2, 0], [[1], [4]]])
    block(nd.array(X))
    block.export(str(tmp_path / "net"))
    files = str(tmp_path / "net-symbol.json"), "data", str(tmp_path / "net-0000.params")
    loaded = mx.gluon.SymbolBlock.imports(*files)
    assert_array_equal(loaded(nd.array(X[:1])).asnumpy(), X[:1, [2, 0], [[1], [4]]])
