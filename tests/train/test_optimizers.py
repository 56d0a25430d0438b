import numpy as np
import pytest
from numpy.testing import assert_allclose

import hybrid as mx


def optimize(optimizer, start, grads, ctx=None, dtype="float32"):
    weight, update = mx.nd.array(start, ctx, dtype), mx.optimizer.get_updater(optimizer)
    for grad in grads:
        update(0, mx.nd.array(grad, ctx, dtype), weight)
    return weight.asnumpy()


@pytest.fixture(params=[5, 20_000], ids=["small", "compiled"])
def problem(request, rng):
    return rng.normal(size=request.param), rng.normal(size=(3, request.param))


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_sgd_clips_before_weight_decay(problem, ctx, momentum):
    weight, velocity = problem[0], 0
    for grad in problem[1]:
        velocity = momentum * velocity - 0.1 * (np.clip(grad / 2, -0.3, 0.3) + 0.2 * weight)
        weight = weight + velocity
    options = {"learning_rate": 0.1, "wd": 0.2, "rescale_grad": 0.5, "clip_gradient": 0.3}
    assert_allclose(
        optimize(mx.optimizer.SGD(momentum, **options), *problem, ctx), weight, atol=1e-5
    )


def test_adam_clips_after_weight_decay(problem, ctx):
    weight, mean, square = problem[0], 0, 0
    for t, grad in enumerate(problem[1], 1):
        grad = np.clip(grad + 0.2 * weight, -1, 1)
        mean, square = 0.8 * mean + 0.2 * grad, 0.99 * square + 0.01 * grad**2
        weight = weight - 0.1 * (1 - 0.99**t) ** 0.5 / (1 - 0.8**t) * mean / (square**0.5 + 1e-3)
    adam = mx.optimizer.Adam(0.1, 0.8, 0.99, 1e-3, wd=0.2, clip_gradient=1)
    assert_allclose(optimize(adam, *problem, ctx), weight, atol=1e-5)


@pytest.mark.parametrize(("multi_precision", "expected"), [(False, 1), (True, 0.99)])
def test_multi_precision_keeps_steps_too_small_for_float16(multi_precision, expected):
    sgd = mx.optimizer.SGD(learning_rate=1e-4, multi_precision=multi_precision)
    assert optimize(sgd, [1], [[1]] * 100, dtype="float16")[0] == np.float16(expected)


def test_adam_takes_even_steps_on_tiny_float16_gradients():
    weight = optimize(mx.optimizer.Adam(0.01), [0], [[1e-4]] * 5, dtype="float16")
    assert weight[0] == pytest.approx(-0.05, rel=0.01)


def test_multipliers_by_name_exempt_biases_from_decay():
    sgd = mx.optimizer.SGD(learning_rate=0.5, wd=1, param_idx2name={0: "fc_bias"})
    sgd.set_lr_mult({"fc_bias": 4})
    assert optimize(sgd, [10], [[1]]).tolist() == [8]


def test_multipliers_come_from_a_symbol():
    symbol = mx.sym.var("fc_weight", lr_mult=3) + 1
    sgd = mx.optimizer.SGD(learning_rate=1, sym=symbol, param_idx2name={0: "fc_weight"})
    assert optimize(sgd, [10], [[1]]).tolist() == [7]


def test_registered_subclass_gets_state_counts_and_rates():
    @mx.optimizer.register
    class Summing(mx.optimizer.Optimizer):
        def create_state(self, index, weight):
            return mx.nd.zeros_like(weight)

        def update(self, index, weight, grad, state):
            self._update_count(index)
            state += grad
            weight[:] -= self._get_lr(index) * state

    optimizer = mx.optimizer.create("SUMMING", lr_scheduler=float, begin_num_update=1)
    assert optimize(optimizer, [0], [[1], [1]]).tolist() == [-(2 * 1 + 3 * 2)]


def test_learning_rate_that_contradicts_the_scheduler_warns_and_wins():
    with pytest.warns(UserWarning, match="base_lr=0.01"):
        sgd = mx.optimizer.SGD(learning_rate=1, lr_scheduler=mx.lr_scheduler.FactorScheduler(5))
    assert sgd.learning_rate == 1


def test_refusals():
    with pytest.raises(ValueError, match=r"'sdg'.*sgd"):
        mx.optimizer.create("sdg")
    with pytest.raises(TypeError, match="momentum"):
        mx.optimizer.Adam(momentum=0.9)
    with pytest.raises(ValueError, match=r"\(2,\).*\(1,\)"):
        optimize(mx.optimizer.SGD(), [1, 2], [[1]])


# Printed by MXNet 1.9.1.
FROM_MXNET = [
    ("nag", {"momentum": 0.9}, [0.67446, -1.632117]),
    ("signum", {"wd_lh": 0.1}, [0.678785, -1.649583]),
    ("signum", {"momentum": 0}, [0.809705, -1.878623]),
    ("ftml", {}, [0.88728, -1.884252]),
    ("lars", {"momentum": 0.9, "eta": 0.5}, [0.89279, -1.81544]),
    ("lbsgd", {"momentum": 0.9, "batch_scale": 2, "updates_per_epoch": 1}, [0.772858, -1.861187]),
    ("lbsgd", {"warmup_strategy": "lars"}, [0.929197, -1.843204]),
    ("lamb", {}, [0.624903, -1.656185]),
    ("lamb", {"upper_bound": 1, "bias_correction": False}, [0.831281, -1.886839]),
    ("dcasgd", {"lamda": 2}, [0.905599, -1.883325]),
    ("adagrad", {}, [0.870616, -1.849828]),
    ("rmsprop", {"clip_weights": 1.5}, [0.658661, -1.401427]),
    ("rmsprop", {"centered": True}, [0.001361, -0.775099]),
    ("adadelta", {}, [0.403746, -0.816698]),
    ("ftrl", {}, [0.18124, -0.219308]),
    ("adamax", {}, [0.839134, -1.822141]),
    ("nadam", {}, [0.865371, -1.865867]),
    ("groupadagrad", {"wd": 0}, [0.909997, -1.983263]),
    ("test", {}, [2.35, -1.625]),
]


def scheduled(name, options):
    schedule = mx.lr_scheduler.FactorScheduler(1, 0.8, base_lr=0.1)
    shared = {"learning_rate": 0.1, "wd": 0.2, "rescale_grad": 0.5, "clip_gradient": 0.6}
    return mx.optimizer.create(name, lr_scheduler=schedule, **shared | options)


GRADS = np.array([[[3, -0.5]], [[-1, 0.25]], [[0.5, 2]], [[0.2, -1]]])


@pytest.mark.parametrize(("name", "options", "expected"), FROM_MXNET)
def test_four_steps_end_where_mxnet_does(name, options, expected, ctx):
    assert_allclose(
        optimize(scheduled(name, options), [[1, -2]], GRADS, ctx), [expected], atol=1e-5
    )


@pytest.mark.parametrize("name", ["lamb", "lars", "dcasgd", "groupadagrad", "ftrl"])
def test_compiled_step_of_a_tiled_weight_is_the_small_one_tiled(name):
    options, tiles = {"wd": 0}, (100, 100)
    small = optimize(scheduled(name, options), [[1, -2]], GRADS)
    large = optimize(scheduled(name, options), np.tile([1, -2], tiles), np.tile(GRADS, tiles))
    assert_allclose(large, np.tile(small, tiles), atol=1e-5)


def test_sgld_takes_half_a_step_and_adds_noise_with_the_rate_as_variance():
    mx.random.seed(0)
    weight = optimize(mx.optimizer.SGLD(learning_rate=0.25), np.zeros(10_000), [np.full(10_000, 8)])
    assert (weight.mean(), weight.var()) == pytest.approx((-1, 0.25), abs=0.02)


def test_adamax_leaves_a_weight_that_never_had_a_gradient():
    assert optimize(mx.optimizer.Adamax(), [1], [[0]]).tolist() == [1]


def test_lars_gives_named_biases_the_plain_rate():
    lars = mx.optimizer.LARS(learning_rate=1, param_idx2name={0: "fc_bias"})
    assert optimize(lars, [10], [[2]]).tolist() == [8]


def test_updater_takes_lists():
    weights = [mx.nd.ones(1), mx.nd.ones(2)]
    mx.optimizer.get_updater(mx.optimizer.SGD(learning_rate=3))([0, 1], weights, weights)
    assert [weight.asnumpy().tolist() for weight in weights] == [[-2], [-2, -2]]


def test_a_state_of_another_shape_is_refused_and_nothing_changes(ctx):
    weight, grad, velocities = mx.nd.ones(8, ctx), mx.nd.ones(8, ctx), mx.nd.zeros(8, ctx)
    with pytest.raises(mx.MXNetError, match=r"\(8,\).*\(1,\)"):
        mx.optimizer.SGD(momentum=0.9).update(0, weight, grad, velocities[:1])
    assert not velocities.asnumpy().any()
    assert weight.asnumpy().tolist() == [1] * 8
