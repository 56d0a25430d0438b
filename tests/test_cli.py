"""`hybrid export`, `explain`, `profile` and `cache`."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import hybrid as mx
from hybrid import nd, sym
from hybrid.cli import app
from hybrid.compiler import cache

WEIGHT = np.arange(12, dtype=np.float32).reshape(4, 3) / 10


@pytest.fixture(autouse=True)
def checkpoint(tmp_path, monkeypatch):
    """As a Module saves it: with a label among its inputs, and several epochs."""
    monkeypatch.chdir(tmp_path)
    scores = sym.FullyConnected(sym.var("data"), num_hidden=4, no_bias=True, name="fc")
    for epoch in (9, 10):
        weights = {"fc_weight": nd.array(WEIGHT * (epoch - 9))}
        mx.model.save_checkpoint("net", epoch, sym.SoftmaxOutput(scores, name="p"), weights, {})


def hybrid(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def softmax(x):
    powers = np.exp(x @ WEIGHT.T)
    return powers / powers.sum(1, keepdims=True)


def test_a_checkpoint_goes_to_onnx_and_back(rng):
    assert "checked with" in hybrid("export net-symbol.json --to onnx --out m.onnx --shape 1,3")
    x = rng.random((2, 3), np.float32)
    (y,) = onnxruntime.InferenceSession("m.onnx").run(None, {"data": x})
    assert_allclose(y, softmax(x), rtol=1e-5)
    hybrid("export m.onnx --to mxnet --out back")
    back = mx.nn.SymbolBlock.imports("back-symbol.json", "data", "back-0000.params")
    assert_allclose(back(nd.array(x)).asnumpy(), softmax(x), rtol=1e-5)


def test_safetensors_needs_no_shape_and_keeps_the_names():
    hybrid("export net-symbol.json --to safetensors --out w.safetensors")
    assert_array_equal(safetensors.numpy.load_file("w.safetensors")["fc_weight"], WEIGHT)
    hybrid("export net-symbol.json --to safetensors --out w.safetensors --params net-0009.params")
    assert not safetensors.numpy.load_file("w.safetensors")["fc_weight"].any()


def test_c_is_checked_on_a_given_input():
    np.save("x.npy", np.ones((5, 3)))
    hybrid("export net-symbol.json --to c --out library --input x.npy --name digits")
    assert "#define DIGITS_OUTPUT0_SIZE 20" in Path("library/digits.h").read_text()


def test_several_inputs_go_by_name():
    sym.take(sym.var("table"), sym.var("rows")).save("two.json")
    printed = hybrid("explain two.json --shape rows=7 --shape table=4x2 --dtype rows=int32")
    assert "float32[4, 2], int32[7]" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.json", "absent.json"),
        ("absent.onnx", "absent.onnx"),
        ("net-0009.params", "neither a symbol's .json file nor an .onnx file"),
        ("net-symbol.json", "leaves the shape of 'data' open"),
        ("net-symbol.json --shape 1,-3", "positive sizes"),
        ("net-symbol.json --shape 1,5", "FullyConnected"),
        ("net-symbol.json --shape 1,3 --shape 1,3", "the inputs are ['data']"),
        ("net-symbol.json --shape x=1,3", "the inputs are ['data']"),
        ("net-symbol.json --shape 1,3 --dtype text", "dtype 'text' is not supported"),
        ("net-symbol.json --shape 999999,999999,999", "error: "),
        ("net-symbol.json --input net-0009.params", "is not a .npy file"),
        ("net-symbol.json --shape 1,3 --params other.params", "it lacks ['fc_weight']"),
        ("alone-symbol.json --shape 1,3", "found no .params file"),
        ("broken.json --shape 1,3", "broken.json"),
    ],
)
def test_bad_input_gets_a_plain_error_and_leaves_no_file(arguments, message, tmp_path):
    nd.save("other.params", {"arg:w": nd.ones(1)})
    Path("alone-symbol.json").write_bytes(Path("net-symbol.json").read_bytes())
    Path("broken.json").write_text("{")
    before = set(tmp_path.iterdir())
    assert message in hybrid(f"export {arguments} --to onnx --out new/m.onnx", status=1)
    assert set(tmp_path.iterdir()) == before


def test_explain_shows_layers_a_drawing_and_a_source():
    printed = hybrid("explain net-symbol.json --shape 2,3 --svg plan.svg")
    assert re.search(r"0  matmul \[1, 2, 4\]\n +fc\n", printed)
    assert "fc" in ElementTree.parse("plan.svg").getroot().itertext()
    assert "void body(" in hybrid("explain net-symbol.json --shape 2,3 --source 0")
    assert "no kernel 99" in hybrid("explain net-symbol.json --shape 2,3 --source 99", status=1)


def test_the_layers_of_an_onnx_file_have_its_names():
    hybrid("export net-symbol.json --to onnx --out m.onnx --shape 1,3")
    model = onnx.load("m.onnx")
    for node in model.graph.node:
        node.name = f"/head/{node.op_type}"
    onnx.save(model, "m.onnx")
    assert re.search(r"matmul.*\n +/head/(Gemm|MatMul)", hybrid("explain m.onnx"))


def test_what_has_no_kernel_is_named_with_its_layer_and_file():
    sym.linalg.syevd(sym.var("data"), name="eigen")[1].save("eigen.json")
    assert "eigen: the code at eigen.json calls" in hybrid("explain eigen.json --shape 2,2")
    refusal = hybrid("export eigen.json --to c --out library --shape 2,2", status=1)
    assert "syevd, in 'eigen' at eigen.json, has no C kernel" in refusal


def test_explain_does_without_weights():
    for path in Path().glob("*.params"):
        path.unlink()
    assert "weights are random" in hybrid("explain net-symbol.json --shape 2,3")


@pytest.mark.parametrize("ctx", ["cpu", "gpu"])
def test_profile_times_each_kernel_and_writes_a_trace(ctx):
    printed = hybrid(f"profile net-symbol.json --shape 2,3 --runs 3 --trace t.json --ctx {ctx}")
    assert printed.split()[:6] == ["#", "ms", "share", "GFLOP/s", "GB/s", "kernel"]
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    calls = [event for event in events if event["cat"] == "call"]
    products = [event for event in events if event["name"] == "matmul"]
    assert len(calls) == len(products) == 3
    assert products[0]["args"]["flops"] == 2 * 2 * 3 * 4
    for call, product in zip(calls, products, strict=True):
        assert call["ts"] <= product["ts"] <= call["ts"] + call["dur"]


@pytest.mark.parametrize("clear", ["clear", "--clear"])
def test_cache_shows_and_clears(clear, tmp_path, monkeypatch):
    monkeypatch.setenv("HYBRID_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("HYBRID_CACHE_SIZE", "3M")
    assert re.search(r"size +0 bytes\nlimit +3.0 MiB", hybrid("cache"))
    cache.publish(tmp_path / "cache" / "cpu" / f"{'0' * 64}.so", bytes(2048))
    assert re.search(r"kernels +1 \(2.0 KiB\)", hybrid("cache"))
    assert "cleared 2.0 KiB" in hybrid(f"cache {clear}")
    assert not list((tmp_path / "cache" / "cpu").iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--to mxnet --out net", "would replace net-symbol.json"),
        ("--to mxnet --out ./net-symbol.json", "would replace net-symbol.json"),
        ("--to onnx --out net-symbol.json", "would replace net-symbol.json"),
        ("--to safetensors --out net-0010.params", "would replace net-0010.params"),
        ("--to safetensors --out net-0009.params", "of the format mxnet, not of safetensors"),
        ("--to c --out m.onnx", "of the format onnx, not of c"),
        ("--to onnx --out new/", "new is a folder"),
    ],
)
def test_a_mistaken_destination_changes_no_file(arguments, message, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in hybrid(f"export net-symbol.json --shape 1,3 {arguments}", status=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_final_slash_names_a_new_folder():
    hybrid("export net-symbol.json --shape 1,3 --to mxnet --out new/")
    assert {x.name for x in Path("new").iterdir()} == {"model-symbol.json", "model-0000.params"}


@pytest.mark.parametrize("model", ["net", "net-0010.params", "."])
def test_a_checkpoint_under_another_name_points_to_its_symbol(model):
    assert "try net-symbol.json" in hybrid(f"explain {model}", status=1)


def test_a_run_points_to_the_zoo():
    Path("run").mkdir()
    Path("run/run.json").write_text("{}")
    assert "hybrid-zoo export run --to mxnet" in hybrid("profile run", status=1)


def test_a_shape_against_the_files_own_is_pointed_out():
    hybrid("export net-symbol.json --to onnx --out m.onnx --shape 1,3")
    assert "warning" not in hybrid("explain m.onnx --shape 2,3")
    assert "gives 'data' the shape N,3, not (1, 5)" in hybrid("explain m.onnx --shape 1,5", 1)


@pytest.mark.parametrize(
    "line",
    [
        "export graph.json --to mxnet --out graph",
        "explain graph.json --svg graph.json",
        "profile graph.json --trace graph.json",
        "profile graph.json --trace graph-0000.params",
    ],
)
def test_no_command_replaces_a_file_of_its_model(line, tmp_path):
    Path("net-symbol.json").rename("graph.json")
    Path("net-0010.params").rename("graph-0000.params")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "would replace graph" in hybrid(f"{line} --shape 1,3", status=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "line", ["export m.onnx --to onnx --out", "explain m.onnx --svg", "profile m.onnx --trace"]
)
def test_no_command_replaces_the_external_data_of_an_onnx_model(line):
    hybrid("export net-symbol.json --to onnx --out m.onnx --shape 1,3")
    model = onnx.load("m.onnx")
    onnx.save(model, "m.onnx", save_as_external_data=True, location="numbers", size_threshold=0)
    before = Path("numbers").read_bytes()
    assert "would replace numbers" in hybrid(f"{line} numbers", status=1)
    assert Path("numbers").read_bytes() == before


def test_a_folder_is_no_part_of_the_cache_whatever_its_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HYBRID_CACHE_DIR", str(tmp_path))
    (folder := tmp_path / "plans" / ("0" * 64)).mkdir(parents=True)
    assert "cleared 0 bytes" in hybrid("cache clear")
    assert folder.is_dir()
