"""The layers that both ladders are made of."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from hybrid import autograd
from hybrid.gluon import nn

Shape: TypeAlias = tuple[int, ...]  # Of one sample.

BACKBONES = ("dense", "conv")


def check_request(name: str, backbone: str, pretrained: bool) -> None:
    if backbone not in BACKBONES:
        raise ValueError(f"the backbone of {name} is {' or '.join(BACKBONES)}, got {backbone!r}")
    if pretrained:
        raise ValueError(
            f"{name} has no public weights. Train it with `hybrid-zoo train {name}`, "
            "or load a file with net.load_parameters(path)"
        )


def add_noise(F: Any, x: Any, deviation: float) -> Any:
    return x + deviation * F.random.normal_like(x) if deviation else x


def has_variance(x: Any) -> bool:
    """Whether each channel has more than one value. After a dense layer, one sample has not."""
    return bool(math.prod(x.shape) > x.shape[1])


class AnyBatchNorm(nn.BatchNorm):
    """Uses its running statistics on a lone value, which the batch's would erase."""

    def hybrid_forward(self, F: Any, x: Any, *arrays: Any, **named_arrays: Any) -> Any:
        from_batch = autograd.is_training() and has_variance(x)
        with autograd.train_mode() if from_batch else autograd.predict_mode():
            return super().hybrid_forward(F, x, *arrays, **named_arrays)


class _DenseToShape(nn.Dense):
    def __init__(self, shape: Shape, **kwargs: Any) -> None:
        super().__init__(math.prod(shape), **kwargs)
        self._shape = shape

    def hybrid_forward(self, F: Any, x: Any, *arrays: Any, **named_arrays: Any) -> Any:
        return super().hybrid_forward(F, x, *arrays, **named_arrays).reshape((0, *self._shape))


@dataclass(frozen=True)
class Link:
    """Two neighbouring levels: by a convolution where both are maps, otherwise densely."""

    below: Shape
    above: Shape

    def up(self, use_bias: bool) -> nn.HybridBlock:
        if len(self.above) == 1:
            return nn.Dense(self.above[0], use_bias=use_bias, in_units=math.prod(self.below))
        return nn.Conv2D(self.above[0], 5, 2, 2, use_bias=use_bias, in_channels=self.below[0])

    def down(self, use_bias: bool) -> nn.HybridBlock:
        if len(self.above) == 1:
            return _DenseToShape(self.below, use_bias=use_bias, in_units=self.above[0])
        channels, height, width = self.below
        lost = (1 - height % 2, 1 - width % 2)  # An odd side and the even one above it halve alike.
        return nn.Conv2DTranspose(
            channels, 5, 2, 2, output_padding=lost, use_bias=use_bias, in_channels=self.above[0]
        )


def links(shape: Sequence[int], channels: Sequence[int], widths: Sequence[int]) -> list[Link]:
    """From the input up: a convolution that halves the map per `channels`, then dense layers."""
    if not shape or min(*shape, *channels, *widths) < 1:
        raise ValueError(
            f"sizes must be positive, got shape {shape}, channels {channels} and widths {widths}"
        )
    if channels and len(shape) != 3:
        raise ValueError(f"convolutions need a shape of (channels, height, width), got {shape}")
    levels = [tuple(shape)]
    for count in channels:
        levels.append((count, *((side + 1) // 2 for side in levels[-1][1:])))
    levels += [(width,) for width in widths]
    return [Link(below, above) for below, above in itertools.pairwise(levels)]
