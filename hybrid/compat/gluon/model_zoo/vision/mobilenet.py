"""MobileNet (Howard et al., 2017) and MobileNetV2 (Sandler et al., 2018)."""

from collections.abc import Callable
from functools import partial
from typing import Any

from hybrid import nn
from hybrid.compat.gluon.model_zoo.model_store import Root
from hybrid.compat.gluon.model_zoo.vision._parts import (
    Classifier,
    Contexts,
    chain,
    conv,
    finish,
    relu,
)

__all__ = [
    "MobileNet",
    "MobileNetV2",
    "get_mobilenet",
    "get_mobilenet_v2",
    "mobilenet0_5",
    "mobilenet0_25",
    "mobilenet0_75",
    "mobilenet1_0",
    "mobilenet_v2_0_5",
    "mobilenet_v2_0_25",
    "mobilenet_v2_0_75",
    "mobilenet_v2_1_0",
]  # fmt: skip

_MULTIPLIERS = (1.0, 0.75, 0.5, 0.25)
_FIRST_WIDTH, _LAST_WIDTH_V2 = 32, 1280
# Channels, repeats and the first repeat's stride. Version 2 adds the expansion.
_STAGES = ((64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2))
_STAGES_V2 = (
    (16, 1, 1, 1),
    (24, 2, 2, 6),
    (32, 3, 2, 6),
    (64, 4, 2, 6),
    (96, 3, 1, 6),
    (160, 3, 2, 6),
    (320, 1, 1, 6),
)


class RELU6(nn.HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.clip(x, 0, 6, name="relu6")


def _unit(
    activation: Callable[[], nn.Block],
    channels: int,
    size: int = 1,
    strides: int = 1,
    groups: int = 1,
) -> list[nn.Block]:
    return [conv(channels, size, strides, groups=groups), nn.BatchNorm(), activation()]


class LinearBottleneck(nn.HybridBlock):
    """Widens by a factor `t`, filters each channel, and narrows with no activation."""

    widens_by_one = True  # Whether the first convolution is there when `t` is 1.

    def __init__(self, in_channels: int, channels: int, t: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.use_shortcut = stride == 1 and in_channels == channels
        width = in_channels * t
        with self.name_scope():
            self.out = nn.HybridSequential()
            if t != 1 or self.widens_by_one:
                self.out.add(*_unit(RELU6, width))
            self.out.add(*_unit(RELU6, width, 3, stride, width), conv(channels, 1), nn.BatchNorm())

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.elemwise_add(self.out(x), x) if self.use_shortcut else self.out(x)


class MobileNet(Classifier):
    """`multiplier` scales the number of channels in every layer."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        channels = int(_FIRST_WIDTH * multiplier)
        with self.name_scope():
            self.features = chain(*_unit(relu, channels, 3, 2))
            for width, repeats, first_stride in _STAGES:
                for stride in [first_stride] + [1] * (repeats - 1):
                    self.features.add(*_unit(relu, channels, 3, stride, groups=channels))
                    channels = int(width * multiplier)
                    self.features.add(*_unit(relu, channels))
            self.features.add(nn.GlobalAvgPool2D(), nn.Flatten())
            self.output = nn.Dense(classes)


class MobileNetV2(Classifier):
    """`multiplier` scales the number of channels, except that the last layer never shrinks."""

    bottleneck: type[LinearBottleneck] = LinearBottleneck

    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        channels = int(_FIRST_WIDTH * multiplier)
        with self.name_scope():
            self.features = chain(prefix="features_")
            with self.features.name_scope():
                self.features.add(*_unit(RELU6, channels, 3, 2))
                for width, repeats, first_stride, t in _STAGES_V2:
                    for stride in [first_stride] + [1] * (repeats - 1):
                        inputs, channels = channels, int(width * multiplier)
                        self.features.add(self.bottleneck(inputs, channels, t, stride))
                last = int(_LAST_WIDTH_V2 * max(multiplier, 1))
                self.features.add(*_unit(RELU6, last), nn.GlobalAvgPool2D())
            self.output = output = chain(prefix="output_")
            with output.name_scope():
                output.add(nn.Conv2D(classes, 1, use_bias=False, prefix="pred_"), nn.Flatten())


def get_mobilenet(
    multiplier: float,
    pretrained: bool = False,
    ctx: Contexts = None,
    root: Root = None,
    **kwargs: Any,
) -> MobileNet:
    net = MobileNet(multiplier, **kwargs)
    return finish(net, f"mobilenet{float(multiplier)}", pretrained, ctx, root)


def get_mobilenet_v2(
    multiplier: float,
    pretrained: bool = False,
    ctx: Contexts = None,
    root: Root = None,
    **kwargs: Any,
) -> MobileNetV2:
    net = MobileNetV2(multiplier, **kwargs)
    return finish(net, f"mobilenetv2_{float(multiplier)}", pretrained, ctx, root)


mobilenet1_0, mobilenet0_75, mobilenet0_5, mobilenet0_25 = (
    partial(get_mobilenet, multiplier) for multiplier in _MULTIPLIERS
)
mobilenet_v2_1_0, mobilenet_v2_0_75, mobilenet_v2_0_5, mobilenet_v2_0_25 = (
    partial(get_mobilenet_v2, multiplier) for multiplier in _MULTIPLIERS
)
