"""ResNet with each stride on a 3x3 convolution: GluonCV's "v1b", and PyTorch's plain ResNet.

Attribute paths and prefixes are GluonCV's, so checkpoints of either naming style load.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from hybrid.gluon import nn
from model_zoo import imagenet

Norm: TypeAlias = Callable[..., nn.HybridBlock]

_STAGE_WIDTHS = (64, 128, 256, 512)


def _conv(inputs: int, outputs: int, size: int, strides: int = 1) -> nn.Conv2D:
    return nn.Conv2D(outputs, size, strides, size // 2, use_bias=False, in_channels=inputs)


class _Residual(nn.HybridBlock):
    """`relu(branch(x) + x)`, with `x` passed through `downsample` where the shapes differ."""

    expansion: int  # Output channels per unit of width.
    downsample: nn.HybridBlock | None = None

    def _shortcut(self, x: Any) -> Any:
        return x if self.downsample is None else self.downsample(x)


class BasicBlockV1b(_Residual):
    """Two 3x3 convolutions."""

    expansion = 1

    def __init__(self, inputs: int, width: int, strides: int, norm: Norm, last_norm: Norm) -> None:
        super().__init__()
        self.conv1 = _conv(inputs, width, 3, strides)
        self.bn1 = norm(in_channels=width)
        self.relu1 = nn.Activation("relu")
        self.conv2 = _conv(width, width, 3)
        self.bn2 = last_norm(in_channels=width)
        self.relu2 = nn.Activation("relu")

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        y = self.relu1(self.bn1(self.conv1(x)))
        return self.relu2(self.bn2(self.conv2(y)) + self._shortcut(x))


class BottleneckV1b(_Residual):
    """A 3x3 convolution between two 1x1, which narrow and widen."""

    expansion = 4

    def __init__(self, inputs: int, width: int, strides: int, norm: Norm, last_norm: Norm) -> None:
        super().__init__()
        self.conv1 = _conv(inputs, width, 1)
        self.bn1 = norm(in_channels=width)
        self.relu1 = nn.Activation("relu")
        self.conv2 = _conv(width, width, 3, strides)
        self.bn2 = norm(in_channels=width)
        self.relu2 = nn.Activation("relu")
        self.conv3 = _conv(width, width * self.expansion, 1)
        self.bn3 = last_norm(in_channels=width * self.expansion)
        self.relu3 = nn.Activation("relu")

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        y = self.relu1(self.bn1(self.conv1(x)))
        y = self.relu2(self.bn2(self.conv2(y)))
        return self.relu3(self.bn3(self.conv3(y)) + self._shortcut(x))


Residual: TypeAlias = type[BasicBlockV1b | BottleneckV1b]


class ResNetV1b(nn.HybridBlock):
    """A classifier of RGB images, with `layers[i]` blocks in its stage `i`.

    `last_gamma` starts each residual branch at zero. `use_global_stats` freezes the statistics.
    """

    classes: list[str]  # The name of each output. Only a pretrained network has them.

    def __init__(
        self,
        block: Residual,
        layers: Sequence[int],
        *,
        classes: int = imagenet.CLASS_COUNT,
        norm_layer: Norm = nn.BatchNorm,
        norm_kwargs: Mapping[str, Any] | None = None,
        last_gamma: bool = False,
        use_global_stats: bool = False,
        name_prefix: str = "resnetv1b_",
    ) -> None:
        super().__init__(prefix=name_prefix)
        frozen = {"use_global_stats": True} if use_global_stats else {}
        norm = functools.partial(norm_layer, **{**(norm_kwargs or {}), **frozen})
        last_norm = functools.partial(norm, gamma_initializer="zeros") if last_gamma else norm
        channels = _STAGE_WIDTHS[0]
        with self.name_scope():
            self.conv1 = _conv(3, channels, 7, strides=2)
            self.bn1 = norm(in_channels=channels)
            self.relu = nn.Activation("relu")
            self.maxpool = nn.MaxPool2D(3, strides=2, padding=1)
            stages = []
            for number, (width, depth) in enumerate(zip(_STAGE_WIDTHS, layers, strict=True), 1):
                stages.append(_stage(number, block, depth, channels, width, norm, last_norm))
                channels = width * block.expansion
            self.layer1, self.layer2, self.layer3, self.layer4 = stages
            self.avgpool = nn.GlobalAvgPool2D()
            self.flat = nn.Flatten()
            self.fc = nn.Dense(classes, in_units=channels)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.flat(self.avgpool(x)))


def _stage(
    number: int, block: Residual, depth: int, inputs: int, width: int, norm: Norm, last_norm: Norm
) -> nn.HybridSequential:
    strides, outputs = 1 if number == 1 else 2, width * block.expansion
    stage = nn.HybridSequential(prefix=f"layers{number}_")
    with stage.name_scope():
        stage.add(block(inputs, width, strides, norm, last_norm))
        stage.add(*(block(outputs, width, 1, norm, last_norm) for _ in range(depth - 1)))
    if strides != 1 or inputs != outputs:
        downsample = nn.HybridSequential(prefix=f"down{number}_")
        with downsample.name_scope():
            downsample.add(_conv(inputs, outputs, 1, strides), norm(in_channels=outputs))
        stage[0].downsample = downsample
    return stage


DEPTHS: dict[int, tuple[Residual, tuple[int, ...]]] = {
    18: (BasicBlockV1b, (2, 2, 2, 2)),
    34: (BasicBlockV1b, (3, 4, 6, 3)),
    50: (BottleneckV1b, (3, 4, 6, 3)),
    101: (BottleneckV1b, (3, 4, 23, 3)),
    152: (BottleneckV1b, (3, 8, 36, 3)),
}
