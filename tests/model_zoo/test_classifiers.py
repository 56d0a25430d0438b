import zlib

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from hybrid.gluon.model_zoo import vision
from typer.testing import CliRunner

import hybrid as mx
import model_zoo
from model_zoo.cli import app
from model_zoo.pretrained import has_weights, load_pretrained


@pytest.mark.parametrize(  # Of GluonCV 0.10.5's node names, and of its parameters.
    ("name", "side", "checksums"),
    [
        ("darknet53", 224, (170890845, 205249218)),
        ("mobilenetv2_0.25", 64, (3356972204, 816618322)),
        ("resnet34_v1b", 64, (3818546864, 2336475112)),
        ("resnet101_v1b", 64, (3090608419, 1893977896)),
    ],
)
def test_names_and_shapes_are_gluoncvs(name, side, checksums):
    with mx.name.NameManager():
        net = model_zoo.get_model(name)
        nodes = net(mx.sym.var("data")).get_internals()
    shapes = dict(
        zip(nodes.list_outputs(), nodes.infer_shape(data=(1, 3, side, side))[1], strict=True)
    )
    params = [(k, p.name, shapes[p.name]) for k, p in net._collect_params_with_prefix().items()]
    texts = (" ".join(nodes.list_outputs()), str(params))
    assert tuple(zlib.crc32(text.encode()) for text in texts) == checksums


def test_pretrained_takes_a_local_file_or_says_how_to_load_one(tmp_path, monkeypatch):
    monkeypatch.setenv("MXNET_HOME", str(tmp_path))
    assert has_weights("resnet18_v1b") and not has_weights("mobilenet0.25")
    with pytest.raises(mx.MXNetError, match=r"mobilenet0\.25 has no public weights.*load_param"):
        model_zoo.get_model("mobilenet0.25", pretrained=True)
    net = model_zoo.get_model("mobilenet0.25")
    net.initialize()
    net(mx.nd.ones((1, 3, 32, 32)))
    (tmp_path / "models").mkdir()
    net.save_parameters(tmp_path / "models" / "mobilenet0.25-12345678.params")
    loaded = model_zoo.get_model("mobilenet0.25", pretrained=True)
    assert has_weights("mobilenet0.25") and loaded.classes[0] == "tench"
    assert np.array_equal(loaded.output.weight.data().asnumpy(), net.output.weight.data().asnumpy())


def test_timms_vgg_head_of_convolutions_fills_the_dense_layers(tmp_path, monkeypatch, rng):
    shapes = {
        "pre_logits.fc1": (4096, 2, 7, 7),
        "pre_logits.fc2": (4096, 4096, 1, 1),
        "head.fc": (3, 4096),
    }
    for index in (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28):
        shapes[f"features.{index}"] = (2, 2 if index else 3, 3, 3)
    tensors = {f"{path}.weight": rng.random(shape, np.float32) for path, shape in shapes.items()}
    tensors |= {f"{path}.bias": rng.random(shape[0], np.float32) for path, shape in shapes.items()}
    file = tmp_path / "model.safetensors"
    safetensors.numpy.save_file(tensors, file)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *args, **kwargs: str(file))
    net = vision.VGG([2, 2, 3, 3, 3], [2] * 5, classes=3)  # VGG-16, but narrow.
    load_pretrained(net, "vgg16")
    for param, name in [
        (net.features[28].weight, "features.28.weight"),
        (net.features[31].weight, "pre_logits.fc1.weight"),
        (net.features[33].bias, "pre_logits.fc2.bias"),
        (net.output.weight, "head.fc.weight"),
    ]:
        assert np.array_equal(param.data().asnumpy().ravel(), tensors[name].ravel())
    assert net(mx.nd.zeros((1, 3, 224, 224))).shape == (1, 3)
    with pytest.raises(mx.MXNetError, match="which this network lacks"):
        load_pretrained(model_zoo.get_model("resnet34_v1b"), "resnet34_v1b")


def test_classify_offers_only_models_with_weights():
    result = CliRunner().invoke(app, ["classify", "a.png", "--model", "darknet53"])
    assert result.exit_code == 2 and "vgg16" in result.output and "alexnet" not in result.output
