import pytest

import hybrid as mx
from hybrid import autograd, gluon, nd

DEVICES = [mx.cpu(0), mx.cpu(1)]


def on_each(*numbers):
    return [nd.full(2, number, ctx) for number, ctx in zip(numbers, DEVICES, strict=True)]


def pulled(store, key):
    outs = on_each(0, 0)
    store.pull(key, out=outs)
    assert outs[0].asnumpy().tolist() == outs[1].asnumpy().tolist()
    return outs[1][0].asscalar()


def test_a_push_replaces_the_value_by_the_sum_over_devices():
    store, first, values = mx.kv.create("device"), nd.ones(2), on_each(2, 3)
    store.init([3, 5], [first, first])
    store.push(3, values)
    assert (pulled(store, 3), pulled(store, 5)) == (5, 1)
    assert (first[0].asscalar(), values[0][0].asscalar()) == (1, 2)
    store.pushpull([5], [values])
    assert [value[0].asscalar() for value in values] == [5, 5]


def test_an_optimizer_takes_the_sum_as_a_gradient_and_resumes_from_its_states(tmp_path):
    def store_at(weight):
        store = mx.kvstore.create()
        store.init("w", nd.full(2, weight))
        store.set_optimizer(mx.optimizer.SGD(learning_rate=1, momentum=0.5))
        return store

    store, resumed = store_at(10), store_at(6)
    store.push("w", on_each(1, 3))
    assert pulled(store, "w") == 6
    store.save_optimizer_states(tmp_path / "states")
    resumed.load_optimizer_states(tmp_path / "states")
    resumed.push("w", on_each(1, 0))
    assert pulled(resumed, "w") == 6 - 0.5 * 4 - 1


def test_a_trainer_takes_a_store():
    weight = gluon.Parameter("w", shape=(2,), init="ones")
    weight.initialize(ctx=DEVICES)
    trainer = gluon.Trainer([weight], "sgd", {"learning_rate": 1}, kvstore=mx.kv.create("nccl"))
    with autograd.record():
        losses = [weight.data(x.context) * x for x in on_each(2, 3)]
    autograd.backward(losses)
    trainer.step(1)
    assert [data[0].asscalar() for data in weight.list_data()] == [-4, -4]


def test_a_module_takes_a_store():
    graph = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, no_bias=True, name="fc")
    module = mx.mod.Module(graph, label_names=None)
    module.bind([("data", (1, 1))])
    module.init_params(mx.init.One())
    module.init_optimizer(mx.kv.create(), optimizer_params={"learning_rate": 1})
    module.forward_backward(mx.io.DataBatch([nd.full((1, 1), 3)]))
    module.update()
    assert module.get_params()[0]["fc_weight"].asscalar() == -2


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda store: mx.kv.create("dist_async"), "parameter server.*kvstore='dist_sync'"),
        (lambda store: store.init(0, nd.ones(2)), "already initialized"),
        (lambda store: store.push(1, nd.ones(2)), "1 was never initialized"),
        (lambda store: store.push(0, nd.ones(1)), r"holds the shape \(2,\)"),
        (lambda store: store.pull([0, 0], nd.ones(2)), "2 keys"),
        (lambda store: store.save_optimizer_states("unused"), "set_optimizer"),
    ],
)
def test_misuse_is_named(misuse, message):
    store = mx.kv.create()
    store.init(0, nd.ones(2))
    with pytest.raises(mx.MXNetError, match=message):
        misuse(store)
