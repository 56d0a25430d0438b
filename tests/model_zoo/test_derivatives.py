import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid import autograd, gluon, nd, nn
from hybrid.train import amp
from model_zoo.derivatives import AdjointMLP, PiNN, PiNNLoss

EXAMPLES = Path(__file__).parents[2] / "examples"


def randomized(net, ctx=None):
    mx.random.seed(0)
    for param in net.collect_params().values():
        param.init = mx.init.Normal(1)
    net.initialize(ctx=ctx)
    return net


def weights(net):
    return {x: x.data().asnumpy().astype(float) for x in net.collect_params().values()}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def slopes(function, x, step=1e-5):
    """Of a function with a number for each row, along each column."""
    shifts = step * np.eye(x.shape[1])
    return np.stack([function(x + e) - function(x - e) for e in shifts], 1) / (2 * step)


class WrittenOut(nn.HybridBlock):
    """The adjoint network by hand, over the same weights."""

    def __init__(self, net):
        super().__init__()
        self.layers, self.back = net.layers, nn.HybridSequential()
        self.back.add(*map(nn.TransposedDense, net.layers))

    def hybrid_forward(self, F, x, selector):
        activations = [x]
        for layer in self.layers:
            activations.append(layer(activations[-1]))
        gradient = self.back[-1](selector)
        for layer, a in reversed(list(zip(self.back, activations[1:-1], strict=False))):
            gradient = layer(gradient * a * (1 - a))
        return activations[-1], gradient


def test_the_adjoint_equals_the_one_written_with_tied_weights(ctx, hybridize, rng):
    net = randomized(AdjointMLP([5, 4], 2, in_units=3), ctx)
    by_hand, results = WrittenOut(net), []
    x, selector = (nd.array(rng.normal(size=(6, n)), ctx) for n in (3, 2))
    for block, is_compiled in ((by_hand, False), (net, hybridize)):
        block.hybridize(is_compiled, strict=True)
        with autograd.record():
            y, gradient = block(x, selector)
            loss = y.square().sum() + gradient.square().sum()
        loss.backward()
        grads = [param.grad() for param in net.collect_params().values()]
        results.append([array.asnumpy() for array in (y, gradient, *grads)])
    for expected, found in zip(*results, strict=True):
        assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_a_selector_picks_an_outputs_gradient(hybridize, rng):
    net, x = randomized(AdjointMLP([5], 2, in_units=3)), rng.normal(size=(4, 3))
    net.hybridize(hybridize)
    w1, b1, w2, b2 = weights(net).values()
    expected = slopes(lambda x: (sigmoid(x @ w1.T + b1) @ w2.T + b2)[:, 1], x)
    for selector in ([0, 1], nd.array([0, 1])):
        assert_allclose(net(nd.array(x), selector)[1].asnumpy(), expected, atol=1e-5)
    with pytest.raises(ValueError, match=r"selector.*\(2,\).*got \(3,\)"):
        net(nd.array(x), [0, 1, 0])


def reference(net, given, s, t):
    for a, b, link in zip(net.sigmoid, net.tanh, net.links, strict=True):
        t = t @ given[b.weight].T
        s, t = sigmoid(s @ given[a.weight].T + given[a.bias] + t @ given[link.weight].T), np.tanh(t)
    return s * t


def reference_loss(net, given, s, t, targets, power):
    def along(pick):
        by_s = slopes(lambda s: pick(reference(net, given, s, t)), s)
        return by_s, slopes(lambda t: pick(reference(net, given, s, t)), t)

    total, found = 0, (reference(net, given, s, t), *along(lambda y: y.sum(1)))
    for y, target in zip(found, targets, strict=True):
        scale = np.minimum(np.abs(target).max(0) / np.maximum(np.abs(target), 1e-30), 4)
        total += np.mean(np.abs((y - target) * scale) ** power, 1)
    for i in range(found[0].shape[1]):
        by_s, by_t = along(lambda y, i=i: y[:, i])
        total += 3 * np.maximum(-by_s[:, 1], 0) * (s[:, 1] > 0)
        total += 3 * np.maximum(-by_t[:, 0], 0) * (t[:, 0] > 0)
    return total


@pytest.mark.parametrize(("norm", "outputs", "device"), [("l1", 2, "cpu"), ("l2", 1, "gpu")])
def test_the_loss_and_its_gradient_match_finite_differences(hybridize, rng, norm, outputs, device):
    ctx = mx.Context(device)
    net = randomized(PiNN([3, outputs], [2, outputs]), ctx)
    loss_of = PiNNLoss(net, norm, max_scale=4, rising_sigmoid=[1], rising_tanh=[0], penalty=3)
    loss_of.hybridize(hybridize, strict=True)
    s, t, *targets = (rng.normal(size=(9, n)) for n in (2, 1, outputs, 2, 1))
    targets[0][0] = 0
    with autograd.record():
        loss = loss_of(*(nd.array(x, ctx) for x in (s, t, *targets)))
    loss.backward()

    given, power = weights(net), int(norm[1])
    assert_allclose(loss.asnumpy(), reference_loss(net, given, s, t, targets, power), rtol=1e-4)
    for param, value in given.items():
        direction = rng.normal(size=value.shape)
        up, down = (
            reference_loss(net, given | {param: value + e * direction}, s, t, targets, power).sum()
            for e in (1e-5, -1e-5)
        )
        found = np.sum(param.grad().asnumpy() * direction)
        assert found == pytest.approx((up - down) / 2e-5, rel=2e-3, abs=1e-3)


def test_a_prediction_is_zero_with_the_tanh_input_and_has_no_derivative_part(tmp_path, rng):
    net = randomized(PiNN([4, 1], [3, 1]))
    net.hybridize()
    s, t = nd.array(rng.normal(size=(5, 2))), nd.zeros((5, 1))
    assert not net(s, t).asnumpy().any()
    assert sum(kernel.name.startswith("matmul") for kernel in net.plan(s, t).kernels) <= 6
    graph, params = net.export(tmp_path / "pinn")
    loaded = gluon.SymbolBlock.imports(graph, ["data0", "data1"], params)
    assert_allclose(loaded(s, t + 1).asnumpy(), net(s, t + 1).asnumpy(), atol=1e-6)


def test_a_selector_may_have_any_type_under_mixed_precision_too(hybridize, rng):
    net, x = randomized(AdjointMLP([3], 2)), nd.array(rng.normal(size=(4, 2)))
    expected = net(x, [0, 1])[1].asnumpy()
    net.hybridize(hybridize)
    amp.init()
    try:
        _, gradient = net(x, nd.array([0, 1], dtype="int32"))
    finally:
        amp.reset()
    assert_allclose(gradient.asnumpy(), expected, atol=5e-3)


def test_an_empty_batch_has_an_empty_loss():
    loss = PiNNLoss(randomized(PiNN([1], [1])), max_scale=10, rising_tanh=None)
    assert loss(*[nd.zeros((0, 1))] * 3).shape == (0,)


def test_a_number_is_refused_where_a_list_belongs():
    with pytest.raises(TypeError, match="hidden must list"):
        AdjointMLP(4)
    with pytest.raises(TypeError, match="tanh_units must list"):
        PiNN([1], 1)
    with pytest.raises(TypeError, match="rising_tanh must list columns"):
        PiNNLoss(PiNN([1], [1]), rising_tanh=0)


def test_a_single_feature_may_come_as_a_vector():
    loss_of, x = PiNNLoss(randomized(PiNN([2, 1], [2, 1])), rising_tanh=[0]), nd.array([1, -2, 3])
    column = x.reshape(3, 1)
    expected = loss_of(column, column, d_tanh=column).asnumpy()
    assert_allclose(loss_of(x, x, d_tanh=x).asnumpy(), expected)


def test_targets_that_are_all_zero_give_a_finite_loss_and_gradient():
    net, x = randomized(PiNN([1], [1])), nd.ones((3, 1))
    with autograd.record():
        loss = PiNNLoss(net, max_scale=100)(x, x, nd.zeros(3))
    loss.backward()
    assert_allclose(loss.asnumpy(), net(x, x).asnumpy()[:, 0] ** 2, rtol=1e-6)
    assert np.isfinite(net.tanh[0].weight.grad().asnumpy()).all()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda net, x: PiNN([4, 1], [1]), "same depth"),
        (lambda net, x: PiNN([2], [1]), "number of outputs"),
        (lambda net, x: PiNNLoss(net, "huber"), "'l1' or 'l2'"),
        (lambda net, x: PiNNLoss(net, max_scale=0), "at least 1"),
        (lambda net, x: PiNNLoss(net)(x, x), "needs a target"),
        (lambda net, x: PiNNLoss(net)(x, x, d_tanh=x.T), r"d_tanh.*\(3, 1\), got \(1, 3\)"),
        (lambda net, x: PiNNLoss(net, rising_tanh=[1])(x, x, x), r"rising_tanh.*1 column"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(randomized(PiNN([1], [1])), nd.ones((3, 1)))


@pytest.mark.parametrize("script", ["fit_transistor.py", "fit_derivatives.py"])
def test_training_on_derivatives_beats_values_alone(tmp_path, capsys, script):
    runpy.run_path(str(EXAMPLES / script))["main"](["--steps", "600", "--out", f"{tmp_path}/a.png"])
    lines = capsys.readouterr().out.splitlines()
    alone, both = (sum(map(float, re.findall(r"\d+\.\d+", line)[1:])) for line in lines)
    assert both < 0.8 * alone
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
