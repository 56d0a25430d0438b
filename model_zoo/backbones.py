"""Classifiers without their heads, which give a detector feature maps at several strides."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import hybrid as mx
from hybrid.gluon import nn
from model_zoo.classifiers import get_classifier, get_classifier_list
from model_zoo.pretrained import Contexts, has_weights
from model_zoo.resnet_v1b import ResNetV1b

__all__ = ["STRIDES", "Backbone", "get_backbone", "get_backbone_list", "has_weights"]

STRIDES = (4, 8, 16, 32)
_PROBE_SIDE = 64


class Backbone(nn.HybridBlock):
    """Returns a list with a map for each of `strides`, whose sides are `ceil(side / stride)`.

    It keeps as many of `layers` as the deepest stride needs. `stages[i]` ends at `STRIDES[i]`.
    """

    def __init__(self, layers: Iterable[nn.HybridBlock], strides: Sequence[int]) -> None:
        super().__init__(prefix="")
        self.strides = _checked(strides)
        self.stages = nn.HybridSequential(prefix="")
        channels = {}
        for stride, group in itertools.groupby(_measure(layers), key=lambda row: row[0]):
            if stride > max(self.strides):
                break
            _, blocks, widths = zip(*group, strict=True)
            self.stages.add(_chain(*blocks))
            channels[stride] = widths[-1]
        self.channels: tuple[int, ...] = tuple(channels[stride] for stride in self.strides)

    def hybrid_forward(self, F: Any, x: Any) -> list[Any]:
        maps = {}
        for stride, stage in zip(STRIDES, self.stages, strict=False):
            maps[stride] = x = stage(x)
        return [maps[stride] for stride in self.strides]


def _checked(strides: Sequence[int]) -> tuple[int, ...]:
    if not strides or not set(strides) <= set(STRIDES):
        raise ValueError(f"a backbone has one or more of the strides {STRIDES}, not {strides}")
    return tuple(strides)


def _measure(layers: Iterable[nn.HybridBlock]) -> list[tuple[int, nn.HybridBlock, int]]:
    """The stride of each layer's stage, the layer, and its number of output channels."""
    rows, shape = [], (1, 3, _PROBE_SIDE, _PROBE_SIDE)
    for layer in layers:
        _, (shape,), _ = layer(mx.sym.var("data")).infer_shape(data=shape)
        rows.append((max(_PROBE_SIDE // shape[2], STRIDES[0]), layer, shape[1]))
    return rows


def _chain(*layers: nn.Block) -> nn.HybridSequential:
    block = nn.HybridSequential(prefix="")
    block.add(*layers)
    return block


def _until(kind: type, layers: Iterable[Any]) -> list[Any]:
    return list(itertools.takewhile(lambda layer: not isinstance(layer, kind), layers))


def _tiny() -> list[nn.HybridBlock]:
    # Channels and stride. The first stage halves the size twice, and each later one once.
    plan = ((16, 2), (16, 2), (32, 2), (32, 1), (64, 2), (64, 1), (128, 2), (128, 1))
    return [
        _chain(nn.Conv2D(width, 3, step, 1, use_bias=False), nn.BatchNorm(), nn.Activation("relu"))
        for width, step in plan
    ]


def _before_global_pooling(net: Any) -> list[Any]:
    if isinstance(net, ResNetV1b):
        stem = [net.conv1, net.bn1, net.relu, net.maxpool]
        return [*stem, net.layer1, net.layer2, net.layer3, net.layer4]
    return _until(nn.GlobalAvgPool2D, net.features)


# These two round an odd side down as they pool. Rounding up keeps the last row and column.
def _vgg(net: Any) -> list[Any]:
    return [
        nn.MaxPool2D(2, ceil_mode=True) if isinstance(layer, nn.MaxPool2D) else layer
        for layer in _until(nn.Dense, net.features)
    ]


def _densenet(net: Any) -> list[Any]:
    return [
        _chain(*layer[:-1], nn.AvgPool2D(2, ceil_mode=True))
        if isinstance(layer, nn.HybridSequential) and isinstance(layer[-1], nn.AvgPool2D)
        else layer
        for layer in _until(nn.AvgPool2D, net.features)
    ]


# AlexNet, SqueezeNet and Inception have unpadded layers, so their maps miss the image's edges.
_FAMILIES: dict[str, Callable[[Any], list[Any]]] = {
    "darknet": _before_global_pooling,
    "densenet": _densenet,
    "mobilenet": _before_global_pooling,
    "resnet": _before_global_pooling,
    "vgg": _vgg,
}
_CUTS = {
    name: cut
    for name in get_classifier_list()
    for family, cut in _FAMILIES.items()
    if name.startswith(family)
}


def get_backbone_list() -> list[str]:
    """The names that `get_backbone` knows."""
    return ["tiny", *_CUTS]


def get_backbone(
    name: str, pretrained: bool = False, ctx: Contexts = None, strides: Sequence[int] = (8, 16, 32)
) -> Backbone:
    """The features of a classifier, for images that are normalized as ImageNet's are.

    With `pretrained=True` it has trained weights on `ctx`, and otherwise none.
    """
    name, strides = name.lower(), _checked(strides)
    if name == "tiny":
        if pretrained:
            raise mx.MXNetError("the tiny backbone has no trained weights. Pass pretrained=False")
        return Backbone(_tiny(), strides)
    if name not in _CUTS:
        known = ", ".join(get_backbone_list())
        raise ValueError(f"there is no backbone {name!r}; there are {known}")
    return Backbone(_CUTS[name](get_classifier(name, pretrained, ctx=ctx)), strides)
