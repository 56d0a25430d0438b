"""Mixed precision: the types that operators run in, loss scaling, exporting and converting."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
from hybrid import autograd, gluon, nd
from hybrid.gluon import nn

amp = mx.contrib.amp


@pytest.fixture(autouse=True)
def _float32_afterwards():
    yield
    amp.reset()


def rounded(x):
    return np.asarray(x).astype(np.float16).astype(np.float64)


class Residual(nn.HybridBlock):
    def __init__(self):
        super().__init__(prefix="net_")
        with self.name_scope():
            self.first, self.norm = nn.Conv2D(4, 3, padding=1, use_bias=False), nn.BatchNorm()
            self.second, self.dense = nn.Conv2D(4, 1), nn.Dense(3)

    def hybrid_forward(self, F, x):
        y = self.second(F.tanh(self.norm(self.first(x)) + x))
        return F.log_softmax(self.dense(y))


def residual(ctx=None):
    mx.random.seed(0)
    net, x = Residual(), nd.array(np.random.default_rng(0).normal(size=(2, 4, 5, 5)), ctx)
    net.initialize(mx.init.Xavier(), ctx)
    net(x)
    return net, x


def loss_and_grads(net, x):
    with autograd.record():
        loss = -net(x)[:, 0].sum()
    loss.backward()
    params = sorted(net.collect_params().items())
    return [loss.asnumpy(), *(p.grad().asnumpy() for _, p in params if p.grad_req != "null")]


def kinds(path):
    return [node["op"] for node in json.loads(Path(path).read_text())["nodes"]]


TYPES = {
    "dense": (lambda h, f: nd.FullyConnected(f, f, no_bias=True, num_hidden=2), "float16"),
    "relu": (lambda h, f: nd.relu(h), "float16"),
    "relu of float32": (lambda h, f: nd.relu(f), "float32"),
    "softrelu": (lambda h, f: nd.Activation(h, act_type="softrelu"), "float32"),
    "halves": (lambda h, f: h + h, "float16"),
    "mixed": (lambda h, f: h * f, "float32"),
    "concat": (lambda h, f: nd.concat(h, f), "float32"),
    "where": (lambda h, f: nd.where(f, h, h), "float16"),
    "mixed where": (lambda h, f: nd.where(h, h, f), "float32"),
    "take": (lambda h, f: nd.take(h, f), "float16"),
    "sum": (lambda h, f: h.sum(), "float32"),
    "argmax": (lambda h, f: h.argmax(axis=1), "float32"),
    "exp": (lambda h, f: nd.exp(h), "float32"),
    "softmax": (lambda h, f: nd.softmax(h), "float32"),
    "layer norm": (lambda h, f: nd.LayerNorm(h, f[0], f[0]), "float32"),
    "batch norm": (lambda h, f: nd.BatchNorm(h, f[0], f[0], f[0], f[0]), "float16"),
    "boxes": (lambda h, f: nd.contrib.box_iou(h.reshape(1, 4), f.reshape(1, 4)), "float32"),
    "mixed dot": (lambda h, f: nd.dot(f, h), "float16"),
    "float32 dot": (lambda h, f: nd.dot(f, f), "float32"),
    "float64": (lambda h, f: nd.exp(f.astype("float64")), "float64"),
    "integers": (lambda h, f: f.astype("int32").sum(), "int32"),
    "out": (lambda h, f: nd.exp(h, out=h), "float16"),
    "in place": (lambda h, f: h.__iadd__(f), "float16"),
}


@pytest.mark.parametrize(("call", "dtype"), TYPES.values(), ids=TYPES)
def test_each_kind_of_operator_gives_its_type(call, dtype):
    amp.init()
    assert call(nd.ones((2, 2), dtype="float16"), nd.ones((2, 2))).dtype == np.dtype(dtype)


def test_a_product_rounds_its_operands_and_result_and_sums_in_float32(rng, hybridize):
    net, x = nn.Dense(3, in_units=300), rng.normal(size=(2, 300)).astype(np.float32)
    net.initialize(mx.init.Normal(1))
    net.hybridize(hybridize)
    amp.init()
    with autograd.record():
        y = net(nd.array(x))
    y.backward()
    assert_array_equal(y.asnumpy(), rounded(rounded(x) @ rounded(net.weight.data().asnumpy()).T))
    assert net.weight.dtype == net.weight.grad().dtype == np.float32
    assert_array_equal(net.weight.grad().asnumpy()[0], rounded(rounded(x).sum(axis=0)))


def test_a_sum_passes_the_largest_float16():
    amp.init()
    assert nd.full((4,), 60000, dtype="float16").sum().asscalar() == 240000


def test_training_is_near_float32_and_the_same_hybridized(ctx):
    exact = loss_and_grads(*residual(ctx))
    amp.init()
    eager = loss_and_grads(*residual(ctx))
    net, x = residual(ctx)
    net.hybridize()
    for compiled, mixed, wanted in zip(loss_and_grads(net, x), eager, exact, strict=True):
        assert compiled.dtype == np.float32 and not np.array_equal(mixed, wanted)
        assert_allclose(mixed, wanted, atol=5e-3 * np.abs(wanted).max())
        assert_allclose(compiled, mixed, atol=1e-3 * np.abs(wanted).max())


def test_plans_follow_init_and_reset():
    net, x = nn.Dense(3), nd.ones((2, 4))
    net.initialize()
    net.hybridize()
    for change, dtype in ((amp.reset, np.float32), (amp.init, np.float16), (amp.reset, np.float32)):
        change()
        assert [net(x).dtype for _ in range(4)] == [dtype] * 4  # Repeats take a shortcut.


@pytest.mark.parametrize("make", [gluon.rnn.LSTM, gluon.rnn.RNNCell, gluon.rnn.GRUCell])
def test_recurrent_networks_run(make, hybridize, rng):
    class Unrolled(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.inner = make(3, input_size=2)

        def hybrid_forward(self, F, x):
            if make is gluon.rnn.LSTM:
                return self.inner(x)
            return F.contrib.foreach(self.inner, x, [F.zeros((1, 3))])[0]

    net, x = Unrolled(), nd.array(rng.normal(size=(2, 1, 2)))
    net.initialize(mx.init.Uniform(1))
    expected = net(x).asnumpy()
    amp.init()
    net.hybridize(hybridize)
    assert_allclose(net(x).asnumpy(), expected, atol=3e-3)


def test_a_function_may_give_its_gradient_in_the_other_type(hybridize):
    class Exp(autograd.Function):
        def forward(self, x):
            self.save_for_backward(nd.exp(x))
            return self.saved_tensors[0]

        def backward(self, g):
            return g * self.saved_tensors[0]

    amp.init()
    net, x = nn.HybridLambda(lambda F, x: Exp()(x)), nd.ones(2, dtype="float16")
    net.hybridize(hybridize)
    x.attach_grad()
    with autograd.record():
        y = net(x)
    y.backward()
    assert_array_equal(x.grad.asnumpy(), [np.float16(np.e)] * 2)


def test_given_lists_replace_the_defaults():
    half, single = nd.ones((2, 2), dtype="float16"), nd.ones((2, 2))
    amp.init("float16", ["dot"], [("Activation", "act_type", ["tanh"])], ["sigmoid"])
    assert nd.dot(single, single).dtype == nd.exp(half).dtype == np.float16
    assert nd.FullyConnected(half, single, no_bias=True, num_hidden=2).dtype == np.float32
    assert nd.sigmoid(half).dtype == nd.Activation(half, act_type="tanh").dtype == np.float32
    assert nd.Activation(half, act_type="softrelu").dtype == np.float16


def test_the_lists_share_out_the_operators():
    lists = amp.list_lp16_ops, amp.list_fp32_ops, amp.list_lp16_fp32_ops, amp.list_widest_type_cast
    names = [listed("float16") for listed in lists]
    assert names[0] == ["Convolution", "Deconvolution", "FullyConnected", "RNN"]  # As in MXNet.
    assert "softmax" in names[1] and "Pooling" in names[2] and "Concat" in names[3]
    assert set(amp.list_loss_output_functions("float16")) <= set(names[1])
    assert ("Activation", "act_type", ["softrelu"]) in amp.list_conditional_fp32_ops("float16")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_dtype": "float32"}, "must be 'float16'"),
        ({"fp32_ops": ["nothing"]}, "no operator 'nothing'"),
        ({"fp32_ops": ["concat"], "target_precision_ops": ["Concat"]}, "listed both"),
        ({"conditional_fp32_ops": [("Activation", "kind", ["relu"])]}, "no argument 'kind'"),
        ({"conditional_fp32_ops": [("Activation", "act_type", "relu")]}, "list of values"),
    ],
)
def test_a_refused_init_changes_nothing(options, message):
    with pytest.raises(ValueError, match=message):
        amp.init(**options)
    assert nd.ones(2, dtype="float16").sum().dtype == np.float16


def scaled_trainer(contexts=None, **options):
    amp.init()
    weight = gluon.Parameter("w", shape=(2,))
    weight.initialize("ones", contexts)
    trainer = gluon.Trainer([weight], "sgd", {"learning_rate": 0.1, **options})
    amp.init_trainer(trainer)
    return weight, trainer


def backward(weight, trainer, *slopes):
    with autograd.record():
        pairs = zip(weight.list_data(), slopes, strict=True)
        losses = [w * nd.array([slope, 1], w.context) for w, slope in pairs]
        with amp.scale_loss(losses, trainer) as scaled:
            autograd.backward(scaled)


def test_the_scale_and_the_weights_move_as_in_mxnet(ctx):
    weight, trainer = scaled_trainer(ctx, rescale_grad=0.5)
    trainer._amp_loss_scaler._scale_seq_len = 3
    scales, weights = [], []
    for step, slope in enumerate([1, np.inf, np.nan, *[1] * 8]):
        backward(weight, trainer, slope)
        scales.append(weight.grad().asnumpy()[1] / 16384)
        if step >= 7:
            amp.unscale(trainer)
            assert_array_equal(weight.grad().asnumpy(), [0.5, 0.5])
        trainer.step(1)
        weights.append(weight.data().asnumpy()[1])
    # From MXNet 1.9.1.
    assert scales == [4, 4, 4, 2, 1, 1, 1, 2, 2, 2, 4]
    assert_allclose(weights, [0.95, 0.95, 0.95, 0.9, 0.85, 0.8, 0.75, 0.7, 0.65, 0.6, 0.55], 1e-6)
    assert trainer.optimizer.num_update == 9


@pytest.mark.parametrize("in_halves", [False, True])
def test_an_overflow_on_one_context_skips_the_step_on_all(in_halves):
    weight, trainer = scaled_trainer([mx.cpu(0), mx.cpu(1)])
    for slope, expected in ((np.inf, [1, 1]), (2, [0.7, 0.8])):
        backward(weight, trainer, 1, slope)
        if in_halves:
            trainer.allreduce_grads()
            amp.unscale(trainer)
        (trainer.update if in_halves else trainer.step)(1)
        assert_allclose([w.asnumpy() for w in weight.list_data()], [expected] * 2, 1e-6)


def test_scaling_keeps_a_gradient_that_float16_would_lose():
    amp.init()
    net = nn.Dense(1, use_bias=False, in_units=1, weight_initializer="zeros")
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1})
    amp.init_trainer(trainer)
    with autograd.record():
        loss = net(nd.ones((1, 1))).sum() * 2.0**-30
        with amp.scale_loss(loss, trainer) as scaled:
            scaled.backward()
    trainer.step(1)
    assert net.weight.data().asscalar() == -(2.0**-30)


def test_a_step_reads_one_number_however_many_parameters_there_are(monkeypatch):
    amp.init()
    net, x = residual()
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    amp.init_trainer(trainer)
    loss_and_grads(net, x)
    read, asnumpy = [], nd.NDArray.asnumpy
    monkeypatch.setattr(nd.NDArray, "asnumpy", lambda x: read.append(x.size) or asnumpy(x))
    trainer.step(1)
    assert read == [1]


def test_a_loss_that_is_always_nan_warns_and_keeps_a_scale():
    weight, trainer = scaled_trainer()
    with pytest.warns(UserWarning, match="not finite at any loss scale"):
        for _ in range(45):
            backward(weight, trainer, np.nan)
            trainer.step(1)
    assert trainer._amp_loss_scaler.loss_scale == 2.0**-24


def test_a_head_that_ignores_the_scale_warns():
    scaled_trainer()
    with autograd.record(), pytest.warns(UserWarning, match="makes its own gradient"):
        nd.SoftmaxOutput(nd.ones((1, 2)), nd.ones(1))


def test_calls_out_of_order_say_what_is_missing():
    trainer = gluon.Trainer([], "sgd")
    with pytest.raises(mx.MXNetError, match=r"call amp.init\(\)"):
        amp.init_trainer(trainer)
    amp.init()
    with pytest.raises(mx.MXNetError, match=r"call amp.init_trainer\(\)"):
        amp.unscale(trainer)
    with pytest.raises(TypeError, match=r"needs a gluon.Trainer, got SGD"):
        amp.init_trainer(trainer.optimizer)


def test_export_keeps_the_casts_only_if_asked(tmp_path, hybridize):
    net, x = residual()
    exact = net(x).asnumpy()
    amp.init()
    mixed = net(x).asnumpy()
    net.hybridize()
    net(x)
    plain, cast = net.export(tmp_path / "a"), net.export(tmp_path / "b", remove_amp_cast=False)
    assert "amp_cast" not in kinds(plain[0]) and "amp_cast" in kinds(cast[0])
    plain, cast = (gluon.SymbolBlock.imports(a, "data", b) for a, b in (plain, cast))
    plain.hybridize(hybridize)
    cast.hybridize(hybridize)
    assert np.abs(mixed - exact).max() > 1e-4
    assert_allclose(plain(x).asnumpy(), mixed, atol=1e-6)
    amp.reset()
    assert_allclose(plain(x).asnumpy(), exact, atol=1e-6)
    assert_allclose(cast(x).asnumpy(), mixed, atol=1e-6)


@pytest.mark.parametrize("narrow", [False, True])
def test_a_converted_block_needs_no_init(narrow, hybridize):
    net, x = residual()
    net.hybridize()
    exact = net(x).asnumpy()
    converted = amp.convert_hybrid_block(net, cast_optional_params=narrow)
    converted.hybridize(hybridize)
    found = converted(x).asnumpy()
    halves = {name for name, p in converted.collect_params().items() if p.dtype == np.float16}
    assert halves == {name for name in net.collect_params() if narrow and "norm" not in name}
    assert_array_equal(net(x).asnumpy(), exact)
    amp.init()
    assert_allclose(found, net(x).asnumpy(), atol=1e-6)


def test_excluded_nodes_stay_float32():
    first = mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=2, name="first")
    graph = mx.sym.FullyConnected(first, num_hidden=2, name="last") + mx.sym.var("shift")
    shapes = graph.infer_shape(x=(1, 2), shift=(1, 2))[0]
    arrays = {name: nd.ones(x) for name, x in zip(graph.list_arguments(), shapes, strict=True)}
    x = arrays.pop("x")
    converted, arrays, _ = amp.convert_model(
        graph, arrays, {}, excluded_sym_names=["last"], cast_optional_params=True
    )
    halves = [name for name, array in arrays.items() if array.dtype == np.float16]
    assert halves == ["first_weight", "first_bias"]
    assert converted.eval(x=x, **arrays)[0].asnumpy().tolist() == [[8, 8]]
    block = gluon.SymbolBlock(amp.convert_symbol(graph), mx.sym.var("x"))
    assert block.params["shift"].dtype == np.float32
    with pytest.raises(ValueError, match="no node named 'lost'"):
        amp.convert_symbol(graph, excluded_sym_names=["lost"])


def test_the_parts_of_a_complex_number_may_differ_in_type():
    amp.init()
    assert complex(nd.complex(nd.ones(1, dtype="float16"), nd.array([2049]))) == 1 + 2049j
