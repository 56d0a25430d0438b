"""Naming what a photo shows."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

import hybrid as mx
from model_zoo import imagenet
from model_zoo.registry import get_model


@dataclass(frozen=True)
class Guess:
    index: int
    label: str
    logit: float
    probability: float


class Classifier:
    """A pretrained ImageNet model, hybridized on `ctx`."""

    def __init__(self, model: str, ctx: mx.Context) -> None:
        self._net = get_model(model, pretrained=True, ctx=ctx)
        self._net.hybridize()
        self._ctx, self._labels = ctx, imagenet.class_names()

    def __call__(self, photo: Image.Image, count: int = 5) -> list[Guess]:
        """The most likely classes of an RGB photo, best first."""
        batch = mx.nd.array(imagenet.preprocess(photo)[None], self._ctx)
        logits = self._net(batch).asnumpy()[0].astype(np.float64)
        odds = np.exp(logits - logits.max())
        return [
            Guess(i, self._labels[i], float(logits[i]), float(odds[i] / odds.sum()))
            for i in np.argsort(-logits, kind="stable")[:count].tolist()
        ]
