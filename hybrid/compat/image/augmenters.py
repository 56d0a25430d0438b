"""The augmenters of `mxnet.image`: callables on an HWC image. Sizes are (width, height)."""

import json
import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid import ndarray as nd
from hybrid.data import images
from hybrid.data.images import Size
from hybrid.ndarray import NDArray
from hybrid.ops.image import EIGENVALUES, EIGENVECTORS, LUMA

__all__ = [
    "Augmenter",
    "BrightnessJitterAug",
    "CastAug",
    "CenterCropAug",
    "ColorJitterAug",
    "ColorNormalizeAug",
    "ContrastJitterAug",
    "CreateAugmenter",
    "ForceResizeAug",
    "HorizontalFlipAug",
    "HueJitterAug",
    "LightingAug",
    "RandomCropAug",
    "RandomGrayAug",
    "RandomOrderAug",
    "RandomSizedCropAug",
    "ResizeAug",
    "SaturationJitterAug",
    "SequentialAug",
]

_TO_YIQ = np.array([LUMA, [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_FROM_YIQ = np.array([[1, 0.956, 0.621], [1, -0.272, -0.647], [1, -1.107, 1.705]])
_IMAGENET_MEAN, _IMAGENET_STD = (123.68, 116.28, 103.53), (58.395, 57.12, 57.375)


class Described:
    """Keeps its keyword arguments, for `dumps`."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = {
            name: np.asarray(value).tolist() if hasattr(value, "shape") else value
            for name, value in kwargs.items()
        }

    def dumps(self) -> Any:
        """Its name and arguments as JSON. One that holds others gives a list."""
        return json.dumps([type(self).__name__.lower(), self._kwargs])

    def _dumps_with(self, inner: Any) -> list[Any]:
        return [type(self).__name__.lower(), inner]


class Augmenter(Described):
    """A subclass defines `__call__(src)`."""

    def __call__(self, src: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class SequentialAug(Augmenter):
    """Runs augmenters in order."""

    def __init__(self, ts: Sequence[Augmenter]) -> None:
        super().__init__()
        self.ts = list(ts)

    def dumps(self) -> Any:
        return self._dumps_with([augmenter.dumps() for augmenter in self.ts])

    def __call__(self, src: Any) -> Any:
        for augmenter in self.ts:
            src = augmenter(src)
        return src


class RandomOrderAug(SequentialAug):
    """Runs augmenters in a random order."""

    def __call__(self, src: Any) -> Any:
        order = list(self.ts)
        random.shuffle(order)
        return SequentialAug(order)(src)


class _SizedAug(Augmenter):
    def __init__(self, size: Any, interp: int = 2) -> None:
        super().__init__(size=size, interp=interp)
        self.size, self.interp = size, interp


class ResizeAug(_SizedAug):
    """Resizes so that the shorter side is `size`."""

    def __call__(self, src: Any) -> Any:
        return images.resize_short(src, self.size, self.interp)


class ForceResizeAug(_SizedAug):
    """Resizes to `size`, whatever the aspect ratio."""

    def __call__(self, src: Any) -> Any:
        return images.resize_to(src, self.size, self.interp)


class RandomCropAug(_SizedAug):
    """Crops at a random place."""

    def __call__(self, src: Any) -> Any:
        return images.random_crop(src, self.size, self.interp)[0]


class CenterCropAug(_SizedAug):
    """Crops the middle."""

    def __call__(self, src: Any) -> Any:
        return images.center_crop(src, self.size, self.interp)[0]


class RandomSizedCropAug(Augmenter):
    """Crops a random share of the area with a random aspect ratio, and resizes it."""

    def __init__(
        self, size: Size, area: Any, ratio: Any, interp: int = 2, min_area: float | None = None
    ) -> None:
        area = area if min_area is None else min_area
        super().__init__(size=size, area=area, ratio=ratio, interp=interp)
        self.size, self.area, self.ratio, self.interp = size, area, ratio, interp

    def __call__(self, src: Any) -> Any:
        return images.random_size_crop(src, self.size, self.area, self.ratio, self.interp)[0]


def _like(src: NDArray, numbers: Any) -> NDArray:
    if np.dtype(src.dtype).kind != "f":
        raise TypeError(
            f"colours are changed in floats, got {src.dtype.__name__}; use CastAug first"
        )
    return nd.array(numbers, src.context, src.dtype)


def _grey(src: NDArray) -> Any:
    return (src * _like(src, LUMA)).sum(axis=2, keepdims=True)


class BrightnessJitterAug(Augmenter):
    """Scales the brightness by a factor within 1 ± `brightness`."""

    def __init__(self, brightness: float) -> None:
        super().__init__(brightness=brightness)
        self.brightness = brightness

    def __call__(self, src: Any) -> Any:
        return src * _like(src, 1 + random.uniform(-self.brightness, self.brightness))


class ContrastJitterAug(Augmenter):
    """Scales the contrast by a factor within 1 ± `contrast`."""

    def __init__(self, contrast: float) -> None:
        super().__init__(contrast=contrast)
        self.contrast = contrast

    def __call__(self, src: Any) -> Any:
        change = random.uniform(-self.contrast, self.contrast)
        return src * (1 + change) - _grey(src).mean() * change


class SaturationJitterAug(Augmenter):
    """Scales the saturation by a factor within 1 ± `saturation`."""

    def __init__(self, saturation: float) -> None:
        super().__init__(saturation=saturation)
        self.saturation = saturation

    def __call__(self, src: Any) -> Any:
        change = random.uniform(-self.saturation, self.saturation)
        return src * (1 + change) - _grey(src) * change


class HueJitterAug(Augmenter):
    """Turns the hue by up to `hue` half turns either way, as a rotation in YIQ space."""

    def __init__(self, hue: float) -> None:
        super().__init__(hue=hue)
        self.hue = hue

    def __call__(self, src: Any) -> Any:
        angle = math.pi * random.uniform(-self.hue, self.hue)
        cos, sin = math.cos(angle), math.sin(angle)
        turn = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
        return nd.dot(src, _like(src, (_FROM_YIQ @ turn @ _TO_YIQ).T))


class ColorJitterAug(RandomOrderAug):
    """Changes brightness, contrast and saturation, in a random order."""

    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        kinds = (BrightnessJitterAug, ContrastJitterAug, SaturationJitterAug)
        amounts = zip(kinds, (brightness, contrast, saturation), strict=True)
        super().__init__([kind(amount) for kind, amount in amounts if amount > 0])


class LightingAug(Augmenter):
    """Adds noise along the principal components of colour, as for AlexNet."""

    def __init__(self, alphastd: float, eigval: Any, eigvec: Any) -> None:
        super().__init__(alphastd=alphastd, eigval=eigval, eigvec=eigvec)
        self.alphastd, self.eigval, self.eigvec = alphastd, np.asarray(eigval), np.asarray(eigvec)

    def __call__(self, src: Any) -> Any:
        alpha = np.random.normal(0, self.alphastd, 3)
        return src + _like(src, self.eigvec @ (alpha * self.eigval))


class ColorNormalizeAug(Augmenter):
    """Subtracts `mean` and divides by `std`. Either may be None."""

    def __init__(self, mean: Any, std: Any) -> None:
        super().__init__(mean=mean, std=std)
        self.mean, self.std = (None if x is None else nd.array(x) for x in (mean, std))

    def __call__(self, src: Any) -> Any:
        mean, std = (None if x is None else _like(src, x) for x in (self.mean, self.std))
        return images.color_normalize(src.copy(), mean, std)


class RandomGrayAug(Augmenter):
    """Makes an image grey, in three channels, with probability `p`."""

    def __init__(self, p: float) -> None:
        super().__init__(p=p)
        self.p = p

    def __call__(self, src: Any) -> Any:
        if random.random() >= self.p:
            return src
        return nd.dot(src, _like(src, [[0.21] * 3, [0.72] * 3, [0.07] * 3]))


class HorizontalFlipAug(Augmenter):
    """Mirrors an image with probability `p`."""

    def __init__(self, p: float) -> None:
        super().__init__(p=p)
        self.p = p

    def __call__(self, src: Any) -> Any:
        return nd.flip(src, axis=1) if random.random() < self.p else src


class CastAug(Augmenter):
    """Changes the element type."""

    def __init__(self, typ: Any = "float32") -> None:
        super().__init__(type=typ)
        self.typ = typ

    def __call__(self, src: Any) -> Any:
        return src.astype(self.typ)


def colour_augmenters(
    jitter: tuple[float, float, float],
    hue: float,
    pca_noise: float,
    rand_gray: float,
    mean: Any,
    std: Any,
) -> list[Augmenter]:
    """The steps that follow the geometric ones. True for `mean` or `std` means ImageNet's."""
    steps: list[Augmenter] = [CastAug()]
    if any(jitter):
        steps.append(ColorJitterAug(*jitter))
    if hue:
        steps.append(HueJitterAug(hue))
    if pca_noise > 0:
        steps.append(LightingAug(pca_noise, np.array(EIGENVALUES), np.array(EIGENVECTORS)))
    if rand_gray > 0:
        steps.append(RandomGrayAug(rand_gray))
    mean, std = _IMAGENET_MEAN if mean is True else mean, _IMAGENET_STD if std is True else std
    for given in (mean, std):
        if given is not None and np.shape(given)[-1:] not in ((1,), (3,)):
            raise ValueError(f"mean and std must be True, None, or 1 or 3 numbers, got {given!r}")
    if mean is not None or std is not None:
        steps.append(ColorNormalizeAug(mean, std))
    return steps


def CreateAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Augmenter]:
    """The usual steps for classification, which end in float32 images of `data_shape` (CHW)."""
    size = (data_shape[2], data_shape[1])
    steps: list[Augmenter] = [ResizeAug(resize, inter_method)] if resize > 0 else []
    if rand_resize and not rand_crop:
        raise ValueError("rand_resize needs rand_crop")
    if rand_resize:
        steps.append(RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method))
    else:
        steps.append((RandomCropAug if rand_crop else CenterCropAug)(size, inter_method))
    if rand_mirror:
        steps.append(HorizontalFlipAug(0.5))
    jitter = (brightness, contrast, saturation)
    return steps + colour_augmenters(jitter, hue, pca_noise, rand_gray, mean, std)
