"""`nd.image`: layout, crops, flips and colour. Images are HWC until `to_tensor`."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from hybrid.core import primitives as p
from hybrid.core import random
from hybrid.core.dtypes import FLOAT32, FLOAT64, DType, math_dtype
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.checks import check_positive, check_rank
from hybrid.ops.image_resize import saturate
from hybrid.ops.registry import operator

_Blend: TypeAlias = tuple[Value, Callable[[Value], Value]]  # A factor, and what is blended in.

LUMA = (0.299, 0.587, 0.114)
# The principal components of ImageNet's colours. Each row is for one of red, green and blue.
EIGENVALUES = (55.46, 4.794, 1.148)
EIGENVECTORS = ((-0.5675, 0.7192, 0.4009), (-0.5808, -0.0045, -0.8140), (-0.5836, -0.6948, 0.4203))


def _vector(numbers: Sequence[float], dtype: DType, like: Value) -> Value:
    return p.concat([p.full((1,), number, dtype, like.ctx) for number in numbers], 0)


def _part(x: Value, axis: int, start: int, size: int = 1) -> Value:
    return p.slice_along(x, axis, range(start, start + size))


def _check_image(data: Value) -> None:
    if data.ndim != 3 or data.shape[2] not in (1, 3):
        raise OperandError(f"expected (height, width, 1 or 3 channels), got {data.shape}")


def _pixels(data: Value) -> Value:
    _check_image(data)
    return p.cast(data, math_dtype(data.dtype))


def _stored(x: Value, dtype: DType) -> Value:
    return p.cast(saturate(x, dtype), dtype)


def _between(low: float, high: float, like: Value) -> Value:
    return random.uniform((), like.dtype, like.ctx) * (high - low) + low


@operator("_image_to_tensor")
def to_tensor(data: Value) -> Value:
    """HWC or NHWC in [0, 255] to float32 CHW or NCHW in [0, 1]."""
    check_rank(data.shape, 3, 4)
    return p.cast(p.move_axis(data, data.ndim - 1, data.ndim - 3), FLOAT32) / 255


@operator("_image_normalize")
def normalize(data: Value, mean: tuple[float, ...] = (0,), std: tuple[float, ...] = (1,)) -> Value:
    """(data - mean) / std for CHW or NCHW, with one number or one for each channel."""
    check_rank(data.shape, 3, 4)
    channels, wide = data.shape[-3], math_dtype(data.dtype)
    if channels not in (1, 3):
        raise OperandError(f"expected 1 or 3 channels before height and width, got {data.shape}")
    if not {len(mean), len(std)} <= {1, channels}:
        raise OperandError(f"mean {mean} and std {std} do not fit {channels} channel(s)")
    shift, scale = (
        x[0] if len(x) == 1 else p.reshape(_vector(x, wide, data), (channels, 1, 1))
        for x in (mean, std)
    )
    return p.cast((p.cast(data, wide) - shift) / scale, data.dtype)


@operator("_image_crop")
def crop(data: Value, x: int, y: int, width: int, height: int) -> Value:
    """The part of HWC or NHWC images whose top left corner is (x, y)."""
    check_rank(data.shape, 3, 4)
    check_positive(width=width, height=height)
    if not (0 <= x <= data.shape[-2] - width and 0 <= y <= data.shape[-3] - height):
        raise OperandError(f"{width}x{height} pixels at ({x}, {y}) do not lie within the image")
    return _part(_part(data, data.ndim - 3, y, height), data.ndim - 2, x, width)


def _flip(data: Value, axis: int) -> Value:
    _check_image(data)
    return p.slice_along(data, axis, range(data.shape[axis])[::-1])


def _flip_by_chance(data: Value, axis: int) -> Value:
    _check_image(data)
    size = data.shape[axis]
    places = p.reshape(p.iota(size, data.ctx), [size if i == axis else 1 for i in range(3)])
    flips = random.uniform((), FLOAT32, data.ctx) < 0.5
    return p.gather(data, p.where(flips, size - 1 - places, places), axis)


@operator("_image_flip_left_right")
def flip_left_right(data: Value) -> Value:
    """Mirror an image."""
    return _flip(data, 1)


@operator("_image_flip_top_bottom")
def flip_top_bottom(data: Value) -> Value:
    """Reverse an image's rows."""
    return _flip(data, 0)


@operator("_image_random_flip_left_right")
def random_flip_left_right(data: Value) -> Value:
    """Mirror an image half of the time."""
    return _flip_by_chance(data, 1)


@operator("_image_random_flip_top_bottom")
def random_flip_top_bottom(data: Value) -> Value:
    """Reverse an image's rows half of the time."""
    return _flip_by_chance(data, 0)


def _black(x: Value) -> Value:
    return p.full((), 0, x.dtype, x.ctx)


def _mean_grey(x: Value) -> Value:
    if x.shape[2] == 1:
        return p.mean(x, (0, 1, 2))
    grey = _part(x, 2, 0) * LUMA[0] + _part(x, 2, 1) * LUMA[1] + _part(x, 2, 2) * LUMA[2]
    return p.mean(grey, (0, 1, 2))


def _saturation_grey(x: Value) -> Value:
    """MXNet takes only blue's share of the grey. Training recipes were tuned with that."""
    return x if x.shape[2] == 1 else _part(x, 2, 2) * LUMA[2]


def _blend(x: Value, base: Value, factor: Value) -> Value:
    return x if base is x else x * factor + base * (1 - factor)


def _turn_hue(x: Value, turns: Value) -> Value:
    """A pixel's highest and lowest channels keep their values, as in HLS and HSV."""
    if x.shape[2] == 1:
        return x
    red, green, blue = (_part(x, 2, i) for i in range(3))
    high = p.maximum(p.maximum(red, green), blue)
    spread = high - p.minimum(p.minimum(red, green), blue)
    unit = p.where(spread > 0, spread, 1)
    from_others = p.where(p.equal(high, green), (blue - red) / unit + 2, (red - green) / unit + 4)
    sixths = p.where(p.equal(high, red), (green - blue) / unit, from_others) + 6 * turns
    channels = []
    for offset in (5, 3, 1):
        place = sixths + offset
        place = place - 6 * p.floor(place / 6)
        channels.append(high - spread * p.minimum(p.maximum(p.minimum(place, 4 - place), 0), 1))
    return p.concat(channels, 2)


@operator("_image_random_brightness")
def random_brightness(data: Value, min_factor: float, max_factor: float) -> Value:
    """Multiply by a factor from the range."""
    x = _pixels(data)
    return _stored(x * _between(min_factor, max_factor, x), data.dtype)


@operator("_image_random_contrast")
def random_contrast(data: Value, min_factor: float, max_factor: float) -> Value:
    """Scale the differences from the mean grey by a factor from the range."""
    x = _pixels(data)
    return _stored(_blend(x, _mean_grey(x), _between(min_factor, max_factor, x)), data.dtype)


@operator("_image_random_saturation")
def random_saturation(data: Value, min_factor: float, max_factor: float) -> Value:
    """Scale each pixel's differences from its grey by a factor from the range."""
    x = _pixels(data)
    return _stored(_blend(x, _saturation_grey(x), _between(min_factor, max_factor, x)), data.dtype)


@operator("_image_random_hue")
def random_hue(data: Value, min_factor: float, max_factor: float) -> Value:
    """Turn the hue by a number of full turns from the range."""
    x = _pixels(data)
    return _stored(_turn_hue(x, _between(min_factor, max_factor, x)), data.dtype)


def _blend_in_order(x: Value, blends: Sequence[_Blend], steps: Value, dtype: DType) -> Value:
    """Do each blend at its step, or never if that is -1. Each step holds all and selects one."""
    for step in range(len(blends)):
        factor, base = p.full((), 1, x.dtype, x.ctx), _black(x)
        for i, (own_factor, base_of) in enumerate(blends):
            is_due = p.equal(_part(steps, 0, i), step)
            factor, base = p.where(is_due, own_factor, factor), p.where(is_due, base_of(x), base)
        x = saturate(_blend(x, base, factor), dtype)
    return x


@operator("_image_random_color_jitter")
def random_color_jitter(
    data: Value, brightness: float, contrast: float, saturation: float, hue: float
) -> Value:
    """Change these four in a random order: the hue by up to ± `hue`, the others by 1 ± theirs."""
    x = _pixels(data)
    amounts = ((brightness, _black), (contrast, _mean_grey), (saturation, _saturation_grey))
    blends = [(_between(1 - most, 1 + most, x), base) for most, base in amounts if most > 0]
    if not blends:
        return random_hue(data, -hue, hue) if hue > 0 else p.copy(data)
    steps = p.argsort(random.uniform((len(blends),), FLOAT32, x.ctx), 0)
    if hue > 0:
        is_early = p.cast(steps + 1, x.dtype) < _between(0, len(blends) + 1, x)
        x = _blend_in_order(x, blends, p.where(is_early, steps, -1), data.dtype)
        x, steps = _turn_hue(x, _between(-hue, hue, x)), p.where(is_early, -1, steps)
    return _stored(_blend_in_order(x, blends, steps, data.dtype), data.dtype)


def _light(data: Value, alpha: Value) -> Value:
    x = _pixels(data)
    if x.shape[2] == 1:
        return p.copy(data)
    axes = _vector([number for row in EIGENVECTORS for number in row], FLOAT64, x)
    terms = p.reshape(axes, (3, 3)) * (_vector(EIGENVALUES, FLOAT64, x) * p.cast(alpha, FLOAT64))
    return _stored(x + p.cast(p.reshape(p.reduce("sum", terms, [1]), (3,)), x.dtype), data.dtype)


@operator("_image_adjust_lighting")
def adjust_lighting(data: Value, alpha: tuple[float, ...]) -> Value:
    """Add `alpha` times each principal component of ImageNet's colours, as for AlexNet."""
    if len(alpha) != 3:
        raise OperandError(f"alpha must be three numbers, got {alpha}")
    return _light(data, _vector(alpha, FLOAT64, data))


@operator("_image_random_lighting")
def random_lighting(data: Value, alpha_std: float = 0.05) -> Value:
    """`adjust_lighting`, with normal draws for `alpha`."""
    return _light(data, random.normal((3,), FLOAT32, data.ctx) * alpha_std)
