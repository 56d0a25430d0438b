import io
import pickle

import numpy as np
import pytest
from hybrid.lr_scheduler import CosineScheduler
from hypothesis import given
from hypothesis import strategies as st

import hybrid as mx
from hybrid import nd
from hybrid.formats import states
from hybrid.gluon import Parameter, Trainer

MOMENTUM = {"momentum": 0.9}
OPTIMIZERS = {
    **dict.fromkeys(["sgd", "nag", "signum", "lars", "dcasgd"], MOMENTUM),
    **{
        name: {}
        for name in ("adam", "adamax", "nadam", "lamb", "ftml", "ftrl", "adagrad", "adadelta")
    },
    "rmsprop": {"centered": True},
    "lbsgd": {"batch_scale": 2, **MOMENTUM},
}


def make(names=("a", "b"), ctx=None, dtype="float32", shape=(2, 3)):
    params = {name: Parameter(name, shape=shape, dtype=dtype, init="ones") for name in names}
    for param in params.values():
        param.initialize(ctx=ctx)
    return params


def train(trainer, params, steps):
    for step in steps:
        for i, param in enumerate(params.values()):
            for array in param.list_data():
                with mx.autograd.record():
                    loss = nd.square(array - (step + 3 * i) / 7)
                loss.backward()
        trainer.step(len(param.list_data()))
    return [array.asnumpy().tobytes() for x in params.values() for array in x.list_data()]


def resumed(path, trainer, params, fresh_trainer, fresh):
    """The weights of a run that goes on after a save, and those of one that loads it."""
    train(trainer, params, range(3))
    trainer.save_states(path)
    for old, new in zip(params.values(), fresh.values(), strict=True):
        new.set_data(old.list_data()[0])
    fresh_trainer.load_states(path)
    return train(trainer, params, range(3, 6)), train(fresh_trainer, fresh, range(3, 6))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.states"


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_resuming_is_exact_and_brings_back_settings_and_schedule(path, name, dtype):
    options = {"learning_rate": 0.1, "lr_scheduler": CosineScheduler(9, 0.1), "wd": 0.1}
    params, fresh = make(dtype=dtype), make(dtype=dtype)
    trainer = Trainer(params, name, options | OPTIMIZERS[name] | {"multi_precision": True})
    unbroken, loaded = resumed(path, trainer, params, Trainer(fresh, name), fresh)
    assert loaded == unbroken


@pytest.mark.parametrize("on_kvstore", [None, False])
def test_states_from_one_context_serve_two(path, on_kvstore):
    params, fresh = make(), make(ctx=[mx.cpu(0), mx.cpu(1)])
    wide = Trainer(fresh, "nadam", update_on_kvstore=on_kvstore)
    unbroken, loaded = resumed(path, Trainer(params, "nadam"), params, wide, fresh)
    assert loaded[::2] == loaded[1::2] == unbroken


def test_other_names_are_matched_in_the_order_given(path, ctx):
    params, fresh = make(["dense7", "dense8"], ctx), make(["dense9", "dense10"], ctx)
    trainers = [Trainer(each, "sgd", MOMENTUM) for each in (params, fresh)]
    unbroken, loaded = resumed(path, trainers[0], params, trainers[1], fresh)
    assert loaded == unbroken


class Countdown:
    left = 10

    def __call__(self, num_update):
        self.left -= 0.5
        return self.left / 100


def test_a_users_scheduler_gets_its_fields_back_and_its_absence_is_reported(path):
    params, fresh = make(), make()
    trainers = [Trainer(each, "sgd", {"lr_scheduler": Countdown()}) for each in (params, fresh)]
    unbroken, loaded = resumed(path, trainers[0], params, trainers[1], fresh)
    assert loaded == unbroken
    with pytest.warns(UserWarning, match="saved with Countdown"):
        Trainer(make(), "sgd").load_states(path)


def test_an_updater_takes_counts_but_keeps_its_own_rate():
    first, second = (mx.optimizer.get_updater(mx.optimizer.Adam(rate)) for rate in (1, 2))
    first("w", nd.ones(2), nd.ones(2))
    second.set_states(first.get_states())
    assert (second.optimizer.num_update, second.optimizer.lr) == (1, 2)
    with pytest.raises(mx.MXNetError, match=r"shape \(2,\).*shape \(3,\)"):
        second("w", nd.ones(3), nd.ones(3))


@pytest.fixture
def saved(path):
    params = make()
    trainer = Trainer(params, "adam", {"learning_rate": 0.5})
    train(trainer, params, [0])
    trainer.save_states(path)
    return path.read_bytes()


@pytest.mark.parametrize(
    ("params", "name", "message"),
    [
        ({}, "sgd", "state of Adam, but the optimizer is SGD"),
        ({"names": "abc"}, "adam", "2 named parameters"),
        ({"shape": (3, 2)}, "adam", r"\(2, 3\) for 'a'"),
    ],
)
def test_states_of_something_else_change_nothing(path, saved, params, name, message):
    trainer = Trainer(make(**params), name, {"learning_rate": 3})
    with pytest.raises(mx.MXNetError, match=rf"run\.states.*{message}"):
        trainer.load_states(path)
    assert (trainer.learning_rate, trainer.optimizer.num_update) == (3, 0)


def refuses(path, contents, message=""):
    path.write_bytes(contents)
    with pytest.raises(mx.MXNetError, match=rf"cannot load .*run\.states: .*{message}"):
        Trainer(make(), "adam").load_states(path)


def test_damage_anywhere_is_refused_by_name(path, saved):
    for place in (*range(24), *range(24, len(saved), 97)):
        refuses(path, saved[:place], "truncated")
        refuses(path, saved[:place] + bytes([saved[place] ^ 1]) + saved[place + 1 :])


def test_foreign_files_are_told_apart(path, saved):
    refuses(path, pickle.dumps({0: None}), "pickle.*run any code")
    refuses(path, saved[:16] + b"\x02" + saved[17:], "version 2")
    refuses(path, states.encode([1, 2]), "does not hold the fields")
    tree = states.decode(io.BytesIO(saved))
    refuses(path, states.encode(tree | {"num_update": -1}), "impossible")
    refuses(path, states.encode(tree | {"settings": {"update": 0}}), "'update' is no setting")


def test_a_state_that_is_no_data_is_refused_and_the_old_file_stays(path, saved):
    class Odd(mx.optimizer.SGD):
        def create_state(self, index, weight):
            return {1, 2}

        def update(self, index, weight, grad, state):
            self._update_count(index)

    params = make()
    trainer = Trainer(params, Odd())
    train(trainer, params, [0])
    with pytest.raises(TypeError, match="with a set in it"):
        trainer.save_states(path)
    assert path.read_bytes() == saved


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text("aé\0")
ARRAYS = st.sampled_from([np.float32(0.1), np.eye(2)[::-1], np.zeros((0, 2), "i1"), nd.ones(2)])


@given(
    st.recursive(
        LEAVES | ARRAYS,
        lambda x: (
            st.lists(x) | st.tuples(x, x) | st.dictionaries(st.integers() | st.text("aé\0"), x)
        ),
        max_leaves=8,
    )
)
def test_any_tree_of_plain_values_comes_back(tree):
    assert repr(states.decode(io.BytesIO(states.encode(tree)))) == repr(tree)


def test_a_module_refuses_states_of_other_shapes_by_name(path, saved):
    module = mx.mod.Module(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="fc"))
    module.bind([("data", (1, 4))])
    module.init_params()
    module.init_optimizer(optimizer="adam")
    with pytest.raises(mx.MXNetError, match=r"run\.states.*'fc_weight'"):
        module.load_optimizer_states(path)
