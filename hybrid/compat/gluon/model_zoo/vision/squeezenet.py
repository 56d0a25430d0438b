"""SqueezeNet (Iandola et al., 2016)."""

from functools import partial
from typing import Any

from hybrid import nn
from hybrid.compat.gluon.model_zoo.model_store import Root
from hybrid.compat.gluon.model_zoo.vision._parts import (
    Classifier,
    Contexts,
    branches,
    chain,
    choose,
    finish,
    relu,
)

__all__ = ["SqueezeNet", "squeezenet1_0", "squeezenet1_1"]

# The first convolution's channels and size, then the squeezed widths between two poolings.
_VERSIONS = {
    "1.0": (96, 7, ((16, 16, 32), (32, 48, 48, 64), (64,))),
    "1.1": (64, 3, ((16, 16), (32, 32), (48, 48, 64, 64))),
}


def _conv_relu(channels: int, size: int) -> nn.HybridSequential:
    return chain(nn.Conv2D(channels, size, padding=size // 2), relu())


def _fire(width: int) -> nn.HybridSequential:
    return chain(_conv_relu(width, 1), branches(_conv_relu(4 * width, 1), _conv_relu(4 * width, 3)))


class SqueezeNet(Classifier):
    def __init__(self, version: str, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        channels, size, stages = choose(_VERSIONS, version, "the version of a SqueezeNet")
        with self.name_scope():
            self.features = chain(nn.Conv2D(channels, size, 2), relu())
            for widths in stages:
                self.features.add(nn.MaxPool2D(3, 2, ceil_mode=True), *map(_fire, widths))
            self.features.add(nn.Dropout(0.5))
            self.output = chain(nn.Conv2D(classes, 1), relu(), nn.AvgPool2D(13), nn.Flatten())


def get_squeezenet(
    version: str, pretrained: bool = False, ctx: Contexts = None, root: Root = None, **kwargs: Any
) -> SqueezeNet:
    return finish(SqueezeNet(version, **kwargs), f"squeezenet{version}", pretrained, ctx, root)


squeezenet1_0, squeezenet1_1 = (partial(get_squeezenet, version) for version in _VERSIONS)
