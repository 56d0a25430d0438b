"""Augmenters for detection: callables on an image and its label.

A label has a row for each object: its class, its corners as shares of the image's size, and then
anything else.
"""

import math
import random
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from hybrid import ndarray as nd
from hybrid.compat.image import augmenters
from hybrid.data import images

__all__ = [
    "CreateDetAugmenter",
    "CreateMultiRandCropAugmenter",
    "DetAugmenter",
    "DetBorrowAug",
    "DetHorizontalFlipAug",
    "DetRandomCropAug",
    "DetRandomPadAug",
    "DetRandomSelectAug",
]

Labelled: TypeAlias = tuple[Any, np.ndarray]


class DetAugmenter(augmenters.Described):
    """A subclass defines `__call__(src, label)`, which returns both."""

    def __call__(self, src: Any, label: np.ndarray) -> Labelled:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class DetBorrowAug(DetAugmenter):
    """Runs an augmenter that leaves the label true."""

    def __init__(self, augmenter: augmenters.Augmenter) -> None:
        if not isinstance(augmenter, augmenters.Augmenter):
            raise TypeError(f"expected an image.Augmenter, got {type(augmenter).__name__}")
        super().__init__()
        self.augmenter = augmenter

    def dumps(self) -> Any:
        return self._dumps_with(self.augmenter.dumps())

    def __call__(self, src: Any, label: np.ndarray) -> Labelled:
        return self.augmenter(src), label


class DetRandomSelectAug(DetAugmenter):
    """Runs one of several augmenters, or with probability `skip_prob` none."""

    def __init__(self, aug_list: Any, skip_prob: float = 0) -> None:
        super().__init__(skip_prob=skip_prob)
        self.aug_list = list(aug_list) if isinstance(aug_list, list | tuple) else [aug_list]
        if not all(isinstance(augmenter, DetAugmenter) for augmenter in self.aug_list):
            raise ValueError("aug_list must hold only DetAugmenters")
        self.skip_prob = skip_prob if self.aug_list else 1

    def dumps(self) -> Any:
        return self._dumps_with([augmenter.dumps() for augmenter in self.aug_list])

    def __call__(self, src: Any, label: np.ndarray) -> Labelled:
        if random.random() < self.skip_prob:
            return src, label
        chosen: DetAugmenter = random.choice(self.aug_list)
        return chosen(src, label)


class DetHorizontalFlipAug(DetAugmenter):
    """Mirrors an image and its boxes with probability `p`."""

    def __init__(self, p: float) -> None:
        super().__init__(p=p)
        self.p = p

    def __call__(self, src: Any, label: np.ndarray) -> Labelled:
        if random.random() >= self.p:
            return src, label
        mirrored = label.copy()
        mirrored[:, [1, 3]] = 1 - label[:, [3, 1]]
        return nd.flip(src, axis=1), mirrored


def _range(name: str, given: Any) -> tuple[float, float]:
    low, high = given if np.ndim(given) else (given, given)
    if not 0 <= low <= high or high == 0:
        raise ValueError(f"{name} must be a positive number or (lower, higher), got {given!r}")
    return low, high


def _areas(label: np.ndarray) -> np.ndarray:
    areas: np.ndarray = np.maximum(label[:, 3:5] - label[:, 1:3], 0).prod(axis=1)
    return areas


def _seen_through(label: np.ndarray, window: Sequence[int], size: Sequence[int]) -> np.ndarray:
    """`label` relative to a window (x, y, width, height) on an image, and clipped to it."""
    moved = label.copy()
    pixels = label[:, 1:5] * np.tile(size, 2) - np.tile(window[:2], 2)
    moved[:, 1:5] = np.clip(pixels / np.tile(window[2:], 2), 0, 1)
    return moved


class _Windowed(DetAugmenter):
    """Tries windows with an aspect ratio, and an area relative to the image's, in given ranges."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.aspect_ratio_range = _range("aspect_ratio_range", kwargs["aspect_ratio_range"])
        self.area_range = _range("area_range", kwargs["area_range"])
        self.max_attempts = kwargs["max_attempts"]

    def _propose(self, width: int, height: int, encloses: bool) -> tuple[int, int] | None:
        """A size that encloses the image, or else fits in it."""
        aspect = random.uniform(*self.aspect_ratio_range)
        low, high = (math.sqrt(share * width * height / aspect) for share in self.area_range)
        if encloses:
            low = max(low, height, width / aspect)
        else:
            high = min(high, height, width / aspect)
        if round(low) > round(high):
            return None
        h = random.randint(round(low), round(high))
        w = round(h * aspect)
        fits = w >= width and h >= height if encloses else 0 < w <= width and 0 < h <= height
        return (w, h) if fits else None


class DetRandomCropAug(_Windowed):
    """Crops so that every object it touches shows more than `min_object_covered` of itself.

    Objects that show `min_eject_coverage` or less are dropped, and at least one stays. If no such
    crop is found in `max_attempts`, the image is unchanged.
    """

    def __init__(
        self,
        min_object_covered: float = 0.1,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (0.05, 1.0),
        min_eject_coverage: float = 0.3,
        max_attempts: int = 50,
    ) -> None:
        super().__init__(
            min_object_covered=min_object_covered,
            aspect_ratio_range=aspect_ratio_range,
            area_range=area_range,
            min_eject_coverage=min_eject_coverage,
            max_attempts=max_attempts,
        )
        self.min_object_covered, self.min_eject_coverage = min_object_covered, min_eject_coverage

    def __call__(self, src: Any, label: np.ndarray) -> Labelled:
        width, height = images.size_of(src)
        whole = np.maximum(_areas(label) * width * height, 1e-12)
        for _ in range(self.max_attempts):
            if (size := self._propose(width, height, encloses=False)) is None:
                continue
            window = random.randint(0, width - size[0]), random.randint(0, height - size[1]), *size
            moved = _seen_through(label, window, (width, height))
            shown = _areas(moved) * math.prod(size) / whole
            kept = shown > self.min_eject_coverage
            if kept.any() and (shown[shown > 0] > self.min_object_covered).all():
                return images.fixed_crop(src, *window), moved[kept]
        return src, label


class DetRandomPadAug(_Windowed):
    """Puts the image at a random place on a larger canvas of the colour `pad_val`."""

    def __init__(
        self,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (1.0, 3.0),
        max_attempts: int = 50,
        pad_val: Any = (128, 128, 128),
    ) -> None:
        super().__init__(
            aspect_ratio_range=aspect_ratio_range,
            area_range=area_range,
            max_attempts=max_attempts,
            pad_val=pad_val,
        )
        self.pad_val = pad_val

    def __call__(self, src: Any, label: np.ndarray) -> Labelled:
        width, height = images.size_of(src)
        for _ in range(self.max_attempts):
            if (size := self._propose(width, height, encloses=True)) is None:
                continue
            across, down = size[0] - width, size[1] - height
            x, y = random.randint(0, across), random.randint(0, down)
            colour = self.pad_val if np.ndim(self.pad_val) else [self.pad_val] * src.shape[2]
            canvas = images.copyMakeBorder(src, y, down - y, x, across - x, values=colour)
            return canvas, _seen_through(label, (-x, -y, *size), (width, height))
        return src, label


def CreateMultiRandCropAugmenter(
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 1.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    skip_prob: float = 0,
) -> DetRandomSelectAug:
    """A choice among `DetRandomCropAug`s. An argument that is a list has a value for each."""
    given = (min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts)
    columns = [x if isinstance(x, list) else [x] for x in given]
    count = max(map(len, columns))
    if any(len(column) not in (1, count) for column in columns):
        raise ValueError(f"the lists must be equally long, got lengths {list(map(len, columns))}")
    rows = zip(*(column * (count // len(column)) for column in columns), strict=True)
    return DetRandomSelectAug([DetRandomCropAug(*row) for row in rows], skip_prob)


def CreateDetAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: float = 0,
    rand_pad: float = 0,
    rand_gray: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    hue: float = 0,
    inter_method: int = 2,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 3.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    pad_val: Any = (127, 127, 127),
) -> list[DetAugmenter]:
    """The usual steps for detection. `rand_crop`, `rand_pad` and `rand_gray` are probabilities."""
    steps: list[DetAugmenter] = []
    if resize > 0:
        steps.append(DetBorrowAug(augmenters.ResizeAug(resize, inter_method)))
    if rand_crop > 0:
        limits = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage
        steps.append(CreateMultiRandCropAugmenter(*limits, max_attempts, 1 - rand_crop))
    if rand_mirror:
        steps.append(DetHorizontalFlipAug(0.5))
    if rand_pad > 0:
        areas = (1.0, max(area_range[1], 1.0))
        pad = DetRandomPadAug(aspect_ratio_range, areas, max_attempts, pad_val)
        steps.append(DetRandomSelectAug([pad], 1 - rand_pad))
    fit = augmenters.ForceResizeAug((data_shape[2], data_shape[1]), inter_method)
    jitter = (brightness, contrast, saturation)
    colours = augmenters.colour_augmenters(jitter, hue, pca_noise, rand_gray, mean, std)
    return steps + [DetBorrowAug(step) for step in (fit, *colours)]
