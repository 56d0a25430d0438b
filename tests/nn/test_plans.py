"""Which calls share a plan, and what outdates one."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from nn.blocks import Code, assert_same, chain, compiled, leaf
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid import autograd, gluon, nd, nn


def test_one_trace_serves_equal_calls_and_a_new_shape_or_dtype_gets_another():
    block = compiled(lambda F, self, x: x * x.shape[0])
    for size, dtype, runs in [
        (2, "float32", 1),
        (2, "float32", 1),
        (3, "float32", 2),
        (2, "int32", 3),
        (2, "float32", 3),
    ]:
        y = block(nd.ones(size, dtype=dtype))
        assert (y.asnumpy().tolist(), y.dtype, block.runs) == ([size] * size, np.dtype(dtype), runs)


def test_each_context_has_its_plan():
    block = compiled(lambda F, self, x: x + F.ones(2))
    for ctx in (mx.cpu(0), mx.cpu(1), mx.gpu(0), mx.cpu(1)):
        y = block(nd.ones(2, ctx))
        assert (y.context, y.asnumpy().tolist()) == (ctx, [2, 2])
    assert block.runs == 3


def test_branches_follow_the_mode():
    block = compiled(lambda F, _, x: x + autograd.is_training() + 10 * autograd.is_recording())
    modes = {
        0: autograd.pause(),
        1: autograd.train_mode(),
        10: autograd.record(False),
        11: autograd.record(),
    }
    for expected, mode in [*modes.items()] * 2:
        with mode:
            assert block(nd.zeros(1)).asscalar() == expected
    assert block.runs == 4


def test_plain_arguments_are_told_apart_by_type_and_value():
    block = compiled(lambda F, self, x, option: (x + 1, repr(option)))
    options = [1, 1.0, True, "1", None, 0.0, -0.0, (1,), [1], {"a": 1}, float("nan")]
    for option in options * 2:
        assert block(nd.ones(1), option=option)[1] == repr(option)
    assert block.runs == len(options)


def test_nested_arguments_and_results_keep_their_form():
    block = compiled(lambda F, self, pair, named: {"sum": [pair[0] + named["x"], None], "n": (3,)})
    for value in (1, 2):
        result = block([nd.full(1, value), None], {"x": nd.ones(1)})
        assert result == {"sum": [value + 1, None], "n": (3,)}


def test_one_array_given_twice_is_not_taken_for_one_input():
    block, x = compiled(lambda F, self, a, b: a - b), nd.ones(1)
    assert [block(x, x).asscalar(), block(x, x * 3).asscalar()] == [0, -2]


def test_the_cache_is_bounded_and_forgets_the_oldest(monkeypatch):
    monkeypatch.setattr("hybrid.nn.plans._MOST_PLANS", 3)
    block = compiled(lambda F, self, x: x + 1)
    for size in (1, 2, 3, 4, 4, 2):
        block(nd.ones(size))
    assert block.runs == 4
    block(nd.ones(1))
    assert block.runs == 5


def test_a_failed_trace_leaves_nothing_behind():
    block = compiled(lambda F, self, a, b: F.dot(a, b))
    with pytest.raises(mx.MXNetError, match=r"test_plans\.py:\d+"):
        block(nd.ones((2, 3)), nd.ones((2, 3)))
    assert block(nd.ones((1, 3)), nd.ones((3, 1))).asscalar() == 3


CHANGES = {
    "attribute": lambda net: setattr(net[0], "scale", 5),
    "list attribute": lambda net: setattr(net[0], "shifts", [7]),
    "child": lambda net: setattr(net[0], "inner", nn.Activation("tanh")),
    "added child": lambda net: net.add(nn.Activation("sigmoid")),
    "set_data": lambda net: net[1].weight.set_data(nd.ones((2, 2))),
    "in place": lambda net: net[1].weight.data()[0].__iadd__(1),
    "reinitialize": lambda net: net[1].weight.initialize("ones", force_reinit=True),
    "array attribute": lambda net: setattr(net[0], "offset", nd.full(2, 4)),
    "array contents": lambda net: net[0].offset.__setitem__(1, 9),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_below_reaches_the_parents_plan(change):
    first = Code(
        lambda F, self, x: self.inner(x) * self.scale + self.shifts[0] + self.offset,
        inner=nn.Activation("relu"),
        scale=2,
        shifts=[1],
        offset=nd.zeros(2),
    )
    net, x = (
        chain(first, nn.Dense(2, weight_initializer=mx.init.Constant(0.5))),
        nd.array([[1, -2]]),
    )
    net.hybridize()
    before = net(x)
    change(net)
    after = net(x)
    net.hybridize(False)
    assert_same(after, net(x))
    assert not np.allclose(before.asnumpy(), after.asnumpy())


def test_equal_assignments_and_those_of_the_trace_keep_the_plan():
    def forward(F, self, x):
        self.width = x.shape[0]
        return x * self.scale

    block = compiled(forward, scale=2.0, sizes=(1, 2))
    for size in (1, 2, 1, 2):
        block(nd.ones(size))
        block.scale, block.sizes = 2.0, (1, 2)
    assert block.runs == 2


def test_cast_reset_ctx_and_grad_req_reach_the_plan():
    net = chain(nn.Dense(1, weight_initializer="ones", in_units=2))
    net.hybridize()
    net(nd.ones((1, 2)))
    net.cast("float64")
    with pytest.raises(mx.MXNetError, match="float64"):
        net(nd.ones((1, 2)))
    net.collect_params().reset_ctx(mx.cpu(1))
    x = nd.ones((1, 2), mx.cpu(1), "float64")
    for req in ("write", "null", "add"):
        net[0].weight.grad_req = req
        for _ in range(2):
            with autograd.record():
                y = net(x)
            y.backward()
    assert net[0].weight.grad().asnumpy().tolist() == [[2, 2]]


@pytest.mark.parametrize("read", [lambda p: p.data(), lambda p: p.list_data()[0]])
def test_a_parameter_read_by_data_is_an_input_of_the_plan(read):
    outside = gluon.Parameter("outside_weight", shape=2, init="ones")
    outside.initialize()
    block, x = compiled(lambda F, self, x: x * read(outside)), nd.array([2, 3])
    block(x)
    outside.set_data(nd.array([5, 7]))
    assert (block(x).asnumpy().tolist(), block.runs) == ([10, 21], 1)
    outside.initialize(mx.init.Constant(2), force_reinit=True)
    assert block(x).asnumpy().tolist() == [4, 6]
    with autograd.record():
        y = block(x)
    y.backward()
    assert outside.grad().asnumpy().tolist() == [2, 3]


def test_two_calls_before_one_backward():
    block, a, b = compiled(lambda F, self, x: F.exp(x * x)), leaf([0.5]), leaf([1.0])
    with autograd.record():
        y = block(a) + 2 * block(b)
    y.backward()
    assert_allclose([a.grad.asscalar(), b.grad.asscalar()], [np.exp(0.25), 4 * np.e], rtol=1e-5)
    assert block.runs == 1


def test_backward_from_each_output_in_turn():
    block, x = compiled(lambda F, self, x: (x * x, x * 3)), leaf([5])
    with autograd.record():
        outputs = block(x)
    for y, expected in zip(outputs, (10, 3), strict=True):
        y.backward(retain_graph=True)
        assert x.grad.asscalar() == expected


def test_an_input_overwritten_before_backward_is_an_error(hybridize):
    block, w, x = Code(lambda F, self, w, x: w * x), leaf([1]), nd.array([2])
    block.hybridize(hybridize)
    with autograd.record():
        y = block(w, x)
    x[:] = 7
    with pytest.raises(mx.MXNetError, match=r"in place|overwritten"):
        y.backward()


def test_threads_share_one_trace_and_keep_their_own_modes():
    block = compiled(lambda F, self, x: x * x * (2 if autograd.is_recording() else 1))

    def work(value):
        x = leaf([value])
        if value % 2:
            return block(x).asscalar()
        with autograd.record():
            y = block(x)
        y.backward()
        return x.grad.asscalar()

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work, range(64)))
    assert results == [n * n if n % 2 else 4 * n for n in range(64)]
    assert block.runs == 2


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_has_plans_and_parameters_of_its_own(clone):
    net, x = chain(nn.Dense(1, weight_initializer="ones")), nd.ones((1, 2))
    net.hybridize()
    net(x)
    twin = clone(net)
    twin[0].bias.set_data(nd.ones(1))
    assert (net(x).asscalar(), twin(x).asscalar(), twin._active) == (2, 3, True)


def test_depth_needs_no_recursion():
    def forward(F, self, x):
        for _ in range(3000):
            x = F.identity(x)
        return x * 2

    x = leaf([1])
    with autograd.record():
        y = compiled(forward)(x)
    y.backward()
    assert x.grad.asscalar() == 2
