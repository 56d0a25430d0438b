"""The network of Rasmus et al. (2015), "Semi-Supervised Learning with Ladder Networks".

An encoder classifies. A decoder, which sees each level of the encoder's noised pass, learns to
give back that level of the clean pass. That needs no labels.
"""

import math
from collections.abc import Sequence
from typing import Any

import hybrid as mx
from hybrid import autograd
from hybrid.gluon import nn
from model_zoo.ladder.layers import (
    Link,
    Shape,
    add_noise,
    check_request,
    has_variance,
    links,
)

# Of convolutions, and of the dense layers between them and the classes.
_SIZES = {"dense": ((), (500, 250, 125)), "conv": ((16, 32), (125,))}
_MOMENTUM = 0.9
_EPSILON = 1e-5


def _moments(F: Any, z: Any) -> tuple[Any, Any]:
    """The mean and variance of each channel."""
    mean = F.mean(z, axis=1, exclude=True, keepdims=True)
    return mean, F.mean(F.square(F.broadcast_sub(z, mean)), axis=1, exclude=True, keepdims=True)


def _standardize(F: Any, z: Any, mean: Any, variance: Any) -> Any:
    return F.broadcast_mul(F.broadcast_sub(z, mean), F.rsqrt(variance + _EPSILON))


def _per_channel(shape: Shape) -> Shape:
    return (1, shape[0]) + (1,) * (len(shape) - 1)


class _EncoderLayer(nn.HybridBlock):
    """A linear map, BatchNorm and an activation, with noise before BatchNorm's shift.

    Returns the activation, the normalized `z`, and the mean and variance that normalized it.
    """

    def __init__(self, link: Link, last: bool) -> None:
        super().__init__()
        shape = _per_channel(link.above)
        with self.name_scope():
            self.linear = link.up(use_bias=False)
            self.beta = self.params.get("beta", shape=shape, init="zeros")
            if last:  # Before a ReLU, the next layer's weights can do the scaling.
                self.gamma = self.params.get("gamma", shape=shape, init="ones")
            statistic = {"shape": shape, "differentiable": False}
            self.running_mean = self.params.get("running_mean", init="zeros", **statistic)
            self.running_var = self.params.get("running_var", init="ones", **statistic)

    def hybrid_forward(
        self,
        F: Any,
        x: Any,
        noise: float | None,  # None is the clean pass. Only it has running statistics.
        beta: Any,
        running_mean: Any,
        running_var: Any,
        gamma: Any = None,
    ) -> tuple[Any, Any, tuple[Any, Any]]:
        z = self.linear(x)
        moments = running_mean, running_var
        if (noise is not None or autograd.is_training()) and has_variance(z):
            moments = _moments(F, z)
            if noise is None:
                with autograd.pause():
                    for running, current in zip((running_mean, running_var), moments, strict=True):
                        running[:] = _MOMENTUM * running + (1 - _MOMENTUM) * current
        z = add_noise(F, _standardize(F, z, *moments), noise or 0.0)
        shifted = F.broadcast_add(z, beta)
        return F.relu(shifted) if gamma is None else F.broadcast_mul(shifted, gamma), z, moments


class _Combinator(nn.HybridBlock):
    """Denoises a level: `(noised - m) * v + m`, where the signal from above gives `m` and `v`.

    Each is `height * sigmoid(steepness * u + centre) + slope * u + offset`, per channel.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        both = (2, *_per_channel(shape))
        self.steepness = self.params.get("steepness", shape=both, init="ones")
        for name in ("height", "centre", "slope", "offset"):
            setattr(self, name, self.params.get(name, shape=both, init="zeros"))

    def hybrid_forward(self, F: Any, noised: Any, u: Any, **a: Any) -> Any:
        m, v = (
            a["height"][i] * F.sigmoid(a["steepness"][i] * u + a["centre"][i])
            + (a["slope"][i] * u + a["offset"][i])
            for i in range(2)
        )
        return (noised - m) * v + m


class Ladder(nn.HybridBlock):
    """`net(x)` gives the scores of the classes, before softmax.

    `net(x, labels, unlabelled)` gives the cross entropy of `x`, the denoising cost of `unlabelled`
    at each level from the input up, and `unlabelled` as denoised. The costs are weighted by
    `costs`, so the loss is the sum of the first two.
    Without `unlabelled` it gives the cross entropy alone.

    `channels` are those of its convolutions, and `widths` those of the hidden dense layers.
    """

    def __init__(
        self,
        shape: Sequence[int],
        classes: int,
        channels: Sequence[int] = (),
        widths: Sequence[int] = (),
        noise: float = 0.3,
        costs: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        # With no convolution, each pixel is a channel, and has a combinator of its own.
        self._shape = tuple(shape) if channels else (math.prod(shape),)
        levels = links(self._shape, channels, (*widths, classes))
        self.noise = noise
        self.costs = (1000.0, 10.0, *[0.1] * (len(levels) - 1)) if costs is None else tuple(costs)
        if len(self.costs) != len(levels) + 1:
            raise ValueError(
                f"expected {len(levels) + 1} costs, for the input and each layer, got {self.costs}"
            )
        if not noise >= 0:
            raise ValueError(f"noise is a standard deviation, and cannot be {noise}")
        with self.name_scope():
            self.encoder = nn.HybridSequential()
            self.encoder.add(*(_EncoderLayer(link, link is levels[-1]) for link in levels))
            self.decoder = nn.HybridSequential()
            self.decoder.add(*(link.down(use_bias=False) for link in levels))
            self.combinators = nn.HybridSequential()
            self.combinators.add(_Combinator(self._shape))
            self.combinators.add(*(_Combinator(link.above) for link in levels))
        self._cross_entropy = mx.gluon.loss.SoftmaxCrossEntropyLoss()

    def hybrid_forward(self, F: Any, x: Any, labels: Any = None, unlabelled: Any = None) -> Any:
        if labels is None:
            if unlabelled is not None:
                raise ValueError("ladder: unlabelled samples were given, but no labels for x")
            return self._encode(F, x, None)[0]
        cross_entropy = F.mean(self._cross_entropy(self._encode(F, x, self.noise)[0], labels))
        if unlabelled is None:
            self._encode(F, x, None)  # For the running statistics.
            return cross_entropy
        return cross_entropy, *self._denoise(F, unlabelled)

    def _encode(self, F: Any, x: Any, noise: float | None) -> tuple[Any, list[Any], list[Any]]:
        """The scores, each level's `z` from the input up, and the moments of each but the input."""
        h = add_noise(F, F.flatten(x) if len(self._shape) == 1 else x, noise or 0.0)
        levels, moments = [h], []
        for layer in self.encoder:
            h, z, mean_and_variance = layer(h, noise)
            levels.append(z)
            moments.append(mean_and_variance)
        return h, levels, moments

    def _denoise(self, F: Any, x: Any) -> tuple[Any, Any]:
        _, clean, moments = self._encode(F, x, None)
        scores, noised, _ = self._encode(F, x, self.noise)
        u, costs = F.softmax(scores), []
        for level in reversed(range(len(clean))):
            if has_variance(u):
                u = _standardize(F, u, *_moments(F, u))
            estimate = self.combinators[level](noised[level], u)
            if level:
                u = self.decoder[level - 1](estimate)
                estimate = _standardize(F, estimate, *moments[level - 1])
            costs.append(self.costs[level] * F.mean(F.square(estimate - clean[level])))
        return F.concat(*reversed(costs), dim=0), F.reshape_like(estimate, x)


def ladder(
    backbone: str = "dense",
    shape: Sequence[int] = (1, 28, 28),
    classes: int = 10,
    pretrained: bool = False,
    **kwargs: Any,
) -> Ladder:
    """For samples of `shape` with values from 0 to 1. `kwargs` go to `Ladder`."""
    check_request("ladder", backbone, pretrained)
    channels, widths = _SIZES[backbone]
    return Ladder(shape, classes, **{"channels": channels, "widths": widths, **kwargs})
