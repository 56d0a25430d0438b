import importlib
import math
import zlib

import numpy as np
import pytest
from hybrid.gluon.model_zoo import model_store, vision

import hybrid as mx

# From MXNet 1.9.1: checksums of its node names, and of its parameters' two names and shapes.
CHECKSUMS = {
    "alexnet": (2946894770, 2653392516),
    "densenet121": (1075103178, 3290839891),
    "inceptionv3": (3518676376, 3537291211),
    "mobilenet0.25": (113907953, 3277484870),
    "mobilenetv2_0.75": (419731834, 3636325636),
    "resnet18_v1": (500408222, 608762619),
    "resnet50_v1": (2915735013, 3783811088),
    "resnet18_v2": (4127045318, 1548276141),
    "resnet50_v2": (3719246328, 1934463235),
    "squeezenet1.0": (3542863886, 1529825085),
    "squeezenet1.1": (499164870, 224680005),
    "vgg11_bn": (168928079, 4100238262),
}
SIDES = {"densenet121": 224, "inceptionv3": 299, "squeezenet1.0": 224, "squeezenet1.1": 224}

# A network, the side of its input, and MXNet's logits on the weights of `randomize`.
LOGITS = [
    (
        lambda: vision.ResNetV1(vision.BasicBlockV1, [1, 2], [8, 8, 16], classes=3),
        32,
        [1.0921, -0.41905, 0.044259],
    ),
    (
        lambda: vision.ResNetV1(vision.BottleneckV1, [2, 1], [8, 16, 32], 3, thumbnail=True),
        16,
        [0.45544, -1.2784, -0.18415],
    ),
    (
        lambda: vision.ResNetV2(vision.BasicBlockV2, [1, 2], [8, 8, 16], 3, thumbnail=True),
        16,
        [-0.46798, -1.7016, 0.0064176],
    ),
    (
        lambda: vision.ResNetV2(vision.BottleneckV2, [2, 1], [8, 16, 32], classes=3),
        32,
        [1.4683, 0.013429, 1.7732],
    ),
    (
        lambda: vision.DenseNet(8, 4, [2, 2], dropout=0.1, classes=3),
        56,
        [-0.25855, -0.31427, -0.1597],
    ),
    (
        lambda: vision.VGG([1, 2], [4, 8], classes=3, batch_norm=True),
        8,
        [-0.30715, 0.48749, -0.071507],
    ),
    (lambda: vision.alexnet(classes=3), 67, [-0.14732, -0.61324, 0.83009]),
    (lambda: vision.mobilenet0_25(classes=3), 32, [-0.11682, -0.036758, 0.1264]),
    (lambda: vision.mobilenet_v2_0_25(classes=3), 32, [0.0094832, -0.033908, 0.075745]),
    (lambda: vision.squeezenet1_1(classes=3), 224, [0.18379, 0.00015525, 0.18642]),
    (lambda: vision.inception_v3(classes=3), 299, [0.087045, 0.20893, -0.1788]),
]


def randomize(net, side):
    """Give every parameter values, and return an input."""
    random = np.random.RandomState(0)
    x = mx.nd.array(random.uniform(-1, 1, (1, 3, side, side)))
    net.initialize("zeros")
    net.infer_shape(x)
    for path, param in net._collect_params_with_prefix().items():
        if len(param.shape) > 1:
            value = random.uniform(-1, 1, param.shape) * math.sqrt(4 / math.prod(param.shape[1:]))
        else:
            limits = (0.5, 1.5) if path.endswith(("gamma", "var")) else (-0.1, 0.1)
            value = random.uniform(*limits, param.shape)
        param.set_data(mx.nd.array(value))
    return x


@pytest.mark.parametrize("name", CHECKSUMS)
def test_names_and_shapes_are_mxnets(name):
    with mx.name.NameManager():
        net = vision.get_model(name)
        nodes = net(mx.sym.var("data")).get_internals()
    side = SIDES.get(name, 64)
    shapes = dict(
        zip(nodes.list_outputs(), nodes.infer_shape(data=(1, 3, side, side))[1], strict=True)
    )
    params = [(k, p.name, shapes[p.name]) for k, p in net._collect_params_with_prefix().items()]
    texts = (" ".join(nodes.list_outputs()), str(params))
    assert tuple(zlib.crc32(text.encode()) for text in texts) == CHECKSUMS[name]


@pytest.mark.parametrize(("make", "side", "expected"), LOGITS)
def test_logits_are_mxnets(make, side, expected):
    net = make()
    x = randomize(net, side)
    np.testing.assert_allclose(net(x).asnumpy()[0], expected, rtol=1e-3, atol=1e-5)


def test_features_can_be_cut_out_by_node_name():
    net = vision.mobilenet0_25(prefix="net_")
    x, data = randomize(net, 32), mx.sym.var("data")
    node = net(data).get_internals()["net_relu22_fwd_output"]
    cut = mx.gluon.SymbolBlock(node, data, params=net.collect_params())
    np.testing.assert_allclose(cut(x).asnumpy(), net.features[:69](x).asnumpy(), atol=1e-6)


@pytest.mark.parametrize("save", ["save_parameters", "save_params"])
def test_pretrained_loads_mxnets_file_in_either_naming_style(tmp_path, monkeypatch, save):
    net = vision.mobilenet0_25()
    x = randomize(net, 32)
    (tmp_path / "models").mkdir()
    getattr(net, save)(tmp_path / "models" / "mobilenet0.25-9f83e440.params")
    (tmp_path / "models" / "mobilenet0.25-00000000.params").touch()
    monkeypatch.setenv("MXNET_HOME", str(tmp_path))
    loaded = vision.get_model("MobileNet0.25", pretrained=True)
    assert np.array_equal(loaded(x).asnumpy(), net(x).asnumpy())


def test_pretrained_without_a_file_says_how_to_load_one(tmp_path):
    (tmp_path / "vgg11-dd221b16.params").touch()
    with pytest.raises(mx.MXNetError, match=r"no public weights.*vgg11_bn-ee79a809.*load_param"):
        vision.vgg11_bn(pretrained=True, root=tmp_path)


def test_store_does_not_choose_between_unknown_files(tmp_path):
    for name in ("net-1.params", "net-2.params", "notes.txt"):
        (tmp_path / name).touch()
    with pytest.raises(mx.MXNetError, match=r"net-1\.params, net-2\.params"):
        model_store.get_model_file("net", tmp_path)
    model_store.purge(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_alexnet_stays_a_function_after_its_module_is_imported():
    module = importlib.import_module("hybrid.gluon.model_zoo.vision.alexnet")
    assert isinstance(vision.alexnet(), module.AlexNet)


def test_unknown_variants_list_the_known_ones():
    with pytest.raises(ValueError, match=r"'resnet18_v1'.*not 'resnet19'"):
        vision.get_model("resnet19")
    with pytest.raises(ValueError, match="1, 2, not 3"):
        vision.get_resnet(3, 18)
