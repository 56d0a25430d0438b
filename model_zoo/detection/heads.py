"""Layers that detectors are built from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import hybrid as mx
from hybrid.gluon import nn
from model_zoo.detection.precision import widened

__all__ = ["Predictor", "TopDown", "conv", "conv_norm", "upsampled_like"]

_HIDDEN = mx.init.Xavier("gaussian", "in", 2)
_OUTPUT = mx.init.Normal(0.01)


def conv_norm(
    channels: int, size: int, strides: int = 1, leak: float = 0, prefix: str = ""
) -> nn.HybridSequential:
    """Convolution, BatchNorm and a ReLU, which may leak."""
    unit = nn.HybridSequential(prefix=prefix)
    with unit.name_scope():
        unit.add(conv(channels, size, strides, use_bias=False), nn.BatchNorm())
        unit.add(nn.LeakyReLU(leak) if leak else nn.Activation("relu"))
    return unit


def conv(channels: int, size: int, strides: int = 1, **options: Any) -> nn.Conv2D:
    options.setdefault("padding", size // 2)
    return nn.Conv2D(channels, size, strides, weight_initializer=_HIDDEN, **options)


def upsampled_like(F: Any, x: Any, finer: Any) -> Any:
    """`x` at twice its size, fitted to a map that may be a cell smaller or larger."""
    x = F.UpSampling(x, scale=2, sample_type="nearest")
    short = [max(finer.shape[axis] - x.shape[axis], 0) for axis in (2, 3)]
    if any(short):
        x = F.pad(x, mode="edge", pad_width=(0, 0, 0, 0, 0, short[0], 0, short[1]))
    return F.slice_like(x, finer, axes=(2, 3))


class TopDown(nn.HybridBlock):
    """A backbone's maps merged, from the coarsest down, into one of the finest's size."""

    def __init__(self, backbone: Any, channels: int) -> None:
        super().__init__()
        with self.name_scope():
            self.backbone = backbone
            self.laterals, self.blends = nn.HybridSequential(), nn.HybridSequential()
            for _ in backbone.strides:
                self.laterals.add(conv_norm(channels, 1))
                self.blends.add(conv_norm(channels, 3))

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        merged = None
        for lateral, blend, own in zip(
            self.laterals, self.blends, self.backbone(x)[::-1], strict=True
        ):
            own = lateral(own)
            merged = blend(own if merged is None else own + upsampled_like(F, merged, own))
        return merged


class Predictor(nn.Conv2D):
    """A detector's last layer. For each anchor it gives a few fixed outputs, then one per class.

    The biases start at what is most often right, such as "no object", which spares early training.
    A float16 layer gives float32, in which boxes, scores and losses are then worked out.
    """

    def __init__(
        self,
        size: int,
        fixed_biases: Sequence[float] = (),
        class_count: int = 0,
        class_bias: float = 0,
        anchors: int = 1,
        **options: Any,
    ) -> None:
        biases = np.tile([*fixed_biases, *[class_bias] * class_count], anchors)
        super().__init__(
            *(len(biases), size, 1, size // 2),
            weight_initializer=_OUTPUT,
            bias_initializer=mx.init.Constant(biases.tolist()),
            **options,
        )
        self._plan = size, tuple(fixed_biases), class_bias, anchors
        self.class_count = class_count

    def hybrid_forward(self, F: Any, x: Any, *args: Any, **parameters: Any) -> Any:
        return widened(super().hybrid_forward(F, x, *args, **parameters))

    def for_classes(self, count: int, kept: dict[int, int]) -> "Predictor":
        """A new layer, which keeps the fixed outputs and gives class `new` those of `kept[new]`."""
        size, fixed, class_bias, anchors = self._plan
        channels = self.weight.shape[1] if self.weight.shape else 0
        layer = Predictor(
            size, fixed, count, class_bias, anchors, in_channels=channels, prefix=self.prefix
        )
        layer.cast(self.weight.dtype)
        try:
            contexts = self.weight.list_ctx()
        except RuntimeError:  # It has no weights yet, so the network is still to be initialized.
            if kept:
                raise ValueError("there are no weights to reuse: load them first") from None
            return layer
        layer.initialize(ctx=contexts)
        if not channels:
            return layer
        pairs = [(i, i) for i in range(len(fixed))]
        pairs += [(len(fixed) + new, len(fixed) + old) for new, old in kept.items()]
        for new, old in ((layer.weight, self.weight), (layer.bias, self.bias)):
            assert new is not None and old is not None
            values = new.data(contexts[0]).asnumpy()
            source = old.data(contexts[0]).asnumpy().reshape(anchors, -1, *values.shape[1:])
            for to, row in pairs:
                values.reshape(anchors, -1, *values.shape[1:])[:, to] = source[:, row]
            new.set_data(mx.nd.array(values, dtype=values.dtype))
        return layer
