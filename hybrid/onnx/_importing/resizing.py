"""ONNX's operators that read feature maps between their pixels."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from hybrid.core.dtypes import FLOAT32, INT64, is_float
from hybrid.core.errors import OperandError
from hybrid.onnx._importing.arithmetic import round_half_even
from hybrid.onnx._importing.rules import rule
from hybrid.onnx._importing.tensors import F, Tensor, padded

Placing: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_LONGEST_AXIS = 2**24
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _places(old: int, new: int, scale: np.float32, placing: Placing) -> Any:
    """Where each new pixel lies among the old. Runtimes work that out in float32."""
    index: Any = np.arange(new, dtype=FLOAT32)
    if new == 1 and placing in ("align_corners", "pytorch_half_pixel"):
        return index
    if placing == "align_corners":
        return index * (old - 1) / (new - 1)
    if placing == "asymmetric":
        return index / scale
    if placing == "tf_half_pixel_for_nn":
        return (index + 0.5) / scale
    shift = old / 2 * (1 - new / (scale * old)) if placing == "half_pixel_symmetric" else 0
    return shift + (index + 0.5) / scale - 0.5


def _cubic(distance: np.ndarray, a: float) -> np.ndarray:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _taps(
    at: np.ndarray, size: int, cubic: float | None, narrowing: float, exclude_outside: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The pixels that each new one is a weighted sum of, and their weights, as (taps, new)."""
    reach = math.ceil((1 if cubic is None else 2) / narrowing)
    pixels = np.floor(at) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(pixels - at) * narrowing
    weights = np.maximum(1 - distance, 0) if cubic is None else _cubic(distance, cubic)
    if exclude_outside:
        weights = weights * ((pixels >= 0) & (pixels < size))
    return np.clip(pixels, 0, size - 1), weights / weights.sum(0)


def _take(array: Any, pixels: np.ndarray, axis: int) -> Any:
    return F.take(array, F.array(pixels, dtype=INT64), axis)


def _nearest(array: Any, axis: int, pixels: np.ndarray) -> Any:
    old, new = array.shape[axis], len(pixels)
    pixels = np.clip(pixels, 0, old - 1)
    if new % old == 0 and (pixels == np.arange(new) // (new // old)).all():
        return F.repeat(array, new // old, axis)
    return _take(array, pixels, axis)


def _blend(array: Any, axis: int, pixels: np.ndarray, weights: np.ndarray) -> Any:
    shares = weights.reshape(len(weights), *(-1 if i == axis else 1 for i in range(array.ndim)))
    terms = (
        _take(array, row, axis) * F.array(share, dtype=array.dtype)
        for row, share in zip(pixels, shares, strict=True)
    )
    return functools.reduce(F.add, terms)


def _new_sizes(
    x: Tensor, axes: list[int], scales: list[float] | None, sizes: list[int] | None, policy: str
) -> dict[int, tuple[int, np.float32]]:
    """The size and the scale of each axis that changes."""
    olds = [x.shape[axis] for axis in axes]
    if sizes:
        ratios = [np.float32(new) / np.float32(old) for new, old in zip(sizes, olds, strict=True)]
        if policy != "stretch":
            ratios = [(min if policy == "not_larger" else max)(ratios)] * len(axes)
            sizes = [int(ratio * old + 0.5) for ratio, old in zip(ratios, olds, strict=True)]
    else:
        ratios = [np.float32(scale) for scale in scales or ()]
        sizes = [int(ratio * np.float32(old)) for ratio, old in zip(ratios, olds, strict=True)]
    if not all(0 < n <= _LONGEST_AXIS for n in sizes):
        raise OperandError(f"cannot resize {olds} to {sizes}")
    return {axis: (n, r) for axis, n, r in zip(axes, sizes, ratios, strict=True) if r != 1}


@rule("Resize")
def resize(
    x: Tensor,
    roi: list[float] | None = None,
    scales: list[float] | None = None,
    sizes: list[int] | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: Placing = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
    opset: int,
    rebatch: tuple[int, int] | None,
) -> Tensor:
    """`roi` and `extrapolation_value` concern only TensorFlow's cropping, which is refused."""
    placing = coordinate_transformation_mode
    if opset < 11:  # The second input is then the scales.
        scales, placing = roi, "asymmetric"
    chosen = list(map(x.axis, axes or range(x.rank)))
    if sizes and rebatch and chosen[0] == 0 and (sizes[0], x.shape[0]) == rebatch:
        sizes = [rebatch[1], *sizes[1:]]
    changes = _new_sizes(x, chosen, scales, sizes, keep_aspect_ratio_policy)
    is_blended = mode != "nearest"
    array = x.astype(FLOAT32).array if is_blended and not is_float(x.dtype) else x.array
    if mode == "linear" and x.rank == 4 and not antialias and _is_mxnets(x, changes, placing):
        height, width = (changes.get(axis, (x.shape[axis],))[0] for axis in (2, 3))
        size = {"height": height, "width": width, "align_corners": placing == "align_corners"}
        return Tensor(F.contrib.BilinearResize2D(array, **size)).astype(x.dtype)
    for axis, (new, scale) in changes.items():
        at = _places(x.shape[axis], new, scale, placing)
        if is_blended:
            cubic = cubic_coeff_a if mode == "cubic" else None
            narrowing = min(float(scale), 1) if antialias else 1
            taps = _taps(at, x.shape[axis], cubic, narrowing, bool(exclude_outside))
            array = _blend(array, axis, *taps)
        else:
            rounding = nearest_mode if opset >= 11 else "floor" if scale > 1 else "ceil"
            array = _nearest(array, axis, _ROUNDINGS[rounding](at))
    return Tensor(array).astype(x.dtype)


def _is_mxnets(x: Tensor, changes: dict[int, tuple[int, np.float32]], placing: str) -> bool:
    """Whether BilinearResize2D, which knows only sizes, places the pixels alike."""
    return placing in ("align_corners", "half_pixel", "pytorch_half_pixel") and all(
        axis >= 2 and new > 1 and math.isclose(scale, new / x.shape[axis], rel_tol=1e-6)
        for axis, (new, scale) in changes.items()
    )


@rule("Upsample")
def upsample(
    x: Tensor, scales: list[float], *, mode: Literal["nearest", "linear"] = "nearest"
) -> Tensor:
    return resize(x, scales, mode=mode, opset=10, rebatch=None)


def _in_pixels(at: Any, size: int, align_corners: int, padding_mode: str) -> Any:
    at = (at + 1) * ((size - 1) / 2) if align_corners else (at + 1) * (size / 2) - 0.5
    if padding_mode == "reflection":
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        at = span - F.abs((at - low) % (2 * span) - span) + low
    return at if padding_mode == "zeros" else F.clip(at, 0, size - 1)


@rule("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "bilinear", "nearest"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    if x.rank != 4:
        raise OperandError(f"only images can be sampled, got the shape {x.shape}")
    # With a pixel more, -1 and 1 are different places even on an axis of one.
    image = padded(x.array, [(0, 1), (0, 1)])
    points = []
    for at, size in zip(F.split(grid.array, 2, 3, True), x.shape[:1:-1], strict=True):
        at = _in_pixels(at, size, align_corners, padding_mode)
        points.append((round_half_even(at) if mode == "nearest" else at) * (2 / size) - 1)
    return Tensor(F.BilinearSampler(image, F.stack(*points, axis=1)))


@rule("AffineGrid")
def affine_grid(matrices: Tensor, size: list[int], *, align_corners: int = 0) -> Tensor:
    extents = size[2:]
    if not 0 < math.prod(extents) <= _LONGEST_AXIS:
        raise OperandError(f"cannot make a grid of {extents}")
    lines = [np.linspace(-1, 1, n) * (1 if align_corners else 1 - 1 / n) for n in extents]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(extents)])
    moved = F.dot(matrices.array, F.array(points, dtype=matrices.dtype))
    return Tensor(F.moveaxis(moved, 1, -1))


@rule("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    samples: Tensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1,
    opset: int,
) -> Tensor:
    rows = F.concat(F.expand_dims(samples.astype(rois.dtype).array, 1), rois.array, dim=1)
    pooled = F.contrib.ROIAlign(
        *(x.array, rows, (output_height, output_width), spatial_scale),
        sample_ratio=sampling_ratio or -1,
        aligned=opset >= 16 and coordinate_transformation_mode == "half_pixel",
    )
    return Tensor(pooled)
