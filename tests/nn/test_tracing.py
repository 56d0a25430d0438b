"""What `hybrid_forward` may do, and what happens when it cannot be compiled."""

import random
import types
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nn.blocks import Code, assert_hybridizing_changes_nothing, assert_same, chain, compiled, leaf

import hybrid as mx
from hybrid import autograd, nd, nn


@pytest.fixture
def lenient(monkeypatch):
    monkeypatch.delenv("HYBRID_STRICT")


def paused(F, self, x):
    with autograd.pause():
        factor = 2 * x
    return factor * x


def penalty(F, self, x):
    with autograd.record():
        y = F.sin(x) * x
    return autograd.grad(y, [x], create_graph=True)[0] if autograd.is_recording() else y


def write_to_intermediate(F, self, x):
    y = F.tanh(x) + 1
    y[0] = 5
    y[:, 1:] *= x[:, :2]
    return y


def write_through_view(F, self, x):
    y = x * 2
    row, flat = y[1], y.reshape(-1)
    row += x[0]
    return y, flat, row


def write_to_input(F, self, x):
    before = x * 1
    x += 1
    x[0, 0] = 3
    return before, x * 2


def write_with_out(F, self, x):
    y = F.zeros_like(x)
    F.exp(x, out=y)
    return y


TRACEABLE = [
    paused,
    penalty,
    write_to_intermediate,
    write_through_view,
    write_to_input,
    write_with_out,
    lambda F, self, x: x / F.sum(x * x),
    lambda F, self, x: (x[0], x[-1, ::-1], x[None, ..., 1:]),
    lambda F, self, x: [row * len(x) for row in x],
    lambda F, self, x: x * nd.array([1, 2, 3]) + nd.ones_like(x),
    lambda F, self, x: x * nd.array([2]).asscalar(),
    lambda F, self, x: (x, x, x.detach() * x),
]


@pytest.mark.parametrize("function", TRACEABLE)
def test_traced_code_means_what_it_means_eagerly(rng, function):
    assert_hybridizing_changes_nothing(Code(function), rng.normal(size=(2, 3)))


STEPS = {
    "add": lambda F, a, b: a + b,
    "tanh": lambda F, a, b: F.tanh(a),
    "view": lambda F, a, b: a.reshape(-1).reshape(2, 3),
    "detach": lambda F, a, b: a.detach() * 1,
    "add in place": lambda F, a, b: a.__iadd__(b),
    "scale a row": lambda F, a, b: (a[1].__imul__(0.5), a)[1],
    "copy a column": lambda F, a, b: (a.__setitem__((slice(None), 0), b[:, 2]), a)[1],
}


@settings(max_examples=12)
@given(
    st.lists(
        st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 9), st.integers(0, 9)),
        min_size=3,
        max_size=7,
    )
)
def test_any_mix_of_views_and_writes(program):
    def forward(F, self, *inputs):
        values = list(inputs)
        for name, i, j in program:
            values.append(STEPS[name](F, values[i % len(values)], values[j % len(values)]))
        return values

    assert_hybridizing_changes_nothing(Code(forward), *np.linspace(-1, 1, 12).reshape(2, 2, 3))


def test_running_statistics_move_once_for_each_use(rng):
    block = Code(lambda F, self, x: self.norm(self.norm(x) * 3 + 1), norm=nn.BatchNorm())
    assert_hybridizing_changes_nothing(block, rng.normal(size=(4, 3)))


def test_a_write_to_a_parameter_happens_on_every_call():
    class Counter(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.count = self.params.get("count", shape=1, init="zeros", grad_req="null")

        def hybrid_forward(self, F, x, count):
            count += 1
            return x * count

    net = chain(Counter())
    net.hybridize()
    assert [net(nd.ones(1)).asscalar() for _ in range(3)] == [1, 2, 3]
    assert net[0].count.data().asscalar() == 3


def test_outputs_share_memory_with_nothing():
    block, x = compiled(lambda F, self, x: (x, *[x * 2] * 2, F.ones(1))), nd.ones(1)
    for _ in range(2):
        outputs = block(x)
        for y in outputs:
            y += 10
        assert [y.asscalar() for y in (x, *outputs)] == [1, 11, 12, 12, 11]


def test_one_seed_gives_the_same_draws_either_way():
    block = Code(lambda F, self, x: F.Dropout(x, mode="always") + F.random.normal(shape=8))

    def draws():
        mx.random.seed(3)
        return [block(nd.ones(8)) for _ in range(2)]

    expected = draws()
    block.hybridize()
    assert_same(draws(), expected)
    assert not np.allclose(*map(np.asarray, expected))


def reads(F, self, x):
    return x * float(x.asnumpy().sum())


def branches(F, self, x):
    return x * 2 if F.sum(x) > 0 else -x


def keeps(F, self, x):
    self.features = x * 2
    return self.features + 1


def keeps_in_a_list(F, self, x):
    self.seen["all"].append(x * 2)
    return x + 1


def draws_in_python(F, self, x):
    return x * random.random()


def draws_in_numpy(F, self, x):
    return x * np.random.rand()


def moves(F, self, x):
    return x.as_in_context(mx.cpu(1)).as_in_context(mx.cpu(0)) * 2


def user_block(function):
    """A block whose own `hybrid_forward` is `function`, as a user's would be."""
    method = types.FunctionType(function.__code__, globals())
    swapped = {"hybrid_forward": lambda self, F, x: method(F, self, x)}
    swapped["hybrid_forward"].__wrapped__ = function
    block = type("Custom", (nn.HybridBlock,), swapped)()
    block.seen = {"all": []}
    return block


UNTRACEABLE = [reads, branches, keeps, keeps_in_a_list, draws_in_python, draws_in_numpy, moves]


@pytest.mark.parametrize("function", UNTRACEABLE)
def test_a_break_warns_once_at_the_line_and_gives_the_eager_result(lenient, function):
    def results(hybridize):
        random.seed(0)
        np.random.seed(0)
        net = chain(nn.Dense(2, weight_initializer="ones"), user_block(function), nn.Flatten())
        net.hybridize(hybridize)
        found = []
        for value in (1, -2, 3):
            x = leaf([[value, 0]])
            with autograd.record():
                y = net(x)
            y.backward()
            found += [y, x.grad, net[0].weight.grad().copy(), net(x)]
        return found, net[1].seen, getattr(net[1], "features", x)

    with pytest.warns(mx.NotCompiledWarning) as caught:
        got = results(True)
    assert_same(got, results(False))
    assert [(w.filename, w.lineno) for w in caught] == [
        (__file__, function.__code__.co_firstlineno + 1)
    ]


@pytest.mark.parametrize("function", UNTRACEABLE)
def test_strict_raises_instead(lenient, function):
    net = chain(user_block(function))
    net.hybridize(strict=True)
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(mx.NotCompiledError, match=rf"test_tracing\.py:{line} "):
        net(nd.ones(2))


def test_children_of_a_broken_block_stay_compiled(lenient):
    child = Code(lambda F, self, x: x + 1)
    block = compiled(lambda F, self, x: self.child(x * x.asscalar()), child=child)
    with pytest.warns(mx.NotCompiledWarning):
        assert [block(nd.full(1, n)).asscalar() for n in (1, 2, 3)] == [2, 5, 10]
    assert (block.runs, child.runs) == (3, 1)


def test_effects_before_a_break_happen_once(lenient, rng):
    def forward(F, self, x):
        x += 1
        y = self.norm(x)
        return y * y.asnumpy().max()

    with pytest.warns(mx.NotCompiledWarning):
        assert_hybridizing_changes_nothing(Code(forward, norm=nn.BatchNorm()), rng.random((4, 2)))


def test_a_mutable_argument_is_never_frozen(lenient):
    block, options = compiled(lambda F, self, x, options: x * options.n), types.SimpleNamespace()
    with pytest.warns(mx.NotCompiledWarning, match="SimpleNamespace"):
        for options.n in (2, 3):
            assert block(nd.ones(1), options).asscalar() == options.n


def test_changes_to_a_given_list_or_dict_reach_the_caller(lenient):
    def forward(F, self, x, cache):
        cache["all"].append(x * 2)
        cache["last"] = x + 1
        return F.concat(*cache["all"], dim=0)

    block, cache = compiled(forward), {"all": (kept := [])}
    with pytest.warns(mx.NotCompiledWarning, match="changes a list or a dict"):
        outputs = [block(nd.full(1, n), cache) for n in (1, 2)]
    assert (outputs[1].asnumpy().tolist(), cache["last"].asscalar()) == ([2, 4], 3)
    assert cache["all"] is kept and len(kept) == 2


def test_a_write_to_inputs_that_share_memory_is_seen_by_both(lenient):
    block = compiled(lambda F, self, a, b: a.__iadd__(1) * b)
    assert block(nd.ones(1), nd.ones(1)).asscalar() == 2
    with pytest.warns(mx.NotCompiledWarning, match="shares memory"):
        assert block(*[nd.ones(1)] * 2).asscalar() == 4
    assert block(nd.ones(1), nd.ones(1)).asscalar() == 2


def test_an_initializer_may_draw_from_numpy_during_the_trace():
    class Drawn(mx.init.Initializer):
        def _init_weight(self, name, arr):
            arr[:] = np.random.rand(*arr.shape) + 1

    block = compiled(
        lambda F, self, x: self.dense(x), dense=nn.Dense(1, weight_initializer=Drawn())
    )
    assert block(nd.ones((1, 1))).asscalar() >= 1


def test_a_childs_hook_runs_on_every_call_until_it_is_detached(lenient):
    net, seen = chain(Code(lambda F, self, x: x + 1), nn.Activation("relu")), []
    net.hybridize()
    net(nd.zeros(1))
    handle = net[0].register_forward_hook(lambda block, inputs, output: seen.append(1))
    with pytest.warns(mx.NotCompiledWarning, match=r"test_tracing\.py:\d+ puts a hook"):
        for _ in range(3):
            net(nd.zeros(1))
    handle.detach()
    with warnings.catch_warnings(action="error"):
        net(nd.zeros(1))
    assert len(seen) == 3
