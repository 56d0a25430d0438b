"""`shipping.export` to files that other programs read, and the check that it makes."""

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
from hybrid import nd, nn, shipping
from hybrid.core.graph import Graph, input_like, node_of
from hybrid.core.primitives import ArgSort
from hybrid.shipping._checking import check


@pytest.fixture
def net():
    dense = nn.HybridSequential()
    dense.add(nn.Dense(4, "tanh"), nn.Dropout(0.5))
    dense.initialize(mx.init.Xavier())
    return dense


def formula(net, x):
    return np.tanh(x @ net[0].weight.data().asnumpy().T + net[0].bias.data().asnumpy())


def test_onnx_runs_at_another_batch_size(net, tmp_path, rng):
    exported = shipping.export(net, "onnx", tmp_path / "new" / "net.onnx", (1, 3))
    x = rng.random((5, 3), np.float32)
    (y,) = onnxruntime.InferenceSession(*exported.files).run(None, {"data": x})
    assert_allclose(y, formula(net, x), atol=1e-6)
    assert "ONNX Runtime" in str(exported)
    assert not net._active


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_onnx_of_16_bits_is_checked_in_its_own_type(dtype, net, tmp_path):
    net.cast(dtype)
    assert shipping.export(net, "onnx", tmp_path / "net.onnx", (2, 3)).error < 0.02


def test_a_model_that_is_blind_to_noise_is_checked_on_other_images(tmp_path):
    def bright(F, x):
        return F.relu(x - 1) * (2 if F is nd else 3)

    with pytest.raises(shipping.ExportError, match="differs"):
        shipping.export(nn.HybridLambda(bright), "mxnet", tmp_path / "m", (1, 3, 8, 8))


def test_a_check_on_constant_outputs_gets_a_note(tmp_path):
    (note,) = shipping.export(nn.HybridLambda("zeros_like"), "mxnet", tmp_path / "m", (2, 3)).notes
    assert "little was checked" in note


@pytest.mark.parametrize("out", ["net", "net-symbol.json"])
def test_mxnet_files_load_again(out, net, tmp_path, rng):
    params, symbol = shipping.export(net, "mxnet", tmp_path / out, (1, 3)).files
    assert (params.name, symbol.name) == ("net-0000.params", "net-symbol.json")
    x = rng.random((5, 3), np.float32)
    y = nn.SymbolBlock.imports(symbol, "data", params)(nd.array(x))
    assert_allclose(y.asnumpy(), formula(net, x), atol=1e-6)


def test_safetensors_holds_the_weights_under_any_file_name(net, tmp_path):
    (file,) = shipping.export(net, "safetensors", tmp_path / "net.bin", (1, 3)).files
    stored = safetensors.numpy.load_file(file)
    assert set(stored) == {"0.weight", "0.bias"}
    assert_array_equal(stored["0.weight"], net[0].weight.data().asnumpy())


@pytest.mark.parametrize("to", ["onnx", "mxnet"])
def test_the_last_call_is_the_default_and_code_that_reads_the_batch_gets_a_note(to, tmp_path):
    class Halves(nn.HybridBlock):
        def hybrid_forward(self, F, x, y, scale):
            return sum(x[i] for i in range(x.shape[0])) * scale + F.cast(y, "float32").sum()

    block = Halves()
    block.hybridize()
    block(nd.ones((2, 3)), nd.ones(4, dtype="int32"), scale=2)
    (note,) = shipping.export(block, to, tmp_path / "m").notes
    assert "[(2, 3), (4,)]" in note


def test_an_export_leaves_the_random_stream_alone(net, tmp_path):
    net(nd.ones((1, 3)))
    draws = []
    for exports in (False, True):
        mx.random.seed(3)
        if exports:
            shipping.export(net, "mxnet", tmp_path / "m", (1, 3))
        draws.append(nd.random.uniform().asscalar())
    assert draws[0] == draws[1]


@pytest.mark.parametrize("to", ["onnx", "mxnet"])
def test_a_model_that_differs_from_its_export_leaves_the_old_files(to, tmp_path):
    shipping.export(nn.Flatten(), to, tmp_path / "m", (1, 3))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    two_faced = nn.HybridLambda(lambda F, x: x * (2 if F is nd else 3))
    with pytest.raises(shipping.ExportError, match="differs from the original in 3 of 3 values"):
        shipping.export(two_faced, to, tmp_path / "m", (1, 3))
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("to", "options", "message"),
    [
        ("tflite", {}, "the formats are"),
        ("onnx", {}, "give the input's shape"),
        ("onnx", {"shape": (1, 0)}, "positive sizes"),
        ("onnx", {"shape": "1,3"}, "positive sizes"),
        ("onnx", {"shape": (1, 3), "dtype": ["int32", "int32"]}, "2 types for 1 inputs"),
        ("onnx", {"shape": (1, 3), "inputs": np.ones(3)}, "leave out shape"),
        ("onnx", {"shape": (1, 3), "name": "net"}, "options of the format 'c'"),
    ],
)
def test_bad_arguments_are_refused(to, options, message, net, tmp_path):
    with pytest.raises(ValueError, match=message):
        shipping.export(net, to, tmp_path / "m", **options)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def sorting():
    x = input_like(np.zeros((1, 9, 1), np.float32))
    return Graph([x], [node_of(ArgSort(True, 9), x)])


def detections(rng, scores):
    classes, boxes = rng.integers(0, 5, (1, 50, 1)), rng.random((1, 50, 4)) * 400
    return [np.float32(x) for x in (classes, np.reshape(scores, (1, 50, 1)), boxes)]


def test_detections_may_come_in_another_order_only_after_a_sort(sorting, rng):
    ours, order = detections(rng, np.linspace(0.9, 0.1, 50)), rng.permutation(50)
    theirs = [x[:, order] for x in ours]
    assert check(sorting, ours, theirs).notes == []
    with pytest.raises(shipping.ExportError):
        check(None, ours, theirs)


@pytest.mark.parametrize("output", range(3))
def test_wrong_detections_are_refused(output, sorting, rng):
    ours = detections(rng, np.linspace(0.9, 0.1, 50))
    theirs = [x + 0.01 * x.max() * (i == output) for i, x in enumerate(ours)]
    with pytest.raises(shipping.ExportError, match="50 of 50 rows of outputs 0, 1, 2"):
        check(sorting, ours, theirs)


def test_tied_scores_may_pick_other_boxes(sorting, rng):
    (note,) = check(sorting, *(detections(rng, [0.25] * 50) for _ in range(2))).notes
    assert "50 of 50 rows of outputs 0, 1, 2 have tied scores" in note


@pytest.mark.parametrize("other", [np.nan, np.inf, 1.01])
def test_one_wrong_value_is_refused(other):
    ours = np.float32([[np.nan, np.inf, 1, 0]])
    assert check(None, [ours], [ours.copy()]).error == 0
    with pytest.raises(shipping.ExportError, match="1 of 4 values"):
        check(None, [ours], [np.float32([[np.nan, np.inf, other, 0]])])
