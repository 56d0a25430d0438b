"""ResNet: v1 activates after each sum (He et al., 2015), v2 before each convolution (2016)."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

from hybrid import nn
from hybrid.compat.gluon.model_zoo.model_store import Root
from hybrid.compat.gluon.model_zoo.vision._parts import (
    Classifier,
    Contexts,
    chain,
    choose,
    conv,
    finish,
    norm_relu,
    stem,
)

__all__ = [
    "BasicBlockV1", "BasicBlockV2", "BottleneckV1", "BottleneckV2", "ResNetV1", "ResNetV2",
    "get_resnet", "resnet18_v1", "resnet18_v2", "resnet34_v1", "resnet34_v2", "resnet50_v1",
    "resnet50_v2", "resnet101_v1", "resnet101_v2", "resnet152_v1", "resnet152_v2",
]  # fmt: skip

_Block: TypeAlias = Callable[..., nn.HybridBlock]

_NARROW, _WIDE = [64, 64, 128, 256, 512], [64, 256, 512, 1024, 2048]
resnet_spec = {
    18: ("basic_block", [2, 2, 2, 2], _NARROW),
    34: ("basic_block", [3, 4, 6, 3], _NARROW),
    50: ("bottle_neck", [3, 4, 6, 3], _WIDE),
    101: ("bottle_neck", [3, 4, 23, 3], _WIDE),
    152: ("bottle_neck", [3, 8, 36, 3], _WIDE),
}


def _projection(channels: int, stride: int, in_channels: int) -> nn.HybridSequential:
    return chain(conv(channels, 1, stride, in_channels), nn.BatchNorm())


class BasicBlockV1(nn.HybridBlock):
    """Two 3x3 convolutions. With `downsample`, the shortcut has a convolution too."""

    def __init__(
        self,
        channels: int,
        stride: int,
        downsample: bool = False,
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.body = chain(conv(channels, 3, stride, in_channels), *norm_relu())
        self.body.add(conv(channels, 3, 1, channels), nn.BatchNorm())
        self.downsample = _projection(channels, stride, in_channels) if downsample else None

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        y = self.body(x)
        shortcut = x if self.downsample is None else self.downsample(x)
        return F.Activation(shortcut + y, act_type="relu")


class BottleneckV1(nn.HybridBlock):
    """A 3x3 convolution between two 1x1. Those have biases, and the first has the stride."""

    def __init__(
        self,
        channels: int,
        stride: int,
        downsample: bool = False,
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        width = channels // 4
        self.body = chain(nn.Conv2D(width, 1, stride), *norm_relu())
        self.body.add(conv(width, 3, 1, width), *norm_relu())
        self.body.add(nn.Conv2D(channels, 1), nn.BatchNorm())
        self.downsample = _projection(channels, stride, in_channels) if downsample else None

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        y = self.body(x)
        shortcut = x if self.downsample is None else self.downsample(x)
        return F.Activation(y + shortcut, act_type="relu")


class BasicBlockV2(nn.HybridBlock):
    """Two 3x3 convolutions. With `downsample`, the shortcut convolves the activated input."""

    def __init__(
        self,
        channels: int,
        stride: int,
        downsample: bool = False,
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.bn1, self.conv1 = nn.BatchNorm(), conv(channels, 3, stride, in_channels)
        self.bn2, self.conv2 = nn.BatchNorm(), conv(channels, 3, 1, channels)
        self.downsample = conv(channels, 1, stride, in_channels) if downsample else None

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        y = F.Activation(self.bn1(x), act_type="relu")
        shortcut = x if self.downsample is None else self.downsample(y)
        y = F.Activation(self.bn2(self.conv1(y)), act_type="relu")
        return self.conv2(y) + shortcut


class BottleneckV2(nn.HybridBlock):
    """A 3x3 convolution, which has the stride, between two 1x1."""

    def __init__(
        self,
        channels: int,
        stride: int,
        downsample: bool = False,
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        width = channels // 4
        self.bn1, self.conv1 = nn.BatchNorm(), conv(width, 1)
        self.bn2, self.conv2 = nn.BatchNorm(), conv(width, 3, stride, width)
        self.bn3, self.conv3 = nn.BatchNorm(), conv(channels, 1)
        self.downsample = conv(channels, 1, stride, in_channels) if downsample else None

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        y = F.Activation(self.bn1(x), act_type="relu")
        shortcut = x if self.downsample is None else self.downsample(y)
        y = F.Activation(self.bn2(self.conv1(y)), act_type="relu")
        y = F.Activation(self.bn3(self.conv2(y)), act_type="relu")
        return self.conv3(y) + shortcut


def _trunk(
    block: _Block, layers: Sequence[int], channels: Sequence[int], thumbnail: bool
) -> Iterator[nn.Block]:
    if len(channels) != len(layers) + 1:
        raise ValueError(f"expected channels for the stem and {len(layers)} stages, got {channels}")
    yield from [conv(channels[0], 3)] if thumbnail else stem(channels[0])
    for number, depth in enumerate(layers, 1):
        inputs, outputs = channels[number - 1 : number + 1]
        stride = 1 if number == 1 else 2
        stage = chain(prefix=f"stage{number}_")
        with stage.name_scope():
            stage.add(block(outputs, stride, outputs != inputs, in_channels=inputs, prefix=""))
            for _ in range(depth - 1):
                stage.add(block(outputs, 1, False, in_channels=outputs, prefix=""))
        yield stage


class ResNetV1(Classifier):
    """`layers[i]` blocks of `channels[i + 1]` in stage `i`. A `thumbnail` stem keeps the size."""

    def __init__(
        self,
        block: _Block,
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(*_trunk(block, layers, channels, thumbnail), nn.GlobalAvgPool2D())
            self.output = nn.Dense(classes, in_units=channels[-1])


class ResNetV2(Classifier):
    """Takes the arguments of `ResNetV1`, and begins by standardizing the image."""

    def __init__(
        self,
        block: _Block,
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(nn.BatchNorm(scale=False, center=False))
            self.features.add(*_trunk(block, layers, channels, thumbnail))
            self.features.add(*norm_relu(), nn.GlobalAvgPool2D(), nn.Flatten())
            self.output = nn.Dense(classes, in_units=channels[-1])


resnet_net_versions: list[type[ResNetV1 | ResNetV2]] = [ResNetV1, ResNetV2]
resnet_block_versions: list[dict[str, _Block]] = [
    {"basic_block": BasicBlockV1, "bottle_neck": BottleneckV1},
    {"basic_block": BasicBlockV2, "bottle_neck": BottleneckV2},
]


def get_resnet(
    version: int,
    num_layers: int,
    pretrained: bool = False,
    ctx: Contexts = None,
    root: Root = None,
    **kwargs: Any,
) -> ResNetV1 | ResNetV2:
    kind, layers, channels = choose(resnet_spec, num_layers, "the depth of a ResNet")
    index = choose({1: 0, 2: 1}, version, "the version of a ResNet")
    net = resnet_net_versions[index](resnet_block_versions[index][kind], layers, channels, **kwargs)
    return finish(net, f"resnet{num_layers}_v{version}", pretrained, ctx, root)


resnet18_v1, resnet34_v1, resnet50_v1, resnet101_v1, resnet152_v1 = (
    partial(get_resnet, 1, depth) for depth in resnet_spec
)
resnet18_v2, resnet34_v2, resnet50_v2, resnet101_v2, resnet152_v2 = (
    partial(get_resnet, 2, depth) for depth in resnet_spec
)
