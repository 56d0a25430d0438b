"""Darknet-53, the classifier under YOLOv3 (Redmon and Farhadi, 2018), with GluonCV's names."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hybrid.gluon import nn
from model_zoo import imagenet
from model_zoo.resnet_v1b import Norm


def _unit(channels: int, size: int, strides: int, norm: Callable[[], nn.Block]) -> nn.Block:
    layers = nn.HybridSequential(prefix="")
    layers.add(nn.Conv2D(channels, size, strides, size // 2, use_bias=False))
    layers.add(norm(), nn.LeakyReLU(0.1))
    return layers


class DarknetBasicBlockV3(nn.HybridBlock):
    """Narrows to half of `channels`, widens again, and adds its input."""

    def __init__(self, channels: int, norm: Callable[[], nn.Block]) -> None:
        super().__init__()
        self.body = nn.HybridSequential(prefix="")
        self.body.add(_unit(channels // 2, 1, 1, norm), _unit(channels, 3, 1, norm))

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.body(x) + x


class DarknetV3(nn.HybridBlock):
    """Stage `i` halves the size, and then has `layers[i]` blocks of `channels[i + 1]`."""

    def __init__(
        self,
        layers: Sequence[int] = (1, 2, 8, 8, 4),
        channels: Sequence[int] = (32, 64, 128, 256, 512, 1024),
        classes: int = imagenet.CLASS_COUNT,
        norm_layer: Norm = nn.BatchNorm,
        norm_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        norm = functools.partial(norm_layer, **(norm_kwargs or {}))
        with self.name_scope():
            self.features = nn.HybridSequential()
            self.features.add(_unit(channels[0], 3, 1, norm))
            for depth, width in zip(layers, channels[1:], strict=True):
                self.features.add(_unit(width, 3, 2, norm))
                self.features.add(*(DarknetBasicBlockV3(width, norm) for _ in range(depth)))
            self.output = nn.Dense(classes)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        pooled = F.Pooling(self.features(x), kernel=(1, 1), global_pool=True, pool_type="avg")
        return self.output(pooled)
