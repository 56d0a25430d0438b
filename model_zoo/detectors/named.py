"""Detectors by name: the families, and GluonCV's models, whose checkpoints they load."""

import itertools
import os
from collections.abc import Callable, Sequence
from functools import partial
from importlib import resources
from typing import Any, NamedTuple

import hybrid as mx
from hybrid.gluon import nn
from model_zoo.classifiers import get_classifier
from model_zoo.detection.anchors import ssd_shapes
from model_zoo.detection.detector import Detector
from model_zoo.detection.inference import PhotoDetector
from model_zoo.detectors import FAMILIES, SSD, YOLOV3, CenterNet
from model_zoo.detectors.gluoncv_features import (
    DeconvResnet,
    ResNetV1bSSD,
    VGGAtrousExtractor,
    expanded,
)
from model_zoo.detectors.yolo import COCO_ANCHORS
from model_zoo.pretrained import Contexts, Root, has_weights, load_pretrained

# The sides of SSD's square anchors on each level, and one more to end the last level's range.
_SIZES_300_VOC = 30, 60, 111, 162, 213, 264, 315
_SIZES_300 = 21, 45, 99, 153, 207, 261, 315
_SIZES_512 = 51.2, 102.4, 189.4, 276.4, 363.52, 450.6, 492
_SIZES_512_COCO = 51.2, 133.12, 215.04, 296.96, 378.88, 460.8, 542.72
_SIZES_512_SEVEN = 51.2, 76.8, 153.6, 230.4, 307.2, 384.0, 460.8, 537.6
_STEPS_300, _STEPS_512 = (8, 16, 32, 64, 100, 300), (8, 16, 32, 64, 128, 256, 512)
_MOBILENET_MAPS = "relu22_fwd", "relu26_fwd"
_CLASSIFIER_MAPS = {
    "resnet18_v1": ("stage3_activation1", "stage4_activation1"),
    "resnet50_v1": ("stage3_activation5", "stage4_activation2"),
    "resnet101_v2": ("stage3_activation22", "stage4_activation2"),
    "resnet152_v2": ("stage2_activation7", "stage3_activation35", "stage4_activation2"),
    "mobilenet1.0": _MOBILENET_MAPS,
    "mobilenet0.25": _MOBILENET_MAPS,
}


class _Base(NamedTuple):
    """The classifier that a detector is built on."""

    name: str
    pretrained: bool
    ctx: Contexts

    def build(self) -> Any:
        return get_classifier(self.name, self.pretrained, ctx=self.ctx)


def _ssd(
    side: int, sizes: Sequence[float], base: _Base, classes: Sequence[str], **kwargs: Any
) -> SSD:
    def features() -> nn.HybridBlock:
        if base.name == "resnet34_v1b":
            return ResNetV1bSSD(base.build)
        if base.name != "vgg16":
            widths = (256, 256, 128, 128) if side == 300 else (512, 512, 256, 256)
            return expanded(base.build(), _CLASSIFIER_MAPS[base.name], widths)
        extractor = VGGAtrousExtractor(side)
        if base.pretrained:
            extractor.take_weights(base._replace(ctx=mx.cpu()).build(), base.ctx)
        return extractor

    levels = len(sizes) - 1
    anchors = [
        ssd_shapes(*pair, (2, 1 / 2, 3, 1 / 3) if 0 < level < levels - 2 else (2, 1 / 2))
        for level, pair in enumerate(itertools.pairwise(sizes))
    ]
    steps = _STEPS_300 if side == 300 else _STEPS_512[-levels:]
    stored_cells = [max(128 >> level, 16) for level in range(levels)]
    return SSD(features, anchors, steps, classes, stored_cells, **kwargs)


def _yolo3(base: _Base, classes: Sequence[str], **kwargs: Any) -> YOLOV3:
    layers = base.build().features
    ends = (0, 15, 24, 29) if base.name == "darknet53" else (0, 33, 69, 81)
    stages = [layers[start:end] for start, end in itertools.pairwise(ends)]
    channels = (128, 128, 256) if base.name == "mobilenet0.25" else (128, 256, 512)
    anchors = [COCO_ANCHORS[i : i + 3] for i in (0, 3, 6)]
    return YOLOV3(stages, channels, anchors, (8, 16, 32), classes, stored_cells=128, **kwargs)


def _center_net(topk: int, base: _Base, classes: Sequence[str], **kwargs: Any) -> CenterNet:
    return CenterNet(DeconvResnet(base.build()), classes, **{"topk": topk, **kwargs})


class _Named(NamedTuple):
    build: Callable[..., Detector]
    base: str
    side: int  # The shorter side of the photos that it was made for.


def _catalogue() -> dict[str, _Named]:
    models = {}
    for data in ("voc", "coco", "custom"):
        for side, base, sizes in (
            (300, "vgg16", _SIZES_300_VOC if data == "voc" else _SIZES_300),
            (300, "mobilenet0.25", _SIZES_300),
            (300, "resnet34_v1b", _SIZES_300),
            (512, "vgg16", _SIZES_512_SEVEN),
            (512, "mobilenet1.0", _SIZES_512),
            (512, "resnet18_v1", _SIZES_512),
            (512, "resnet50_v1", _SIZES_512 if data == "voc" else _SIZES_512_COCO),
            (512, "resnet101_v2", _SIZES_512),
            (512, "resnet152_v2", _SIZES_512_SEVEN),
        ):
            name = f"ssd_{side}_{base.replace('vgg16', 'vgg16_atrous')}_{data}"
            models[name] = _Named(partial(_ssd, side, sizes), base, side)
        for base in ("darknet53", "mobilenet1.0", "mobilenet0.25"):
            models[f"yolo3_{base}_{data}"] = _Named(_yolo3, base, 416)
        for base in ("resnet18_v1b", "resnet50_v1b", "resnet101_v1b"):
            build = partial(_center_net, 40 if data == "voc" else 100)
            models[f"center_net_{base}_{data}"] = _Named(build, base, 512)
    return dict(sorted(models.items()))


_GLUONCV = _catalogue()


def get_detector_list() -> list[str]:
    return [*FAMILIES, *_GLUONCV]


def class_names(data: str) -> list[str]:
    """Those of "voc" or "coco"."""
    listed = resources.files("model_zoo").joinpath(f"data/{data}_classes.txt")
    return listed.read_text("utf-8").splitlines()


def get_detector(
    name: str,
    classes: Sequence[str] | None = None,
    pretrained: bool = False,
    pretrained_base: bool | None = None,
    transfer: str | None = None,
    root: Root = None,
    ctx: Contexts = None,
    **kwargs: Any,
) -> Detector:
    """`pretrained_base` starts the backbone from ImageNet weights, by default where there are any.

    `pretrained` loads GluonCV's file from `root`. For a `_custom` model, `transfer` of "voc" or
    "coco" loads that sibling's, and keeps the outputs of the classes that they share.
    """
    if kwargs.pop("norm_layer", None) not in (None, nn.BatchNorm) or kwargs.pop("norm_kwargs", 0):
        raise ValueError(f"{name} has no other norm_layer than BatchNorm, and no norm_kwargs")
    stem, _, data = name.rpartition("_")
    if name in _GLUONCV and (classes is None) == (data == "custom"):
        advice = (
            "needs classes=[...]" if classes is None else f"has fixed classes. Use {stem}_custom"
        )
        raise ValueError(f"{name} {advice}")
    if transfer is not None:
        if data != "custom" or transfer not in ("voc", "coco") or classes is None:
            raise ValueError(
                f"transfer is 'voc' or 'coco', and only for a _custom model, not {name}"
            )
        net = get_detector(f"{stem}_{transfer}", pretrained=True, root=root, ctx=ctx, **kwargs)
        net.reset_class(classes, [own for own in classes if own in net.classes])
        return net
    base = _GLUONCV[name].base if name in _GLUONCV else kwargs.pop("backbone", "resnet18_v1b")
    starts_trained = not pretrained and (
        has_weights(base) if pretrained_base is None else pretrained_base
    )
    names = class_names("coco" if data == "coco" else "voc") if classes is None else classes
    if name in _GLUONCV:
        net = _GLUONCV[name].build(_Base(base, starts_trained, ctx), names, **kwargs)
    else:
        net = FAMILIES[name](names, base, starts_trained, ctx, **kwargs)
    if pretrained:
        load_pretrained(net, name, ctx, root)
    return net


def open_named(
    name: str,
    weights: str | os.PathLike[str] | None,
    classes: Sequence[str] | None,
    ctx: mx.Context,
) -> PhotoDetector:
    if name.lower() in FAMILIES:
        raise ValueError(f"{name} is a family. Train it, and then give the run's folder")
    if name.lower() not in _GLUONCV:
        raise ValueError(
            f"{name} is not a run's folder, a Darknet .cfg file, or a detector that "
            "`hybrid-zoo list` names"
        )
    name = name.lower()
    if name.endswith("_custom") and classes is None:
        raise ValueError(f"{name} needs the names of its classes: --classes A,B,...")
    if weights is None and not has_weights(name):
        raise ValueError(
            f"{name} has no public weights within reach. Give GluonCV's file: --weights FILE"
        )
    net = get_detector(name, classes, weights is None, pretrained_base=False, ctx=ctx)
    if weights is not None:
        net.load_parameters(weights, ctx=ctx)
    return PhotoDetector(net, _GLUONCV[name].side, ctx)
