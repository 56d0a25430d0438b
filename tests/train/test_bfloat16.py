"""bfloat16: float32's range with 8 bits of precision."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
from hybrid import autograd, gluon, nd
from hybrid.gluon import nn


def floats(x):
    return x.asnumpy().astype("float32")


def test_casting_rounds_to_the_nearest_even(ctx, hybridize):
    block = nn.HybridLambda(lambda F, x: x.astype("bfloat16").astype("float32"))
    block.hybridize(hybridize)
    given = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, -(2.0**100), 3.4e38, np.nan, -np.inf]
    wanted = [1, 1 + 2**-6, 1 + 2**-7, -(2.0**100), np.inf, np.nan, -np.inf]
    assert_array_equal(block(nd.array(given, ctx)).asnumpy(), wanted)


def test_a_sum_rounds_once(ctx, hybridize):
    block = nn.HybridLambda(lambda F, x: x.sum())
    block.hybridize(hybridize)
    assert floats(block(nd.ones(4096, ctx, "bfloat16"))) == 4096  # Step by step it stops at 256.


def small_net(ctx):
    mx.random.seed(0)
    net = nn.HybridSequential()
    net.add(nn.Conv2D(8, 3, in_channels=3), nn.BatchNorm(in_channels=8), nn.Activation("tanh"))
    net.add(nn.AvgPool2D(), nn.Dense(4, in_units=72))
    net.initialize(mx.init.Xavier(), ctx)
    return net


def output_and_gradient(net, x):
    with autograd.record():
        y = net(x)
        loss = y.astype("float32").square().sum()
    loss.backward()
    return y, net[0].weight.grad()


@pytest.mark.parametrize("way", ["cast", "amp"])
def test_a_network_is_close_to_float32(way, ctx, hybridize, rng):
    x, net = nd.array(rng.normal(size=(4, 3, 8, 8)), ctx), small_net(ctx)
    wanted = [floats(array) for array in output_and_gradient(small_net(ctx), x)]
    net.hybridize(hybridize)
    try:
        if way == "cast":
            net.cast("bfloat16")
            x = x.astype("bfloat16")
        else:
            mx.contrib.amp.init("bfloat16")
        y, gradient = output_and_gradient(net, x)
    finally:
        mx.contrib.amp.reset()
    assert np.dtype(y.dtype).name == "bfloat16"
    for ours, theirs in zip((y, gradient), wanted, strict=True):
        assert_allclose(floats(ours), theirs, atol=0.03 * np.abs(theirs).max())


def test_master_weights_add_up_small_steps(ctx):
    weight = gluon.Parameter("weight", shape=(3,), dtype="bfloat16", init="ones")
    weight.initialize(ctx=ctx)
    trainer = gluon.Trainer([weight], "sgd", {"learning_rate": 2**-10, "multi_precision": True})
    for _ in range(16):
        with autograd.record():
            loss = weight.data().sum()
        loss.backward()
        trainer.step(1)
    assert_array_equal(floats(weight.data()), 1 - 2**-6)


def test_parameters_and_states_are_saved_bit_for_bit(tmp_path, rng):
    x = nd.array(rng.normal(size=(4, 3, 8, 8)), dtype="bfloat16")
    nets = [small_net(mx.cpu()) for _ in range(2)]
    for net in nets:
        net.cast("bfloat16")
    trainers = [gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9}) for net in nets]

    def step(i):
        output_and_gradient(nets[i], x)
        trainers[i].step(4)

    step(0)
    nets[0].save_parameters(tmp_path / "net.params")
    trainers[0].save_states(tmp_path / "net.states")
    nets[1].load_parameters(tmp_path / "net.params")
    trainers[1].load_states(tmp_path / "net.states")
    step(0), step(1)
    assert_array_equal(*(floats(net[0].weight.data()) for net in nets))


def test_its_package_is_imported_only_on_use(tmp_path):
    nd.save(tmp_path / "x.params", [nd.full(2, 3, dtype="bfloat16")])
    script = """
import sys, hybrid
hybrid.nd.random.uniform(shape=2).astype("float16").sum()
print("ml_dtypes" in sys.modules, hybrid.nd.load(sys.argv[1])[0].sum().asscalar())
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "x.params"])
    assert printed.split() == [b"False", b"6"]
