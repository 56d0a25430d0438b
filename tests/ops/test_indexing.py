import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from ops.everywhere import block_of, same_everywhere
from ops.numeric import array, check_gradients, check_second_gradients, gradients

import hybrid as mx
from hybrid import nd

# Few distinct values, so that ties are common.
TIED = arrays(np.float32, (3, 5), elements=st.sampled_from([-np.inf, -1, 0, 2, np.inf]))


@pytest.mark.parametrize("mode", ["clip", "wrap"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_take_is_numpys(rng, mode, axis):
    x, index = rng.normal(size=(3, 4, 2)), np.array([[-2, 0], [7, 1]])
    taken = nd.take(array(x), nd.array(index), axis, mode)
    assert_array_equal(taken.asnumpy(), np.take(x, index, axis, mode=mode), strict=True)


@pytest.mark.parametrize(
    "formula",
    [
        lambda F, x, i: F.take(x, i, mode="raise"),
        lambda F, x, i: F.gather_nd(x, i),
        lambda F, x, i: F.scatter_nd(x, i, shape=3),
    ],
)
def test_an_index_out_of_range_is_an_error(formula, hybridize):
    with pytest.raises(IndexError, match="index 3 is out of range"):
        block_of(formula, hybridize)(nd.ones(3), nd.array([[0, 3, 1]])).asnumpy()


def test_embedding_infers_its_table_and_sums_the_gradients_of_a_repeated_row():
    symbol = mx.sym.Embedding(mx.sym.var("x"), input_dim=3, output_dim=2)
    assert symbol.infer_shape(x=(5, 7))[:2] == ([(5, 7), (3, 2)], [(5, 7, 2)])
    (grad,) = gradients(lambda w: nd.Embedding(nd.array([2, 0, 2]), w, 3, 2), np.ones((3, 2)))
    assert grad.tolist() == [[1, 1], [0, 0], [2, 2]]


def test_scatter_keeps_the_last_of_a_repeated_index_and_gives_each_a_gradient():
    def scatter(x):
        return nd.scatter_nd(x, nd.array([[1, 1, 0]]), shape=3)

    updates = np.array([np.inf, 5, 6])
    assert scatter(array(updates)).asnumpy().tolist() == [6, 5, 0]
    assert gradients(scatter, updates, head=np.array([1.0, 2, 3]))[0].tolist() == [2, 2, 1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nd.take(x, nd.array([[2, 0], [2, 3]]), axis=1),
        lambda x: nd.gather_nd(x, nd.array([[0, -1, 0], [1, 2, 1]])),
        lambda x: nd.scatter_nd(x, nd.array([[4, 0, 2]]), shape=(5, 4)),
        lambda x: nd.contrib.index_copy(x, nd.array([2]), x[:1] * x[1:2]),
        lambda x: nd.contrib.boolean_mask(x, nd.array([1, 0, 1])),
        lambda x: nd.sort(x, axis=None),
        lambda x: nd.topk(x, k=2, ret_typ="value"),
        lambda x: nd.cumsum(x, axis=0),
    ],
)
def test_gradients(rng, function):
    check_gradients(function, rng.normal(size=(3, 4)))
    check_second_gradients(function, rng.normal(size=(3, 4)))


@given(TIED, st.sampled_from([0, -1, None]), st.booleans())
def test_sorting_is_stable_in_both_directions(x, axis, is_ascend):
    order = np.argsort(x if is_ascend else -x, axis, kind="stable")
    assert_array_equal(nd.argsort(array(x), axis, is_ascend).asnumpy(), order)
    assert_array_equal(
        nd.sort(array(x), axis, is_ascend).asnumpy(), np.take_along_axis(x, order, axis)
    )


@given(TIED, st.integers(1, 5))
def test_the_results_of_topk_agree(x, k):
    values, indices = nd.topk(array(x), k=k, ret_typ="both", dtype="int32")
    mask = np.zeros_like(x)
    np.put_along_axis(mask, indices.asnumpy(), 1, 1)
    assert_array_equal(values.asnumpy(), -np.sort(-x)[:, :k])
    assert_array_equal(nd.topk(array(x), k=k, ret_typ="mask").asnumpy(), mask)


def test_an_axis_of_none_survives_json():
    symbol = mx.sym.load_json(mx.sym.sort(mx.sym.var("x"), axis=None).tojson())
    assert symbol.infer_shape(x=(2, 3))[1] == [(6,)]


def test_indices_that_the_type_cannot_hold_are_refused():
    with pytest.raises(mx.MXNetError, match="uint8 cannot hold indices up to 299"):
        nd.argsort(nd.zeros(300), dtype="uint8")


@given(arrays(np.int64, 4, elements=st.integers(0, 23)))
def test_ravel_undoes_unravel(flat):
    coordinates = nd.unravel_index(array(flat), shape=(-1, 3, 2))
    assert_array_equal(coordinates.asnumpy(), np.unravel_index(flat, (4, 3, 2)))
    assert_array_equal(nd.ravel_multi_index(coordinates, shape=(4, 3, 2)).asnumpy(), flat)


def test_index_array_holds_each_position():
    positions = nd.contrib.index_array(nd.zeros((2, 3)), axes=(1, 0)).asnumpy()
    assert_array_equal(positions, np.indices((2, 3))[::-1].transpose(1, 2, 0), strict=True)


def test_boolean_mask_cannot_be_compiled_and_says_so():
    with pytest.raises(mx.NotCompiledError, match="boolean_mask"):
        block_of(lambda F, x: F.contrib.boolean_mask(x, x))(nd.ones(2))


@pytest.mark.parametrize(("bins", "span"), [(7, (-1, 1)), (4, None), ([-3, 0, 0.5, 1], None)])
def test_histogram_is_numpys(rng, bins, span):
    x = np.append(rng.normal(size=50), [1, -1]).astype(np.float32)
    counts, edges = nd.histogram(array(x), nd.array(bins) if np.ndim(bins) else bins, span)
    expected_counts, expected_edges = np.histogram(x, bins, span)
    assert_array_equal(counts.asnumpy(), expected_counts)
    assert_allclose(edges.asnumpy(), expected_edges, 1e-6)


def test_count_sketch_adds_signed_elements():
    h, s = nd.array([[0, 1, 0, 1]]), nd.array([[1, 1, -1, 1]])
    assert nd.contrib.count_sketch(nd.array([[1, 2, 4, 8]]), h, s, 2).asnumpy().tolist() == [
        [-3, 10]
    ]


@pytest.mark.parametrize(
    ("a", "b"), [(1, 1.000001), (1, 1.1), (1, np.inf), (np.inf, np.inf), (np.nan,) * 2]
)
def test_allclose_is_numpys(a, b):
    close = nd.contrib.allclose(nd.array([0, a]), nd.array([0, b]))
    assert close.asscalar() == np.allclose(a, b, equal_nan=True)


def test_every_mode_agrees(rng):
    def formula(F, x, i):
        return [
            F.take(x, i, axis=1),
            F.scatter_nd(F.gather_nd(x, i), i, shape=(3, 4)),
            *F.topk(x, k=2, ret_typ="both"),
            F.cumsum(x),
            F.histogram(x, bins=3, range=(-1, 1))[0],
        ]

    same_everywhere(formula, rng.normal(size=(3, 4)), np.array([[0, 2, 0], [1, -1, 1]]))
