import collections
import logging

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid import nd, sym

NET = sym.SoftmaxOutput(
    sym.FullyConnected(sym.var("data"), num_hidden=3, name="fc"), name="softmax"
)
Batch = collections.namedtuple("Batch", ["data"])


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


@pytest.fixture
def weights(rng):
    return {"fc_weight": nd.array(rng.normal(size=(3, 4))), "fc_bias": nd.array([1, 0, -1])}


def expected(weights, x):
    return softmax(x @ weights["fc_weight"].asnumpy().T + weights["fc_bias"].asnumpy())


@pytest.fixture
def prefix(tmp_path, weights):
    mx.model.save_checkpoint(str(tmp_path / "net"), 7, NET, weights, {})
    return str(tmp_path / "net")


def test_a_checkpoint_predicts_any_batch_size_without_labels(ctx, prefix, weights, rng):
    symbol, arg_params, aux_params = mx.model.load_checkpoint(prefix, 7)
    module = mx.mod.Module(symbol, context=ctx, label_names=None)
    module.bind([("data", (1, 4))], for_training=False)
    module.set_params(arg_params, aux_params)
    for size in (1, 5, 1):
        x = rng.normal(size=(size, 4))
        module.forward(Batch([nd.array(x)]))
        assert_allclose(module.get_outputs()[0].asnumpy(), expected(weights, x), atol=1e-5)
    with pytest.raises(mx.MXNetError, match="'fc_weight' to have the shape"):
        module.forward(Batch([nd.ones((1, 9))]))


def test_predict_drops_the_padding_and_score_counts(prefix, weights, rng):
    x = rng.normal(size=(10, 4)).astype("float32")
    batches = mx.io.NDArrayIter(x, expected(weights, x).argmax(axis=1).astype("float32"), 4)
    module = mx.mod.Module.load(prefix, 7)
    module.bind(batches.provide_data, batches.provide_label, for_training=False)
    assert_allclose(module.predict(batches).asnumpy(), expected(weights, x), atol=1e-5)
    assert module.score(batches, "acc") == [("accuracy", 1.0)]


@pytest.mark.parametrize("contexts", [[mx.cpu()], [mx.cpu(0), mx.cpu(1)]])
def test_a_step_follows_the_mean_gradient(contexts, weights, rng):
    x, labels = rng.normal(size=(4, 4)), np.array([0, 2, 1, 1])
    module = mx.mod.Module(NET, context=contexts, fixed_param_names=["fc_bias"])
    module.bind([("data", (4, 4))], [("softmax_label", (4,))])
    module.set_params(weights, {})
    module.init_optimizer(optimizer_params={"learning_rate": 0.5})
    module.forward_backward(mx.io.DataBatch([nd.array(x)], [nd.array(labels)]))
    module.update()
    gradient = (expected(weights, x) - np.eye(3)[labels]).T @ x / 4
    after, _ = module.get_params()
    wanted = weights["fc_weight"].asnumpy() - 0.5 * gradient
    assert_allclose(after["fc_weight"].asnumpy(), wanted, atol=1e-5)
    assert after["fc_bias"].asnumpy().tolist() == [1, 0, -1]


def test_fit_learns_logs_and_resumes(tmp_path, rng, caplog):
    labels = np.arange(24, dtype="float32") % 3
    x = (np.eye(4)[labels.astype(int)] + 0.1 * rng.normal(size=(24, 4))).astype("float32")
    batches, module = mx.io.NDArrayIter(x, labels, 4), mx.mod.Module(NET)
    prefix, options = str(tmp_path / "net"), {"learning_rate": 0.3, "momentum": 0.9}
    with caplog.at_level(logging.INFO):
        module.fit(
            batches,
            batches,
            num_epoch=2,
            optimizer_params=options,
            batch_end_callback=mx.callback.Speedometer(4, frequent=2),
            epoch_end_callback=mx.callback.module_checkpoint(module, prefix, 1, True),
        )
    assert "Epoch[1] Validation-accuracy=1.0" in caplog.text
    assert "Epoch[0] Batch [2-4]\tSpeed" in caplog.text
    resumed = mx.mod.Module.load(prefix, 1, load_optimizer_states=True)
    resumed.fit(batches, begin_epoch=1, num_epoch=2, optimizer_params=options)
    for name, array in module.get_params()[0].items():
        assert_allclose(resumed.get_params()[0][name].asnumpy(), array.asnumpy(), atol=1e-6)


def test_steps_out_of_order_and_missing_parameters_are_named(weights):
    module = mx.mod.Module(NET)
    with pytest.raises(AssertionError, match=r"bind\(\) first"):
        module.forward(Batch([nd.ones((1, 4))]))
    module.bind([("data", (1, 4))])
    with pytest.raises(mx.MXNetError, match="lack 'fc_bias'"):
        module.set_params({"fc_weight": weights["fc_weight"]}, {})


def test_gluon_parameters_are_no_checkpoint(tmp_path):
    nd.save(tmp_path / "net-0000.params", {"0.weight": nd.ones(1)})
    with pytest.raises(mx.MXNetError, match=r"net-0000\.params is no checkpoint"):
        mx.model.load_params(str(tmp_path / "net"), 0)


def test_after_an_epoch_every_context_predicts_with_the_average_statistics():
    graph = sym.LinearRegressionOutput(sym.BatchNorm(sym.var("data"), momentum=0.5), name="softmax")
    x = np.array([[0], [2], [10], [12]], "float32")
    batches = mx.io.NDArrayIter(x, x, 4)
    module = mx.mod.Module(graph, context=[mx.cpu(0), mx.cpu(1)])
    module.fit(batches, eval_metric="mse", optimizer_params={"learning_rate": 0}, num_epoch=1)
    # The halves have means 1 and 11 and variance 1, and the statistics move half way from 0 and 1.
    assert_allclose(module.predict(batches).asnumpy(), (x - 3) / np.sqrt(1.001), rtol=1e-5)
