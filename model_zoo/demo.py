"""Training one small network twice, eager and hybridized, on generated pictures of shapes."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import hybrid as mx
from hybrid.gluon import nn

SHAPES = ("discs", "rings", "bars", "crosses")
BATCH_SIZE = 32
_SIDE = 32
_TEST_BATCHES = 4


def draw_batch(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Noisy RGB pictures of one shape each, in any place, size and colour, and their labels."""
    labels = rng.integers(len(SHAPES), size=BATCH_SIZE)
    radius = rng.uniform(6, 10, (BATCH_SIZE, 1, 1))
    centre_y, centre_x = rng.uniform(10, _SIDE - 10, (2, BATCH_SIZE, 1, 1))
    rows, columns = np.mgrid[:_SIDE, :_SIDE]
    y, x = abs(rows - centre_y) / radius, abs(columns - centre_x) / radius
    disc = np.hypot(y, x) < 1
    masks = [disc & part for part in (True, np.hypot(y, x) > 0.6, y < 0.3, np.minimum(y, x) < 0.3)]
    colours = rng.uniform(0.5, 1.5, (BATCH_SIZE, 3, 1, 1))
    pictures = np.choose(labels[:, None, None], masks)[:, None] * colours
    return pictures + rng.normal(0, 0.15, pictures.shape), labels


def _conv_norm(channels: int, strides: int = 1) -> nn.HybridSequential:
    layers = nn.HybridSequential()
    layers.add(nn.Conv2D(channels, 3, strides, padding=1, use_bias=False), nn.BatchNorm())
    return layers


class ShapeNet(nn.HybridBlock):
    """Four convolutions, a residual connection and a classifier."""

    def __init__(self) -> None:
        super().__init__()
        with self.name_scope():
            # Smooth, because at ReLU's kink a rounding error can send two runs different ways.
            self.act = nn.Swish()
            self.stem = nn.HybridSequential()
            for channels, strides in ((16, 1), (32, 2), (32, 2)):
                self.stem.add(_conv_norm(channels, strides), self.act)
            self.branch = _conv_norm(32)
            self.pool = nn.GlobalAvgPool2D()
            self.classify = nn.Dense(len(SHAPES))

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        x = self.stem(x)
        return self.classify(self.pool(self.act(x + self.branch(x))))


@dataclass(frozen=True)
class Run:
    losses: list[float]
    seconds: list[float]  # Of each step. A hybridized run compiles in its first.
    accuracy: float  # On pictures that training never saw.

    @property
    def typical_seconds(self) -> float:
        return statistics.median(self.seconds[1:])


def train(steps: int, hybridize: bool, ctx: mx.Context, on_step: Callable[[], object]) -> Run:
    """Every call starts from the same weights and sees the same pictures."""
    mx.random.seed(0)
    rng = np.random.default_rng(0)
    net, cross_entropy = ShapeNet(), mx.gluon.loss.SoftmaxCrossEntropyLoss()
    net.initialize(mx.init.Xavier(), ctx=ctx)
    net.hybridize(hybridize)
    cross_entropy.hybridize(hybridize)
    schedule = mx.lr_scheduler.CosineScheduler(steps, base_lr=0.1)
    options = {"momentum": 0.9, "lr_scheduler": schedule}
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", options)
    losses, seconds = [], []
    for _ in range(steps):
        pictures, labels = (mx.nd.array(part, ctx) for part in draw_batch(rng))
        start = time.perf_counter()
        with mx.autograd.record():
            loss = cross_entropy(net(pictures), labels)
        loss.backward()
        trainer.step(BATCH_SIZE)
        losses.append(float(loss.asnumpy().mean()))
        seconds.append(time.perf_counter() - start)
        on_step()
    return Run(losses, seconds, _accuracy(net, ctx, rng))


def _accuracy(net: nn.Block, ctx: mx.Context, rng: np.random.Generator) -> float:
    batches = (draw_batch(rng) for _ in range(_TEST_BATCHES))
    right = [net(mx.nd.array(x, ctx)).asnumpy().argmax(axis=1) == labels for x, labels in batches]
    return float(np.mean(right))
