"""`gluon.data.vision.transforms`. Images are HWC before `ToTensor`, and sizes (width, height)."""

import numbers
import random
from collections.abc import Iterable, Sequence
from typing import Any, Self

from hybrid.data import images
from hybrid.nn import Block, HybridBlock, Sequential

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "CropResize",
    "Normalize",
    "RandomApply",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomHue",
    "RandomLighting",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "Resize",
    "Rotate",
    "ToTensor",
]


def _pair(size: Any) -> Any:
    return (size, size) if isinstance(size, numbers.Real) else size


class Compose(Sequential):
    """Runs transforms in order. They stay eager until `hybridize()`, since image sizes vary."""

    def __init__(self, transforms: Iterable[Block]) -> None:
        super().__init__()
        for transform in transforms:
            if not isinstance(transform, Block):
                raise TypeError(f"Compose takes blocks; wrap {transform!r} in nn.Lambda")
            self.add(transform)

    def _empty_copy(self) -> Self:
        return type(self)([])


class RandomApply(Sequential):
    """Runs a block, or a list of them, with probability `p`."""

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__()
        self.transforms = transforms if callable(transforms) else Compose(transforms)
        self.p = p

    def forward(self, x: Any) -> Any:
        return x if self.p < random.random() else self.transforms(x)


class Cast(HybridBlock):
    """Changes the element type."""

    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = dtype

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.cast(x, self._dtype)


class _ImageOperator(HybridBlock):
    """Calls one function of `F.image`."""

    def __init__(self, function: str, *args: Any) -> None:
        super().__init__()
        self._function, self._args = function, args

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return getattr(F.image, self._function)(x, *self._args)


class ToTensor(_ImageOperator):
    """HWC or NHWC in [0, 255] to float32 CHW or NCHW in [0, 1]."""

    def __init__(self) -> None:
        super().__init__("to_tensor")


class Normalize(HybridBlock):
    """(x - mean) / std for CHW or NCHW, with one number or one for each channel."""

    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__()
        self._mean, self._std = mean, std

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.image.normalize(x, self._mean, self._std)


class Resize(_ImageOperator):
    """Resizes to `size`. With `keep_ratio`, a single number is the shorter side."""

    def __init__(self, size: Any, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__("resize", size, keep_ratio, interpolation)


class CropResize(HybridBlock):
    """Crops at (x, y), and then resizes if `size` is given."""

    def __init__(
        self,
        x: int,
        y: int,
        width: int,
        height: int,
        size: Any = None,
        interpolation: int | None = None,
    ) -> None:
        super().__init__()
        self._box, self._size, self._interpolation = (x, y, width, height), size, interpolation

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        x = F.image.crop(x, *self._box)
        return F.image.resize(x, self._size, False, self._interpolation) if self._size else x


class CenterCrop(Block):
    """Crops the middle. An image that is too small is enlarged."""

    def __init__(self, size: Any, interpolation: int = 1) -> None:
        super().__init__()
        self._size, self._interpolation = _pair(size), interpolation

    def forward(self, x: Any) -> Any:
        return images.center_crop(x, self._size, self._interpolation)[0]


class RandomResizedCrop(Block):
    """Crops a share of the area within `scale` and an aspect within `ratio`, and resizes it."""

    def __init__(
        self,
        size: Any,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: int = 1,
    ) -> None:
        super().__init__()
        self._args = (_pair(size), scale, ratio, interpolation)

    def forward(self, x: Any) -> Any:
        return images.random_size_crop(x, *self._args)[0]


class Rotate(Block):
    """`image.imrotate`, for float32 CHW or NCHW."""

    def __init__(
        self, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False
    ) -> None:
        super().__init__()
        self._args = (rotation_degrees, zoom_in, zoom_out)

    def forward(self, x: Any) -> Any:
        return images.imrotate(x, *self._args)


class RandomRotation(Block):
    """`image.random_rotate` with probability `rotate_with_proba`, for float32 CHW or NCHW."""

    def __init__(
        self,
        angle_limits: Sequence[float],
        zoom_in: bool = False,
        zoom_out: bool = False,
        rotate_with_proba: float = 1.0,
    ) -> None:
        super().__init__()
        if not angle_limits[0] < angle_limits[1]:
            raise ValueError(f"angle_limits must be (lower, higher), got {angle_limits}")
        if not 0 <= rotate_with_proba <= 1:
            raise ValueError(f"rotate_with_proba must be from 0 to 1, got {rotate_with_proba}")
        self._args, self._probability = (angle_limits, zoom_in, zoom_out), rotate_with_proba

    def forward(self, x: Any) -> Any:
        return x if random.random() > self._probability else images.random_rotate(x, *self._args)


class RandomFlipLeftRight(_ImageOperator):
    """Mirrors half of the images."""

    def __init__(self) -> None:
        super().__init__("random_flip_left_right")


class RandomFlipTopBottom(_ImageOperator):
    """Reverses the rows of half of the images."""

    def __init__(self) -> None:
        super().__init__("random_flip_top_bottom")


def _around_one(amount: float) -> tuple[float, float]:
    return max(0, 1 - amount), 1 + amount


class RandomBrightness(_ImageOperator):
    """Scales the brightness by a factor within 1 ± `brightness`."""

    def __init__(self, brightness: float) -> None:
        super().__init__("random_brightness", *_around_one(brightness))


class RandomContrast(_ImageOperator):
    """Scales the contrast by a factor within 1 ± `contrast`."""

    def __init__(self, contrast: float) -> None:
        super().__init__("random_contrast", *_around_one(contrast))


class RandomSaturation(_ImageOperator):
    """Scales the saturation by a factor within 1 ± `saturation`."""

    def __init__(self, saturation: float) -> None:
        super().__init__("random_saturation", *_around_one(saturation))


class RandomHue(_ImageOperator):
    """Turns the hue by up to `hue` of a full turn, either way."""

    def __init__(self, hue: float) -> None:
        super().__init__("random_hue", *_around_one(hue))


class RandomColorJitter(_ImageOperator):
    """The four colour changes, in a random order."""

    def __init__(
        self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0
    ) -> None:
        super().__init__("random_color_jitter", brightness, contrast, saturation, hue)


class RandomLighting(_ImageOperator):
    """Adds AlexNet's lighting noise, with standard deviation `alpha`."""

    def __init__(self, alpha: float) -> None:
        super().__init__("random_lighting", alpha)
