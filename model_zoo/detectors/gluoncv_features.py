"""The feature extractors of GluonCV's SSDs and CenterNets, with the names in their checkpoints."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import hybrid as mx
from hybrid.gluon import nn
from model_zoo import imagenet
from model_zoo.detection.heads import conv

_VGG16 = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # Channels and depth of each stage.
# The channels of each further stage, and the size, stride and padding of its second layer.
_VGG_EXTRAS = {
    300: ((512, 3, 2, 1), (256, 3, 2, 1), (256, 3, 1, 0), (256, 3, 1, 0)),
    512: ((512, 3, 2, 1), (256, 3, 2, 1), (256, 3, 2, 1), (256, 3, 2, 1), (256, 4, 1, 1)),
}
_PIXEL_SCALE = (255 * imagenet.STD).reshape(1, 3, 1, 1)


class Normalize(nn.HybridBlock):
    """Unit length across channels, times a learned scale for each."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        start = mx.init.Constant(20)
        self.scale = self.params.get("normalize_scale", shape=(1, channels, 1, 1), init=start)

    def hybrid_forward(self, F: Any, x: Any, scale: Any) -> Any:
        return F.L2Normalization(x, mode="channel", eps=1e-5) * scale


def _with_relus(*layers: tuple[int, int, dict[str, int]], prefix: str = "") -> nn.HybridSequential:
    stage = nn.HybridSequential(prefix=prefix)
    with stage.name_scope():
        for channels, size, options in layers:
            stage.add(conv(channels, size, **options), nn.Activation("relu"))
    return stage


class VGGAtrousExtractor(nn.HybridBlock):
    """VGG-16 with its dense layers as dilated convolutions, for images of `side` 300 or 512."""

    def __init__(self, side: int) -> None:
        super().__init__()
        with self.name_scope():
            self.init_scale = self.params.get_constant("init_scale", _PIXEL_SCALE)
            self.stages, self.extras = nn.HybridSequential(), nn.HybridSequential()
            for channels, depth in _VGG16:
                self.stages.add(_with_relus(*[(channels, 3, {})] * depth))
            dilated = 1024, 3, {"padding": 6, "dilation": 6}
            self.stages.add(_with_relus(dilated, (1024, 1, {}), prefix="dilated_"))
            self.norm4 = Normalize(512)
            for i, (channels, size, strides, padding) in enumerate(_VGG_EXTRAS[side]):
                second = channels, size, {"strides": strides, "padding": padding}
                self.extras.add(_with_relus((channels // 2, 1, {}), second, prefix=f"extra{i}_"))

    def hybrid_forward(self, F: Any, x: Any, init_scale: Any) -> list[Any]:
        x = self.stages[0](x * init_scale)
        for index in range(1, 5):
            finer = x
            halved = F.Pooling(x, kernel=(2, 2), stride=(2, 2), pooling_convention="full")
            x = self.stages[index](halved)
        x = self.stages[5](F.Pooling(x, kernel=(3, 3), pad=(1, 1)))
        return [self.norm4(finer), x, *(x := extra(x) for extra in self.extras)]

    def take_weights(self, vgg16: Any, ctx: Any) -> None:
        """Start from a classifier. Its dense layers are thinned to fit, as in the SSD paper."""
        ours, theirs = (
            [layer for layer in layers if hasattr(layer, "weight")]
            for layers in ([x for stage in self.stages for x in stage], vgg16.features)
        )
        weights, biases = (
            [getattr(layer, part).data().asnumpy() for layer in theirs]
            for part in ("weight", "bias")
        )
        weights[0] = weights[0] / _PIXEL_SCALE
        weights[-2] = weights[-2].reshape(-1, 512, 7, 7)[::4, :, ::3, ::3]
        weights[-1] = weights[-1][::4, ::4, None, None]
        biases[-2:] = [bias[::4] for bias in biases[-2:]]
        for layer, weight, bias in zip(ours, weights, biases, strict=True):
            for parameter, values in ((layer.weight, weight), (layer.bias, bias)):
                parameter.shape = values.shape
                parameter.initialize(mx.init.Constant(np.ascontiguousarray(values)), ctx)


def expanded(classifier: Any, outputs: Sequence[str], widths: Sequence[int]) -> nn.HybridBlock:
    """A classifier's inner maps, and after them one of half the size for each of `widths`.

    It is a SymbolBlock because GluonCV's is, which decides the names in a checkpoint.
    """
    data = mx.sym.var("data")
    inner = classifier(data).get_internals()
    maps = [inner[f"{classifier.prefix}{name}_output"] for name in outputs]
    start = {"__init__": mx.init.Xavier("gaussian", "in", 2).dumps()}
    for i, width in enumerate(widths):
        y = maps[-1]
        for stem, size in (("expand_trans_", 1), ("expand_", 3)):
            window = {
                "kernel": (size,) * 2,
                "pad": (size // 2,) * 2,
                "stride": (1 + size // 2,) * 2,
            }
            y = mx.sym.Convolution(
                y, num_filter=width, no_bias=True, name=f"{stem}conv{i}", attr=start, **window
            )
            y = mx.sym.relu(mx.sym.BatchNorm(y, name=f"{stem}bn{i}"), name=f"{stem}relu{i}")
        maps.append(y)
    block = nn.SymbolBlock(maps, data, classifier.collect_params())
    # The operator's parameters have no initializers, and Xavier refuses to stand in.
    for name, parameter in block.collect_params(r".*expand_(trans_)?bn\d").items():
        parameter.init = mx.init.One() if name.endswith(("gamma", "var")) else mx.init.Zero()
    return block


class ResNetV1bSSD(nn.HybridBlock):
    """A ResNet whose third stage keeps the size of the second, and four smaller maps after it."""

    def __init__(self, build: Callable[[], Any]) -> None:
        super().__init__()
        resnet = build()
        first = resnet.layer3[0]
        first.conv1 = _unstrided(first.conv1, 3)
        first.downsample.register_child(_unstrided(first.downsample[0], 1), "0")
        with self.name_scope():
            self.stage1, self.stage2 = nn.HybridSequential(""), nn.HybridSequential("")
            self.stage1.add(resnet.conv1, resnet.bn1, resnet.relu, resnet.maxpool)
            self.stage1.add(resnet.layer1, resnet.layer2)
            self.stage2.add(resnet.layer3, resnet.layer4)
            self.more_stages = nn.HybridSequential("")
            for width, padding in ((256, 1), (256, 1), (128, 1), (128, 0)):
                halving = width, 3, {"strides": 2, "padding": padding}
                self.more_stages.add(_with_relus((width, 1, {}), halving))

    def hybrid_forward(self, F: Any, x: Any) -> list[Any]:
        return [x := stage(x) for stage in (self.stage1, self.stage2, *self.more_stages)]


def _unstrided(layer: Any, size: int) -> nn.Conv2D:
    channels = layer.weight.shape[0]
    return nn.Conv2D(channels, size, 1, size // 2, use_bias=False, prefix="", params=layer.params)


class DeconvResnet(nn.HybridBlock):
    """A ResNet's last map, enlarged eight times."""

    def __init__(self, resnet: Any) -> None:
        super().__init__()
        self.base_network = nn.HybridSequential(prefix="")
        self.base_network.add(resnet.conv1, resnet.bn1, resnet.relu, resnet.maxpool)
        self.base_network.add(resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4)
        with self.name_scope():
            self.deconv = nn.HybridSequential(prefix="")
            for width in (256, 128, 64):
                self.deconv.add(conv(width, 3), nn.BatchNorm(), nn.Activation("relu"))
                start = mx.init.Xavier("gaussian", "in", 2)
                doubling = nn.Conv2DTranspose(
                    width, 4, 2, 1, use_bias=False, weight_initializer=start
                )
                self.deconv.add(doubling, nn.BatchNorm(), nn.Activation("relu"))

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.deconv(self.base_network(x))
