"""Small images for the ladders, held in memory: MNIST's IDX files, or a folder of photos."""

import gzip
import math
import os
import re
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from model_zoo.datasets import DataError
from model_zoo.datasets.files import is_photo, walk
from model_zoo.datasets.splits import folder_split, standard_name
from model_zoo.photos import PhotoError, read_photo

UNLABELLED = -1

_IDX_IMAGES = re.compile(r"(?:.*[-_.])?(train|t10k|test)[-_.]images[-_.]idx3[-_.]ubyte(?:\.gz)?")
_UNLABELLED_FOLDERS = ("unlabelled", "unlabeled")
_MOST_BYTES = 2 << 30  # Of one split's pixels.
_MOST_HELD_OUT = 1000
_LARGEST_KEPT_SIDE, _USUAL_SIZE = 64, (32, 32)


@dataclass(frozen=True)
class Images:
    pixels: np.ndarray  # Bytes, as (count, channels, height, width).
    labels: np.ndarray  # Indices into `classes`, or UNLABELLED.
    classes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(self, pixels=self.pixels[rows], labels=self.labels[rows])

    def floats(self) -> np.ndarray:
        """The pixels as the networks take them, from 0 to 1."""
        return self.pixels.astype(np.float32) / 255

    def labelled(self) -> Self:
        return self.take(self.labels != UNLABELLED)

    def balanced(self, count: int, seed: int) -> Self:
        """`count` labelled images: as many of each class, for as long as the class has more."""
        known = self.labelled()
        return known.take(np.argsort(_ranks(known.labels, seed), kind="stable")[:count])

    def hold_out(self) -> tuple[Self, Self]:
        """The images to train on, and a tenth of each class to validate on: 1,000 at most."""
        ranks = _ranks(self.labels, seed=0)
        candidates = np.flatnonzero(ranks % 10 == 1)  # Each class keeps its first image.
        held = candidates[np.argsort(ranks[candidates], kind="stable")[:_MOST_HELD_OUT]]
        return self.take(np.setdiff1d(np.arange(len(self)), held)), self.take(held)

    def checksum(self) -> int:
        return zlib.crc32(np.ascontiguousarray(self.pixels).data)


def _ranks(labels: np.ndarray, seed: int) -> np.ndarray:
    """Each image's place in a shuffle of its class."""
    order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


class ImageSource:
    """A folder of IDX files or of photos. Its splits are `train`, `val` and `test`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if not self.path.is_dir():
            problem = "is a file" if self.path.exists() else "does not exist"
            raise DataError(f"{path} {problem}. Give a folder of photos or of MNIST files")
        self._idx: dict[str, Path] = {}
        self._photos: dict[str, list[tuple[Path, str | None]]] = {}
        for file in walk(self.path):
            if match := _IDX_IMAGES.fullmatch(file.name):
                self._add_idx("train" if match[1] == "train" else "test", file)
            elif is_photo(file):
                self._add_photo(file)
        self.splits = tuple(self._idx or self._photos)
        if not self.splits:
            raise DataError(f"{path} holds no photos, and no file like train-images-idx3-ubyte")

    def _add_idx(self, split: str, file: Path) -> None:
        first = self._idx.setdefault(split, file)
        if file not in (first, first.with_name(f"{first.name}.gz")):
            raise DataError(f"{first} and {file} are both {split} images. Move one away")

    def _add_photo(self, file: Path) -> None:
        folders = file.relative_to(self.path).parts[:-1]
        split = folder_split(folders[:1], standard=True)
        inner = folders[1:] if split else folders
        name = inner[0] if inner and inner[0].lower() not in _UNLABELLED_FOLDERS else None
        split = split if split in ("val", "test") else "train"
        self._photos.setdefault(split, []).append((file, name))

    def read(
        self, split: str, size: Sequence[int] | None = None, channels: int | None = None
    ) -> Images:
        """Every image of a split, checked. `size` and `channels` are the data's unless given."""
        if split not in self.splits:
            raise DataError(f"{self.path} has no split {split!r}, only {', '.join(self.splits)}")
        if self._idx:
            return _read_digits(self._idx[split], size, channels or 1)
        return _read_photos(self._photos[split], size, channels)

    def train_and_val(
        self, size: Sequence[int] | None = None, channels: int | None = None
    ) -> tuple[Images, Images]:
        """Without a `val` folder, validation images are held out of the training ones."""
        train = self.read("train", size, channels)
        if "val" not in self.splits:
            return train.hold_out()
        return train, self.read("val", train.pixels.shape[2:], train.pixels.shape[1])

    def to_evaluate(self, split: str | None, shape: Sequence[int], trained_on: int) -> Images:
        """With no `split`: `test`, `val`, or all of a folder that the network has not seen.

        `trained_on` is the checksum of the images that it has seen.
        """
        form = shape[1:], shape[0]
        if split is None:
            first = next(name for name in ("test", "val", "train") if name in self.splits)
            images = self.read(first, *form)
            seen, held = images.hold_out()
            return held if first == "train" and seen.checksum() == trained_on else images
        name = standard_name(split) or split
        if name in ("train", "val") and "val" not in self.splits:
            return self.train_and_val(*form)[name == "val"]
        return self.read(name, *form)


def _check_size(where: Path, shape: Sequence[int]) -> None:
    if math.prod(shape) > _MOST_BYTES:
        raise DataError(
            f"{where} would take {math.prod(shape):,} bytes as an array of {tuple(shape)}, "
            f"over the limit of {_MOST_BYTES:,}"
        )


def _read_idx(path: Path, rank: int) -> np.ndarray:
    if not path.is_file():  # Reading a pipe would wait for ever.
        raise DataError(f"{path} is not a regular file")
    try:
        with path.open("rb") as raw:
            # Browsers unpack a download and keep its name, so the suffix proves nothing.
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            header = file.read(4 + 4 * rank)
            if len(header) < 4 + 4 * rank or header[:4] != bytes([0, 0, 8, rank]):
                raise DataError(f"{path} is not an IDX file of bytes in {rank} dimensions")
            shape = struct.unpack(f">{rank}I", header[4:])
            _check_size(path, shape)
            data = file.read(math.prod(shape) + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"cannot read {path}: {error}") from error
    if not data:
        raise DataError(f"{path} has a header, but no data")
    if len(data) != math.prod(shape):
        problem = "cut short" if len(data) < math.prod(shape) else "too long"
        raise DataError(f"{path} is {problem} for the shape {shape} in its header")
    return np.frombuffer(data, np.uint8).reshape(shape)


def _read_digits(path: Path, size: Sequence[int] | None, channels: int) -> Images:
    pixels = _read_idx(path, 3)
    _check_size(path, (len(pixels), channels, *(size or pixels.shape[1:])))
    if size is not None and tuple(size) != pixels.shape[1:]:
        pixels = np.stack([_resized(Image.fromarray(digit), size) for digit in pixels])
    pixels = pixels[:, None].repeat(channels, axis=1)
    name = re.sub(r"images(.)idx3(.ubyte)(\.gz)?$", r"labels\1idx1\2", path.name)
    found = [file for file in (path.parent / name, path.parent / f"{name}.gz") if file.exists()]
    if not found:
        return Images(pixels, np.full(len(pixels), UNLABELLED), ())
    numbers, labels = np.unique(_read_idx(found[0], 1), return_inverse=True)
    if len(labels) != len(pixels):
        raise DataError(f"{found[0]} has {len(labels)} labels, but {path} has {len(pixels)} images")
    return Images(pixels, labels, tuple(map(str, numbers)))


def _resized(photo: Image.Image, size: Sequence[int]) -> np.ndarray:
    return np.asarray(photo.resize((size[1], size[0]), Image.Resampling.BILINEAR))


def _photo(path: Path) -> Image.Image:
    if not path.is_file():
        raise DataError(f"{path} is not a regular file")
    try:
        return read_photo(path)
    except PhotoError as error:
        raise DataError(str(error)) from error


def _read_photos(
    files: list[tuple[Path, str | None]], size: Sequence[int] | None, channels: int | None
) -> Images:
    if size is None:
        width, height = _photo(files[0][0]).size
        size = (height, width) if max(height, width) <= _LARGEST_KEPT_SIDE else _USUAL_SIZE
    shape = (len(files), channels or 3, *size)
    _check_size(files[0][0].parent, shape)
    pixels = np.empty(shape, np.uint8)
    for row, (path, _) in zip(pixels, files, strict=True):
        photo = _photo(path).convert("L" if channels == 1 else "RGB")
        row[:] = np.atleast_3d(_resized(photo, size)).transpose(2, 0, 1)
    if channels is None and all((row == row[:1]).all() for row in pixels):
        pixels = pixels[:, :1].copy()
    classes = sorted({name for _, name in files if name is not None})
    index = {None: UNLABELLED} | {name: i for i, name in enumerate(classes)}
    return Images(pixels, np.array([index[name] for _, name in files]), tuple(classes))
