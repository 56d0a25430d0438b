"""What the classifiers share.

Layers are named by counters, so the order in which they are made is part of a checkpoint's format.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar

from hybrid import nn
from hybrid.compat.gluon.model_zoo.model_store import Root, get_model_file
from hybrid.core.context import Context
from hybrid.nn.layers.containers import HybridConcurrent

Contexts: TypeAlias = Context | list[Context] | None
Net = TypeVar("Net", bound=nn.HybridBlock)
Key = TypeVar("Key")
Row = TypeVar("Row")


class Classifier(nn.HybridBlock):
    features: nn.HybridSequential
    output: nn.HybridBlock

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.output(self.features(x))


def chain(*layers: nn.Block, prefix: str = "") -> nn.HybridSequential:
    block = nn.HybridSequential(prefix=prefix)
    block.add(*layers)
    return block


def branches(*layers: nn.Block, prefix: str = "") -> HybridConcurrent:
    """Layers that get the same input, and whose output channels are joined."""
    block = HybridConcurrent(axis=1, prefix=prefix)
    block.add(*layers)
    return block


def conv(
    channels: int, size: int, strides: int = 1, in_channels: int = 0, groups: int = 1
) -> nn.Conv2D:
    """A convolution with no bias, padded to keep the size."""
    return nn.Conv2D(
        channels, size, strides, size // 2, groups=groups, use_bias=False, in_channels=in_channels
    )


def relu() -> nn.Activation:
    return nn.Activation("relu")


def norm_relu() -> list[nn.Block]:
    return [nn.BatchNorm(), relu()]


def stem(channels: int) -> list[nn.Block]:
    """From an image to a map of a quarter of its size."""
    return [conv(channels, 7, 2), *norm_relu(), nn.MaxPool2D(3, 2, 1)]


def choose(table: Mapping[Key, Row], key: Key, what: str) -> Row:
    if key not in table:
        raise ValueError(f"{what} is one of {', '.join(map(repr, table))}, not {key!r}")
    return table[key]


def finish(net: Net, name: str, pretrained: bool, ctx: Contexts, root: Root) -> Net:
    if pretrained:
        net.load_parameters(get_model_file(name, root), ctx=ctx)
    return net
