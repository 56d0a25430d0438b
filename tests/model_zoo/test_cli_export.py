"""`hybrid-zoo export`."""

import sys
from pathlib import Path

import numpy as np
import pytest
from labelled import blocks
from onnx_files.onnx_tools import assert_same, in_runtime, normal, outputs_of, session_of
from PIL import Image
from typer.testing import CliRunner

import hybrid as mx
import model_zoo
from model_zoo.cli import app

CFG = """[net]
width=16
height=8
[convolutional]
filters=6
size=1
activation=linear
[yolo]
mask=0
anchors=4,4
classes=1
num=1
"""


def export(*args):
    return CliRunner().invoke(app, ["export", *map(str, args)], catch_exceptions=False)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYBRID_DISABLE", "eager")  # Those kernels take longer to build than to use.


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data, out = blocks(tmp_path_factory.mktemp("blocks"), count=6), tmp_path_factory.mktemp("run")
    options = {"backbone": "tiny", "size": 32, "batch_size": 4, "epochs": 1}
    model_zoo.train("ssd", data, out, ctx=mx.cpu(), **options)
    return out


def test_a_run_goes_to_onnx_at_its_own_size_or_another(run):
    result = export(run, "--to", "onnx", "--out", "net.onnx")
    assert result.exit_code == 0, result.stderr
    assert "checked with ONNX Runtime" in result.stdout and "less (0.485, " in result.stdout
    assert session_of("net.onnx").get_inputs()[0].shape == ["batch", 3, 32, 32]
    assert export(run, "--to", "onnx", "--out", "net.onnx", "--shape", "1,3,40,48").exit_code == 0
    x, net = normal(1, 3, 40, 48), model_zoo.load(run, ctx=mx.cpu()).net
    assert_same(in_runtime("net.onnx", x)[1:2], outputs_of(net, x)[1:2])


@pytest.mark.parametrize(
    ("to", "written"),
    [("mxnet", "net-symbol.json"), ("safetensors", "net"), ("c", "net/*.h")],
)
def test_a_darknet_model_goes_to_every_other_format(to, written):
    Path("net.cfg").write_text(CFG)
    header = np.int32([0, 2, 5, 0, 0]).tobytes()
    Path("net.weights").write_bytes(header + normal(24).tobytes())
    Image.radial_gradient("L").save("photo.png")
    result = export("net.cfg", "--to", to, "--out", "out/net", "--photo", "photo.png")
    assert result.exit_code == 0, result.stderr
    assert "input: (1, 3, 8, 16), of pixels from 0 to 1\n" in result.stdout
    assert list(Path("out").glob(written))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--to onnx --out net.cfg", "of the format darknet"),
        ("--to safetensors --out net.weights", "of the format darknet"),
        ("--to onnx --photo photo.png --out ./photo.png", "would replace photo.png"),
        ("--to mxnet --weights own-0000.params --out own", "would replace own-0000.params"),
        ("--to c --name net --out .", "net.weights would be replaced"),
    ],
)
def test_no_export_replaces_a_file_that_it_is_made_from(arguments, message):
    Path("net.cfg").write_text(CFG)
    for name in ("net.weights", "own-0000.params"):
        Path(name).write_bytes(np.int32([0, 2, 5, 0, 0]).tobytes() + normal(24).tobytes())
    Image.radial_gradient("L").save("photo.png")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = export("net.cfg", *arguments.split())
    assert result.exit_code == 1 and message in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_classifier_by_name_with_its_own_weights_and_classes():
    net = model_zoo.get_model("mobilenet0.25", classes=2)
    net.initialize()
    net.infer_shape(mx.nd.ones((1, 3, 32, 32)))
    net.save_parameters("own.params")
    options = "--weights", "own.params", "--classes", "a,b", "--to", "safetensors"
    result = export("mobilenet0.25", *options, "--shape", "1,3,32,32", "--out", "own.safetensors")
    assert result.exit_code == 0, result.stderr
    saved, exported = mx.nd.load("own.params"), model_zoo.get_model("mobilenet0.25", classes=2)
    exported.load_parameters("own.safetensors")
    assert_same([exported.output.weight.data().asnumpy()], [saved["output.weight"].asnumpy()])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nothing"], "is not a run's folder"),
        (["ssd"], "is a family"),
        (["yolo3_darknet53_voc"], "--weights"),
        (["{run}", "--shape", "1,3,-4"], "--shape takes"),
        (["{run}", "--shape", "1,5,32,32"], "needs a weight of shape"),
        (["{run}", "--shape", "3,32,32"], "starts with the batch size, as in 1,3,32,32"),
        (["{run}", "--photo", "absent.jpg"], "absent.jpg"),
    ],
)
def test_bad_input_is_one_line_and_no_file(run, arguments, message):
    result = export(*(x.format(run=run) for x in arguments), "--to", "onnx", "--out", "net.onnx")
    assert result.exit_code == 1 and message in result.stderr
    assert not list(Path().iterdir())


@pytest.mark.parametrize("module", ["onnx", "onnxruntime"])
def test_a_missing_extra_is_named(run, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    result = export(run, "--to", "onnx", "--out", "net.onnx")
    assert result.exit_code == 1 and "hybrid-nn[onnx]" in result.stderr
    assert not list(Path().iterdir())
