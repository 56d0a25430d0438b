"""Differentiating inside `hybrid_forward`, and `check_finite`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
from hybrid import autograd, nd, nn


class Wave(nn.HybridBlock):
    """`way(function, x)` gives `sin(w * x)` and its derivative."""

    def __init__(self, way):
        super().__init__()
        self.way, self.w = way, self.params.get("w", shape=(1,), init=mx.init.Constant(1.5))

    def hybrid_forward(self, F, x, w):
        return self.way(lambda x: F.sin(w * x), x)


def attaching(function, x):
    x.attach_grad()
    with autograd.record():
        y = function(x)
    return y, autograd.grad(y, [x], create_graph=True)[0]


def functional(function, x):
    y, (slope,) = autograd.value_and_grad(function, x)
    return y, slope


WAYS = {
    "argument": attaching,
    "view": lambda function, x: attaching(function, x.detach()),
    "intermediate": lambda function, x: attaching(function, x * 1),
    "value_and_grad": functional,
}


def wave(way, hybridize, ctx=None):
    net = Wave(way)
    net.initialize(ctx=ctx)
    net.hybridize(hybridize)
    return net


@pytest.mark.parametrize("way", WAYS)
def test_a_loss_on_an_inner_gradient_trains(ctx, hybridize, rng, way):
    net = wave(WAYS[way], hybridize, ctx)
    for x in rng.normal(size=(2, 5)):
        given = nd.array(x, ctx)
        assert_allclose(net(nd.array(x, ctx))[1].asnumpy(), 1.5 * np.cos(1.5 * x), atol=1e-5)
        with autograd.record():
            y, slope = net(given)
            loss = y + slope
        loss.backward()
        sin, cos = np.sin(1.5 * x), np.cos(1.5 * x)
        assert_allclose(net.w.grad().asnumpy(), np.sum(x * cos + cos - 1.5 * x * sin), atol=1e-5)
        if way == "argument":
            assert_allclose(given.grad.asnumpy(), 1.5 * cos - 2.25 * sin, atol=1e-5)
        else:
            assert given.grad is None


@pytest.mark.parametrize("way", WAYS)
def test_only_value_and_grad_lets_gradients_through_to_earlier_layers(hybridize, rng, way):
    net, x = wave(WAYS[way], hybridize), rng.normal(size=5)
    given = nd.array(x)
    given.attach_grad()
    with autograd.record():
        loss = net(given * 2)[1] + given
    loss.backward()
    through = -4.5 * np.sin(3 * x) if way == "value_and_grad" else 0
    assert_allclose(given.grad.asnumpy(), 1 + through, atol=1e-5)


def test_value_and_grad_nests_and_leaves_a_prediction_off_the_tape(hybridize, rng):
    net = wave(lambda f, x: functional(lambda x: functional(f, x)[1], x), hybridize)
    x = rng.normal(size=5)
    slope, curvature = net(nd.array(x))
    assert_allclose(curvature.asnumpy(), -2.25 * np.sin(1.5 * x), atol=1e-5)
    with pytest.raises(mx.MXNetError, match="cannot differentiate"):
        slope.backward()


def test_value_and_grad_tells_its_inputs_apart_and_keeps_the_mode():
    x = nd.array([2, 3])
    _, grads = autograd.value_and_grad(
        lambda a, b, unused: nd.Dropout(a * a * b * x), x, x, x, head_grads=nd.array([1, -1])
    )
    assert [grad.asnumpy().tolist() for grad in grads] == [[16, -54], [8, -27], [0, 0]]
    with pytest.raises(TypeError, match="floats, got int32"):
        autograd.value_and_grad(nd.sin, x.astype("int32"))


def used_first(function, x):
    early = x * x
    y, slope = attaching(function, x)
    return y + early, slope


def returning(function, x):
    inner = x * 1
    return attaching(function, inner)[0], inner


def breaking_later(function, x):
    y, slope = attaching(function, x)
    return y * float(y.asnumpy().size), slope


@pytest.mark.parametrize("way", [used_first, returning, breaking_later])
def test_what_no_plan_can_hold_gives_the_eager_result(monkeypatch, way):
    def run(net):
        x = nd.array([1, 2])
        with autograd.record():
            y, other = net(x)
        y.backward()
        return (other if x.grad is None else x).grad.asnumpy()

    monkeypatch.delenv("HYBRID_STRICT")
    with pytest.warns(mx.NotCompiledWarning):
        assert_allclose(run(wave(way, True)), run(wave(way, False)), atol=1e-6)


def checked(F, x):
    return F.check_finite(x * 2, "doubled") + 1


def checked_aside(F, x):
    F.check_finite(x * 2, name="doubled")
    return x * 2 + 1


@pytest.mark.parametrize("function", [checked, checked_aside])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_check_finite_raises_by_name(ctx, hybridize, function, dtype):
    net, x = nn.HybridLambda(function), nd.array([[1, 2, 3]], ctx, dtype)
    net.hybridize(hybridize)
    for _ in range(3):
        assert_array_equal(net(x).asnumpy(), [[3, 5, 7]])
    for bad, words in ((np.nan, "NaN"), (-np.inf, "an infinity"), (np.finfo(dtype).max, "an inf")):
        with pytest.raises(FloatingPointError, match=f"'doubled' holds {words}.*\n.*{__file__}"):
            net(nd.array([[1, bad, 3]], ctx, dtype))
    x.attach_grad()
    with autograd.record():
        y = net(x)
    y.backward()
    assert_array_equal(x.grad.asnumpy(), [[2, 2, 2]])


def test_the_first_failing_check_is_reported_and_its_name_stays_text(hybridize):
    name = '*/ "{0}" \\'

    def both(F, x):
        F.check_finite(x, name)
        return F.check_finite(x + 1, "second")

    net = nn.HybridLambda(both)
    net.hybridize(hybridize)
    with pytest.raises(mx.MXNetError) as caught:
        net(nd.array([np.nan]))
    assert name in str(caught.value)


def test_check_finite_passes_integers_and_empty_arrays_and_outlasts_an_export(tmp_path):
    assert nd.check_finite(nd.array([3], dtype="int32"), "count").asscalar() == 3
    assert nd.check_finite(nd.zeros((0, 2)), "nothing").shape == (0, 2)
    graph = mx.sym.load_json(checked(mx.sym, mx.sym.var("x")).tojson())
    with pytest.raises(FloatingPointError, match="doubled"):
        graph.eval(x=nd.array([np.inf]))
