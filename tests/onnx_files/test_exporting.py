"""`export_block` and `export_model`: their arguments, free axes, whole models and errors."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_files.onnx_tools import arrays, assert_same, in_runtime, normal, outputs_of, session_of

import hybrid as mx
from hybrid import nn
from hybrid.onnx import export_block
from model_zoo import get_model
from model_zoo.detectors import FAMILIES

LEGACY = Path(__file__).parents[3] / "shared" / "legacy_models"


def small_net(prefix=None, ctx=None):
    net = nn.HybridSequential(prefix=prefix)
    with net.name_scope():
        net.add(nn.Conv2D(4, 3, 2, 1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D())
        net.add(nn.GlobalAvgPool2D(), nn.Dropout(0.5), nn.Dense(3))
    net.initialize(mx.init.Normal(0.5), ctx)
    return net


def ports(path):
    session = session_of(path)
    return [(x.name, x.shape) for x in (*session.get_inputs(), *session.get_outputs())]


@pytest.mark.parametrize("inputs", [(2, 3, 8, 8), [(2, 3, 8, 8)], normal(1, 3, 8, 8), None])
def test_inputs_are_shapes_arrays_or_the_last_call(path, inputs):
    net = small_net()
    if inputs is None:
        net.hybridize()
        net.plan(mx.nd.ones((4, 3, 8, 8)))
    assert export_block(net, path, inputs) == str(path)
    assert ports(path) == [("data", ["batch", 3, 8, 8]), ("output", ["batch", 3])]
    net.hybridize(False)
    assert_same(in_runtime(path, normal(5, 3, 8, 8)), outputs_of(net, normal(5, 3, 8, 8)))


def test_a_block_on_a_gpu_and_in_training_mode_gives_its_prediction(path):
    net, x = small_net(ctx=mx.gpu()), normal(2, 3, 8, 8)
    with mx.autograd.record():
        export_block(net, path, x)
    assert_same(in_runtime(path, x), outputs_of(net, x, ctx=mx.gpu()))


def test_plain_blocks_nested_arguments_and_awkward_outputs(path):
    class Odd(nn.Block):
        def forward(self, pair, scale, unused):
            y = pair[0] * scale + pair[1].astype("float32")
            return {"twice": [y, y], "given": pair[0], "fixed": mx.nd.array([1, 2])}

    names = {"input_names": ["a", "b", "c"], "output_names": ["y", "z", "same", "fixed"]}
    inputs = [[(2, 3), (2, 3)], 2.5, (7,)]
    export_block(Odd(), path, inputs, dtypes=["float32", "int32", "float32"], **names)
    a, b = normal(4, 3), np.ones((4, 3), "int32")
    assert_same(in_runtime(path, a, b, normal(7)), [a * 2.5 + 1] * 2 + [a, np.float32([1, 2])])


def test_height_and_width_can_be_free(path):
    def head(F, x):
        y = F.Pooling(x, (3, 3), stride=(2, 2), pad=(1, 1))
        y = F.contrib.BilinearResize2D(y, x, mode="like") - x.mean((2, 3), keepdims=True)
        return y.reshape((0, 0, -1)).transpose((0, 2, 1)).reshape((-3, -1))

    net = nn.HybridSequential()
    net.add(nn.Conv2D(4, 3, 2), nn.HybridLambda(head))
    net.initialize()
    export_block(net, path, (1, 3, 16, 16), free_axes={"data": {0: "n", 2: "h", -1: "w"}})
    assert ports(path)[0] == ("data", ["n", 3, "h", "w"])
    for x in (normal(2, 3, 9, 30), normal(1, 3, 41, 8)):
        assert_same(in_runtime(path, x), outputs_of(net, x))


def test_attention_takes_any_length_up_to_its_table(path):
    class Attention(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.words, self.places = nn.Embedding(9, 8), nn.Embedding(12, 8)

        def hybrid_forward(self, F, tokens):
            batch, length = tokens.shape
            x = self.words(tokens) + F.slice_axis(self.places(F.arange(12)), 0, 0, length)[None]
            heads = x.reshape((batch, length, 2, 4)).swapaxes(1, 2).reshape((batch * 2, length, 4))
            shares = F.softmax(F.batch_dot(heads, heads, transpose_b=True) / length**0.5)
            return F.batch_dot(shares, heads).reshape((batch, 2, length, 4))

    net = Attention()
    net.initialize(mx.init.Normal(1))
    export_block(net, path, (1, 12), dtypes="int64", free_axes={"data": {0: "n", 1: "length"}})
    assert ports(path)[1] == ("output", ["n", 2, "length", 4])
    for shape in [(3, 5), (2, 1), (1, 12)]:
        tokens = np.arange(np.prod(shape)).reshape(shape) % 9
        assert_same(in_runtime(path, tokens), outputs_of(net, tokens))


SIZE_BOUND = {
    "loop": lambda F, x: F.add_n(*(x[i] for i in range(x.shape[0]))),
    "branch at one": lambda F, x: x * 2 if x.shape[0] == 1 else x * 3,
    "branch when large": lambda F, x: F.relu(x) if x.shape[0] > 500 else F.tanh(x),
    "bound": lambda F, x: x * min(x.shape[0], 3),
    "table": lambda F, x: x + mx.nd.array(np.arange(x.shape[0]) ** 2).reshape((-1, 1)),
}


@pytest.mark.parametrize("name", SIZE_BOUND)
def test_a_graph_that_depends_on_the_batch_size_is_fixed_and_names_the_line(path, name):
    formula, x = SIZE_BOUND[name], normal(4, 3)
    block, line = nn.HybridLambda(formula), f"test_exporting.py:{formula.__code__.co_firstlineno}"
    with pytest.raises(mx.MXNetError, match=line):
        export_block(block, path, x, free_axes={"data": {0: "batch"}})
    assert not path.exists()
    with pytest.warns(UserWarning, match=rf"only for the shapes \[\(4, 3\)\].*{line}"):
        export_block(block, path, x)
    assert ports(path)[0] == ("data", [4, 3])
    assert_same(in_runtime(path, x), outputs_of(block, x))


def test_code_for_even_batches_keeps_them_free_and_code_for_one_size_does_not(path):
    halves = nn.HybridLambda(lambda F, x: F.elemwise_mul(*F.split(x, 2, axis=0)))
    export_block(halves, path, (2, 3))
    assert_same(in_runtime(path, normal(14, 3)), outputs_of(halves, normal(14, 3)))
    with pytest.warns(UserWarning, match="fails at other sizes"):
        export_block(nn.HybridLambda(lambda F, x: x.reshape((3, 2))), path, (2, 3))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("family", FAMILIES)
def test_detectors_give_the_same_detections(path, family):
    net = get_model(family, classes=["cat", "dog", "owl"], backbone="tiny", pretrained_base=False)
    mx.random.seed(0)
    net.initialize(mx.init.Xavier("gaussian", "in", 2))
    net.infer_shape(mx.nd.ones((1, 3, 48, 64)))
    for name, parameter in net._collect_params_with_prefix().items():
        if name.endswith(("predictor.weight", "prediction.weight", "heat.weight", ".2.weight")):
            parameter.data()[:] *= 20  # Many objects, with scores that are far apart.
    if family == "center_net_triplet":  # Corners pair only if their tags point at one another.
        for head, way in zip(net.heads, (1, -1), strict=False):
            head.details.bias.data()[2:] = 0.6 * way
    net.least_score = 0
    net.set_nms(0.3, 200, 20)
    export_block(net, path, (1, 3, 48, 64))
    assert [name for name, _ in ports(path)] == ["data", "ids", "scores", "boxes"]
    for x in (normal(1, 3, 48, 64), normal(3, 3, 48, 64)):
        expected = outputs_of(net, x)
        assert (expected[0][:, :3] >= 0).all()
        assert_same(in_runtime(path, x), expected, 1e-3)


def test_all_that_cannot_be_exported_is_named_with_its_layer_and_the_old_file_stays(path):
    class Halved(mx.autograd.Function):
        def forward(self, x):
            return x / 2

    net = nn.HybridSequential(prefix="")
    for name, formula in {
        "first": lambda F, x: F.linalg.inverse(Halved()(x)),
        "unread": lambda F, x: [F.linalg.potrf(x), x][1],
        "second": lambda F, x: F.linalg.inverse(x),
        "third": lambda F, x: F.abs(x.astype("complex64")),
    }.items():
        net.add(nn.HybridLambda(formula, prefix=f"{name}_"))
    path.write_text("old")
    with pytest.raises(mx.onnx.UnsupportedOperatorError) as caught:
        export_block(net, path, (2, 3, 3))
    function, inverse, *others = str(caught.value).splitlines()[1:]
    assert all(text in inverse for text in ("_linalg_inverse", "layer 'first'", "layer 'second'"))
    assert "Halved" in function and "layer 'first'" in function
    assert others and all("complex" in line and "layer 'third'" in line for line in others)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "give example inputs"),
        ({"inputs": "data"}, "arrays or shapes"),
        ({"inputs": (0, 3)}, "positive sizes"),
        ({"inputs": (2, 3), "dtypes": ["float32"] * 2}, "2 dtypes for 1 inputs"),
        ({"inputs": normal(2, 3), "dtypes": "float16"}, "goes with shapes"),
        ({"inputs": (2, 3), "input_names": ["a", "b"]}, "must be 1 names"),
        ({"inputs": (2, 3), "input_names": "a", "output_names": "a"}, "must all differ"),
        ({"inputs": (2, 3), "free_axes": {"x": {0: "n"}}}, r"the inputs are \['data'\]"),
        ({"inputs": (2, 3), "free_axes": {"data": {2: "n"}}}, "must give names to axes"),
        ({"inputs": (2, 3), "free_axes": {"data": {0: "n", 1: "n"}}}, "sizes 2 and 3"),
    ],
)
def test_bad_arguments(path, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        export_block(nn.Activation("relu"), path, **arguments)
    assert not path.exists()


def test_blocks_with_no_weights_or_no_graph_are_refused(path):
    with pytest.raises(mx.MXNetError, match="initiali"):
        export_block(nn.Dense(2, in_units=3), path, (2, 3))
    with pytest.raises(mx.MXNetError, match=r"test_exporting.py:\d+ reads the value"):
        export_block(nn.HybridLambda(lambda F, x: x * x.asnumpy().sum()), path, (2, 3))


def test_float64_that_runtimes_lack_is_reported(path):
    with pytest.warns(UserWarning, match="Erf will compute in float32"):
        export_block(nn.HybridLambda("erf"), path, (2, 3), dtypes="float64")
    assert in_runtime(path, np.ones((1, 3)))[0].dtype == np.float64


def test_names_stay_text(path):
    prefix, x = "a\"b'*/<c>\n\\é_", normal(2, 3, 8, 8)
    net = small_net(prefix)
    export_block(net, path, x, input_names=prefix)
    graph = onnx.load(path).graph
    assert {weight.name for weight in graph.initializer} == set(net.collect_params())
    assert all(node.name.startswith(prefix) for node in graph.node)
    assert_same(in_runtime(path, x), outputs_of(net, x))
    assert set(mx.onnx.import_block(path).collect_params()) == set(net.collect_params())


def test_exporting_changes_neither_the_random_stream_nor_the_file(path):
    net = nn.HybridLambda(lambda F, x: x + F.random.uniform_like(x))
    mx.random.seed(1)
    expected = mx.nd.random.uniform().asscalar()
    mx.random.seed(1)
    first = Path(export_block(net, path, (2, 3))).read_bytes()
    assert mx.nd.random.uniform().asscalar() == expected
    assert Path(export_block(net, path, (2, 3))).read_bytes() == first


def test_the_extra_is_not_loaded_with_the_package():
    code = "import sys, hybrid; hybrid.onnx.export_block; sys.exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.fixture
def checkpoint(tmp_path):
    """A Module's files, whose head takes a label."""
    y = mx.sym.Convolution(mx.sym.var("image"), kernel=(3, 3), num_filter=4, name="conv")
    y = mx.sym.Pooling(mx.sym.BatchNorm(y, name="norm"), global_pool=True, pool_type="avg")
    symbol = mx.sym.SoftmaxOutput(mx.sym.flatten(y), name="softmax")
    weights = {"conv_weight": normal(4, 3, 3, 3), "conv_bias": normal(4)}
    weights |= dict.fromkeys(["norm_gamma", "norm_beta"], normal(4))
    states = {"norm_moving_mean": normal(4), "norm_moving_var": np.float32([1, 2, 3, 4])}
    parts = [dict(zip(part, arrays(*part.values()), strict=True)) for part in (weights, states)]
    mx.model.save_checkpoint(str(tmp_path / "old"), 3, symbol, *parts)

    def predict(x):
        given = {"image": mx.nd.array(x), "softmax_label": mx.nd.zeros(len(x))}
        return [symbol.bind(mx.cpu(), parts[0] | given, aux_states=parts[1]).forward()[0].asnumpy()]

    return symbol, parts, predict


def test_export_model_takes_files_or_objects_and_leaves_labels_out(path, checkpoint):
    symbol, parts, predict = checkpoint
    files = str(path.with_name("old-symbol.json")), str(path.with_name("old-0003.params"))
    for export, model in [
        (mx.onnx.export_model, files),
        (mx.contrib.onnx.export_model, (symbol, parts)),
        (mx.onnx.export_model, (symbol, parts[0] | parts[1])),
    ]:
        assert export(*model, [(1, 3, 8, 8)], np.float32, str(path)) == str(path)
        assert ports(path) == [("image", ["batch", 3, 8, 8]), ("softmax_output", ["batch", 4])]
        assert_same(in_runtime(path, normal(3, 3, 8, 8)), predict(normal(3, 3, 8, 8)))
    with pytest.raises(ValueError, match=r"shapes of \['image', 'norm_moving_mean'"):
        mx.onnx.export_model(symbol, parts[0], [(1, 3, 8, 8)], onnx_file_path=path)


@pytest.mark.parametrize("shapes", [None, [(None, 3, None, None)]])
def test_export_model_with_dynamic_shapes(path, checkpoint, shapes):
    symbol, parts, predict = checkpoint
    options = {"dynamic": True, "dynamic_input_shapes": shapes, "run_shape_inference": True}
    mx.onnx.export_model(symbol, parts, [(1, 3, 8, 8)], onnx_file_path=path, **options)
    assert onnx.load(path).graph.value_info
    assert_same(in_runtime(path, normal(2, 3, 5, 11)), predict(normal(2, 3, 5, 11)))


@pytest.mark.filterwarnings("error:.*exported only")
@pytest.mark.parametrize(
    "name",
    [
        "mtcnn_pnet",
        "mtcnn_rnet",
        "mobileface_v1",
        "lffd_head",
        "cifar_resnet20_v1",
        "module_checkpoint",
    ],
)
@pytest.mark.skipif(not LEGACY.exists(), reason="needs ../shared")
def test_old_checkpoints_give_mxnets_outputs(path, name):
    folder = LEGACY / name
    case, stored = json.loads((folder / "case.json").read_text()), np.load(folder / "io.npz")
    spec = case["inputs"][0]
    mean, std = (np.float32(spec.get(k, n)).reshape(-1, 1, 1) for k, n in (("mean", 0), ("std", 1)))
    x = ((stored[spec["name"]] - mean) / std).astype("float32")
    files = folder / case["symbol"], folder / case["params"]
    mx.onnx.export_model(*files, [(1, *x.shape[1:])], onnx_file_path=path)
    assert_same(in_runtime(path, x), [stored[output] for output in case["outputs"]], 1e-3)
