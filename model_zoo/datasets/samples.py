"""Labelled photos in one form, whichever format they came from."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from PIL import Image

import hybrid as mx
from model_zoo.datasets.errors import DataError
from model_zoo.datasets.stored import AS_STORED, StoredPhoto

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MOST_THREADS = 8
_MOST_NAMED = 5


def in_threads(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """`work` on each item. An error or Ctrl-C cancels what has not begun."""
    pool = ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1))
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


@dataclass(frozen=True, eq=False)
class Sample:
    """One photo and its objects. Every box has an area and lies inside the photo."""

    name: str
    width: int
    height: int
    boxes: np.ndarray
    """(n, 4) float32: left, top, right and bottom, in the pixels of what `read` returns."""
    labels: np.ndarray
    """(n,) indices into the data's classes."""
    difficult: np.ndarray
    crowd: np.ndarray
    photo: StoredPhoto
    orientation: int = AS_STORED

    def read(self, size: tuple[int, int] | None = None) -> Image.Image:
        """The photo in RGB. A smaller `size` (height, width) makes a large JPEG quick to read."""
        return self.photo.decode(self.orientation, size and (size[1], size[0]))


def _fault(sample: Sample) -> str | None:
    try:
        sample.read((1, 1))
    except DataError as error:
        return str(error)
    return None


class DetectionData(mx.gluon.data.Dataset):
    """One split of a data set.

    An item is the image (height, width, 3) as uint8, and a float32 NumPy array with a row per
    object: four corners, the class, and 1 if it is difficult or a crowd.
    """

    def __init__(self, classes: Sequence[str], samples: Sequence[Sample], split: str) -> None:
        self.classes, self.samples, self.split = tuple(classes), list(samples), split

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, idx: int) -> tuple[mx.nd.NDArray, np.ndarray]:
        sample = self.samples[idx]
        label = np.column_stack([sample.boxes, sample.labels, sample.difficult | sample.crowd])
        return mx.nd.array(np.asarray(sample.read()), mx.cpu(), "uint8"), label.astype(np.float32)

    def __repr__(self) -> str:
        objects = sum(len(sample.labels) for sample in self.samples)
        return (
            f"<DetectionData {self.split}: {len(self)} photos, {objects} objects, "
            f"{len(self.classes)} classes>"
        )

    def verify(self) -> None:
        """Decode every photo, and raise a `DataError` that names the damaged ones."""
        faults = [fault for fault in in_threads(_fault, self.samples) if fault]
        if len(faults) > _MOST_NAMED:
            faults[_MOST_NAMED:] = [f"and {len(faults) - _MOST_NAMED} more photos"]
        if faults:
            raise DataError("\n".join(faults))
