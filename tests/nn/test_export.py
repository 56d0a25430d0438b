"""Exporting a block, and SymbolBlock."""

import json

import numpy as np
import pytest
from nn.blocks import Code, assert_hybridizing_changes_nothing, assert_same, chain, compiled

import hybrid as mx
from hybrid import autograd, gluon, nd, nn, sym


@pytest.fixture
def images(rng):
    return nd.array(rng.normal(size=(2, 3, 5, 5)))


@pytest.fixture
def net(images):
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Conv2D(4, 3), nn.BatchNorm(), nn.Dropout(0.5), nn.Dense(2, "tanh"))
    net.initialize(mx.init.Xavier())
    net.hybridize()
    with autograd.record():
        net(images)
    return net


@pytest.fixture
def round_trip(tmp_path):
    def run(block, names="data", **options):
        symbol_file, params_file = block.export(tmp_path / "net", **options)
        return gluon.SymbolBlock.imports(symbol_file, names, params_file)

    return run


def test_files_have_mxnets_names(net, tmp_path):
    net.export(tmp_path / "net", epoch=7)
    nodes = json.loads((tmp_path / "net-symbol.json").read_text())["nodes"]
    assert [(node["op"], node["name"]) for node in nodes if node["op"] != "null"] == [
        ("Convolution", "net_conv0_fwd"),
        ("BatchNorm", "net_batchnorm0_fwd"),
        ("Dropout", "net_dropout0_fwd"),
        ("FullyConnected", "net_dense0_fwd"),
        ("Activation", "net_dense0_tanh_fwd"),
    ]
    saved = nd.load(tmp_path / "net-0007.params")
    assert len(saved) == 8 and {"arg:net_conv0_weight", "aux:net_batchnorm0_running_var"} < set(
        saved
    )


def test_an_import_predicts_alike_at_another_batch_size(net, images, round_trip, hybridize):
    imported = round_trip(net)
    imported.hybridize(hybridize)
    assert_same(imported(images[:1]), net(images[:1]))
    assert_same(round_trip(imported)(images), net(images))


def test_export_disturbs_neither_statistics_nor_draws(round_trip):
    block = compiled(lambda F, self, x: self.norm(x) + F.random.normal_like(x), norm=nn.BatchNorm())
    block(nd.ones((2, 2)))
    draws = []
    for exports in (False, True):
        mx.random.seed(1)
        with autograd.train_mode():
            if exports:
                round_trip(block)
        draws.append(block(nd.ones((2, 2))))
    assert_same(*draws)


@pytest.mark.parametrize(
    "function",
    [
        lambda F, self, x: x[:, 1:] + x[0, :1] - x[-1, ::-1][:2],
        lambda F, self, x: x.reshape((-1, x.shape[1], 1)) / x.shape[1],
        lambda F, self, x: x * nd.array([1, 2, 3]) + self.offset,
        lambda F, self, x: (x * 2).__iadd__(x) ** 2 > 1,
        lambda F, self, x: [x, (x.T.detach(), x.astype("float64"))],
    ],
)
def test_traced_python_fits_any_batch(rng, round_trip, function):
    block, larger = compiled(function, offset=nd.ones(3)), nd.array(rng.normal(size=(5, 3)))
    block(nd.ones((2, 3)))
    assert_same(round_trip(block)(larger), block(larger))


def test_several_inputs_are_numbered(round_trip):
    block = compiled(lambda F, self, a, rest: a - rest[0] * rest[1])
    block(nd.ones(1), [nd.ones(1), 3])
    assert round_trip(block, ["data0", "data1"])(nd.array([10]), nd.array([2])).asscalar() == 4


def test_reading_the_batch_size_asks_for_a_fixed_shape(round_trip):
    def forward(F, self, x):
        width = x.shape[1]
        y = x * width
        return y / x.shape[0]

    block = compiled(forward)
    block(nd.ones((2, 3)))
    line = forward.__code__.co_firstlineno + 3
    with pytest.raises(mx.MXNetError, match=rf"test_export\.py:{line}\..*input_shapes"):
        round_trip(block)
    assert round_trip(block, input_shapes=[(6, 3)])(nd.ones((6, 3)))[0, 0].asscalar() == 0.5


def test_a_write_through_a_view_is_not_frozen_at_one_batch_size(round_trip):
    def forward(F, self, x):
        y = x * 2
        y[0].__iadd__(1)
        y[-1].__imul__(3)
        return y

    block = compiled(forward)
    block(nd.ones((2, 3)))
    with pytest.raises(mx.MXNetError, match="depends on the batch size"):
        round_trip(block)
    assert_same(round_trip(block, input_shapes=[(2, 3)])(nd.ones((2, 3))), block(nd.ones((2, 3))))


@pytest.mark.filterwarnings("ignore::hybrid.NotCompiledWarning")
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda F, self, x: x * x.asscalar(), r"test_export\.py:\d+ reads the value"),
        (lambda F, self, x: x.__iadd__(1), "write to an input"),
    ],
)
def test_what_no_graph_holds_is_refused_and_writes_no_file(
    tmp_path, monkeypatch, function, message
):
    monkeypatch.delenv("HYBRID_STRICT")
    block = compiled(function)
    with pytest.raises(mx.MXNetError, match="run the block once"):
        block.export(tmp_path / "net")
    block(nd.ones(1))
    with pytest.raises(mx.MXNetError, match=message):
        block.export(tmp_path / "net")
    assert not list(tmp_path.iterdir())


def test_a_cut_at_internal_outputs_shares_the_parameters(net, images, hybridize):
    data = sym.var("data")
    internals = net(data).get_internals()
    outputs = [internals["net_conv0_fwd_output"], internals["net_dense0_tanh_fwd_output"]]
    cut = gluon.SymbolBlock(outputs, data, net.collect_params())
    cut.hybridize(hybridize)
    net[0].bias.set_data(nd.ones(4))
    assert_same(cut(images), [net[0](images), net(images)])


def test_the_cached_graph_can_be_cut_too(net, images):
    inputs, graph = net._cached_graph
    cut = gluon.SymbolBlock(
        graph.get_internals()["net_conv0_fwd_output"], inputs, net.collect_params()
    )
    assert_same(cut(images), net[0](images))


def test_implicit_parameters_are_inferred_and_trained(rng):
    data = sym.var("data")
    graph = sym.BatchNorm(sym.FullyConnected(data, num_hidden=3, name="fc"), name="bn")
    block = gluon.SymbolBlock(graph, data)
    assert_hybridizing_changes_nothing(block, rng.normal(size=(4, 2)))
    assert block.params["fc_weight"].shape == (3, 2)
    assert block.params["bn_moving_var"].grad_req == "null"


def test_an_import_can_be_a_child_and_be_exported_again(net, images, round_trip):
    outer = Code(
        lambda F, self, x: self.head(self.body(x)), body=round_trip(net), head=chain(nn.Dense(3))
    )
    outer.hybridize()
    expected = outer(images)
    assert_same(round_trip(outer)(images), expected)


def test_an_import_can_be_cast_and_moved(net, images, round_trip):
    imported = round_trip(net)
    imported.cast("float16")
    imported.reset_ctx(mx.cpu(1))
    types = [imported.params[f"net_{name}"].dtype for name in ("dense0_bias", "batchnorm0_beta")]
    assert types == [np.float16, np.float32]
    half = images.astype("float16")
    assert_same(imported(half.as_in_context(mx.cpu(1))), net(images), 1e-2)
    assert round_trip(imported)(half).dtype == np.float16


def test_wrong_inputs_are_refused_by_name(net, images, round_trip):
    with pytest.raises(mx.MXNetError, match=r"net-symbol\.json has no input \['image'\]"):
        round_trip(net, "image")
    with pytest.raises(TypeError, match=r"\['data'\], got 2"):
        round_trip(net)(images, images)


@pytest.mark.parametrize("note", [mx.init.One(), "<mxnet.initializer.One object at 0x7f>", "[1"])
def test_an_init_note_that_names_no_initializer_is_passed_over(note):
    x = mx.sym.var("x")
    y = mx.sym.FullyConnected(x, num_hidden=1, no_bias=True, attr={"__init__": note})
    net = mx.gluon.SymbolBlock(y, x)
    net.initialize(mx.init.Constant(2))
    assert net(mx.nd.ones((1, 3))).asscalar() == 6
