"""ImageNet's classes, and the form in which its classifiers take a photo."""

from importlib import resources

import numpy as np
from PIL import Image

CLASS_COUNT = 1000
_SHORT_SIDE, _CROP = 256, 224
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)
_LONGEST_ASPECT = 16


def class_names() -> list[str]:
    """The first name of each class, in the order of a classifier's outputs."""
    table = resources.files("model_zoo").joinpath("data/imagenet_classes.tsv")
    return [line.split("\t")[1].split(",")[0] for line in table.read_text("utf-8").splitlines()]


def preprocess(photo: Image.Image) -> np.ndarray:
    """The normalized centre of an RGB photo, as float32 of shape (3, 224, 224)."""
    short = min(photo.size)
    # A thin strip would be enlarged to gigabytes, nearly all of it outside the final crop.
    photo = _centre(photo, *(min(side, _LONGEST_ASPECT * short) for side in photo.size))
    width, height = (_SHORT_SIDE * side // short for side in photo.size)
    photo = _centre(photo.resize((width, height), Image.Resampling.BILINEAR), _CROP, _CROP)
    pixels: np.ndarray = (np.asarray(photo, np.float32) / 255 - MEAN) / STD
    return pixels.transpose(2, 0, 1)


def _centre(photo: Image.Image, width: int, height: int) -> Image.Image:
    left, top = (photo.width - width) // 2, (photo.height - height) // 2
    return photo.crop((left, top, left + width, top + height))
