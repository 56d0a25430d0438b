import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from numpy.testing import assert_allclose, assert_array_equal
from ops.everywhere import block_of, same_everywhere
from ops.numeric import array, check_second_gradients, gradients

import hybrid as mx
from hybrid import autograd, nd


@given(
    array_shapes(max_dims=4, max_side=4),
    array_shapes(max_dims=3, max_side=3),
    st.sampled_from(["int8", "int32", "int64", "float16", "float32", "float64"]),
    st.data(),
)
def test_gather_is_numpys_take_and_repeats_sum_their_gradients(shape, index_shape, dtype, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    x, index = rng.normal(size=shape), rng.integers(-shape[axis], shape[axis], index_shape)

    def gather(x):
        return nd.gather(x, array(index.astype(dtype)), axis)

    assert_array_equal(gather(array(x)).asnumpy(), np.take(x, index, axis), strict=True)
    head = rng.normal(size=np.take(x, index, axis).shape)
    expected = np.zeros(shape)
    np.add.at(expected, (*[slice(None)] * (axis % x.ndim), index), head)
    assert_allclose(gradients(gather, x, head=head)[0], expected, atol=1e-12)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_is_the_same_everywhere(rng, axis):
    x, index = rng.normal(size=(3, 4, 5)), np.array([[0, 2, -1], [2, -3, 2]], np.float32)
    (y,) = same_everywhere(lambda F, x, i: F.gather(x, i, axis=axis), x, index)
    assert_array_equal(y, np.take(x, index.astype(int), axis))


def test_float_indices_are_truncated_and_get_a_zero_gradient(hybridize):
    x, index = nd.array([1, 2, 3]), nd.array([2.9, -0.5, -3.5])
    index.attach_grad()
    index.grad[:] = 7
    with autograd.record():
        y = block_of(lambda F, x, i: F.gather(x, i), hybridize)(x, index)
    y.backward()
    assert y.asnumpy().tolist() == [3, 1, 1]
    assert index.grad.asnumpy().tolist() == [0, 0, 0]


def test_float16_gradients_are_summed_beyond_what_float16_can_count(ctx, hybridize):
    x = nd.array([0.1, 2], ctx, "float16")
    x.attach_grad()
    with autograd.record():
        y = block_of(lambda F, x, i: F.gather(x, i), hybridize)(x, nd.zeros(3000, ctx))
    y.backward()
    assert_array_equal(y.asnumpy(), np.full(3000, 0.1, np.float16), strict=True)
    assert_array_equal(x.grad.asnumpy(), np.float16([3000, 0]), strict=True)


@pytest.mark.parametrize("bad", ["3", "-4", "nan", "inf", "-inf", str(2**70)])
def test_an_index_out_of_range_raises(ctx, hybridize, bad):
    block = block_of(lambda F, x, i: F.gather(x, i, 1), hybridize)
    with pytest.raises(IndexError, match=f"gather: index {bad} is out of range .* size 3"):
        block(nd.ones((5, 3), ctx), nd.array([0, float(bad)], ctx)).asnumpy()
    assert block(nd.ones((5, 3), ctx), nd.array([0, 2], ctx)).shape == (5, 2)


def test_no_indices_gather_nothing(hybridize):
    block = block_of(lambda F, x, i: F.gather(x, i, 1), hybridize)
    assert block(nd.ones((2, 3)), array(np.zeros((0, 4)))).shape == (2, 0, 4)


def test_a_bad_axis_and_a_mask_for_indices_are_refused():
    with pytest.raises(ValueError, match="gather: axis 2 is out of range for 2 axes"):
        nd.gather(nd.ones((2, 3)), nd.zeros(1), 2)
    with pytest.raises(ValueError, match="integers or floats, got bool"):
        nd.gather(nd.ones(2), array([True, False]))


def packed(x, mask):
    """Time first."""
    result = np.zeros_like(x)
    for sample, chosen in enumerate(mask.T != 0):
        result[: chosen.sum(), sample] = x[chosen, sample]
    return result


@given(array_shapes(min_dims=2, max_dims=4, min_side=0, max_side=5), st.integers(0, 99))
def test_sequence_gather_packs_the_chosen_steps(shape, seed):
    rng = np.random.default_rng(seed)
    x, mask = rng.normal(size=shape), rng.choice([0, 0, 1, -0.5], shape[:2])
    y, count = nd.sequence_gather(array(x), array(mask))
    assert_array_equal(y.asnumpy(), packed(x, mask), strict=True)
    assert_array_equal(count.asnumpy(), np.float32((mask != 0).sum(0)), strict=True)
    y, count = nd.sequence_gather(array(x.swapaxes(0, 1)), array(mask.T != 0), 1, "int32")
    assert_array_equal(y.asnumpy(), packed(x, mask).swapaxes(0, 1))
    assert_array_equal(count.asnumpy(), np.int32((mask != 0).sum(0)), strict=True)


def test_steps_that_are_dropped_leave_no_trace(rng):
    x, mask = rng.normal(size=(4, 3, 2)), np.array([[0, 0, 1], [1, 0, 1], [0, 0, 1], [1, 0, 1]])
    check_second_gradients(lambda x: nd.sequence_gather(x, array(mask))[0], x)
    x[mask == 0] = np.nan
    y, count = same_everywhere(lambda F, x, mask: F.sequence_gather(x, mask), x, mask)
    assert_array_equal(y, packed(x, mask))
    assert count.tolist() == [2, 0, 4]
    (grad,) = gradients(lambda x: nd.sequence_gather(x, array(mask))[0], x)
    assert_array_equal(grad, np.dstack([mask, mask]))


def test_a_mask_with_one_axis_is_for_one_sequence():
    y, count = nd.sequence_gather(nd.array([[1, 2], [3, 4], [5, 6]]), nd.array([0, 1, 1]))
    assert (y.asnumpy().tolist(), count.asnumpy().tolist()) == ([[3, 4], [5, 6], [0, 0]], [2])


def test_a_mask_of_another_shape_is_refused():
    with pytest.raises(ValueError, match=r"mask must have shape \(4,\) or \(4, 3\).* got \(3, 4\)"):
        nd.sequence_gather(nd.ones((4, 3, 2)), nd.ones((3, 4)))


def test_both_survive_symbol_json():
    steps, count = mx.sym.sequence_gather(mx.sym.var("x"), mx.sym.var("mask"), axis=1)
    graph = mx.sym.Group([mx.sym.gather(steps, mx.sym.var("i"), axis=-1), count])
    shapes = mx.sym.load_json(graph.tojson()).infer_shape(x=(2, 5, 3), mask=(2, 5), i=(7, 1))
    assert shapes[1] == [(2, 5, 7, 1), (2,)]
