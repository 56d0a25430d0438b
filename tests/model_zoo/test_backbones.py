import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hybrid as mx
import model_zoo
from model_zoo.backbones import STRIDES, get_backbone, get_backbone_list, has_weights

CHANNELS = {
    "tiny": (16, 32, 64, 128),
    "darknet53": (128, 256, 512, 1024),
    "densenet121": (256, 512, 1024, 1024),
    "mobilenet0.25": (32, 64, 128, 256),
    "mobilenetv2_1.0": (24, 32, 96, 1280),
    "resnet18_v1": (64, 128, 256, 512),
    "resnet18_v2": (64, 128, 256, 512),
    "resnet50_v1b": (256, 512, 1024, 2048),
    "vgg11_bn": (256, 512, 512, 512),
}


@pytest.mark.parametrize(("name", "channels"), CHANNELS.items())
def test_each_map_is_the_image_divided_by_its_stride_and_rounded_up(name, channels):
    backbone = get_backbone(name, strides=STRIDES)
    assert backbone.channels == channels
    maps = mx.sym.Group(backbone(mx.sym.var("data")))

    @settings(max_examples=4)
    @given(st.integers(33, 700), st.integers(33, 700))
    def check(height, width):
        assert maps.infer_shape(data=(2, 3, height, width))[1] == [
            (2, count, math.ceil(height / stride), math.ceil(width / stride))
            for count, stride in zip(channels, STRIDES, strict=True)
        ]

    check()


def test_nothing_is_kept_beyond_the_deepest_stride():
    backbone = get_backbone("resnet18_v1b", strides=[4, 16])
    assert (backbone.strides, backbone.channels, len(backbone.stages)) == ((4, 16), (64, 256), 3)
    names = " ".join(backbone.collect_params())
    assert "layers3" in names and "layers4" not in names and "dense" not in names


def test_pretrained_maps_are_the_classifiers(tmp_path, monkeypatch, rng):
    net, x = model_zoo.get_model("mobilenet0.25"), mx.nd.array(rng.normal(size=(1, 3, 40, 50)))
    net.initialize(mx.init.MSRAPrelu())
    net(x)
    (tmp_path / "models").mkdir()
    net.save_parameters(tmp_path / "models" / "mobilenet0.25-9f83e440.params")
    monkeypatch.setenv("MXNET_HOME", str(tmp_path))
    maps = get_backbone("mobilenet0.25", pretrained=True)(x)
    for found, end in zip(maps, (33, 69, 81), strict=True):  # Where GluonCV's YOLO cuts it.
        assert np.array_equal(found.asnumpy(), net.features[:end](x).asnumpy())


def test_an_early_stage_can_be_frozen(rng, hybridize):
    backbone = get_backbone("tiny", strides=(8,))
    backbone.initialize()
    backbone.hybridize(hybridize)
    backbone.stages[0].collect_params().setattr("grad_req", "null")
    with mx.autograd.record():
        (features,) = backbone(mx.nd.array(rng.normal(size=(2, 3, 16, 24))))
    features.backward()
    trained = [p for p in backbone.collect_params(".*weight").values() if p.grad_req != "null"]
    assert len(trained) == 2 and all(p.grad().abs().sum().asscalar() > 0 for p in trained)


def test_refusals(tmp_path, monkeypatch):
    monkeypatch.setenv("MXNET_HOME", str(tmp_path))
    assert "alexnet" not in get_backbone_list() and not has_weights("tiny")
    with pytest.raises(ValueError, match=r"no backbone 'alexnet'.*resnet18_v1b"):
        get_backbone("alexnet")
    for strides in ((), (8, 64)):
        with pytest.raises(ValueError, match=r"strides \(4, 8, 16, 32\)"):
            get_backbone("tiny", strides=strides)
    for name in ("tiny", "darknet53"):
        with pytest.raises(mx.MXNetError, match="pretrained=False"):
            get_backbone(name, pretrained=True)
