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
