import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid import nd

# The weight and the states after one step, as printed by MXNet 1.9.1.
FROM_MXNET = [
    ("sgd_update", {}, [-2.02]),
    ("sgd_mom_update", {"momentum": 0.9}, [-1.21, 0.79]),
    ("nag_mom_update", {"momentum": 0.9}, [-1.309, 0.77618]),
    ("signsgd_update", {}, [-2.06]),
    ("signum_update", {"momentum": 0.5, "wd_lh": 0.1}, [-1.88, 0.35]),
    ("adam_update", {}, [-2.274761, 0.87, 0.10026]),
    ("rmsprop_update", {}, [-2.064216, 0.873]),
    ("rmspropalex_update", {}, [-1.704799, 0.873, 0.125, 0.295201]),
    ("ftrl_update", {}, [-0.51407, 8.740105, 0.46]),
    ("ftml_update", {"t": 2, "clip_grad": 0.6}, [-1.986762, 45.325401, 0.10026, 90.050804]),
    ("contrib.adamw_update", {"eta": 0.7}, [-1.912333, 0.87, 0.10026]),
]


def step(name, options, arrays):
    clip = {} if name == "ftml_update" else {"clip_gradient": 0.6}
    shared = {"lr": 0.1, "wd": 0.2, "rescale_grad": 0.5, **clip}
    operator.attrgetter(name)(nd)(*arrays, out=arrays[0], **shared, **options)
    return [array.asscalar() for array in (arrays[0], *arrays[2:])]


def start(count, ctx=None):
    return [nd.array([x], ctx) for x in (-2, 3, 0.9, 0.1, 0.4)[:count]]


@pytest.mark.parametrize(("name", "options", "expected"), FROM_MXNET)
def test_weight_and_states_end_where_mxnet_has_them(name, options, expected, ctx):
    assert_allclose(step(name, options, start(len(expected) + 1, ctx)), expected, 1e-4, 1e-5)


@pytest.mark.parametrize(("name", "options", "expected"), [*FROM_MXNET[:3], FROM_MXNET[-1]])
def test_mixed_precision_steps_on_the_copy_and_rounds_it(name, options, expected):
    weight, grad, *states = start(len(expected) + 1)
    arrays = [weight.astype("float16"), grad.astype("float16"), *states, weight]
    mixed = name.replace(".", ".mp_") if "." in name else f"mp_{name}"
    rounded, *states, precise = step(mixed, options, arrays)
    assert_allclose([precise, *states], expected, atol=1e-5)
    assert rounded == np.float16(precise)


def test_state_is_updated_from_inside_a_block(hybridize):
    class Step(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, weight, grad, velocity):
            return F.sgd_mom_update(weight, grad, velocity, lr=1, momentum=0.5)

    net, weight, velocity = Step(), nd.array([10]), nd.zeros(1)
    net.hybridize(hybridize)
    for _ in range(2):
        weight = net(weight, nd.array([2]), velocity)
    assert (weight.asscalar(), velocity.asscalar()) == (5, -3)


@pytest.mark.parametrize("scale", [0, np.nan, np.inf])
def test_adamw_skips_a_step_whose_scale_is_unusable(scale):
    arrays = start(4)
    nd.contrib.adamw_update(*arrays, nd.array([scale]), 0.1, 1, wd=0.5, out=arrays[0])
    assert [x.asscalar() for x in arrays] == [x.asscalar() for x in start(4)]


def test_each_weight_of_a_group_has_its_own_rate():
    a, b, grad = nd.array([10]), nd.array([10]), nd.array([1])
    nd.multi_sgd_update(a, grad, b, grad, lrs=[1, 2], wds=[0, 0], num_weights=2, out=[a, b])
    rates, decays = nd.array([1, 1]), nd.array([0, 0.5])
    nd.preloaded_multi_sgd_update(a, grad, b, grad, rates, decays, num_weights=2, out=[a, b])
    assert (a.asscalar(), b.asscalar()) == (8, 3)


def test_first_lamb_step_is_the_rate_times_the_norm_of_the_weight():
    weight, moments = nd.array([3, 4]), ([nd.zeros(2)], [nd.zeros(2)])
    moved = nd.contrib.multi_lamb_update([weight], [nd.array([7, 0])], *moments, [1], [0.1], [0])
    assert_allclose(moved.asnumpy(), [2.5, 4], atol=1e-5)


def test_lars_rates_from_sums_of_squares():
    sizes = nd.multi_sum_sq(nd.array([[3, 4]]), nd.zeros(3), num_arrays=2)
    rates = nd.multi_lars(nd.array([2, 7]), sizes, nd.array([4, 4]), nd.zeros(2), eta=1, eps=0)
    assert rates.asnumpy().tolist() == [2 * 5 / 2, 7]


def test_all_finite_can_gather_over_calls():
    flag = nd.multi_all_finite(nd.ones(2), nd.array([1, np.inf]), num_arrays=2)
    assert nd.all_finite(nd.ones(2), init_output=False, out=flag).asscalar() == 0
    assert nd.all_finite(nd.ones(2), out=flag).asscalar() == 1


def test_reset_arrays_clears_even_nan():
    array = nd.array([np.nan, 1])
    nd.reset_arrays(array, num_arrays=1)
    assert array.asnumpy().tolist() == [0, 0]


def test_refusals():
    with pytest.raises(mx.MXNetError, match=r"sgd_update: .*\(2,\).*\(1,\)"):
        nd.sgd_update(nd.ones(2), nd.ones(1), lr=1)
    with pytest.raises(mx.MXNetError, match="t counts from 1"):
        nd.ftml_update(*start(5), lr=1, t=0)
    with pytest.raises(mx.MXNetError, match="values of lr"):
        nd.multi_sgd_update(*start(2), lrs=[1, 2], wds=[0])
