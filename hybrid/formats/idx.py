"""IDX, the format of MNIST: a type, a rank, big-endian sizes, and then the numbers."""

import gzip
import math
import struct
import zlib

import numpy as np

from hybrid.core.errors import FormatError
from hybrid.formats.atomic import FileName

_BYTES = b"\0\0\x08"
_CHUNK = 1 << 24


def read_idx(path: FileName, rank: int) -> np.ndarray:
    """The array of bytes in a file, which may be gzipped."""
    with open(path, "rb") as probe:
        opener = gzip.open if probe.read(2) == b"\x1f\x8b" else open
    try:
        with opener(path, "rb") as file:
            head = file.read(4 + 4 * rank)
            if len(head) < 4 + 4 * rank or head[:4] != _BYTES + bytes([rank]):
                raise FormatError(f"{path} is not an IDX file of bytes with {rank} axes")
            shape = struct.unpack_from(f">{rank}I", head, 4)
            size, data = math.prod(shape), bytearray()
            # In pieces, so that a false header cannot cause a large allocation.
            while len(data) <= size and (piece := file.read(_CHUNK)):
                data += piece
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FormatError(f"{path} is damaged: {error}") from None
    if len(data) != size:
        raise FormatError(f"{path} is damaged: its length does not fit its shape, {shape}")
    return np.frombuffer(data, np.uint8).reshape(shape)


def read_labelled(images_path: FileName, labels_path: FileName) -> tuple[np.ndarray, np.ndarray]:
    """Images as (count, height, width), and a label for each."""
    images, labels = read_idx(images_path, 3), read_idx(labels_path, 1)
    if len(images) != len(labels):
        raise FormatError(
            f"{images_path} has {len(images)} images, but {labels_path} has {len(labels)} labels"
        )
    return images, labels
