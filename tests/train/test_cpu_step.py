import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hybrid as mx
from hybrid import autograd, gluon, nd


@pytest.mark.parametrize("shape", [(4, 3, 1, 1), (1,), (1, 5)])
def test_a_weight_with_an_axis_of_one_is_updated_in_its_own_memory(shape):
    weight = nd.ones(shape)
    memory = weight._read().data
    mx.optimizer.get_updater(mx.optimizer.SGD(learning_rate=0.25))(0, nd.ones(shape), weight)
    assert_array_equal(memory, np.full(shape, 0.75))


@pytest.mark.parametrize("name", ["sgd", "adam", "rmsprop", "ftml"])
def test_a_trainer_gives_each_weight_the_step_that_it_would_get_alone(rng, name):
    def optimizer():
        schedule = mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=0.1)
        return mx.optimizer.create(name, learning_rate=0.1, lr_scheduler=schedule, wd=0.1)

    params = [
        gluon.Parameter(f"w{i}", shape=(3,), lr_mult=1 + i % 2, wd_mult=i // 4) for i in range(7)
    ]
    for param in params:
        param.initialize()
    trainer, plain = gluon.Trainer(params, optimizer()), optimizer()
    plain.param_dict = dict(enumerate(params))
    copies = [param.data().copy() for param in params]
    states = [plain.create_state(i, x) for i, x in enumerate(copies)]
    for used in (range(7), (0, 2, 3), range(7), range(7)):  # Their counts come apart.
        for i in used:
            grad = nd.array(rng.normal(size=3))
            with autograd.record():
                loss = params[i].data() * grad
            loss.backward()
            plain.update(i, copies[i], grad, states[i])
        trainer.step(1, ignore_stale_grad=True)
    for param, expected in zip(params, copies, strict=True):
        assert_array_equal(param.data().asnumpy(), expected.asnumpy())


def test_steps_follow_every_change_between_them():
    params = [gluon.Parameter(f"w{i}", shape=(2,), init="zeros") for i in range(2)]
    for param in params:
        param.initialize()
    trainer, last = gluon.Trainer(params, "sgd", {"learning_rate": 1}), params[-1]

    def moved():
        before = last.data().asnumpy()[0]
        with autograd.record():
            losses = [param.data() * 1 for param in params]
        autograd.backward(losses)
        trainer.step(1)
        return before - last.data().asnumpy()[0]

    changes = [
        (lambda: None, 1),
        (lambda: last.set_data(nd.ones(2)), 1),
        (lambda: trainer.set_learning_rate(2), 2),
        (lambda: setattr(last, "lr_mult", 2), 4),
        (lambda: setattr(last, "lr_mult", 1), 2),
        (lambda: last.data().attach_grad(), 2),
        (lambda: last.cast("float64"), 2),
        (lambda: last.cast("float32"), 2),
        (lambda: last.reset_ctx(mx.cpu(1)), 2),
        (lambda: setattr(last, "optimizer", ("sgd", {"learning_rate": 8})), 8),
        (lambda: setattr(last, "optimizer", None), 2),
    ]
    for change, expected in changes:
        change()
        assert [moved() for _ in range(3)] == [expected] * 3


def test_a_backward_pass_after_a_step_finds_the_weights_overwritten():
    net, x = gluon.nn.Dense(2, in_units=2), nd.ones((1, 2))
    net.initialize()
    trainer = gluon.Trainer([net.bias, net.weight], "adam")
    x.attach_grad()
    for _ in range(3):
        with autograd.record():
            y, late = net(x), net(x)
        y.backward()
        trainer.step(1)
        with pytest.raises(mx.MXNetError, match="overwritten"):
            late.backward()
