import json

import numpy as np
import pytest
from nn.blocks import Code, assert_same, chain

import hybrid as mx
from hybrid import gluon, nd, nn


class Model(nn.HybridBlock):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        with self.name_scope():
            self.hidden = nn.Dense(3, "relu")
            self.norm = nn.BatchNorm()
            self.tail = nn.HybridSequential()
            with self.tail.name_scope():
                self.tail.add(nn.Dense(3))
                self.tail.add(nn.Dense(3, params=self.tail[0].params))

    def hybrid_forward(self, F, x):
        return self.tail(self.norm(self.hidden(x)))


@pytest.fixture
def x(rng):
    return nd.array(rng.normal(size=(2, 4)))


@pytest.fixture
def net(x):
    net = Model(prefix="net_")
    net.initialize(mx.init.Normal(1))
    net(x)
    return net


def test_parameters_are_named_by_scope_and_saved_by_attribute(net, tmp_path):
    assert list(net.collect_params(".*weight")) == [
        "net_dense0_weight",
        "net_hybridsequential0_dense0_weight",
    ]
    net.save_parameters(tmp_path / "all")
    net.save_parameters(tmp_path / "unique", deduplicate=True)
    names = list(nd.load(tmp_path / "all"))
    assert [n for n in names if "weight" in n] == [
        "hidden.weight",
        "tail.0.weight",
        "tail.1.weight",
    ]
    assert len(nd.load(tmp_path / "unique")) == len(names) - 2


@pytest.mark.parametrize("saver", ["save_parameters", "save_params", "deduplicated", "export"])
def test_load_parameters_takes_every_kind_of_file(net, x, tmp_path, saver):
    path = tmp_path / "net-0000.params"
    if saver == "export":
        net.hybridize()
        net(x)
        net.export(tmp_path / "net")
    elif saver == "deduplicated":
        net.save_parameters(path, deduplicate=True)
    else:
        getattr(net, saver)(path)
    other = Model(prefix="net_")
    other.load_parameters(path)
    assert_same(other(x), net(x))


@pytest.mark.parametrize(
    ("edit", "message", "option"),
    [
        (lambda saved: saved.pop("norm.beta"), "lacks 'norm.beta'", "allow_missing"),
        (lambda saved: saved.update(more=nd.ones(1)), "holds 'more'", "ignore_extra"),
        (
            lambda saved: saved.update({"norm.beta": nd.ones(3, dtype="float64")}),
            "float64",
            "cast_dtype",
        ),
    ],
)
def test_a_refused_load_changes_nothing_and_names_its_way_out(net, x, edit, message, option):
    before = net(x)
    saved = {name: p.data() * 0 + 1 for name, p in net._collect_params_with_prefix().items()}
    edit(saved)
    with pytest.raises(mx.MXNetError, match=f"{message}.*{option}"):
        net.load_dict(saved)
    assert_same(net(x), before)
    net.load_dict(saved, **{option: True})
    assert (net.hidden.weight.data().asnumpy() == 1).all()


def test_save_and_load_restore_parameters_and_hybridization(net, x, tmp_path):
    net.tail.hybridize()
    net.save(tmp_path / "net")
    other = Model()
    other.load(tmp_path / "net")
    assert_same(other(x), net(x))
    assert (other._active, other.tail._active) == (False, True)
    outline = json.loads((tmp_path / "net-model.json").read_text())
    assert outline["model0"]["dense1"]["activation2"]["orig_name"] == "net_dense0_relu"
    with pytest.raises(mx.MXNetError, match=r"net-model\.json.*'dense0'"):
        nn.Dense(3).load(tmp_path / "net")


def test_hooks_run_in_order_with_real_arrays(hybridize):
    block, events = Code(lambda F, self, x: x * 2), []
    block.hybridize(hybridize)
    once = block.register_forward_hook(lambda *_: (events.append("once"), once.detach()))
    block.register_forward_hook(lambda _, inputs, output: events.append(output.asscalar()))
    with block.register_forward_pre_hook(lambda _, inputs: events.append(inputs[0].asscalar())):
        block(nd.array([1]))
    block(nd.array([5]))
    assert events == [1, "once", 2, 10]


def test_apply_visits_children_first(net):
    visited = []
    assert net.apply(lambda block: visited.append(type(block).__name__)) is net
    assert visited == [
        "Activation",
        "Dense",
        "BatchNorm",
        "Dense",
        "Dense",
        "HybridSequential",
        "Model",
    ]


def test_summary_counts_shared_parameters_and_leaves_the_block_as_it_was(net, x, hybridize, capsys):
    net.hybridize(hybridize)
    net.summary(x)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[3:10] == [
        "Input (2, 4) 0",
        "Activation-1 (2, 3) 0",
        "Dense-2 (2, 3) 15",
        "BatchNorm-3 (2, 3) 12",
        "Dense-4 (2, 3) 12",
        "Dense-5 (2, 3) 12",
        "Model-6 (2, 3) 0",
    ]
    assert [int(line.split()[-1]) for line in lines[12:17]] == [51, 45, 6, 12, 39]
    assert net.hidden._active == hybridize
    assert net(x).shape == (2, 3)  # A hook that was left behind would raise, in strict mode.


def test_repr_nests(net):
    assert repr(net).splitlines()[3:] == [
        "  (tail): HybridSequential(",
        "    (0): Dense(3 -> 3, linear)",
        "    (1): Dense(3 -> 3, linear)",
        "  )",
        ")",
    ]


@pytest.mark.parametrize("initialized", [False, True])
def test_infer_shape_completes_the_parameters(x, initialized):
    net = Model()
    if initialized:
        net.initialize()
    net.infer_shape(x)
    assert (net.hidden.weight.shape, net.norm.running_var.shape) == ((3, 4), (3,))


def test_infer_type_follows_the_input(net, x):
    net.infer_type(x.astype("float16"))
    assert (net.hidden.weight.dtype, net.norm.gamma.dtype) == (np.float16, np.float32)
    assert net(x.astype("float16")).dtype == np.float16


def test_a_block_may_infer_its_own_shapes(hybridize):
    class Scale(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.gamma = self.params.get("gamma", shape=0, init="ones", allow_deferred_init=True)

        def infer_shape(self, x):
            self.gamma.shape = x.shape[1:]
            super().infer_shape(x)

        def hybrid_forward(self, F, x, gamma):
            return x * gamma.reshape((1, -1))

    net = chain(Scale())
    net.hybridize(hybridize)
    assert net(nd.ones((2, 3))).shape == (2, 3)


def test_a_plain_block_hybridizes_only_its_children():
    net, child = nn.Sequential(), Code(lambda F, self, x: x + 1)
    net.add(child, nn.Lambda(lambda x: x * x.asscalar()))
    net.hybridize(static_alloc=True, static_shape=True)
    assert ([net(nd.full(1, n)).asscalar() for n in (1, 2)], child.runs) == ([4, 9], 1)


def test_blocks_in_a_plain_list_are_reported():
    with pytest.warns(UserWarning, match=r"Code\.layers"):
        Code(None, layers=[nn.Dense(1)]).collect_params()


def test_scripts_can_ask_whether_a_parameter_is_initialized():
    layer = nn.Dense(2)
    layer.initialize()
    assert layer.weight._data is None and layer.weight._deferred_init
    layer(nd.ones((1, 1)))
    assert layer.weight._data[0] is layer.weight.data() and not layer.weight._deferred_init


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda net: setattr(net, "hidden", 3), TypeError, "'hidden' is a Block"),
        (lambda net: setattr(net, "more", gluon.Block()), ValueError, "HybridSequential"),
        (lambda net: net.hybridize(static=True), TypeError, "no option 'static'"),
        (lambda net: net.hybridize(backend="MKLDNN"), NotImplementedError, "MKLDNN"),
        (lambda net: net.register_op_hook(print), mx.NotSupportedError, "register_forward_hook"),
        (lambda net: Model()(nd.ones((1, 1))), mx.MXNetError, "not initialized"),
        (lambda net: net(nd.ones((2, 4), mx.cpu(1))), mx.MXNetError, "reset_ctx"),
        (lambda net: net(np.ones((2, 4))), TypeError, "expected an NDArray"),
    ],
)
def test_refusals(net, call, error, message):
    with pytest.raises(error, match=message):
        call(net)
