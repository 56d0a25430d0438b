"""The five families as networks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
from model_zoo import get_model
from model_zoo.detection.targets import YoloLevel, yolo_targets
from model_zoo.detectors import FAMILIES

CLASSES = ["cat", "dog", "owl"]
BOXES, IDS = [[[4, 6, 30, 28], [-1] * 4]] * 2, [[[2], [-1]]] * 2

each_family = pytest.mark.parametrize("family", FAMILIES)


def images(height=37, width=45, batch=2):
    return mx.nd.array(np.random.default_rng(0).normal(size=(batch, 3, height, width)))


def build(family, backbone="tiny", **options):
    return get_model(family, classes=CLASSES, backbone=backbone, pretrained_base=False, **options)


def untrained(family, **options):
    """Its output layers are loud, so that it finds many objects with distinct scores."""
    net = build(family, **options)
    mx.random.seed(0)
    net.initialize(mx.init.Xavier("gaussian", "in", 2))
    net(images())
    for name, parameter in net._collect_params_with_prefix().items():
        if name.endswith(("predictor.weight", "prediction.weight", "heat.weight", ".2.weight")):
            parameter.data()[:] *= 5
    if family == "center_net_triplet":  # Corners pair only if their tags point at one another.
        for head, way in zip(net.heads, (1, -1), strict=False):
            head.details.bias.data()[2:] = 0.6 * way
    net.least_score = 0
    return net


def detections(net, x):
    """(batch, rows, 6)"""
    ids, scores, boxes = (y.asnumpy() for y in net(x))
    return np.dstack([ids, scores, boxes])


@each_family
def test_prediction_gives_ids_scores_and_boxes_best_first_and_the_same_compiled(family):
    net = untrained(family)
    eager = detections(net, images())
    assert eager.shape == (2, 100, 6)
    assert set(eager[..., 0].ravel()) <= {-1, 0, 1, 2}
    assert (eager[:, :3, 1] > 0).all() and (np.diff(eager[..., 1]) <= 0).all()
    assert_allclose(detections(net, images()[1:])[0, :3], eager[1, :3], 1e-3, 1e-3)
    net.hybridize(strict=True)
    assert_allclose(detections(net, images())[:, :3], eager[:, :3], 1e-3, 1e-3)


@each_family
@pytest.mark.parametrize(
    "backbone", ["resnet18_v1b", "resnet18_v2", "mobilenetv2_0.25", "vgg11", "darknet53"]
)
def test_any_backbone_and_any_size_fit(family, backbone):
    net = build(family, backbone)
    for height, width in ((33, 95), (17, 20)):
        net.infer_shape(images(height, width))
    assert all(all(parameter.shape) for parameter in net.collect_params().values())


def test_ssd_trains_on_class_and_box_predictions_and_anchors():
    net = untrained("ssd", anchors=[(10, 12), (20, 16), (40, 50)])
    with mx.autograd.train_mode():
        logits, offsets, anchors = net(images())
    rows = 5 * 6 * 2 + 3 * 3
    assert (logits.shape, offsets.shape) == ((2, rows, 4), (2, rows, 4))
    assert_array_equal(anchors[0, :3].asnumpy(), [[4, 4, 10, 12], [4, 4, 20, 16], [12, 4, 10, 12]])
    assert_array_equal(anchors[0, -1].asnumpy(), [40, 40, 40, 50])


@pytest.mark.parametrize("size", [(32, 32), (37, 70)])
def test_yolo_gives_the_same_four_losses_for_labels_as_for_gluoncvs_targets(size):
    shapes = [[(60, 60)], [(24, 24)], [(8, 8)]]
    net, x = untrained("yolo3", anchors=[shape for (shape,) in shapes]), images(*size)
    levels = [
        YoloLevel(mx.nd.array([own]), stride, -(-size[0] // stride), -(-size[1] // stride))
        for own, stride in zip(shapes, (32, 16, 8), strict=True)
    ]
    boxes, ids = mx.nd.array(BOXES), mx.nd.array(IDS)
    dense = yolo_targets(mx.nd, levels, size[0] * size[1], 3, boxes, ids)
    with mx.autograd.record():
        from_labels, from_targets = net(x, boxes, ids), net(x, boxes, *dense)
        halved = net(x, boxes, ids, mx.nd.ones_like(ids) / 2)
    assert [loss.shape for loss in from_labels] == [(2,)] * 4
    from_labels, from_targets, halved = (
        mx.nd.stack(*losses).asnumpy() for losses in (from_labels, from_targets, halved)
    )
    assert (from_labels > 0).all()
    assert_allclose(from_labels, from_targets)
    assert_allclose(halved[1:], from_labels[1:] / 2, rtol=1e-6)
    with pytest.raises(TypeError, match="2, 3 or 6 arrays"):
        net(x, boxes)


def class_outputs(net, family):
    """In training mode: (classes, ...), and an output that classes do not touch."""
    with mx.autograd.train_mode():
        outputs = net(images())
    if family == "ssd":
        return outputs[0].asnumpy().T[1:], outputs[0].asnumpy().T[0]
    if family.startswith("yolo"):
        return outputs[-1].asnumpy().T, outputs[0].asnumpy()
    heat, other = (outputs if family == "center_net" else outputs[2])[:2]
    return heat.asnumpy().swapaxes(0, 1), other.asnumpy()


@each_family
def test_reset_class_keeps_the_chosen_classes(family):
    net = untrained(family)
    before, untouched = class_outputs(net, family)
    net.reset_class(["bat", "owl", "kitten", "elk"], {"owl": "owl", 2: 0})
    after, still = class_outputs(net, family)
    assert (net.classes, len(after)) == (["bat", "owl", "kitten", "elk"], 4)
    assert_allclose(after[1:3], before[[2, 0]], 1e-4, 1e-5)
    assert_allclose(still, untouched, 1e-4, 1e-5)
    assert not np.allclose(after[0], before[0], 1e-2)


@each_family
def test_set_nms_and_reset_class_work_after_hybridize(family, tmp_path):
    net = untrained(family)
    net.hybridize(strict=True)
    net(images())
    net.set_nms(0.1, post_nms=7)
    assert net(images())[2].shape == (2, 7, 4)
    net.reset_class(["dog"], ["dog"])
    found = detections(net, images())
    assert found[..., 0].max() == 0

    net.save_parameters(tmp_path / "dog.params")
    fresh = get_model(family, classes=["dog"], backbone="tiny", nms_thresh=0.1, post_nms=7)
    fresh.load_parameters(tmp_path / "dog.params")
    fresh.least_score = 0
    assert_allclose(found[:, :2], detections(fresh, images())[:, :2], 1e-3, 1e-3)


@each_family
@pytest.mark.parametrize("threshold", [0.05, 0.3])
def test_no_two_boxes_of_a_class_overlap_by_more_than_the_threshold(family, threshold):
    def most_overlap():
        (rows,) = detections(net, images(batch=1))
        ids, boxes = rows[rows[:, 0] >= 0, 0], mx.nd.array(rows[rows[:, 0] >= 0, 2:])
        overlaps = mx.nd.contrib.box_iou(boxes, boxes).asnumpy()
        return np.triu(overlaps * (ids == ids[:, None]), 1).max()

    net = untrained(family, **({"typical_size": (60, 60)} if family == "center_net" else {}))
    net.set_nms(0, post_nms=-1)
    assert most_overlap() > threshold
    net.set_nms(threshold, post_nms=-1)
    assert most_overlap() <= threshold


def test_reset_class_before_there_are_weights():
    net = build("ssd")
    with pytest.raises(ValueError, match="no weights to reuse"):
        net.reset_class(["dog"], ["dog"])
    net.reset_class(["elk"])
    net.initialize()
    assert class_outputs(net, "ssd")[0].shape[0] == 1


@pytest.mark.parametrize(
    ("classes", "reused", "message"),
    [
        ([], None, "one or more names"),
        ("dog", None, "one or more names"),
        (["elk"], ["elk"], "'elk', which is not among"),
        (["elk"], {0: 3}, "3, which is not among"),
        (["dog"], "dog", "a list of names"),
    ],
)
def test_a_refused_reset_class_changes_nothing(classes, reused, message):
    net = untrained("yolo_single")
    with pytest.raises(ValueError, match=message):
        net.reset_class(classes, reused)
    assert (net.classes, len(class_outputs(net, "yolo")[0])) == (CLASSES, 3)
