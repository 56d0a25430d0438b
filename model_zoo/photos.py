"""Reading a photo, whatever its format, as upright 8-bit RGB."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

# Threads that change the warning filters at the same time leave them changed.
_OPENING = threading.Lock()


class PhotoError(ValueError):
    """A photo is missing, damaged or too large. The message names it."""


@contextlib.contextmanager
def open_photo(source: str | os.PathLike[str] | BinaryIO, name: str) -> Iterator[Image.Image]:
    """The photo as stored, not yet decoded. Whatever fails in the block is a `PhotoError`."""
    try:
        with _OPENING, warnings.catch_warnings():
            # Pillow warns from 89 megapixels, which cameras reach, and refuses twice that.
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            stored = Image.open(source)
        with stored:
            yield stored
    except Exception as error:  # Pillow's decoders raise nearly every kind on damaged data.
        raise PhotoError(f"cannot read {name}: {_reason(error)}") from error


def read_photo(path: str | os.PathLike[str]) -> Image.Image:
    """The photo as its EXIF orientation says to show it. An alpha channel is dropped."""
    with open_photo(path, os.fspath(path)) as stored:
        ImageOps.exif_transpose(stored, in_place=True)
        return as_rgb(stored)


def _reason(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError | MemoryError):
        return f"it is too large. {error}"
    if isinstance(error, UnidentifiedImageError):
        return "it is damaged, or not in an image format that Pillow knows"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return f"it is damaged ({error})"


def as_rgb(photo: Image.Image) -> Image.Image:
    if photo.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255.
        levels = np.nan_to_num(np.asarray(photo, np.float32))
        white = (1 if levels.max() <= 1 else 255) if photo.mode == "F" else 65535
        photo = Image.fromarray(np.rint(levels * (255 / white)).clip(0, 255).astype(np.uint8))
    elif photo.mode == "P":
        photo = photo.convert("RGBA")  # Pillow warns if a transparent palette goes straight to RGB.
    return photo.convert("RGB")
