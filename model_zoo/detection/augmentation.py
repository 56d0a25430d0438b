"""Training batches: photos stretched to one size and varied at random, with their boxes."""

import functools
import math
import threading
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from model_zoo.datasets import DetectionData

__all__ = ["NO_AUGMENTATION", "Augmentation", "Batch", "TrainingBatches", "resized"]

_FILL = (124, 116, 104)  # ImageNet's mean, which normalizes to zero.
_LUMA = np.array([0.299, 0.587, 0.114])
_GREY = np.tile(_LUMA, (3, 1))
_QUARTER_TURN_OF_HUE = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
_ORDER, _DRAWS = range(2)  # Separate streams of random numbers.


@dataclass(frozen=True)
class Augmentation:
    """How training photos vary. Zero turns a setting off, as (1, 1) does for `zoom`."""

    flip: float = 0.5
    """The probability of swapping left and right."""
    vertical_flip: float = 0.0
    zoom: tuple[float, float] = (0.75, 1.33)
    """The range of magnification. Above 1 crops at a random place, and below 1 adds a border."""
    shift: float = 0.1
    """The largest further move along each axis, as a fraction of the image."""
    aspect: float = 0.15
    """The ratio of width to height changes by a factor of up to 1 + `aspect`."""
    colour: float = 0.2
    """Brightness, contrast and saturation change by a factor of up to 1 + `colour`, and hue by up
    to `colour` * 45 degrees."""
    mixup: float = 0.0
    """The probability of blending in a second photo."""
    min_visible: float = 0.4
    """A box is dropped if less than this share of its area stays in the image."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "zoom", tuple(self.zoom))  # JSON gives a list.
        for name in ("flip", "vertical_flip", "shift", "aspect", "colour", "mixup", "min_visible"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be from 0 to 1, got {getattr(self, name)}")
        if len(self.zoom) != 2 or not 0 < self.zoom[0] <= self.zoom[1] < math.inf:
            raise ValueError(f"zoom must be (least, most), both above 0, got {self.zoom}")


NO_AUGMENTATION = Augmentation(flip=0, zoom=(1, 1), shift=0, aspect=0, colour=0)


class Batch(NamedTuple):
    images: np.ndarray
    """(batch, height, width, 3) uint8."""
    boxes: np.ndarray
    """(batch, objects, 4) corners in the image's pixels, padded with -1."""
    ids: np.ndarray
    """(batch, objects, 1) classes, padded with -1."""
    weights: np.ndarray
    """(batch, objects, 1) the share that an object's photo has in the blend, or 1."""


class _View(NamedTuple):
    image: Image.Image
    boxes: np.ndarray
    labels: np.ndarray


def resized(photo: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """An RGB photo stretched to `size` (height, width) as in training: (height, width, 3) uint8."""
    return np.array(photo.resize((size[1], size[0]), Image.Resampling.BILINEAR))


def _colour_matrix(strength: float, rng: np.random.Generator) -> tuple[float, ...]:
    """Saturation, hue, contrast and brightness as one affine map of RGB."""
    *exponents, turn = rng.uniform(-1, 1, 4).tolist()
    brightness, contrast, saturation = ((1 + strength) ** power for power in exponents)
    angle = turn * strength * math.pi / 4
    chroma = np.eye(3) - _GREY
    turned = math.cos(angle) * chroma + math.sin(angle) * chroma @ _QUARTER_TURN_OF_HUE
    matrix = brightness * contrast * (_GREY + saturation * turned)
    offset = np.full(3, brightness * (1 - contrast) * 128)
    return tuple(np.column_stack([matrix, offset]).ravel().tolist())


def _place(length: int, zoom: float, shift: float, rng: np.random.Generator) -> tuple[int, int]:
    """Where a photo starts along one axis of the image, and its length there."""
    extent = max(1, round(length * zoom))
    start = round(rng.random() * (length - extent) + rng.uniform(-shift, shift) * length)
    return min(max(start, 1 - extent), length - 1), extent


def _rounded_up(length: float) -> int:
    """The next of 128, 160, 192, 256, 320, 384 and so on."""
    octave = 1 << max(2, int(length).bit_length() - 1)
    return next(step * octave // 4 for step in (4, 5, 6, 8) if step * octave >= 4 * length)


class _ShrunkPhotos:
    """Decoded photos, no larger than they are needed.

    Once the budget is spent, nothing is added. Each epoch reads every photo once, so evicting the
    oldest would evict the likeliest to be read next.
    """

    def __init__(self, data: DetectionData, budget: int) -> None:
        self._samples, self._room = data.samples, budget
        self._kept: dict[tuple[int, int, int], Image.Image] = {}
        self._lock = threading.Lock()

    def get(self, index: int, height: float, width: float) -> Image.Image:
        """The result depends on the arguments alone, and not on what is kept."""
        sample = self._samples[index]
        size = min(sample.height, _rounded_up(height)), min(sample.width, _rounded_up(width))
        if (photo := self._kept.get(key := (index, *size))) is None:
            photo = sample.read(size)
            cost = 4 * size[0] * size[1]  # Pillow pads a pixel to four bytes.
            with self._lock:
                if cost <= self._room and key not in self._kept:
                    self._kept[key] = photo
                    self._room -= cost
        return photo


class TrainingBatches:
    """An endless series of batches. Each depends only on the seed, its step and its size.

    So threads may ask for them in any order, and a resumed run sees what an unbroken one would.
    """

    def __init__(
        self,
        data: DetectionData,
        batch_size: int,
        augmentation: Augmentation,
        seed: int,
        cache_bytes: int = 1 << 30,
    ) -> None:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, got {batch_size}")
        if not len(data):
            raise ValueError("there are no photos to make batches of")
        self.data, self.batch_size, self.augmentation = data, batch_size, augmentation
        self.steps_per_epoch = math.ceil(len(data) / batch_size)
        most = max(int((~sample.crowd).sum()) for sample in data.samples)
        self.max_objects = max(1, most * (2 if augmentation.mixup else 1))
        self._seed = seed % (1 << 64)
        self._photos = _ShrunkPhotos(data, cache_bytes)

    def batch(self, step: int, size: tuple[int, int], rows: range | None = None) -> Batch:
        """The batch of a step, counted from 0 across epochs, at `size` (height, width).

        With `rows`, only the photos in those places, as for one of several ranks.
        """
        if step < 0 or min(size) < 1:
            raise ValueError(f"expected a step from 0 and a positive size, got {step} and {size}")
        rows = range(self.batch_size) if rows is None else rows
        table = (len(rows), self.max_objects)
        batch = Batch(
            np.empty((len(rows), *size, 3), np.uint8),
            np.full((*table, 4), -1, np.float32),
            np.full((*table, 1), -1, np.float32),
            np.ones((*table, 1), np.float32),
        )
        epoch, place = divmod(step, self.steps_per_epoch)
        order = _shuffled(len(self.data), self._seed, epoch)
        rng = np.random.Generator(np.random.PCG64([_DRAWS, step, self._seed]).jumped(rows.start))
        for row, in_whole in enumerate(rows):
            # An epoch's last batch is filled up from its first.
            index = int(order[(place * self.batch_size + in_whole) % len(order)])
            image, boxes, labels = self._view(index, size, rng)
            if rng.random() < self.augmentation.mixup:
                other = self._view(int(rng.integers(len(order))), size, rng)
                share = rng.beta(1.5, 1.5)
                image = Image.blend(other.image, image, share)
                weights = np.repeat([share, 1 - share], [len(labels), len(other.labels)])
                batch.weights[row, : len(weights), 0] = weights
                boxes, labels = np.vstack([boxes, other.boxes]), np.hstack([labels, other.labels])
            batch.images[row] = np.asarray(image)
            batch.boxes[row, : len(boxes)] = boxes
            batch.ids[row, : len(labels), 0] = labels
        return batch

    def _view(self, index: int, size: tuple[int, int], rng: np.random.Generator) -> _View:
        settings, sample, (height, width) = self.augmentation, self.data.samples[index], size
        least, most = settings.zoom
        zoom = least * (most / least) ** rng.random()
        stretch = (1 + settings.aspect) ** rng.uniform(-0.5, 0.5)
        x, full_width = _place(width, zoom * stretch, settings.shift, rng)
        y, full_height = _place(height, zoom / stretch, settings.shift, rng)

        # Only the part that stays in view is resampled.
        photo = self._photos.get(index, height * most, width * most)
        left, top = max(x, 0), max(y, 0)
        right, bottom = min(x + full_width, width), min(y + full_height, height)
        source = (
            (left - x) * photo.width / full_width,
            (top - y) * photo.height / full_height,
            (right - x) * photo.width / full_width,
            (bottom - y) * photo.height / full_height,
        )
        image = photo.resize((right - left, bottom - top), Image.Resampling.BILINEAR, source)
        if settings.colour:
            image = image.convert("RGB", _colour_matrix(settings.colour, rng))
        if image.size != (width, height):
            part, image = image, Image.new("RGB", (width, height), _FILL)
            image.paste(part, (left, top))

        scale = (full_width / sample.width, full_height / sample.height)
        whole = sample.boxes * (scale * 2) + (x, y, x, y)
        boxes = whole.clip(0, (width, height) * 2)
        if rng.random() < settings.flip:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
        if rng.random() < settings.vertical_flip:
            image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
            boxes[:, [1, 3]] = height - boxes[:, [3, 1]]

        # A large object that fills the view is kept, however little of it that is.
        enough = settings.min_visible * np.minimum(_area(whole), width * height)
        kept = ~sample.crowd & (_area(boxes) >= enough * (1 - 1e-9))
        boxes = boxes.astype(np.float32)
        kept &= _area(boxes) > 0
        return _View(image, boxes[kept], sample.labels[kept])


def _area(boxes: np.ndarray) -> np.ndarray:
    area: np.ndarray = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    return area


@functools.lru_cache(maxsize=4)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([_ORDER, epoch, seed]).permutation(count)
