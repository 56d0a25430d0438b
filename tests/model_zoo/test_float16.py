"""Networks that are cast to float16, or run under `amp.init()`, beside the same in float32."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import hybrid as mx
from model_zoo import get_model
from model_zoo.darknet.cfg import read_cfg
from model_zoo.darknet.network import DarknetDetector
from model_zoo.detection import losses, targets
from model_zoo.detection.inference import PhotoDetector
from model_zoo.detectors import FAMILIES

amp = mx.contrib.amp
BOXES, IDS = [[[4.3, 6.1, 30.2, 28.7], [-1] * 4]] * 2, [[[1], [-1]]] * 2
ANCHORS = [(10.001, 12.001), (20.001, 16.001), (40.001, 50.001)]  # float16 cannot hold these.
CFG = (
    "[net] width=32 height=32 [convolutional] filters=4 size=3 stride=2 batch_normalize=1 "
    "activation=leaky [convolutional] filters=7 size=1 activation=linear "
    "[yolo] classes=2 num=1 anchors=4.001,6.001"
)


@pytest.fixture(autouse=True)
def _float32_afterwards():
    yield
    amp.reset()


def images(width=40):
    return mx.nd.array(np.random.default_rng(0).normal(size=(2, 3, 32, width)))


def build(family):
    if family == "darknet":
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "small.cfg")
            path.write_text(CFG.replace(" ", "\n"))
            net = DarknetDetector(read_cfg(path))
    else:
        options = {} if family.startswith("center") else {"anchors": ANCHORS}
        options |= {"classes": ["cat", "dog"], "backbone": "tiny", "pretrained_base": False}
        net = get_model(family, **options)
    mx.random.seed(0)
    net.initialize(mx.init.Xavier("gaussian", "in", 2))
    net(images())
    for name, parameter in net._collect_params_with_prefix().items():
        if name.endswith(("predictor.weight", "prediction.weight", "heat.weight", ".2.weight")):
            parameter.data()[:] *= 5  # Scores then differ by more than rounding.
    if family == "center_net_triplet":  # Corners pair only if their tags point at one another.
        for head, way in zip(net.heads, (1, -1), strict=False):
            head.details.bias.data()[2:] = 0.6 * way
    net.least_score = 0
    return net


def lower(net, how, x):
    if how == "amp":
        amp.init()
        return x
    net.cast("float16")
    return x.astype("float16")


def detections(net, x):
    outputs = net(x)
    assert [y.dtype for y in outputs] == [np.float32] * 3
    return np.dstack([y.asnumpy() for y in outputs])


def assert_finds_the_best(found, expected):
    for own, best in zip(found, expected[:, 0], strict=True):
        nearest = own[np.abs(own - best).sum(axis=1).argmin()]
        assert nearest[0] == best[0]
        assert_allclose(nearest[1], best[1], rtol=0.02)
        assert_allclose(nearest[2:], best[2:], atol=0.1)


@pytest.mark.parametrize("how", ["cast", "amp"])
@pytest.mark.parametrize("family", [*FAMILIES, "darknet"])
def test_detections_are_float32_and_near_those_of_float32(family, how):
    net = build(family)
    expected = detections(net, images())
    x = lower(net, how, images())
    assert_finds_the_best(detections(net, x), expected)
    if how == "cast" and family in ("yolo_single", "center_net"):
        net.hybridize()
        assert_finds_the_best(detections(net, x), expected)


def test_boxes_keep_fractions_of_a_pixel_far_from_the_origin():
    net, x = build("darknet"), images(4200)
    net.set_nms(0, -1, -1)
    expected = np.sort(detections(net, x)[0, :, 2::2].mean(axis=1))
    found = np.sort(detections(net, lower(net, "cast", x))[0, :, 2::2].mean(axis=1))
    assert expected[-1] > 4096
    assert_allclose(found, expected, atol=0.02)


@pytest.mark.parametrize("family", ["ssd", "yolo3", "darknet"])
def test_anchors_and_batch_norm_are_not_rounded(family):
    net = build(family)
    before = {name: p.data().asnumpy() for name, p in net.collect_params().items()}
    net.cast("float16")
    for name, parameter in net.collect_params().items():
        if name.endswith(("weight", "bias")):
            assert parameter.dtype == np.float16
        else:
            assert_array_equal(parameter.data().asnumpy(), before[name], strict=True)


def total_loss(net, family, x):
    boxes, ids = mx.nd.array(BOXES), mx.nd.array(IDS)
    if family == "ssd":
        logits, offsets, anchors = net(x)
        wanted = targets.ssd_targets(mx.nd, anchors, boxes, ids)
        parts = losses.ssd_losses(mx.nd, logits, offsets, wanted)
    elif family == "center_net":
        heat, sizes, _ = net(x)
        wanted = targets.centre_targets(mx.nd, boxes / 4, ids, heat.shape[1:])
        parts = [losses.heat_loss(mx.nd, heat, wanted.heat)]
        parts.append(losses.masked_l1(mx.nd, sizes, wanted.sizes, wanted.mask))
    else:
        parts = net(x, boxes, ids)
    return sum(part.sum() for part in parts)


def first_step(net, family, x):
    """The loss, and the gradient of all weights as one vector."""
    # Statistics of so few numbers would magnify any rounding, even that of the weights alone.
    net.apply(lambda x: isinstance(x, mx.nn.BatchNorm) and x._kwargs.update(use_global_stats=True))
    options = {"learning_rate": 1e-5, "multi_precision": True}
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", options)
    with mx.autograd.record():
        loss = total_loss(net, family, x)
    loss.backward()
    weights = net.collect_params(".*weight").values()
    grads = np.concatenate([p.grad().asnumpy().ravel() for p in weights], dtype=np.float64)
    trainer.step(2, ignore_stale_grad=True)
    return loss.asscalar(), grads


@pytest.mark.parametrize("how", ["cast", "amp"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_training_step_is_near_that_of_float32(family, how):
    expected_loss, expected = first_step(build(family), family, images())
    net = build(family)
    x = lower(net, how, images())
    loss, grads = first_step(net, family, x)
    assert loss.dtype == np.float32
    assert_allclose(loss, expected_loss, rtol=5e-3)
    assert np.linalg.norm(grads - expected) < 0.03 * np.linalg.norm(expected)
    with mx.autograd.train_mode():
        assert total_loss(net, family, x).asscalar() < loss


def test_photos_are_given_to_a_float16_detector_in_its_type(rng):
    net, photo = build("darknet"), Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype="u1"))
    detect = PhotoDetector(net, 32, mx.cpu(), is_darknet=True)
    expected = detect(photo, 0)[0].score
    net.cast("float16")
    assert_allclose(detect(photo, 0)[0].score, expected, rtol=5e-3)


def test_new_classes_take_the_type_of_the_network():
    net = get_model("ssd", classes=["cat"], backbone="tiny", pretrained_base=False)
    net.cast("float16")
    net.reset_class(["dog", "owl"])
    assert {p.dtype for p in net.collect_params(".*weight").values()} == {np.dtype("float16")}


@pytest.mark.parametrize("name", ["resnet18_v1b", "mobilenetv2_0.25"])
def test_a_classifier_in_float16_is_near_float32(name):
    net = get_model(name, classes=5)
    mx.random.seed(0)
    net.initialize(mx.init.Xavier("gaussian", "in", 2))
    x = images(32)
    expected = net(x).asnumpy()
    found = net(lower(net, "cast", x)).asnumpy()
    assert found.dtype == np.float16
    assert_allclose(found, expected, atol=0.02 * np.abs(expected).max())
