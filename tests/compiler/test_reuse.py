"""What spares compiling or dispatching again: stored plans, repeated pieces and shortcuts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
from hybrid import autograd, nd, nn
from hybrid.compiler import pipeline, repeats
from hybrid.compiler.cpu.executable import CpuExecutable
from hybrid.compiler.profile import profile


@pytest.fixture
def passes(monkeypatch):
    """The sizes of the graphs that go through fusion."""
    sizes, fuse = [], pipeline.fuse
    monkeypatch.setattr(pipeline, "fuse", lambda x: sizes.append(len(x.views)) or fuse(x))
    return sizes


def stack(depth, width=4, activation="tanh"):
    net = nn.HybridSequential()
    net.add(*[nn.Dense(width, activation, in_units=width) for _ in range(depth)])
    net.initialize(mx.init.Orthogonal(1.0))
    return net


def in_numpy(net, x, activation=np.tanh):
    for layer in net:
        x = activation(x @ layer.weight.data().asnumpy().T + layer.bias.data().asnumpy())
    return x


@pytest.fixture
def plans(tmp_path, monkeypatch):
    monkeypatch.setenv("HYBRID_CACHE_DIR", str(tmp_path))
    return tmp_path / "plans"


def predict(net, x):
    net.hybridize()
    return net(nd.array(x)).asnumpy()


def test_a_stored_plan_skips_the_passes_and_serves_other_weights(plans, passes, rng):
    x = rng.normal(size=(3, 4))
    predict(stack(30), x)
    passes.clear()
    net = stack(30)
    assert_allclose(predict(net, x), in_numpy(net, x), atol=1e-5)
    assert not passes
    net[7].weight.set_data(nd.eye(4))
    assert_allclose(net(nd.array(x)).asnumpy(), in_numpy(net, x), atol=1e-5)
    assert len(net.plan(nd.array(x)).kernels) == 30


def test_a_stored_plan_is_not_taken_for_another_graph(plans, rng):
    x = rng.normal(size=(3, 4))
    predict(stack(30), x)
    net = stack(30, activation="relu")
    assert_allclose(predict(net, x), in_numpy(net, x, lambda y: np.maximum(y, 0)), atol=1e-5)
    assert len(list(plans.iterdir())) == 2


@pytest.mark.parametrize("kept", [0, 40, -1])
def test_a_damaged_stored_plan_costs_a_recompile(plans, passes, rng, kept):
    x, net = rng.normal(size=(3, 4)), stack(30)
    expected = predict(net, x)
    (file,) = plans.iterdir()
    file.write_bytes(file.read_bytes()[:kept])
    passes.clear()
    assert_array_equal(predict(net, x), expected)
    assert passes


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setenv("HYBRID_DISABLE", "store")  # An earlier run's plans would skip the passes.
    for name, size in {"_FEWEST_NODES": 100, "_SHORTEST_PIECE": 13, "_MATCHED": 8}.items():
        monkeypatch.setattr(repeats, name, size)


def test_a_deep_chain_is_compiled_as_a_few_pieces(small_pieces, passes, ctx, rng):
    net, x = stack(60), nd.array(rng.normal(size=(3, 4)), ctx)
    net.collect_params().reset_ctx(ctx)
    x.attach_grad()

    def gradients():
        with autograd.record():
            (slope,) = autograd.grad(net(x), [x], create_graph=True)
        slope.backward()
        return [g.asnumpy() for g in (slope, x.grad, net[0].weight.grad(), net[31].bias.grad())]

    expected = gradients()
    net.hybridize()
    assert_allclose(net(x).asnumpy(), in_numpy(net, x.asnumpy()), atol=1e-5)
    assert sum(passes) < 60 * 2
    net[40].weight.set_data(net[40].weight.data() * 1)
    assert_allclose(net(x).asnumpy(), in_numpy(net, x.asnumpy()), atol=1e-5)
    for actual, wanted in zip(gradients(), expected, strict=True):
        assert_allclose(actual, wanted, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("longest_whole", [0, 10_000])
def test_pieces_of_an_unrolled_cell_share_its_weights(
    small_pieces, passes, monkeypatch, rng, longest_whole
):
    monkeypatch.setattr(repeats, "_LONGEST_WHOLE_LOOP", longest_whole)
    layer, x = mx.gluon.rnn.RNN(3, activation="tanh"), nd.array(rng.normal(size=(80, 2, 3)))
    layer.initialize(mx.init.Normal(0.5))
    results = []
    for active in (False, True):
        layer.hybridize(active)
        with autograd.record():
            y = layer(x)
        y.backward()
        results.append([y.asnumpy(), layer(x).asnumpy(), layer.l0_h2h_weight.grad().asnumpy()])
    for actual, wanted in zip(*results, strict=True):
        assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4)
    assert (max(passes) > 400) == bool(longest_whole)  # Training may keep the loop in one plan.


def test_repeated_predictions_see_every_change(rng):
    net = stack(2)
    net.add(nn.Dropout(0.5))
    net.hybridize()

    def check(x, activation=np.tanh):
        for _ in range(3):
            expected = in_numpy(net[:2], x.asnumpy(), activation)
            assert_allclose(net(x).asnumpy(), expected, atol=1e-6)

    x = nd.array(rng.normal(size=(6, 4)))
    check(x)
    net[0].weight.data()[1] += 1
    check(x)
    net[1].bias.set_data(nd.ones(4))
    check(x)
    check(x[2:5])
    check(x[1:4])
    with autograd.train_mode():
        assert (net(x[1:4]).asnumpy() == 0).any()
    check(x)
    for layer in net[:2]:
        layer.act = nn.Activation("relu")
    check(x, lambda y: np.maximum(y, 0))
    first, second = net(x), net(x)
    first[:] = -1
    assert (second.asnumpy() >= 0).all()


def test_a_profile_lists_the_kernels_of_each_call():
    net, x = stack(3), nd.ones((2, 4))
    net.hybridize()
    for _ in range(3):
        net(x)
    with profile() as timings:
        net(x)
    assert [timing.kernel.name for timing in timings] == ["matmul_add_tanh"] * 3


def test_tuning_is_done_once_and_keeps_the_results(plans, passes, rng):
    net, x = nn.Conv2D(48, 3, padding=1), nd.array(rng.normal(size=(2, 48, 10, 10)))
    net.initialize()
    expected, chosen = net(x).asnumpy(), []
    for is_first in (True, False):
        passes.clear()
        net.hybridize(tune=True)
        assert_allclose(net(x).asnumpy(), expected, atol=1e-4)
        assert len(passes) > 4 if is_first else not passes
        chosen.append(net.plan(x).kernels[-1].template.primitive)
    assert chosen[0] == chosen[1]


def test_a_block_with_no_arguments_follows_the_default_context():
    class Ones(nn.HybridBlock):
        def hybrid_forward(self, F):
            return F.ones(3) * 2

    block = Ones()
    block.hybridize()
    assert [block().context for _ in range(3)] == [mx.cpu()] * 3
    with mx.cpu(1):
        assert block().context == mx.cpu(1)


def test_tuning_copes_with_an_empty_batch():
    net = nn.Conv2D(16, 3, in_channels=16)
    net.initialize()
    net.hybridize(tune=True)
    with autograd.record():
        y = net(nd.ones((0, 16, 5, 5)))
    y.backward()
    assert_array_equal(net.weight.grad().asnumpy(), np.zeros((16, 16, 3, 3)))


def test_a_weight_that_changes_during_a_prediction_counts_in_the_next(monkeypatch, rng):
    net, x = stack(1), rng.normal(size=(3, 4))
    predict(net, x)
    run = CpuExecutable.__call__

    def with_another_thread(*args):
        monkeypatch.undo()
        net[0].weight.set_data(nd.eye(4))
        return run(*args)

    monkeypatch.setattr(CpuExecutable, "__call__", with_another_thread)
    net(nd.array(x))
    assert_allclose(net(nd.array(x)).asnumpy(), np.tanh(x), atol=1e-6)


def test_plans_share_a_hoisted_value_only_in_the_same_layout():
    a = np.arange(4.0).reshape(2, 2)
    held = nd.array(a)

    def function(F, x, nested):
        turned = F.concat(held.T, held.T, dim=0) if nested else None
        inner = F.concat(held, held, dim=0)
        if not nested:
            return x + inner
        return x + inner, x[:1] + F.concat(turned, inner, dim=0)

    block, x = nn.HybridLambda(function), nd.zeros((4, 2))
    block.hybridize()
    assert_array_equal(block(x, True)[0].asnumpy(), np.tile(a, (2, 1)))
    assert_array_equal(block(x, False).asnumpy(), np.tile(a, (2, 1)))
