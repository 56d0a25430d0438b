"""AlexNet, in the one-tower form of Krizhevsky (2014)."""

from typing import Any

from hybrid import nn
from hybrid.compat.gluon.model_zoo.model_store import Root
from hybrid.compat.gluon.model_zoo.vision._parts import (
    Classifier,
    Contexts,
    chain,
    finish,
)

__all__ = ["AlexNet", "alexnet"]

# Channels, size, stride, padding, and whether pooling follows.
_CONVOLUTIONS = (
    (64, 11, 4, 2, True),
    (192, 5, 1, 2, True),
    (384, 3, 1, 1, False),
    (256, 3, 1, 1, False),
    (256, 3, 1, 1, True),
)


class AlexNet(Classifier):
    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain()
            for channels, size, strides, padding, pooled in _CONVOLUTIONS:
                self.features.add(nn.Conv2D(channels, size, strides, padding, activation="relu"))
                if pooled:
                    self.features.add(nn.MaxPool2D(3, 2))
            self.features.add(nn.Flatten())
            for _ in range(2):
                self.features.add(nn.Dense(4096, activation="relu"), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def alexnet(
    pretrained: bool = False, ctx: Contexts = None, root: Root = None, **kwargs: Any
) -> AlexNet:
    return finish(AlexNet(**kwargs), "alexnet", pretrained, ctx, root)
