"""Reading, resizing, cropping and rotating single images. Sizes are (width, height)."""

import math
import os
import random
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from hybrid import ndarray as nd
from hybrid.core.errors import MissingFileError, OperandError
from hybrid.data import codec
from hybrid.data.host import adopt
from hybrid.formats.atomic import FileName
from hybrid.ndarray import NDArray

__all__ = [
    "center_crop",
    "color_normalize",
    "copyMakeBorder",
    "fixed_crop",
    "imdecode",
    "imread",
    "imresize",
    "imrotate",
    "random_crop",
    "random_rotate",
    "random_size_crop",
    "resize_short",
    "scale_down",
]

Size: TypeAlias = Sequence[int]
Crop: TypeAlias = tuple[NDArray, tuple[int, int, int, int]]  # The image, and (x, y, width, height).

_BORDERS = {0: "constant", 1: "edge", 2: "symmetric", 3: "wrap", 4: "reflect"}


def _delivered(result: NDArray, out: NDArray | None) -> NDArray:
    return result if out is None else result.copyto(out)


def decode(data: bytes, flag: int, source: str, to_rgb: bool = True) -> NDArray:
    if flag not in (codec.GREY, codec.COLOUR):
        raise OperandError(f"flag must be 1 (colour) or 0 (grey), got {flag!r}")
    pixels = codec.decode(data, flag, source)
    return adopt(pixels if to_rgb else codec.swap_red_and_blue(pixels))


def read_file(filename: FileName) -> bytes:
    try:
        with open(os.fspath(filename), "rb") as file:
            return file.read()
    except FileNotFoundError:
        raise MissingFileError(f"there is no file {filename}") from None


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    """A uint8 HWC image from a file's bytes: RGB (BGR without `to_rgb`), or grey with flag 0."""
    if isinstance(buf, NDArray | np.ndarray):
        buf = np.asarray(buf).tobytes()
    if not isinstance(buf, bytes | bytearray | memoryview):
        raise ValueError(f"imdecode needs bytes or an array of them, got {type(buf).__name__}")
    return _delivered(decode(bytes(buf), flag, "the buffer", to_rgb), out)


def imread(
    filename: FileName, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None
) -> NDArray:
    """`imdecode` of a file. EXIF rotation is ignored."""
    return _delivered(decode(read_file(filename), flag, str(filename), to_rgb), out)


def imresize(src: NDArray, w: int, h: int, interp: int = 1, out: NDArray | None = None) -> NDArray:
    """`interp` is 0 (nearest), 1 (bilinear), 2 (bicubic), 3 (area) or 4 (Lanczos)."""
    resized: NDArray = nd._internal._cvimresize(src, w, h, interp, out=out)
    return resized


def choose_interpolation(interp: int, sizes: Sequence[int] = ()) -> int:
    """Resolve 9 (by `sizes`: old height and width, new height and width) and 10 (at random)."""
    if interp == 9:
        if not sizes:
            return 2
        old_height, old_width, height, width = sizes
        if height > old_height and width > old_width:
            return 2
        return 3 if height < old_height and width < old_width else 1
    if interp == 10:
        return random.randint(0, 4)
    if interp not in range(5):
        raise ValueError(f"interp must be 0 to 4, 9 (automatic) or 10 (random), got {interp!r}")
    return interp


def size_of(src: NDArray) -> tuple[int, int]:
    if src.ndim != 3:
        raise OperandError(f"expected an image of (height, width, channels), got {src.shape}")
    return src.shape[1], src.shape[0]


def resize_to(src: NDArray, size: Size, interp: int) -> NDArray:
    chosen = choose_interpolation(interp, (*size_of(src)[::-1], size[1], size[0]))
    return imresize(src, size[0], size[1], chosen)


def resize_short(src: NDArray, size: int, interp: int = 2) -> NDArray:
    """Resize so that the shorter side is `size`."""
    width, height = size_of(src)
    short = min(width, height)
    return resize_to(src, (size * width // short, size * height // short), interp)


def scale_down(src_size: Size, size: Size) -> tuple[int, int]:
    """`size`, shrunk in proportion if need be to fit in `src_size`."""
    width: float = size[0]
    height: float = size[1]
    if height > src_size[1]:
        width, height = width * src_size[1] / height, src_size[1]
    if width > src_size[0]:
        width, height = src_size[0], height * src_size[0] / width
    return int(width), int(height)


def fixed_crop(
    src: NDArray, x0: int, y0: int, w: int, h: int, size: Size | None = None, interp: int = 2
) -> NDArray:
    """Crop, and then resize to `size` if it is given. As in a slice, the image's edges limit it."""
    part: NDArray = src[y0 : y0 + h, x0 : x0 + w]
    return part if size is None or (w, h) == tuple(size) else resize_to(part, size, interp)


def _crop(src: NDArray, box: tuple[int, int, int, int], size: Size, interp: int) -> Crop:
    return fixed_crop(src, *box, size, interp), box


def _crop_anywhere(src: NDArray, w: int, h: int, size: Size, interp: int) -> Crop:
    width, height = size_of(src)
    box = random.randint(0, width - w), random.randint(0, height - h), w, h
    return _crop(src, box, size, interp)


def random_crop(src: NDArray, size: Size, interp: int = 2) -> Crop:
    """A crop at a random place, and its box. An image that is too small is enlarged."""
    return _crop_anywhere(src, *scale_down(size_of(src), size), size, interp)


def center_crop(src: NDArray, size: Size, interp: int = 2) -> Crop:
    """The middle of an image, and its box. An image that is too small is enlarged."""
    width, height = size_of(src)
    w, h = scale_down((width, height), size)
    return _crop(src, ((width - w) // 2, (height - h) // 2, w, h), size, interp)


def random_size_crop(
    src: NDArray,
    size: Size,
    area: Any,
    ratio: Sequence[float],
    interp: int = 2,
    min_area: float | None = None,
) -> Crop:
    """A crop with a random share of the area and aspect ratio, resized to `size`, and its box."""
    area = area if min_area is None else min_area
    least, most = area if np.ndim(area) else (area, 1.0)
    width, height = size_of(src)
    for _ in range(10):
        pixels = random.uniform(least, most) * width * height
        aspect = math.exp(random.uniform(math.log(ratio[0]), math.log(ratio[1])))
        w, h = round(math.sqrt(pixels * aspect)), round(math.sqrt(pixels / aspect))
        if 0 < w <= width and 0 < h <= height:
            return _crop_anywhere(src, w, h, size, interp)
    return center_crop(src, size, interp)


def color_normalize(src: Any, mean: Any, std: Any = None) -> Any:
    """Subtract `mean` and divide by `std`, in place. Either may be None."""
    if mean is not None:
        src -= mean
    if std is not None:
        src /= std
    return src


def copyMakeBorder(
    src: NDArray,
    top: int,
    bot: int,
    left: int,
    right: int,
    type: int = 0,
    value: float = 0,
    values: Any = (),
    out: NDArray | None = None,
) -> NDArray:
    """Pad with `value`, or with `values` by channel. Other `type`s are OpenCV's borders.

    Those are 1 (repeat the edge), 2 (mirror), 3 (wrap) and 4 (mirror without the edge).
    """
    width, height = size_of(src)
    if type not in _BORDERS or min(top, bot, left, right) < 0:
        raise OperandError(
            f"copyMakeBorder needs a type from 0 to 4 and no negative margin, got type {type} "
            f"and margins {top, bot, left, right}"
        )
    pixels = np.pad(src.asnumpy(), ((top, bot), (left, right), (0, 0)), _BORDERS[type])  # type: ignore[call-overload]
    if type == 0:
        given, channels = np.ravel(values), src.shape[2]
        fill = np.append(given, np.zeros(channels))[:channels] if given.size else np.array(value)
        if pixels.dtype.kind in "iu":
            fill = np.clip(np.rint(fill), np.iinfo(pixels.dtype).min, np.iinfo(pixels.dtype).max)
        pixels[:top] = pixels[top + height :] = pixels[:, :left] = pixels[:, left + width :] = fill
    return _delivered(adopt(pixels).as_in_context(src.context), out)


def imrotate(
    src: NDArray, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False
) -> NDArray:
    """Rotate float32 CHW or NCHW images anticlockwise, by one angle or by one each.

    `zoom_in` enlarges them until no padding shows, and `zoom_out` shrinks them until all shows.
    """
    if zoom_in and zoom_out:
        raise ValueError("choose at most one of zoom_in and zoom_out")
    if src.dtype != np.float32:
        raise TypeError(f"imrotate needs float32 images, got {src.dtype.__name__}")
    if src.ndim not in (3, 4):
        raise ValueError(f"imrotate needs CHW or NCHW images, got {src.shape}")
    batch = src if src.ndim == 4 else src.expand_dims(0)
    count, _, height, width = batch.shape
    angles = np.radians(np.asarray(rotation_degrees, np.float64))
    if angles.ndim and src.ndim == 3:
        raise TypeError("a single image is rotated by a number, not by an array")
    if angles.shape not in ((), (count,)):
        raise ValueError(f"{count} images need as many angles, got shape {angles.shape}")
    angles = np.broadcast_to(angles, (count,)).reshape(count, 1, 1)
    cos, sin = np.cos(angles), np.sin(angles)
    half_height, half_width = (height - 1) / 2, (width - 1) / 2
    y, x = np.arange(height)[:, None] - half_height, np.arange(width) - half_width
    grid = np.stack(
        [(x * cos - y * sin) / (half_width or 1), (x * sin + y * cos) / (half_height or 1)], axis=1
    )
    if zoom_in or zoom_out:
        cos, sin = abs(cos), abs(sin)
        growth = np.maximum(cos + sin * height / width, cos + sin * width / height)[:, None]
        grid = grid * growth if zoom_out else grid / growth
    rotated = nd.BilinearSampler(batch, nd.array(grid, src.context))
    result: NDArray = rotated if src.ndim == 4 else rotated[0]
    return result


def random_rotate(
    src: NDArray, angle_limits: Sequence[float], zoom_in: bool = False, zoom_out: bool = False
) -> NDArray:
    """`imrotate`, with an angle from the range for each image."""
    low, high = angle_limits
    angles = np.random.uniform(low, high, size=src.shape[0] if src.ndim == 4 else None)
    return imrotate(src, angles, zoom_in, zoom_out)
