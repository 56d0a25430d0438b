"""A photo where it is stored, in a file or in a record. It is decoded only on demand."""

import contextlib
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from PIL import ExifTags, Image

from model_zoo.datasets.errors import DataError
from model_zoo.photos import PhotoError, as_rgb, open_photo

# What shows a photo upright, by its EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
AS_STORED = 1


def turned(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """A width and height after the turn that an EXIF orientation asks for, or before it."""
    return (size[1], size[0]) if orientation >= 5 else size


@dataclass(frozen=True)
class StoredPhoto:
    where: str
    """The path, or else words that identify the record."""
    fetch: Callable[[], bytes] | None = field(default=None, compare=False)

    @contextlib.contextmanager
    def _open(self) -> Iterator[Image.Image]:
        source = io.BytesIO(self.fetch()) if self.fetch else self.where
        try:
            with open_photo(source, self.where) as stored:
                if stored.format == "TIFF":  # Pillow turns these itself, as it loads them.
                    stored.load()
                yield stored
        except PhotoError as error:
            raise DataError(str(error)) from error

    def measure(self) -> tuple[tuple[int, int], int]:
        """The width and height as stored, and the EXIF orientation."""
        with self._open() as stored:
            orientation = stored.getexif().get(ExifTags.Base.Orientation)
            return stored.size, int(orientation) if orientation in _TURNS else AS_STORED

    def decode(self, orientation: int, size: tuple[int, int] | None = None) -> Image.Image:
        """The photo in RGB, turned, and resized if a width and height are given."""
        with self._open() as stored:
            if size is None:
                photo = as_rgb(stored)
            else:
                size = turned(size, orientation)
                draft = stored.draft(None, size)  # A JPEG decodes faster at 1/2, 1/4 or 1/8.
                box = draft[1] if draft else None
                photo = as_rgb(stored).resize(size, Image.Resampling.HAMMING, box, reducing_gap=3)
        return photo.transpose(_TURNS[orientation]) if orientation in _TURNS else photo
