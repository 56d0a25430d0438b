import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hybrid as mx
from hybrid import nd, sym


@pytest.fixture
def net():
    conv = sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=4, name="conv")
    dense = sym.FullyConnected(sym.BatchNorm(conv, name="bn"), num_hidden=3, name="fc")
    return sym.SoftmaxOutput(dense, name="softmax")


def test_calling_a_symbol_fills_its_variables_and_leaves_it_unchanged():
    head = sym.FullyConnected(name="head", num_hidden=2)
    whole = head(head_data=sym.FullyConnected(sym.var("x"), name="body", num_hidden=5), name="all")
    assert whole.list_arguments() == ["x", "body_weight", "body_bias", "head_weight", "head_bias"]
    assert whole.list_outputs() == ["all_output"]
    assert head.list_arguments() == ["head_data", "head_weight", "head_bias"]
    assert head.name == "head"


def test_composing_refuses_an_unknown_variable(net):
    with pytest.raises(mx.MXNetError, match="no variable 'image'"):
        net(image=sym.var("x"))


def test_attribute_scopes_nest_and_yield_to_a_symbols_own():
    with mx.AttrScope(group="4", mood="calm"), mx.AttrScope(lr_mult="0.5"):
        x = sym.var("x", attr={"mood": "bold"})
        y = sym.FullyConnected(x, num_hidden=2, name="y")
    assert (x.attr("group"), x.attr("mood"), x.attr("lr_mult")) == ("4", "bold", "0.5")
    assert y.attr_dict()["y_weight"]["__lr_mult__"] == "0.5"
    assert sym.var("z").attr("group") is None


def test_name_scopes_count_afresh_and_prefix():
    with mx.name.NameManager():
        assert [sym.relu(sym.var("x")).name for _ in range(2)] == ["relu0", "relu1"]
    with mx.name.Prefix("my_"):
        assert sym.relu(sym.var("x"), name="act").name == "my_act"


def test_shapes_follow_from_the_data(net):
    arguments, outputs, states = net.infer_shape(data=(2, 3, 5, 5))
    assert arguments == [(2, 3, 5, 5), (4, 3, 3, 3), (4,), (4,), (4,), (3, 36), (3,), (2,)]
    assert (outputs, states) == ([(2, 3)], [(4,), (4,)])


def test_unknown_shapes_and_sizes(net):
    with pytest.warns(UserWarning, match="cannot be inferred"):
        assert net.infer_shape() == (None, None, None)
    assert net.infer_shape_partial()[1] == [()]
    arguments, outputs, _ = net.infer_shape_partial(data=(0, 3, 5, 5))
    assert (arguments[5], outputs) == ((3, 36), [(0, 3)])


def test_a_shape_passes_back_through_casts_and_sums():
    weight = sym.cast(sym.var("w"), dtype="float32")
    out = sym.FullyConnected(sym.var("x"), weight, no_bias=True, num_hidden=4) + sym.var("b")
    assert out.infer_shape(x=(2, 3))[0] == [(2, 3), (4, 3), (2, 4)]


def test_a_conflict_of_shapes_names_the_node(net):
    with pytest.raises(mx.MXNetError, match=r"(?s)\(3, 36\).*node 'fc'"):
        net.infer_shape(data=(2, 3, 5, 5), fc_weight=(3, 7))


def test_batch_norm_keeps_float32_among_float16(net):
    arguments, outputs, states = net.infer_type(data="float16")
    assert arguments[1:5] == [np.float16, np.float16, np.float32, np.float32]
    assert (outputs, states) == ([np.float16], [np.float32] * 2)
    assert net.infer_type() == (None, None, None)


def test_inference_draws_no_random_numbers():
    before = mx.random.get_state()
    sym.Dropout(sym.var("x"), mode="always").infer_shape(x=(2, 3))
    assert mx.random.get_state() == before


def test_zeros_with_an_open_batch_size_take_that_of_the_data(hybridize):
    x = sym.var("x")
    block = mx.gluon.SymbolBlock(sym.elemwise_add(x.sum(axis=0), sym.zeros((0, 3))), x)
    block.hybridize(hybridize)
    assert block(nd.ones((5, 2, 3))).asnumpy().tolist() == [[5, 5, 5]] * 2


@given(st.lists(st.integers(1, 9), min_size=3, max_size=6))
def test_dense_weights_join_consecutive_widths(sizes):
    batch, *widths = sizes
    out = sym.var("x")
    for width in widths[1:]:
        out = sym.FullyConnected(out, num_hidden=width, no_bias=True)
    arguments, outputs, _ = out.infer_shape((batch, widths[0]))
    assert arguments[1:] == list(zip(widths[1:], widths, strict=False))
    assert outputs == [(batch, widths[-1])]


def test_a_deep_graph_needs_no_recursion():
    out = sym.var("x")
    for _ in range(3000):
        out = out + 1
    for twin in (pickle.loads(pickle.dumps(out)), copy.deepcopy(out), out(x=sym.var("y"))):
        assert len(twin.get_internals()) == 3001
    assert out.infer_shape(x=(2,))[1] == [(2,)]


def test_a_symbol_says_that_it_has_no_value():
    with pytest.raises(mx.base.NotImplementedForSymbol, match="asnumpy"):
        sym.var("x").asnumpy()


def test_summary_counts_each_layers_weights(net, capsys):
    mx.viz.print_summary(net, shape={"data": (1, 3, 5, 5)})
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["conv(Convolution)", "4x3x3", "112", "data"] in rows
    assert rows[-1] == ["Total", "params:", str(112 + 8 + 111)]
