import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
from hybrid import autograd, gluon, nn


def ones(contexts=None, **choices):
    params = gluon.ParameterDict()
    for name, choice in choices.items():
        params.get(name, shape=(2,), init="ones", optimizer=choice)
    params.initialize(ctx=contexts)
    return params


def step(params, trainer, batch_size=1):
    """Each copy's gradient is its weight."""
    with autograd.record():
        losses = [x * x / 2 for param in params.values() for x in param.list_data()]
    autograd.backward(losses)
    trainer.step(batch_size)


def firsts(params):
    return {name: param.list_data()[-1].asnumpy()[0] for name, param in params.items()}


def test_each_parameter_follows_its_own_optimizer(ctx):
    instance = mx.optimizer.SGD(learning_rate=0.5, rescale_grad=0.5)
    pair = "sgd", {"learning_rate": 0.2, "wd": 1}
    params = ones(ctx, usual=None, named="adam", pair=pair, instance=instance, fixed="none")
    params["pair"].lr_mult = 2
    step(params, gluon.Trainer(params, "sgd", {"learning_rate": 0.1}), batch_size=2)
    expected = {"usual": 0.95, "named": 0.999, "pair": 0.4, "instance": 0.875, "fixed": 1}
    assert firsts(params) == pytest.approx(expected, abs=1e-6)
    assert_array_equal(params["fixed"].grad().asnumpy(), [1, 1])


@pytest.mark.parametrize("update_on_kvstore", [True, False])
def test_an_own_optimizer_gets_the_sum_over_contexts(update_on_kvstore):
    params = ones([mx.cpu(0), mx.cpu(1)], w=("sgd", {"learning_rate": 0.1, "momentum": 0.5}))
    trainer = gluon.Trainer(params, "adam", update_on_kvstore=update_on_kvstore)
    for _ in range(2):
        step(params, trainer)
    assert firsts(params)["w"] == pytest.approx(0.8 - 0.1 - 0.16)


def test_a_scope_gives_layers_their_optimizer_and_a_later_choice_holds():
    with nn.NameScope("fixed", optimizer="none"), nn.NameScope("inner"):
        layer = nn.Dense(1, in_units=1, weight_initializer="ones", bias_initializer="ones")
    layer.initialize()
    trainer = gluon.Trainer(layer.collect_params(), "sgd")
    trainer.step(1)  # What is not updated is never stale.
    layer.bias.optimizer = "sgd", {"learning_rate": 0.5}
    step(layer.collect_params(), trainer)
    assert (layer.weight.data().asscalar(), layer.bias.data().asscalar()) == (1, 0.5)


def test_one_instance_counts_the_steps_of_two_trainers_apart():
    adam = mx.optimizer.Adam(learning_rate=0.1)
    both = ones(g=adam), ones(d=adam)
    for params in both:
        step(params, gluon.Trainer(params, "sgd"))
    assert_allclose([firsts(both[0])["g"], firsts(both[1])["d"]], 0.9, rtol=1e-5)


def mixed():
    nadam = mx.optimizer.Nadam(lr_scheduler=mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=0.001))
    params = ones(a=None, b="adam", c=nadam, d=nadam, e="none")
    return params, gluon.Trainer(params, "sgd", {"momentum": 0.9})


def test_training_resumes_to_the_bit(tmp_path):
    (params, trainer), (others, resumed) = mixed(), mixed()
    for _ in range(3):
        step(params, trainer)
    trainer.save_states(tmp_path / "states")
    for name, param in params.items():
        others[name].set_data(param.data())
    resumed.load_states(tmp_path / "states")
    for _ in range(2):
        step(params, trainer)
        step(others, resumed)
    assert firsts(others) == firsts(params)
    assert len(np.unique(list(firsts(params).values()))) >= 4


@pytest.mark.parametrize(("choice", "message"), [(None, r"for \['b'\]"), ("sgd", "Adam.*SGD")])
def test_states_of_other_optimizers_are_refused(tmp_path, choice, message):
    params, trainer = mixed()
    trainer.save_states(tmp_path / "states")
    params["b"].optimizer = choice
    with pytest.raises(mx.MXNetError, match=f"states: .*{message}"):
        trainer.load_states(tmp_path / "states")


def test_a_wrong_choice_is_refused_early():
    with pytest.raises(TypeError, match="must be an Optimizer"):
        ones(w=3)
    with pytest.raises(ValueError, match=r"optimizer of 'w'.*'adamm'.*adam"):
        gluon.Trainer(ones(w="adamm"), "sgd")
