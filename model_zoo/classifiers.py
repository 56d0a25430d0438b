"""ImageNet classifiers under GluonCV's names. Most are Gluon's own."""

from collections.abc import Callable
from functools import partial
from typing import Any

from hybrid.gluon import model_zoo as gluon_zoo
from model_zoo import imagenet, resnet_v1b
from model_zoo.darknet53 import DarknetV3
from model_zoo.pretrained import Contexts, Root, load_pretrained


class LinearBottleneck(gluon_zoo.vision.mobilenet.LinearBottleneck):
    widens_by_one = False


class MobileNetV2(gluon_zoo.vision.mobilenet.MobileNetV2):
    """GluonCV's, whose first bottleneck has one convolution fewer than Gluon's."""

    bottleneck = LinearBottleneck


_CLASSIFIERS: dict[str, Callable[..., Any]] = {
    **{
        name: partial(gluon_zoo.vision.get_model, name)
        for name in gluon_zoo.vision.get_model_list()
    },
    **{f"mobilenetv2_{width}": partial(MobileNetV2, width) for width in (0.25, 0.5, 0.75, 1.0)},
    **{
        f"resnet{depth}_v1b": partial(resnet_v1b.ResNetV1b, *plan)
        for depth, plan in resnet_v1b.DEPTHS.items()
    },
    "darknet53": DarknetV3,
}


def get_classifier_list() -> list[str]:
    return list(_CLASSIFIERS)


def get_classifier(
    name: str, pretrained: bool = False, root: Root = None, ctx: Contexts = None, **kwargs: Any
) -> Any:
    """A new classifier. A pretrained one is on `ctx`, and has the names of its `classes`."""
    if pretrained and kwargs.get("classes", imagenet.CLASS_COUNT) != imagenet.CLASS_COUNT:
        raise ValueError(
            f"the pretrained weights have {imagenet.CLASS_COUNT} classes, not "
            f"{kwargs['classes']}. Load them first, then replace the last layer"
        )
    net = _CLASSIFIERS[name](**kwargs)
    if pretrained:
        load_pretrained(net, name, ctx, root)
        net.classes = imagenet.class_names()
    return net
