import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ops.numeric import array, check_gradients

from hybrid import nd


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "max", "min"])
@pytest.mark.parametrize(
    ("arguments", "axes"),
    [
        ({}, (0, 1, 2)),
        ({"axis": -1}, (2,)),
        ({"axis": (0, 2), "keepdims": True}, (0, 2)),
        ({"axis": 0, "exclude": True}, (1, 2)),
        ({"axis": (0, 1, 2), "exclude": True}, ()),
    ],
)
def test_reductions_match_numpy_and_their_slopes(name, arguments, axes, rng):
    x = rng.normal(size=(2, 3, 4))
    expected = np.atleast_1d(getattr(x, name)(axes, keepdims="keepdims" in arguments))
    assert_allclose(getattr(array(x), name)(**arguments).asnumpy(), expected, strict=True)
    check_gradients(lambda x: getattr(nd, name)(x, **arguments), x)


@pytest.mark.parametrize("name", ["nansum", "nanprod"])
def test_nan_is_skipped(name):
    x = np.array([[2, np.nan, 3], [np.nan] * 3])
    assert_array_equal(getattr(nd, name)(array(x), 1).asnumpy(), getattr(np, name)(x, 1))


@pytest.mark.parametrize(("dtype", "number"), [("float16", 1000), ("uint8", 200)])
@pytest.mark.parametrize("size", [100, 70_000])
def test_a_mean_does_not_overflow_a_narrow_type(dtype, number, size):
    mean = nd.full(size, number, dtype=dtype).mean()
    assert_array_equal(mean.asnumpy(), np.array([number], dtype), strict=True)


@pytest.mark.parametrize("order", [1, 2])
def test_norm(order, rng):
    x = rng.normal(size=(3, 4))
    assert_allclose(array(x).norm(order, 1).asnumpy(), np.linalg.norm(x, order, 1))
    check_gradients(lambda x: x.norm(order), x)


def test_moments_survive_a_large_mean(rng):
    x = (rng.normal(size=(100, 3)) + 1e4).astype("float32")
    mean, variance = nd.moments(array(x), axes=0)
    assert_allclose(mean.asnumpy(), x.mean(0, "float64"), rtol=1e-6)
    assert_allclose(variance.asnumpy(), x.var(0, "float64"), rtol=1e-4)


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_the_first_extreme_or_nan_is_located(name, axis, rng, ctx):
    x = rng.integers(0, 3, (4, 5)).astype("float32")
    x[2, 3] = np.nan
    found = getattr(array(x, ctx), name)(axis, keepdims=True).asnumpy()
    assert_array_equal(found, getattr(x, name)(axis, keepdims=True).astype("float32"), strict=True)


@pytest.mark.parametrize(("mode", "expected"), [("clip", [1, 6, 8]), ("wrap", [3, 5, 8])])
def test_pick_brings_indices_into_range(mode, expected, ctx):
    x = nd.arange(1, 10, ctx=ctx).reshape(3, 3)
    assert_array_equal(x.pick(nd.array([-1, 4, 1.7], ctx=ctx), mode=mode).asnumpy(), expected)


def test_pick_ignores_what_it_does_not_pick():
    x = nd.array([[-np.inf, 2, np.nan]])
    assert nd.pick(x, nd.array([1])).asscalar() == 2


def test_pick_gradient(rng):
    index = nd.array([[0, 2, 1, 1], [2, 2, 0, 1]], dtype="int32")
    check_gradients(lambda x: nd.pick(x, index, axis=1), rng.normal(size=(2, 3, 4)))


def test_one_hot_marks_nothing_for_an_index_out_of_range(ctx):
    marked = nd.array([1.7, -1, 0, 2], ctx=ctx).one_hot(2, on_value=5, off_value=-1, dtype="int8")
    expected = np.int8([[-1, 5], [-1, -1], [5, -1], [-1, -1]])
    assert_array_equal(marked.asnumpy(), expected, strict=True)


@pytest.mark.parametrize(
    ("name", "equation", "transposes"),
    [
        ("dot", "k,k->", (False, False)),
        ("dot", "ik,k->i", (False, False)),
        ("dot", "bik,kjc->bijc", (False, False)),
        ("dot", "kbi,jck->bijc", (True, True)),
        ("batch_dot", "bik,bkj->bij", (False, False)),
        ("batch_dot", "bcki,bckj->bcij", (True, False)),
        ("batch_dot", "bik,bjk->bij", (False, True)),
    ],
)
def test_products_match_einsum(name, equation, transposes, rng):
    sizes = {"b": 2, "c": 6, "i": 3, "j": 4, "k": 5}
    a, b = (rng.normal(size=[sizes[i] for i in term]) for term in equation.split("-")[0].split(","))

    def product(a, b):
        return getattr(nd, name)(a, b, *transposes)

    expected = np.atleast_1d(np.einsum(equation, a, b))
    assert_allclose(product(array(a), array(b)).asnumpy(), expected, strict=True)
    check_gradients(product, a, b)


@pytest.mark.parametrize("flatten", [True, False])
def test_fully_connected(flatten, rng):
    x, bias = rng.normal(size=(2, 3, 4)), rng.normal(size=5)
    rows = x.reshape(2, 12) if flatten else x
    weight = rng.normal(size=(5, rows.shape[-1]))

    def dense(*inputs):
        return nd.FullyConnected(*inputs, num_hidden=5, flatten=flatten)

    assert_allclose(dense(*map(array, (x, weight, bias))).asnumpy(), rows @ weight.T + bias)
    check_gradients(dense, x, weight, bias)
