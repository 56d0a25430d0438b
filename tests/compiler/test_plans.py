"""What plans hold: fusion, hoisting and memory, counted on real networks."""

import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hybrid as mx
import model_zoo
from hybrid import autograd, gluon, nd, nn
from hybrid.compiler import settings
from hybrid.compiler.cpu import build, host


class Residual(nn.HybridBlock):
    def __init__(self, channels):
        super().__init__()
        self.stem = nn.Conv2D(channels, 3, padding=1)
        self.body = nn.HybridSequential()
        self.body.add(nn.Conv2D(channels, 3, padding=1, use_bias=False), nn.BatchNorm())
        self.head = nn.HybridSequential()
        self.head.add(nn.MaxPool2D(), nn.GlobalAvgPool2D(), nn.Dense(4))

    def hybrid_forward(self, F, x):
        x = F.relu(self.stem(x))
        return self.head(F.relu(self.body(x) + x))


def residual(ctx, channels=17):
    """A fresh BatchNorm is near the identity, and would hide a bad fold."""
    net, rng = Residual(channels), np.random.default_rng(1)
    net.initialize(ctx=ctx)
    x = nd.array(rng.normal(size=(4, 3, 8, 8)), ctx=ctx)
    net(x)
    for name, parameter in net.collect_params().items():
        low = 0.5 if name.endswith(("var", "gamma")) else -0.2
        parameter.set_data(nd.array(rng.uniform(low, low + 0.4, parameter.shape)))
    return net, x


@pytest.mark.parametrize("channels", [3, 16, 17])  # Below, at and past a vector boundary.
def test_a_convolution_carries_its_batchnorm_sum_and_relu(ctx, channels):
    net, x = residual(ctx, channels)
    expected = net(x).asnumpy()
    net.hybridize()
    assert_allclose(net(x).asnumpy(), expected, rtol=1e-4, atol=1e-5)
    names = [kernel.name for kernel in net.plan(x).kernels]
    assert names[:2] == ["conv_add_relu", "conv_add_add_relu"]


def test_resnet18_has_no_kernel_for_a_batchnorm_a_sum_or_a_relu():
    net = model_zoo.get_model("resnet18_v1b")
    net.initialize()
    names = [kernel.name for kernel in net.plan(nd.zeros((1, 3, 64, 64))).kernels]
    others = [name.split("_")[0] for name in names if not name.startswith("conv_add")]
    assert (len(names), others) == (23, ["pool", "sum", "matmul"])


def losses(ctx, hybridize):
    net, x = residual(ctx)
    net.hybridize(hybridize)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.02, "momentum": 0.9})
    found = []
    for _ in range(6):
        with autograd.record():
            loss = gluon.loss.SoftmaxCELoss()(net(x), nd.arange(4, ctx=ctx))
        loss.backward()
        trainer.step(4)
        found.append(loss.mean().asscalar())
    return found


def test_a_residual_network_trains_with_the_eager_cpu_losses(ctx):
    expected = losses(mx.cpu(), hybridize=False)
    assert expected[-1] < expected[0]
    assert_allclose(losses(ctx, hybridize=True), expected, rtol=1e-4)


@pytest.mark.parametrize("stage", settings.OPTIONAL_STAGES)
def test_each_optional_stage_can_be_switched_off(stage, monkeypatch):
    net, x = residual(mx.cpu())
    expected = net(x).asnumpy()
    monkeypatch.setenv("HYBRID_DISABLE", stage)
    net.hybridize()
    assert_allclose(net(x).asnumpy(), expected, rtol=1e-4, atol=1e-5)


def test_folded_weights_follow_a_write_to_a_parameter(ctx):
    net, x = residual(ctx)
    net.hybridize()
    net(x)
    net.body[1].running_var.data()[:2] = 9
    compiled = net(x).asnumpy()
    net.hybridize(False)
    assert_allclose(compiled, net(x).asnumpy(), rtol=1e-4, atol=1e-5)


def test_a_new_image_size_needs_no_new_source(ctx):
    net, _ = residual(ctx)
    first, second = (net.plan(nd.zeros(s, ctx=ctx)) for s in [(2, 3, 20, 20), (3, 3, 28, 24)])
    assert set(second.sources) <= set(first.sources)


def test_the_arena_of_a_chain_holds_two_values(ctx):
    net = nn.HybridSequential()
    net.add(*[nn.Dense(64, in_units=64) for _ in range(10)])
    net.initialize(ctx=ctx)
    assert net.plan(nd.zeros((8, 64), ctx=ctx)).arena_size == 2 * 8 * 64 * 4


def test_no_name_or_number_of_the_user_reaches_the_source(ctx):
    block = nn.HybridLambda(lambda F, x: F.exp(x * 12345, name="secret"), prefix="secret")
    (source,) = block.plan(nd.ones(3, ctx=ctx)).sources
    assert "secret" not in source
    assert "12345" not in source


@pytest.mark.parametrize(
    "function",
    [
        lambda F, x: x * F.clip(x + 3, 0, 6),
        lambda F, x: F.LeakyReLU(F.LeakyReLU(x, act_type="gelu"), act_type="elu"),
        lambda F, x: F.sin(F.Activation(x, act_type="softrelu")),
    ],
)
def test_activations_become_vector_loops(function):
    found = host.find_host()
    if "__clang__" in found.macros or found.instruction_set not in ("AVX2", "AVX-512", "NEON"):
        pytest.skip("reads GCC's report, for the instruction sets that are meant to be fast")
    block = nn.HybridLambda(function)
    (source,) = block.plan(nd.ones(1000)).sources
    command = [*build._command(found, build.Unit(source)), "-fopt-info-vec", "-S", "-o", "-"]
    built = subprocess.run([*command, "-xc", "-"], input=source, capture_output=True, text=True)
    assert "loop vectorized" in built.stderr


def test_nested_concatenations_share_one_buffer(ctx, rng):
    def grow(F, x):
        for _ in range(4):
            x = F.concat(x, F.max(x, axis=1, keepdims=True) + 1, dim=1)
        return x

    block, x = nn.HybridLambda(grow), nd.array(rng.normal(size=(3, 5, 7)), ctx)
    x.attach_grad()
    results = []
    for active in (False, True):
        block.hybridize(active)
        with mx.autograd.record():
            y = block(x)
        y.backward()
        results.append([block(x).asnumpy(), y.asnumpy(), x.grad.asnumpy()])
    assert_allclose(results[1][:2], results[0][:2])
    assert_allclose(results[1][2], results[0][2])
    assert [kernel.name for kernel in block.plan(x).kernels] == ["copy"] + ["max_add"] * 4


def test_a_loop_joins_a_product_that_it_meets_through_a_reshape(rng, ctx):
    def formula(F, x, w, gate):
        return F.FullyConnected(x, w, num_hidden=6, no_bias=True) * (1 - gate)

    x, w, gate = rng.normal(size=(5, 4)), rng.normal(size=(6, 4)), rng.normal(size=(5, 6))
    block, arrays = nn.HybridLambda(formula), [nd.array(a, ctx=ctx) for a in (x, w, gate)]
    block.hybridize()
    assert_allclose(block(*arrays).asnumpy(), x @ w.T * (1 - gate), rtol=1e-5, atol=1e-6)
    assert block.plan(*arrays).kernels[-1].name == "matmul_sub_mul"


@pytest.mark.parametrize("length", [16, 20, 24, 28, 32])
def test_a_long_loop_that_gives_two_operands_is_absorbed_for_both(rng, ctx, length):
    def formula(F, x, w, chain):
        for _ in range(length):
            chain = F.sin(chain)
        square = chain * chain
        return F.where(F.dot(x, w) > 0, chain, square)

    x, w, start = rng.normal(size=(5, 4)), rng.normal(size=(4, 6)), rng.normal(size=(5, 6))
    block, arrays = nn.HybridLambda(formula), [nd.array(a, ctx=ctx) for a in (x, w, start)]
    block.hybridize()
    assert_allclose(block(*arrays).asnumpy(), formula(np, x, w, start), rtol=1e-4)
