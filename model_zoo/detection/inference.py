"""From photos to detections in the photos' own pixels."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import hybrid as mx
from hybrid.gluon import nn
from model_zoo import imagenet
from model_zoo.detection.augmentation import resized
from model_zoo.detection.detector import Detector
from model_zoo.detection.precision import narrowed_for
from model_zoo.photos import as_rgb, read_photo

__all__ = ["Detection", "PhotoDetector", "normalized"]

_LONGEST_SIDE = 1024  # Where the photo's shape is kept, as in GluonCV.
_GRAIN = 32  # Each size needs a plan of its own, so the longer side is a multiple of this.


class Detection(NamedTuple):
    class_id: int
    name: str
    score: float
    box: tuple[float, ...]  # Left, top, right and bottom.


def normalized(F: Any, images: Any) -> Any:
    """uint8 (batch, height, width, 3) -> what an ImageNet backbone takes."""
    mean, std = (mx.nd.array(255 * numbers) for numbers in (imagenet.MEAN, imagenet.STD))
    return ((images.astype("float32") - mean) / std).transpose((0, 3, 1, 2))


class _OnBytes(nn.HybridBlock):
    """With the scaling inside it, one plan goes from bytes to detections."""

    def __init__(self, net: Detector, is_darknet: bool) -> None:
        super().__init__()
        self.net, self.is_darknet = net, is_darknet

    def hybrid_forward(self, F: Any, images: Any) -> Any:
        if self.is_darknet:
            x = (images.astype("float32") / 255).transpose((0, 3, 1, 2))
        else:
            x = normalized(F, images)
        return self.net(narrowed_for(self.net, x))


class PhotoDetector:
    """A detector with its preprocessing.

    Photos are stretched to `size`, a height and a width. If it is one number, they nearly keep
    their shape, and that is the shorter side. Darknet's models take pixels from 0 to 1, resized
    with no antialiasing.
    """

    def __init__(
        self, net: Detector, size: int | Sequence[int], ctx: mx.Context, is_darknet: bool = False
    ) -> None:
        self.net, self.size, self._ctx, self.is_darknet = net, size, ctx, is_darknet
        self._block = _OnBytes(net, is_darknet)
        self._block.hybridize()

    def __call__(
        self, photo: Image.Image | str | os.PathLike[str], threshold: float = 0.5
    ) -> list[Detection]:
        """The objects that score at least `threshold`, best first. Boxes may pass the edges."""
        photo = as_rgb(photo) if isinstance(photo, Image.Image) else read_photo(photo)
        ids, scores, boxes = self.arrays(photo)
        return [
            Detection(i, self.net.classes[i], score, tuple(box))
            for i, score, box in zip(ids.tolist(), scores.tolist(), boxes.tolist(), strict=True)
            if score >= threshold
        ]

    def arrays(self, photo: Image.Image) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The ids, scores and boxes in an RGB photo, with no padding."""
        image = self._resized(photo)
        ids, scores, boxes = (
            x.asnumpy() for x in self._block(mx.nd.array(image[None], self._ctx, "uint8"))
        )
        real = (ids.ravel() >= 0) & (scores.ravel() > 0)  # CenterNet pads with scores of 0.
        scale = np.divide(photo.size, image.shape[1::-1])
        return (
            ids.ravel()[real].astype(int),
            scores.ravel()[real],
            boxes[0, real] * np.tile(scale, 2),
        )

    def _resized(self, photo: Image.Image) -> np.ndarray:
        if isinstance(self.size, int):
            scale = min(self.size / min(photo.size), _LONGEST_SIDE / max(photo.size))
            least = min(self.size, 300)  # SSD's last layers leave nothing of a smaller image.
            width, height = (
                self.size
                if round(side * scale) == self.size
                else max(round(side * scale / _GRAIN) * _GRAIN, least)
                for side in photo.size
            )
        else:
            height, width = self.size
        if not self.is_darknet:
            return resized(photo, (height, width))
        pixels = mx.nd.array(np.asarray(photo), mx.cpu(), "uint8")
        return np.asarray(mx.image.imresize(pixels, width, height).asnumpy())
