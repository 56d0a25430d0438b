import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hybrid as mx
from hybrid import autograd, nd, nn

DTYPES = ["float16", "float32", "float64", "uint8", "int8", "int32", "int64", "bool"]


def listed(x):
    return x.asnumpy().tolist()


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_can_be_indexed_sorted_and_pickled(ctx, dtype):
    x = nd.array([1, 0, 1, 0], ctx, dtype)
    x[[3, 1]] = nd.array([1, 0])
    x[0] = 0
    for twin in (
        pickle.loads(pickle.dumps(x)),
        copy.deepcopy(x),
        x.sort().take(nd.array([0, 1, 3, 2], ctx)),
    ):
        assert twin.context is ctx
        assert_array_equal(np.asarray(twin), np.array([0, 0, 1, 1], dtype), strict=True)


def test_large_integers_are_assigned_exactly():
    x = nd.zeros(2, dtype="int64")
    x[[1]] = 2**60 + 1
    assert listed(x) == [0, 2**60 + 1]


def test_array_reads_numbers_from_text():
    assert listed(nd.array(["1", "2.5"])) == [1, 2.5]
    with pytest.raises(TypeError, match="needs numbers"):
        nd.array(["one"])


def test_out_writes_through_a_view_and_must_fit():
    x = nd.zeros((2, 2))
    row = x[1]
    assert nd.array([4, 9]).sqrt(out=row) is row
    assert listed(x) == [[0, 0], [2, 3]]
    with pytest.raises(mx.MXNetError, match="cannot write"):
        nd.sqrt(nd.ones(3), out=row)


def test_methods_with_arguments_of_their_own():
    x = nd.zeros((2, 2))
    assert x.slice_assign_scalar(5, (0, 0), (1, 2), (1, 1)) is x
    x.slice_assign(nd.array([[7]]), (1, 1), (2, 2), (1, 1))
    assert [listed(part) for part in x.split_v2(2)] == [[[5, 5]], [[0, 7]]]
    assert listed(nd.array([[1, 2]]).broadcast_like(other=x)) == [[1, 2], [1, 2]]
    with pytest.raises(mx.MXNetError, match="sparse storage"):
        x.tostype("csr")


def test_ones_like_warns_of_a_dtype_that_mxnet_ignored():
    assert nd.ones_like(nd.zeros(1), ctx=mx.cpu()).asscalar() == 1
    with pytest.warns(UserWarning, match="ignored"):
        assert nd.ones_like(nd.zeros(1), dtype="int32").dtype == np.float32


def test_a_capsule_for_writing_shares_memory_both_ways(ctx):
    x = nd.zeros((2, 2), ctx)
    y = nd.from_dlpack(x[1].to_dlpack_for_write())
    y += 1
    x *= 3
    assert (listed(x), listed(y), y.context) == ([[0, 0], [3, 3]], [3, 3], ctx)


def test_a_capsule_is_used_once():
    capsule = nd.to_dlpack_for_read(nd.arange(3))
    assert listed(nd.from_dlpack(capsule)) == [0, 1, 2]
    with pytest.raises(ValueError, match="has not been used"):
        nd.from_dlpack(capsule)


def test_numpy_and_ndarray_view_each_other():
    x, host = nd.zeros(2), np.zeros(2)
    np.from_dlpack(x)[0] = 1
    nd.from_dlpack(host)[:] = 2
    assert (listed(x), host.tolist()) == ([1, 0], [2, 2])


def test_memory_that_cannot_be_shared_is_copied():
    host = np.arange(4.0).reshape(2, 2)
    frozen = host.view()
    frozen.flags.writeable = False
    for source in (host.T, frozen):
        x = nd.from_dlpack(source)
        assert listed(x) == source.tolist()
        x[:] = 0
    assert host.sum() == 6


def test_from_numpy_takes_the_memory_over():
    host = np.ones(2)
    x = nd.from_numpy(host)
    x += 1
    assert (x.dtype, host.tolist(), host.flags.writeable) == (np.float64, [2, 2], False)
    with pytest.raises(ValueError, match="contiguous"):
        nd.from_numpy(np.ones((2, 2)).T)


def test_a_hybridized_block_sees_a_weight_written_through_dlpack():
    net = nn.Dense(1, in_units=2, use_bias=False)
    net.initialize(mx.init.One())
    net.hybridize()
    for number in (1, 2, 3, 4):
        np.from_dlpack(net.weight.data())[:] = number
        assert net(nd.ones((1, 2))).asscalar() == net(nd.ones((1, 2))).asscalar() == 2 * number


def test_a_recorded_write_to_shared_memory_keeps_its_gradient():
    x, shared = nd.array([3]), nd.zeros(1)
    host = np.from_dlpack(shared)
    x.attach_grad()
    with autograd.record():
        shared += x * x
    shared.backward()
    assert (host.tolist(), listed(x.grad)) == ([9], [6])
