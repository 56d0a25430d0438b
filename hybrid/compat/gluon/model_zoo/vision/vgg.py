"""VGG (Simonyan and Zisserman, 2014)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from hybrid import nn
from hybrid.compat.gluon.model_zoo.model_store import Root
from hybrid.compat.gluon.model_zoo.vision._parts import (
    Classifier,
    Contexts,
    chain,
    choose,
    finish,
    norm_relu,
    relu,
)
from hybrid.nn.initializer import Xavier

__all__ = [
    "VGG", "get_vgg", "vgg11", "vgg11_bn", "vgg13", "vgg13_bn", "vgg16", "vgg16_bn", "vgg19",
    "vgg19_bn",
]  # fmt: skip

_WIDTHS = [64, 128, 256, 512, 512]
vgg_spec = {
    11: ([1, 1, 2, 2, 2], _WIDTHS),
    13: ([2, 2, 2, 2, 2], _WIDTHS),
    16: ([2, 2, 3, 3, 3], _WIDTHS),
    19: ([2, 2, 4, 4, 4], _WIDTHS),
}


class VGG(Classifier):
    """Stage `i` has `layers[i]` convolutions of `filters[i]` channels, and then pools."""

    def __init__(
        self,
        layers: Sequence[int],
        filters: Sequence[int],
        classes: int = 1000,
        batch_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        he = Xavier(rnd_type="gaussian", factor_type="out", magnitude=2)
        dense = partial(nn.Dense, weight_initializer="normal")
        with self.name_scope():
            self.features = chain()
            for depth, width in zip(layers, filters, strict=True):
                for _ in range(depth):
                    self.features.add(nn.Conv2D(width, 3, padding=1, weight_initializer=he))
                    self.features.add(*norm_relu() if batch_norm else [relu()])
                self.features.add(nn.MaxPool2D(2))
            for _ in range(2):
                self.features.add(dense(4096, activation="relu"), nn.Dropout(0.5))
            self.output = dense(classes)


def get_vgg(
    num_layers: int,
    pretrained: bool = False,
    ctx: Contexts = None,
    root: Root = None,
    **kwargs: Any,
) -> VGG:
    net = VGG(*choose(vgg_spec, num_layers, "the depth of a VGG"), **kwargs)
    name = f"vgg{num_layers}{'_bn' if kwargs.get('batch_norm') else ''}"
    return finish(net, name, pretrained, ctx, root)


vgg11, vgg13, vgg16, vgg19 = (partial(get_vgg, depth) for depth in vgg_spec)
vgg11_bn, vgg13_bn, vgg16_bn, vgg19_bn = (
    partial(get_vgg, depth, batch_norm=True) for depth in vgg_spec
)
