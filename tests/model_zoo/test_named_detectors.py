"""GluonCV's detectors by name. `../shared/zoo_goldens/check.py` compares their outputs."""

import math

import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import hybrid as mx
from model_zoo import get_model
from model_zoo.detection.inference import PhotoDetector

SMALL = "ssd_300_mobilenet0.25"

# From GluonCV 0.10.5: the number of arrays and of values in a checkpoint, and the name of the last
# weight under `save_parameters` and under `export`.
CHECKPOINTS = {
    "ssd_300_resnet34_v1b_coco": (
        226,
        29_300_662,
        "box_predictors.5.predictor.weight",
        "ssd0_convpredictor11_conv0_weight",
    ),
    "ssd_512_vgg16_atrous_coco": (
        87,
        36_443_703,
        "box_predictors.6.predictor.weight",
        "ssd0_convpredictor13_conv0_weight",
    ),
    "ssd_512_resnet18_v1_coco": (
        170,
        27_619_766,
        "box_predictors.5.predictor.weight",
        "ssd0_convpredictor11_conv0_weight",
    ),
    "ssd_512_mobilenet1.0_voc": (
        205,
        14_208_942,
        "box_predictors.5.predictor.weight",
        "ssd0_convpredictor11_conv0_weight",
    ),
    "yolo3_mobilenet0.25_coco": (
        247,
        6_471_871,
        "yolo_outputs.2.prediction.weight",
        "yolov30_yolooutputv32_conv0_weight",
    ),
    "center_net_resnet18_v1b_voc": (145, 14_227_032, "heads.2.2.weight", "centernet0_conv5_weight"),
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_parameters_are_those_of_gluoncvs_checkpoint(name):
    count, values, path, exported = CHECKPOINTS[name]
    with mx.name.NameManager():
        net = get_model(name, pretrained_base=False)
    net.infer_shape(mx.nd.zeros((1, 3, 384, 384)))
    parameters = net._collect_params_with_prefix()
    assert len(parameters) == count
    assert sum(math.prod(parameter.shape) for parameter in parameters.values()) == values
    assert parameters[path].name == exported


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A folder with a checkpoint, named as GluonCV's downloads are."""
    folder, net = (
        tmp_path_factory.mktemp("models"),
        get_model(f"{SMALL}_voc", pretrained_base=False),
    )
    net.initialize(mx.init.Xavier())
    net(mx.nd.zeros((1, 3, 64, 64)))
    net.save_parameters(folder / f"{SMALL}_voc-0123abcd.params")
    return folder


def test_transfer_keeps_the_classes_that_the_sibling_has(root):
    voc = get_model(f"{SMALL}_voc", pretrained=True, root=root)
    custom = get_model(f"{SMALL}_custom", classes=["elk", "dog"], transfer="voc", root=root)
    old, new = (net.class_predictors[0].predictor.weight.data().asnumpy() for net in (voc, custom))
    assert (voc.classes[11], custom.classes) == ("dog", ["elk", "dog"])
    assert_array_equal(new[2::3], old[12::21])


def test_pretrained_with_no_weights_says_how_to_load_a_file(tmp_path):
    with pytest.raises(mx.MXNetError, match=r"no public weights.*load_parameters\(FILE\)"):
        get_model(f"{SMALL}_coco", pretrained=True, root=tmp_path)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (f"{SMALL}_custom", {}, "needs classes"),
        (f"{SMALL}_voc", {"classes": ["a"]}, f"Use {SMALL}_custom"),
        (f"{SMALL}_voc", {"norm_layer": mx.gluon.nn.LayerNorm}, "no other norm_layer"),
        (f"{SMALL}_voc", {"transfer": "coco"}, "only for a _custom model"),
        (f"{SMALL}_custom", {"classes": ["a"], "transfer": "imagenet"}, "'voc' or 'coco'"),
    ],
)
def test_bad_arguments_are_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        get_model(name, **options)


@pytest.mark.parametrize(
    ("photo", "shape"),
    [
        ((500, 375), (416, 544)),
        ((498, 375), (416, 544)),
        ((9, 9), (416, 416)),
        ((90, 3000), (1024, 300)),
    ],
)
def test_photos_of_nearly_one_shape_share_a_plan(photo, shape):
    detector = PhotoDetector(get_model("ssd", backbone="tiny"), 416, mx.cpu())
    assert detector._resized(Image.new("RGB", photo)).shape == (*shape, 3)
