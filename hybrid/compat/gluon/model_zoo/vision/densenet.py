"""DenseNet-BC (Huang et al., 2016)."""

from collections.abc import Sequence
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
    conv,
    finish,
    norm_relu,
    stem,
)
from hybrid.nn.layers.basic import Identity

__all__ = ["DenseNet", "densenet121", "densenet161", "densenet169", "densenet201"]

densenet_spec = {
    121: (64, 32, [6, 12, 24, 16]),
    161: (96, 48, [6, 12, 36, 24]),
    169: (64, 32, [6, 12, 32, 32]),
    201: (64, 32, [6, 12, 48, 32]),
}


def _grow(growth_rate: int, bn_size: int, dropout: float) -> nn.HybridBlock:
    """Appends `growth_rate` new channels to its input."""
    new = chain(*norm_relu(), conv(bn_size * growth_rate, 1), *norm_relu(), conv(growth_rate, 3))
    if dropout:
        new.add(nn.Dropout(dropout))
    return branches(Identity(), new)


class DenseNet(Classifier):
    """Stage `i` has `block_config[i]` layers. Between stages the channels and the size halve."""

    def __init__(
        self,
        num_init_features: int,
        growth_rate: int,
        block_config: Sequence[int],
        bn_size: int = 4,
        dropout: float = 0,
        classes: int = 1000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        channels = num_init_features
        with self.name_scope():
            self.features = chain(*stem(channels))
            for number, depth in enumerate(block_config, 1):
                if number > 1:
                    channels //= 2
                    self.features.add(chain(*norm_relu(), conv(channels, 1), nn.AvgPool2D(2)))
                stage = chain(prefix=f"stage{number}_")
                with stage.name_scope():
                    stage.add(*(_grow(growth_rate, bn_size, dropout) for _ in range(depth)))
                self.features.add(stage)
                channels += depth * growth_rate
            self.features.add(*norm_relu(), nn.AvgPool2D(7), nn.Flatten())
            self.output = nn.Dense(classes)


def get_densenet(
    num_layers: int,
    pretrained: bool = False,
    ctx: Contexts = None,
    root: Root = None,
    **kwargs: Any,
) -> DenseNet:
    net = DenseNet(*choose(densenet_spec, num_layers, "the depth of a DenseNet"), **kwargs)
    return finish(net, f"densenet{num_layers}", pretrained, ctx, root)


densenet121, densenet161, densenet169, densenet201 = (
    partial(get_densenet, depth) for depth in densenet_spec
)
