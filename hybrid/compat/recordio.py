"""`mxnet.recordio`. Its images are NumPy arrays in OpenCV's channel order, BGR."""

from typing import Any

import numpy as np

from hybrid.data import codec
from hybrid.formats.recordio import IRHeader, MXIndexedRecordIO, MXRecordIO, pack, unpack

__all__ = [
    "IRHeader",
    "MXIndexedRecordIO",
    "MXRecordIO",
    "pack",
    "pack_img",
    "unpack",
    "unpack_img",
]


def pack_img(header: Any, img: Any, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """A record of a header and an encoded image. For ".png", `quality` is the compression."""
    return pack(header, codec.encode(codec.swap_red_and_blue(np.asarray(img)), img_fmt, quality))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, np.ndarray]:
    """The header and the image: in colour (1), grey (0) or as stored (-1). Grey has two axes."""
    header, encoded = unpack(s)
    pixels = codec.decode(encoded, iscolor, f"the image of record {header.id}")
    return header, pixels[:, :, 0] if pixels.shape[2] == 1 else codec.swap_red_and_blue(pixels)
