"""Convolution, its transpose, and upsampling."""

import functools
from typing import Any, Literal

from hybrid.core import primitives as p
from hybrid.core.dispatch import Primitive, apply
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import check_count, check_positive, check_rank, check_same_shape
from hybrid.ops.precision import widen_floats
from hybrid.ops.products import bias_in_use
from hybrid.ops.registry import operator
from hybrid.ops.reshaping import replicate
from hybrid.ops.windows import (
    Layout,
    channel_axis,
    channels_first,
    count_windows,
    in_layout,
    per_axis,
    spans,
)

_HINTS = ("workspace", "cudnn_tune", "cudnn_off")


def filter_shapes(
    data: Shape,
    kernel: Shape,
    num_filter: int,
    num_group: int,
    layout: Layout | None,
    transposed: bool = False,
    **_: Any,
) -> dict[str, Shape]:
    axis = channel_axis(data, layout)
    channels, size = data[axis], per_axis("kernel", kernel, len(data) - 2, 1, required=True)
    check_positive(num_filter=num_filter, num_group=num_group, channels=channels)
    if channels % num_group or num_filter % num_group:
        raise OperandError(
            f"num_group={num_group} must divide both the {channels} input channels "
            f"and num_filter={num_filter}"
        )
    outer, inner = (channels, num_filter) if transposed else (num_filter, channels)
    shape = [outer, *size]
    shape.insert(axis, inner // num_group)
    return {"weight": tuple(shape), "bias": (num_filter,)}


def _extents(data: Value, layout: Layout | None) -> Shape:
    return data.shape[2:] if channel_axis(data.shape, layout) == 1 else data.shape[1:-1]


def _steps(axes: int, stride: Shape, dilate: Shape, pad: Shape) -> tuple[Shape, Shape, Shape]:
    return (
        per_axis("stride", stride, axes, 1),
        per_axis("dilate", dilate, axes, 1),
        per_axis("pad", pad, axes, 0),
    )


def _filter(
    primitive: Primitive, data: Value, weight: Value, bias: Value | None, layout: Layout | None
) -> Value:
    x, w, *offsets = widen_floats(data, weight, *([] if bias is None else [bias]))
    y = apply(primitive, channels_first(x, layout), channels_first(w, layout))
    if offsets:
        y = y + p.reshape(offsets[0], (1, y.shape[1]) + (1,) * (y.ndim - 2))
    return in_layout(p.cast(y, data.dtype), layout)


@operator("Convolution", "Convolution_v1", weights=filter_shapes, uses=bias_in_use, hints=_HINTS)
def convolution(
    data: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: tuple[int, ...],
    stride: tuple[int, ...] = (),
    dilate: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
    num_filter: int,
    num_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    cudnn_tune: str | None = None,
    cudnn_off: bool = False,
    layout: Layout | None = None,
) -> Value:
    """Slides filters over 1 to 3 spatial axes.

    `weight` is (num_filter, channels / num_group, *kernel), with the channels where `layout`
    has them.
    """
    extents = _extents(data, layout)
    stride, dilate, pad = _steps(len(extents), stride, dilate, pad)
    positions = count_windows(extents, spans(kernel, dilate), stride, pad)
    window = p.Window(extents, positions, kernel, stride, dilate, pad)
    return _filter(p.Conv(window, num_group), data, weight, bias, layout)


def _trim_to(target: Shape, untrimmed: Shape) -> Shape:
    """The padding that leaves `target`. An odd element is taken from the front."""
    excess = [whole - wanted for whole, wanted in zip(untrimmed, target, strict=True)]
    if min(excess) < 0:
        raise OperandError(f"target_shape {target} is larger than the full output, {untrimmed}")
    return tuple((n + 1) // 2 for n in excess)


@operator(
    "Deconvolution",
    weights=functools.partial(filter_shapes, transposed=True),
    uses=bias_in_use,
    hints=_HINTS,
)
def deconvolution(
    data: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: tuple[int, ...],
    stride: tuple[int, ...] = (),
    dilate: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
    adj: tuple[int, ...] = (),
    target_shape: tuple[int, ...] = (),
    num_filter: int,
    num_group: int = 1,
    workspace: int = 512,
    no_bias: bool = True,
    cudnn_tune: str | None = None,
    cudnn_off: bool = False,
    layout: Layout | None = None,
) -> Value:
    """The transpose of `Convolution`. `weight` is (channels, num_filter / num_group, *kernel).

    `pad` is trimmed from both ends of each output axis, and `adj` is added to the far end.
    `target_shape` chooses both instead.
    """
    positions = _extents(data, layout)
    axes = len(positions)
    stride, dilate, pad = _steps(axes, stride, dilate, pad)
    triples = zip(positions, stride, spans(kernel, dilate), strict=True)
    untrimmed = tuple((n - 1) * step + span for n, step, span in triples)
    if any(target_shape):
        extents = per_axis("target_shape", target_shape, axes, 1)
        pad = _trim_to(extents, untrimmed)
    else:
        adj = per_axis("adj", adj, axes, 0)
        if any(extra >= step for extra, step in zip(adj, stride, strict=True)):
            raise OperandError(f"adj {adj} must be less than stride {stride}")
        trims = zip(untrimmed, pad, adj, strict=True)
        extents = tuple(n - 2 * margin + extra for n, margin, extra in trims)
    if min(extents + positions) < 1:
        raise OperandError(f"with pad {pad}, nothing is left of an output of {untrimmed}")
    window = p.Window(extents, positions, kernel, stride, dilate, pad)
    return _filter(p.ConvInputGrad(window, num_group), data, weight, bias, layout)


def _upsample_nearest(x: Value, target: Shape) -> Value:
    pairs = list(zip(target, x.shape[2:], strict=True))
    if any(size == 0 or wanted % size for wanted, size in pairs):
        raise OperandError(f"{x.shape[2:]} does not scale to {target} by whole numbers")
    return replicate(x, [1, 1, *(wanted // size for wanted, size in pairs)], each=True)


def _upsample_bilinear(data: Value, weight: Value, scale: int, num_filter: int) -> Value:
    channels, side = data.shape[1], 2 * scale - scale % 2
    if num_filter != channels:
        raise OperandError(f"num_filter must be {channels}, the number of channels")
    if weight.shape != (expected := (channels, 1, side, side)):
        raise OperandError(f"scale={scale} needs a weight of shape {expected}, got {weight.shape}")
    return deconvolution(
        data,
        weight,
        kernel=(side, side),
        stride=(scale, scale),
        pad=(scale // 2, scale // 2),
        num_filter=channels,
        num_group=channels,
    )


def _bilinear_filters(data: Shape, scale: int, sample_type: str, **_: Any) -> dict[str, Shape]:
    check_rank(data, 4, 4)
    check_positive(scale=scale)
    side = 2 * scale - scale % 2
    return {"weight": (data[1], 1, side, side)} if sample_type == "bilinear" else {}


@operator(
    "UpSampling",
    weights=_bilinear_filters,
    uses=lambda sample_type, **_: ["weight"] if sample_type == "bilinear" else [],
    hints=["workspace"],
    initial={"weight": "bilinear"},
)
def upsampling(
    *data: Value,
    scale: int,
    num_filter: int = 0,
    sample_type: Literal["nearest", "bilinear"],
    multi_input_mode: Literal["concat", "sum"] = "concat",
    num_args: int | None = None,
) -> Value:
    """Enlarges NCHW images `scale` times.

    "nearest" brings any further inputs to the same size, and joins or sums them. "bilinear" is a
    `Deconvolution` of each channel, whose filters are the second input.
    """
    check_positive(scale=scale)
    for x in data:
        check_rank(x.shape, 4, 4)
    if sample_type == "bilinear":  # MXNet writes num_args=1 for this form, and never reads it.
        if len(data) != 2:
            raise OperandError(f"bilinear takes two inputs, data and weight, got {len(data)}")
        return _upsample_bilinear(data[0], data[1], scale, num_filter)
    check_count(data, num_args)
    target = tuple(size * scale for size in data[0].shape[2:])
    enlarged = [_upsample_nearest(x, target) for x in data]
    if multi_input_mode == "concat":
        return p.concat(enlarged, 1)
    check_same_shape(*enlarged)
    return functools.reduce(p.add, enlarged)
