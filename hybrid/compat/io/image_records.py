"""`ImageRecordIter`: augmented images from a `.rec` file, decoded in threads."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hybrid import ndarray as nd
from hybrid.compat.io.files import MXDataIter
from hybrid.compat.io.sources import Records, part_of
from hybrid.compat.left_out import RECORD_WARPS
from hybrid.core.dtypes import as_dtype
from hybrid.core.errors import FormatError
from hybrid.data import images
from hybrid.data.host import peek
from hybrid.formats.atomic import FileName
from hybrid.ndarray import NDArray
from hybrid.ops.image import EIGENVALUES, EIGENVECTORS, LUMA

if TYPE_CHECKING:
    from numpy.random import Generator

# Options that are left out, each with the value at which it does nothing.
_INERT = {
    "aug_seq": "aug_default",
    "max_img_size": 1e10,
    "max_random_scale": 1,
    "max_rotate_angle": 0,
    "max_shear_ratio": 0,
    "min_img_size": 0,
    "min_random_scale": 1,
    "random_h": 0,
    "random_l": 0,
    "random_s": 0,
    "rotate": -1,
}
# These tuned MXNet's buffers and its log.
_HINTS = ("device_id", "shuffle_chunk_seed", "shuffle_chunk_size", "verbose")


@dataclass
class _Geometry:
    """The steps from a decoded image to one of the batch's size, in this order."""

    resize: int = -1
    pad: int = 0
    fill_value: int = 255
    random_resized_crop: bool = False
    min_random_area: float = 1
    max_random_area: float = 1
    min_aspect_ratio: float | None = None
    max_aspect_ratio: float = 0
    min_crop_size: int = -1
    max_crop_size: int = -1
    rand_crop: bool = False
    mirror: bool = False
    rand_mirror: bool = False
    inter_method: int = 1

    def __post_init__(self) -> None:
        self.aspects = (1 - self.max_aspect_ratio, 1 + self.max_aspect_ratio)
        if self.min_aspect_ratio is not None:
            self.aspects = (self.min_aspect_ratio, self.max_aspect_ratio)
        if self.aspects != (1, 1) and not self.random_resized_crop:
            RECORD_WARPS.refuse("max_aspect_ratio without random_resized_crop")
        if self.random_resized_crop and self.rand_crop:
            raise ValueError("choose at most one of random_resized_crop and rand_crop")

    def _varied_size(self, width: int, height: int, rng: Generator) -> tuple[int, int] | None:
        for _ in range(10):
            area = width * height * rng.uniform(self.min_random_area, self.max_random_area)
            aspect = rng.uniform(*self.aspects) ** rng.choice((1, -1))
            w, h = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if 0 < w <= width and 0 < h <= height:
                return w, h
        return None

    def __call__(self, image: NDArray, size: tuple[int, int], rng: Generator) -> np.ndarray:
        interp = int(rng.integers(5)) if self.inter_method == 10 else self.inter_method
        if self.resize > 0:
            image = images.resize_short(image, self.resize, interp)
        if self.pad > 0:
            pad = self.pad
            image = images.copyMakeBorder(image, pad, pad, pad, pad, value=self.fill_value)
        width, height = images.size_of(image)
        crop, anywhere = None, self.rand_crop
        if self.random_resized_crop:
            if (self.min_random_area, self.max_random_area, *self.aspects) != (1, 1, 1, 1):
                crop = self._varied_size(width, height, rng)
            anywhere = crop is not None
        elif self.max_crop_size > 0:
            if not 0 < self.min_crop_size <= self.max_crop_size <= min(width, height):
                raise ValueError(
                    f"cannot crop {self.min_crop_size} to {self.max_crop_size} pixels square "
                    f"from an image of {width}x{height}"
                )
            side = int(rng.integers(self.min_crop_size, self.max_crop_size + 1))
            crop = side, side
        if crop is None:
            crop = size
            if height < size[1]:
                width, height = width * size[1] // height, size[1]
                image = images.resize_to(image, (width, height), interp)
            if width < size[0]:
                width, height = size[0], height * size[0] // width
                image = images.resize_to(image, (width, height), interp)
        room = width - crop[0], height - crop[1]
        x, y = (int(rng.integers(spare + 1)) if anywhere else spare // 2 for spare in room)
        pixels = peek(images.fixed_crop(image, x, y, *crop, size, interp))
        return (
            pixels[:, ::-1] if self.mirror or (self.rand_mirror and rng.random() < 0.5) else pixels
        )


@dataclass
class _Jitter:
    """Changes of colour that keep pixels within 0 to 255."""

    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    pca_noise: float = 0

    def __call__(self, pixels: np.ndarray, rng: Generator) -> np.ndarray:
        luma = np.array(LUMA if pixels.shape[2] == 3 else [1], np.float32)[:, None]
        blends: list[tuple[float, Any]] = [
            (self.brightness, lambda x: 0),
            (self.contrast, lambda x: (x @ luma).mean()),
            (self.saturation, lambda x: x @ luma),
        ]
        for i in rng.permutation(3):
            most, base_of = blends[i]
            if most > 0:
                change, pixels = rng.uniform(-most, most), pixels.astype(np.float32)
                pixels = np.rint(pixels * (1 + change) - base_of(pixels) * change).clip(0, 255)
        if self.pca_noise > 0 and pixels.shape[2] == 3:
            shift = np.array(EIGENVECTORS) @ (rng.normal(0, self.pca_noise, 3) * EIGENVALUES)
            pixels = np.rint(pixels + shift.astype(np.float32)).clip(0, 255)
        return pixels


@dataclass
class _Scaling:
    """((pixel - mean) * contrast + illumination) * scale / std, on CHW."""

    mean_img: FileName = ""
    mean_r: float = 0
    mean_g: float = 0
    mean_b: float = 0
    mean_a: float = 0
    std_r: float = 1
    std_g: float = 1
    std_b: float = 1
    std_a: float = 1
    scale: float = 1
    max_random_contrast: float = 0
    max_random_illumination: float = 0

    def prepare(self, shape: tuple[int, ...]) -> None:
        means = [self.mean_r, self.mean_g, self.mean_b]
        stds = [self.std_r, self.std_g, self.std_b]
        self._mean, self._std = (
            np.array(x, np.float32)[: shape[0], None, None] for x in (means, stds)
        )
        if self.mean_img:
            saved = nd.load(self.mean_img)
            arrays = list(saved.values() if isinstance(saved, dict) else saved)
            if [x.shape for x in arrays] != [shape]:
                raise FormatError(f"{self.mean_img} does not hold one array of shape {shape}")
            self._mean = arrays[0].asnumpy()

    def __call__(self, planes: np.ndarray, rng: Generator) -> np.ndarray:
        contrast = 1 + rng.uniform(-1, 1) * self.max_random_contrast
        illumination = rng.uniform(-1, 1) * self.max_random_illumination
        centred = (planes - self._mean) * contrast + illumination
        scaled: np.ndarray = centred * (self.scale / self._std)
        return scaled


def _taken(kind: Any, options: dict[str, Any]) -> Any:
    names = [field.name for field in dataclasses.fields(kind) if field.name in options]
    return kind(**{name: options.pop(name) for name in names})


class ImageRecordIter(MXDataIter):
    """Batches of CHW images in RGB or grey. Only `seed` and `seed_aug` decide what is random."""

    def __init__(
        self,
        *,
        path_imgrec: FileName,
        data_shape: Sequence[int],
        batch_size: int,
        path_imgidx: FileName | None = None,
        path_imglist: FileName | None = None,
        label_width: int = 1,
        shuffle: bool = False,
        seed: int = 0,
        seed_aug: int | None = None,
        num_parts: int = 1,
        part_index: int = 0,
        preprocess_threads: int = 4,
        dtype: Any = None,
        **options: Any,
    ) -> None:
        if len(data_shape) != 3 or data_shape[0] not in (1, 3):
            raise ValueError(f"data_shape must be (1 or 3, height, width), got {data_shape}")
        for name, inert in _INERT.items():
            if options.pop(name, inert) != inert:
                RECORD_WARPS.refuse(name)
        options = {name: value for name, value in options.items() if name not in _HINTS}
        self._shape, self._label_width = tuple(data_shape), label_width
        self._geometry, self._jitter = _taken(_Geometry, options), _taken(_Jitter, options)
        self._scaling = _taken(_Scaling, options)
        if as_dtype(dtype).kind != "f" and (
            as_dtype(dtype) != np.uint8 or self._scaling != _Scaling()
        ):
            raise ValueError("dtype must be a float type, or uint8 with no mean, std or scale")
        self._scaling.prepare(self._shape)
        self._records = Records(path_imgrec, path_imgidx, path_imglist)
        self._part = np.array(part_of(len(self._records), num_parts, part_index), np.int64)
        self._shuffler = np.random.default_rng([seed, 0]) if shuffle else None
        self._augmenter = np.random.default_rng([seed if seed_aug is None else seed_aug, 1])
        self._threads = ThreadPoolExecutor(max(preprocess_threads, 1))
        shapes = self._shape, (label_width,) if label_width > 1 else ()
        super().__init__(len(self._part), batch_size, shapes, (dtype, None), **options)

    def _new_order(self) -> np.ndarray:
        return self._part if self._shuffler is None else self._shuffler.permutation(self._part)

    def _example(self, position: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        (label, encoded), source = self._records[position], self._records.describe(position)
        if np.size(label) != self._label_width:
            raise ValueError(
                f"{source} has {np.size(label)} labels, but label_width is {self._label_width}"
            )
        channels, height, width = self._shape
        image = images.decode(encoded, int(channels == 3), source)
        pixels = self._jitter(self._geometry(image, (width, height), rng), rng)
        return self._scaling(np.ascontiguousarray(pixels.transpose(2, 0, 1)), rng), np.ravel(label)

    def _load(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        examples = self._threads.map(self._example, chosen, self._augmenter.spawn(len(chosen)))
        data, labels = zip(*examples, strict=True)
        return np.stack(data), np.stack(labels)


def ImageRecordUInt8Iter(**options: Any) -> ImageRecordIter:
    """`ImageRecordIter` with pixels as bytes."""
    options["dtype"] = "uint8"
    return ImageRecordIter(**options)
