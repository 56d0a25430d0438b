import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid.formats import symbol_json


def node(op, name, *inputs, **fields):
    return {"op": op, "name": name, "inputs": [[i, 0] for i in inputs], **fields}


def graph(*nodes, **fields):
    return json.dumps({"nodes": nodes, "heads": [[len(nodes) - 1, 0]], **fields})


def run(symbol, **inputs):
    block = mx.gluon.SymbolBlock(symbol, [mx.sym.var(name) for name in inputs])
    return block(*map(mx.nd.array, inputs.values())).asnumpy()


def written(symbol):
    return json.loads(symbol.tojson())


X = node("null", "x")


def test_writes_the_nodes_that_mxnet_writes():
    x = mx.sym.var("x", shape=(1, 2))
    y = mx.sym.concat(mx.sym.BatchNorm(x, fix_gamma=False, name="bn"), x, name="both")
    document = written(y)
    assert document["nodes"][0]["attrs"] == {"__shape__": "(1, 2)"}
    assert document["nodes"][5:] == [
        {
            "op": "BatchNorm",
            "name": "bn",
            "attrs": {"fix_gamma": "False"},
            "inputs": [[0, 0, 0], [1, 0, 0], [2, 0, 0], [3, 0, 1], [4, 0, 1]],
        },
        {
            "op": "Concat",
            "name": "both",
            "attrs": {"num_args": "2"},
            "inputs": [[5, 0, 0], [0] * 3],
        },
    ]
    assert (document["arg_nodes"], document["heads"]) == ([0, 1, 2, 3, 4], [[6, 0, 0]])


def test_a_saved_graph_computes_the_same(tmp_path, rng):
    left, right = mx.sym.split(mx.sym.var("größe"), num_outputs=2, axis=1)
    y = mx.sym.slice_axis(left * right, axis=0, begin=1, end=None).astype("float64")
    y.save(tmp_path / "net.json")
    loaded, x = mx.sym.load(tmp_path / "net.json"), rng.normal(size=(3, 4))
    assert_allclose(run(loaded, größe=x), (x[:, :2] * x[:, 2:])[1:], rtol=1e-6)
    assert loaded.tojson() == y.tojson()


def test_a_file_does_not_tie_a_graph_to_a_device():
    assert "ctx" not in written(mx.sym.ones((2,), ctx=mx.gpu(7)))["nodes"][0]["attrs"]
    ones = node("_ones", "ones", attrs={"shape": "(2,)", "ctx": "gpu(7)"})
    symbol = mx.sym.load_json(graph(X, ones, node("elemwise_add", "sum", 0, 1)))
    assert run(symbol, x=[1, 2]).tolist() == [2, 3]


@pytest.mark.parametrize("key", ["param", "attr", "attrs"])
def test_reads_attributes_under_each_of_their_keys(key):
    text = graph(X, node("Reshape", "y", 0, **{key: {"shape": "(2L,1L)"}}))
    assert run(mx.sym.load_json(text), x=[1, 2]).tolist() == [[1], [2]]


def test_unlisted_moving_statistics_are_added():
    weights = node("null", "bn_gamma"), node("null", "bn_beta")
    symbol = mx.sym.load_json(graph(X, *weights, node("BatchNorm", "bn", 0, 1, 2, param={})))
    assert symbol.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]


def test_old_notes_get_their_present_names():
    attributes, notes = {"num_hidden": "2", "no_bias": "True"}, {"weight_lr_mult": "3"}
    dense = node("FullyConnected", "fc", 0, 1, param=attributes, attr=notes | {"ctx_group": "a"})
    nodes = written(mx.sym.load_json(graph(X, node("null", "w"), dense)))["nodes"]
    assert nodes[1]["attrs"] == {"__lr_mult__": "3"}
    assert nodes[2]["attrs"] == {"__ctx_group__": "a", **attributes}


@pytest.mark.parametrize(("version", "expected"), [(904, [2]), (905, [1, 0])])
def test_axis_minus_one_once_meant_the_whole_array(version, expected):
    nodes = X, node("argmax", "y", 0, attr={"axis": "-1"})
    symbol = mx.sym.load_json(graph(*nodes, attrs={"mxnet_version": ["int", version]}))
    assert run(symbol, x=[[0, 1], [5, 2]]).tolist() == expected


def test_deep_graph_needs_no_recursion():
    chain = [node("_plus_scalar", f"n{i}", i, attrs={"scalar": "1"}) for i in range(5000)]
    symbol = mx.sym.load_json(mx.sym.load_json(graph(X, *chain)).tojson())
    assert run(symbol, x=np.zeros(1)).tolist() == [5000]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[1, 2]", "'nodes'"),
        (graph(X, heads=[]), "no outputs"),
        (graph(X, heads=[[0, 1]]), "'x' has 1 outputs"),
        (graph(X, 7), "node 1"),
        (graph(X, node("relu", "y", 1)), "earlier nodes"),
        (graph(X, node("relu", "y", -1)), "earlier nodes"),
        (graph(X, node("relu", "y", 0, 0)), "2 inputs"),
        (graph(X, node("Teleport", "y", 0)), "'Teleport' is not supported"),
        (graph(X, node("sum", "y", 0, attrs={"colour": "red"})), "colour"),
        (graph(X, node("sum", "y", 0, attrs={"axis": 1})), "must be a string"),
        (graph(X, node("sum", "y", 0, attrs={"axis": "print(1)"})), "axis must be"),
        (graph(X, node("Concat", "y", 0, attrs={"num_args": "2"})), "num_args"),
    ],
    ids=range(14),
)
def test_damaged_file_is_named_with_the_reason(tmp_path, text, reason):
    (tmp_path / "net.json").write_text(text)
    with pytest.raises(mx.MXNetError, match=rf"net\.json.*{reason}"):
        mx.sym.load(tmp_path / "net.json")


def test_graphs_past_the_limits_are_refused(monkeypatch):
    split = node("SliceChannel", "s", 0, attrs={"num_outputs": str(10**12)})
    with pytest.raises(mx.MXNetError, match="1 to 100000 are possible"):
        mx.sym.load_json(graph(X, split))
    with pytest.raises(mx.MXNetError, match="nested too deeply"):
        mx.sym.load_json("[" * 10**6)
    monkeypatch.setattr(symbol_json, "MOST_NODES", 2)
    with pytest.raises(mx.MXNetError, match="3 nodes, and a graph may have 2"):
        mx.sym.load_json(graph(X, X, X))


def test_automatic_casts_are_left_out_unless_asked_for():
    symbol = mx.sym.relu(mx.sym.amp_cast(mx.sym.var("x"), dtype="float16"))
    assert [entry["op"] for entry in written(symbol)["nodes"]] == ["null", "relu"]
    assert "amp_cast" in symbol.tojson(remove_amp_cast=False)


def test_stray_attributes_of_an_operator_that_has_none_are_dropped():
    text = graph(X, node("null", "y"), node("broadcast_maximum", "m", 0, 1, attrs={"axis": "1"}))
    assert_allclose(run(mx.sym.load_json(text), x=[1, 5], y=[3]), [3, 5])


@pytest.mark.parametrize(
    ("op", "attrs"), [("_contrib_quantize_v2", {}), ("_sg_mkldnn_conv", {"quantized": "true"})]
)
def test_an_int8_graph_is_refused_with_the_way_round(op, attrs):
    with pytest.raises(mx.MXNetError, match="load the float model"):
        mx.sym.load_json(graph(X, node(op, "q", 0, attrs=attrs)))


@pytest.mark.parametrize(
    ("op", "feature"), [("_sg_mkldnn_conv", "back end"), ("_npi_add", "NumPy")]
)
def test_an_operator_of_a_left_out_feature_names_it(op, feature):
    with pytest.raises(mx.MXNetError, match=feature):
        mx.sym.load_json(graph(X, node(op, "q", 0)))
