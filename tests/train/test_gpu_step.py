"""A Trainer's step on a GPU, where all weights share a launch. The CPU's step is the reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tools.emulated import counting, needs_emulator

import hybrid as mx
from hybrid import autograd, gluon, nd
from hybrid.gluon import nn

GPU = mx.gpu()
SHAPES = [(3, 5), (1024,), (1,), (5, 205), (2,)]  # Below, at and past one block's share.


def train(ctx, optimizer, options=None, dtype="float32", shapes=SHAPES):
    """The weights after three steps, and a function that takes another."""
    rng = np.random.default_rng(0)
    params = [
        gluon.Parameter(f"w{i}", shape=shape, dtype=dtype, lr_mult=1 + i, wd_mult=i % 2)
        for i, shape in enumerate(shapes)
    ]
    for param in params:
        param.initialize(mx.init.Constant(rng.normal(size=param.shape)), ctx=ctx)
    trainer = gluon.Trainer(params, optimizer, options)

    def give_gradients():
        for param in params:
            param.grad()[:] = nd.array(rng.normal(size=param.shape), ctx, dtype)
            param.data()._fresh_grad = True
        return trainer

    for step in range(3):
        trainer.set_learning_rate(0.1 / (step + 1))
        give_gradients().step(2)
    return [param.data().asnumpy() for param in params], give_gradients


CASES = [
    ("sgd", {"momentum": 0.9, "wd": 0.1, "clip_gradient": 0.4}, "float32"),
    ("sgd", {"momentum": 0.9, "multi_precision": True}, "float16"),
    ("sgd", {}, "float64"),
    ("adam", {"wd": 0.1}, "float32"),
    ("dcasgd", {"momentum": 0.5}, "float32"),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{case[2]}")
def test_each_weight_gets_its_own_numbers_and_elements(case):
    tolerance = {"float16": 1e-3, "float32": 1e-5, "float64": 1e-13}[case[2]]
    for found, expected in zip(train(GPU, *case)[0], train(mx.cpu(), *case)[0], strict=True):
        assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@needs_emulator
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{case[2]}")
def test_a_step_is_one_kernel_in_place_on_the_gpu(case):
    trainer = train(GPU, *case)[1]()
    with counting() as counts:
        trainer.step(2)
    assert counts == {"kernel launches": 1, "copies": 1, "allocations": 1}  # The last, its table.


@needs_emulator
def test_a_formula_with_norms_is_one_graph_on_the_gpu():
    case = "lamb", {"wd": 0.1}, "float32", [(3, 5), (3, 5)]
    weights, give_gradients = train(GPU, *case)
    assert_allclose(weights, train(mx.cpu(), *case)[0], rtol=1e-5, atol=1e-5)
    trainer = give_gradients()
    with counting() as counts:
        trainer.step(2)
    assert (counts["graph launches"], counts["kernel launches"], counts["waits"]) == (1, 0, 0)


def test_a_subclass_sees_the_weight_that_its_parent_updated_on_the_gpu():
    class Clamped(mx.optimizer.SGD):
        def update(self, index, weight, grad, state):
            super().update(index, weight, grad, state)
            weight[:] = weight.clip(-0.1, 0.1)

    for weight in train(GPU, Clamped())[0]:
        assert_array_equal(weight, weight.clip(-0.1, 0.1))


def test_one_gpu_weight_given_twice_is_updated_twice():
    weight, grad = nd.ones(3, ctx=GPU), nd.ones(3, ctx=GPU)
    updater = mx.optimizer.get_updater(mx.optimizer.SGD(learning_rate=0.5, wd=1))
    updater([0, 1], [grad, grad], [weight, weight])
    assert weight.asnumpy().tolist() == [-0.5] * 3


@needs_emulator
def test_the_host_never_waits_for_the_gpu_in_a_training_step():
    net = nn.HybridSequential()
    net.add(nn.Dense(4), nn.Dropout(0.5), nn.Dense(3))
    net.initialize(ctx=GPU)
    loss = gluon.loss.SoftmaxCELoss()
    net.hybridize()
    loss.hybridize()
    schedule = mx.lr_scheduler.FactorScheduler(1, 0.9, base_lr=0.001)
    trainer = gluon.Trainer(net.collect_params(), "adam", {"lr_scheduler": schedule})
    for _ in range(2):
        with counting() as counts:
            x, label = (array.as_in_context(GPU) for array in (nd.ones((2, 5)), nd.ones(2)))
            with autograd.record():
                losses = loss(net(x), label)
            losses.backward()
            trainer.step(2)
    assert counts["graph launches"] > 0
    assert counts["waits"] == 0
