"""Decoding and encoding images with Pillow, in the forms that OpenCV gave to MXNet."""

import io
from typing import Any

import numpy as np

from hybrid.core.errors import FormatError

UNCHANGED, GREY, COLOUR = -1, 0, 1
# Pillow knows many more, and runs another program for one of them.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF", "JPEG2000")
_EXTENSIONS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".bmp": "BMP"}


def _mode_for(image: Any, flag: int) -> str:
    if flag != UNCHANGED:
        return "L" if flag == GREY else "RGB"
    if image.mode in ("1", "L"):
        return "L"
    return "RGBA" if image.mode in ("LA", "RGBA") or "transparency" in image.info else "RGB"


def _pixels(image: Any, flag: int) -> np.ndarray:
    from PIL import Image

    if image.mode.startswith("I"):  # 16 bits of grey, which convert() would clip, not scale.
        deep = np.asarray(image).astype(np.uint16)
        if flag == UNCHANGED:
            return deep
        image = Image.fromarray((deep >> 8).astype(np.uint8))
    mode = _mode_for(image, flag)
    if mode == "L":
        image.draft("L", None)  # A JPEG's own luminance, without a trip through RGB.
    if image.mode == "P":
        image = image.convert("RGBA")
    return np.array(image if image.mode == mode else image.convert(mode))


def decode(data: bytes, flag: int, source: str) -> np.ndarray:
    """(height, width, channels) in RGB order. EXIF rotation is ignored. Errors name `source`."""
    from PIL import Image, UnidentifiedImageError

    if flag not in (UNCHANGED, GREY, COLOUR):
        raise ValueError(f"flag must be 1 (colour), 0 (grey) or -1 (as stored), got {flag!r}")
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            return np.atleast_3d(_pixels(image, flag))
    except UnidentifiedImageError:
        raise FormatError(f"{source} is not an image ({', '.join(_FORMATS)})") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise FormatError(f"{source} cannot be decoded: {error}") from None


def encode(pixels: np.ndarray, extension: str, quality: int) -> bytes:
    """A file's bytes, from RGB(A) or grey. `quality` is 0 to 100, or for PNG the compression."""
    from PIL import Image

    if (kind := _EXTENSIONS.get(extension.lower())) is None:
        raise ValueError(f"the format must be one of {', '.join(_EXTENSIONS)}, got {extension!r}")
    if pixels.ndim not in (2, 3) or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(f"expected (height, width) and 1, 3 or 4 channels, got {pixels.shape}")
    if pixels.shape[2:] == (1,):
        pixels = pixels[:, :, 0]
    is_deep_grey = pixels.dtype == np.uint16 and pixels.ndim == 2 and kind == "PNG"
    if pixels.dtype != np.uint8 and not is_deep_grey:
        pixels = np.clip(np.rint(pixels), 0, 255).astype(np.uint8)
    image, file = Image.fromarray(pixels), io.BytesIO()
    if kind == "JPEG" and image.mode == "RGBA":
        image = image.convert("RGB")
    image.save(file, kind, quality=quality, compress_level=min(max(quality, 0), 9))
    return file.getvalue()


def swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    """RGB(A) from BGR(A), or the reverse. Grey is unchanged."""
    if pixels.shape[2:] not in ((3,), (4,)):
        return pixels
    return pixels.take([2, 1, 0, 3][: pixels.shape[2]], axis=2)
