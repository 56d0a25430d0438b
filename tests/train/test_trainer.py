import numpy as np
import pytest
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid.gluon import Parameter, Trainer, nn

TWO = [mx.cpu(0), mx.gpu(0)]


def ten(name="w", ctx=None, **options):
    param = Parameter(name, shape=(1,), init=mx.init.Constant(10), **options)
    param.initialize(ctx=ctx)
    return param


def sgd(*params, **options):
    return Trainer(params, "sgd", {"learning_rate": 1, **options})


def give_gradients(param, *grads):
    with mx.autograd.record():
        losses = [array * grad for array, grad in zip(param.list_data(), grads, strict=False)]
    for loss in losses:
        loss.backward()


def values(param):
    return [array.asscalar() for array in param.list_data()]


def test_linear_regression_finds_the_coefficients(rng, hybridize):
    x = rng.normal(size=(32, 2))
    data, labels = mx.nd.array(x), mx.nd.array(x @ [2, -3] + 1)
    net, l2 = nn.Dense(1), mx.gluon.loss.L2Loss()
    net.initialize("zeros")
    net.hybridize(hybridize)
    trainer = Trainer(net.collect_params(), "SGD", {"learning_rate": 0.5})
    for _ in range(40):
        with mx.autograd.record():
            loss = l2(net(data), labels)
        loss.backward()
        trainer.step(32)
    assert_allclose(net.weight.data().asnumpy(), [[2, -3]], atol=1e-3)
    assert_allclose(net.bias.data().asnumpy(), [1], atol=1e-3)


def test_step_scales_by_batch_size_and_multipliers():
    param = ten(lr_mult=2, wd_mult=0.5)
    trainer = sgd(param, param, wd=0.25, rescale_grad=3)  # Listed twice, and updated once.
    give_gradients(param, 4)
    trainer.step(6)
    assert values(param) == [10 - 2 * (4 * 3 / 6 + 0.125 * 10)]


def test_learning_rate_can_be_set_unless_a_scheduler_decides_it():
    param = ten()
    trainer = sgd(param)
    trainer.set_learning_rate(3)
    give_gradients(param, 1)
    trainer.step(1)
    assert (trainer.learning_rate, values(param)) == (3, [7])
    with pytest.raises(UserWarning, match="lr_scheduler"):
        sgd(param, lr_scheduler=float).set_learning_rate(3)


def test_stale_gradient_stops_the_whole_step_unless_ignored():
    used, unused, frozen = ten("used"), ten("unused"), ten("frozen", grad_req="null")
    trainer = sgd(used, frozen, unused, wd=0.5)
    give_gradients(used, 1)
    with pytest.raises(UserWarning, match="'unused'"):
        trainer.step(1)
    assert values(used) == [10]
    trainer.step(1, ignore_stale_grad=True)
    assert values(used) + values(unused) + values(frozen) == [4, 10, 10]
    with pytest.raises(UserWarning, match="'used'"):
        trainer.step(1)


def test_contexts_take_the_same_step_and_count_it_once():
    param = ten(ctx=TWO)
    trainer = sgd(param, momentum=0.5)
    for _ in range(2):
        give_gradients(param, 1, 3)
        trainer.step(2)
    assert values(param) == [10 - 2 - 3] * 2
    assert trainer.optimizer.num_update == 2


def test_context_that_got_no_data_keeps_up_with_the_others():
    param = ten(ctx=TWO)
    trainer = sgd(param)
    give_gradients(param, 1, 3)
    trainer.step(1)
    give_gradients(param, 2)
    trainer.step(1, ignore_stale_grad=True)
    assert values(param) == [4, 4]


def test_without_a_kvstore_contexts_go_their_own_way():
    param = ten(ctx=TWO)
    give_gradients(param, 1, 3)
    Trainer([param], "sgd", {"learning_rate": 1}, kvstore=None).step(1)
    assert values(param) == [9, 7]


def test_gradients_can_be_changed_between_summing_and_updating():
    param = ten(ctx=TWO)
    trainer = sgd(param)
    give_gradients(param, 1, 3)
    trainer.allreduce_grads()
    for grad in param.list_grad():
        grad *= 0.5
    trainer.update(1)
    assert values(param) == [8, 8]


def test_momentum_follows_a_parameter_that_is_moved_and_cast():
    param = ten(ctx=mx.gpu(0))
    trainer = sgd(param, momentum=0.5)
    give_gradients(param, 2)
    trainer.step(1)
    param.reset_ctx(mx.cpu())
    param.cast(np.float64)
    give_gradients(param, 0)
    trainer.step(1)
    assert values(param) == [7]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Trainer([ten()], "sgd", kvstore="dist_async"), "'dist_async'"),
        (lambda: Trainer([ten()], "sgd", compression_params={"type": "2bit"}), "compression"),
        (lambda: Trainer([ten()], mx.optimizer.SGD(), {"wd": 1}), "optimizer_params"),
        (lambda: Trainer(nn.Dense(1), "sgd"), r"collect_params\(\).*Dense"),
        (lambda: Trainer(nn.Dense(1).collect_params(), "sgd"), "not initialized"),
        (lambda: sgd(ten()).step(0), "batch_size"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, mx.MXNetError), match=message):
        call()


@pytest.mark.parametrize(
    ("name", "on_kvstore"), [("sgld", None), ("nadam", None), ("nadam", False)]
)
def test_copies_move_as_one_would_on_the_summed_gradient(name, on_kvstore):
    ends = []
    for contexts, grads in (([mx.cpu(0), mx.cpu(1)], (1, 3)), (mx.cpu(), (4,))):
        param = ten(ctx=contexts)
        trainer = Trainer([param], name, update_on_kvstore=on_kvstore)
        mx.random.seed(0)
        for _ in range(3):
            give_gradients(param, *grads)
            trainer.step(1)
        ends.append(values(param))
    assert ends[0] == ends[1] * 2 != [10, 10]


def test_update_needs_summed_gradients_unless_each_context_has_its_own_state():
    param = ten(ctx=TWO)
    give_gradients(param, 1, 3)
    with pytest.raises(mx.MXNetError, match="allreduce_grads"):
        sgd(param).update(1)
    Trainer([param], "sgd", {"learning_rate": 1}, update_on_kvstore=False).update(1)
    assert values(param) == [9, 7]


def test_step_sums_again_after_an_update_was_skipped():
    param = ten(ctx=TWO)
    trainer = sgd(param)
    give_gradients(param, 50, 50)
    trainer.allreduce_grads()
    give_gradients(param, 1, 3)
    trainer.step(1)
    assert values(param) == [6, 6]
