"""ONNX's convolutions and poolings."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from hybrid.onnx._importing.rules import rule
from hybrid.onnx._importing.tensors import F, Tensor, padded

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Sizes: TypeAlias = list[int] | None


@dataclass
class _Window:
    size: list[int]
    stride: list[int]
    dilate: list[int]
    pads: list[tuple[int, int]]

    @property
    def spans(self) -> list[int]:
        return [(n - 1) * gap + 1 for n, gap in zip(self.size, self.dilate, strict=True)]

    @property
    def even_pad(self) -> list[int] | None:
        """The padding, if it is the same at both ends, as MXNet's is."""
        is_even = all(before == after >= 0 for before, after in self.pads)
        return [before for before, _ in self.pads] if is_even else None


def _at_both_ends(total: int, auto_pad: AutoPad) -> tuple[int, int]:
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def _window(
    x: Tensor, size: list[int], strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: AutoPad
) -> _Window:
    axes = len(size)
    pads = pads or [0] * 2 * axes
    pairs = list(zip(pads[:axes], pads[axes:], strict=True))
    window = _Window(size, strides or [1] * axes, dilations or [1] * axes, pairs)
    if auto_pad.startswith("SAME"):
        window.pads = [
            _at_both_ends(max((-(-n // step) - 1) * step + span - n, 0), auto_pad)
            for n, step, span in zip(x.shape[2:], window.stride, window.spans, strict=True)
        ]
    return window


@rule("Conv", weights=(1, 2))
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    w = _window(x, kernel_shape or list(weight.shape[2:]), strides, dilations, pads, auto_pad)
    data = x.array if w.even_pad else padded(x.array, w.pads)
    y = F.Convolution(
        *(data, weight.array, bias and bias.array),
        **{"kernel": w.size, "stride": w.stride, "dilate": w.dilate, "pad": w.even_pad},
        num_filter=weight.shape[0],
        num_group=group,
        no_bias=bias is None,
    )
    return Tensor(y)


@rule("ConvTranspose", weights=(1, 2))
def transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    output_padding: Sizes = None,
    output_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    w = _window(x, kernel_shape or list(weight.shape[2:]), strides, dilations, pads, "NOTSET")
    extents, extras = x.shape[2:], output_padding or [0] * len(w.size)
    if output_shape or auto_pad.startswith("SAME"):
        scaled = [n * step for n, step in zip(extents, w.stride, strict=True)]
        wanted = output_shape[-len(extents) :] if output_shape else scaled
        axes = zip(extents, w.stride, w.spans, extras, wanted, strict=True)
        totals = [(n - 1) * step + span + extra - size for n, step, span, extra, size in axes]
        w.pads = [_at_both_ends(total, auto_pad) if total > 0 else (0, total) for total in totals]
    run = functools.partial(
        F.Deconvolution,
        **{"kernel": w.size, "stride": w.stride, "dilate": w.dilate},
        num_filter=weight.shape[1] * group,
        num_group=group,
    )
    if w.even_pad and all(extra < step for extra, step in zip(extras, w.stride, strict=True)):
        operands = x.array, weight.array, bias and bias.array
        return Tensor(run(*operands, pad=w.even_pad, adj=extras, no_bias=bias is None))
    trims = [
        (-before, extra - after) for (before, after), extra in zip(w.pads, extras, strict=True)
    ]
    y = padded(run(x.array, weight.array), trims)
    return Tensor(y if bias is None else y + F.reshape(bias.array, (1, -1, *[1] * len(extents))))


def _overhangs(x: Tensor, w: _Window, ceil_mode: int) -> list[int]:
    """How far the last windows pass the padding."""
    overhangs = []
    for n, (before, after), span, step in zip(x.shape[2:], w.pads, w.spans, w.stride, strict=True):
        slack = n + before + after - span
        extra = -slack % step if ceil_mode else 0
        overhangs.append(extra if slack + extra < n + before else 0)  # It must start inside.
    return overhangs


def _reduce_windows(array: Any, w: _Window, how: Literal["max", "sum"]) -> Any:
    """Over an array that has its padding already."""
    if max(w.dilate) == 1:
        return F.Pooling(array, w.size, how, stride=w.stride)
    per_axis = [
        [(t * gap, (t + 1 - n) * gap or None, step) for t in range(n)]
        for n, gap, step in zip(w.size, w.dilate, w.stride, strict=True)
    ]
    whole = [(None, None, None)] * 2
    taps = (
        F.slice(array, *zip(*whole, *parts, strict=True)) for parts in itertools.product(*per_axis)
    )
    return functools.reduce(F.maximum if how == "max" else F.add, taps)


def _pool(x: Tensor, w: _Window, ceil_mode: int, how: str, count_padding: bool = False) -> Tensor:
    extras = _overhangs(x, w, ceil_mode)
    axes = zip(x.shape[2:], w.pads, w.spans, w.stride, extras, strict=True)
    is_mxnets = not ceil_mode or all(
        (n + sum(pad) - s + e) % step == 0 for n, pad, s, step, e in axes
    )
    if w.even_pad and max(w.dilate) == 1 and is_mxnets:
        options: dict[str, Any] = {"count_include_pad": count_padding} if how == "avg" else {}
        options["pooling_convention"] = "full" if ceil_mode else "valid"
        return Tensor(F.Pooling(x.array, w.size, how, stride=w.stride, pad=w.even_pad, **options))
    widths = [
        (before, after + extra) for (before, after), extra in zip(w.pads, extras, strict=True)
    ]
    if how == "max":
        return Tensor(_reduce_windows(padded(x.array, widths, by=-math.inf), w, "max"))
    total = _reduce_windows(padded(x.array, widths), w, "sum")
    if how == "sum":
        return Tensor(total)
    counted = padded(F.ones_like(x.array[:1, :1]), w.pads, by=count_padding)
    return Tensor(total / _reduce_windows(padded(counted, [(0, n) for n in extras]), w, "sum"))


@rule("MaxPool")
def max_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = None,
    kernel_shape: list[int],
    pads: Sizes = None,
    storage_order: int = 0,
    strides: Sizes = None,
) -> Tensor:
    """`storage_order` concerns only the second output, which is refused."""
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    wide = x.astype("float32") if x.dtype.itemsize == 1 else x
    return _pool(wide, window, ceil_mode, "max").astype(x.dtype)


@rule("AveragePool")
def average_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = None,
    kernel_shape: list[int],
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    return _pool(x, window, ceil_mode, "avg", bool(count_include_pad))


@rule("LpPool")
def lp_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = None,
    kernel_shape: list[int],
    p: int = 2,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    return Tensor(_pool(Tensor(F.abs(x.array) ** p), window, ceil_mode, "sum").array ** (1 / p))


@rule("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return Tensor(F.Pooling(x.array, (1,) * (x.rank - 2), "avg", global_pool=True))


@rule("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return Tensor(F.Pooling(x.array, (1,) * (x.rank - 2), "max", global_pool=True))


@rule("Col2Im")
def columns_to_image(
    x: Tensor,
    image_shape: list[int],
    block_shape: list[int],
    *,
    dilations: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    """A transposed convolution of each channel, whose filters each mark one tap."""
    w, taps = _window(x, block_shape, strides, dilations, pads, "NOTSET"), math.prod(block_shape)
    slacks = [
        n + sum(pad) - span for n, pad, span in zip(image_shape, w.pads, w.spans, strict=True)
    ]
    counts, extras = zip(*map(divmod, slacks, w.stride), strict=True)
    columns = x.reshape((x.shape[0] * (x.shape[1] // taps), taps, *(n + 1 for n in counts)))
    marks = Tensor(F.eye(taps, dtype=x.dtype)).reshape((taps, 1, *block_shape))
    images = transposed_convolution(
        columns, marks, dilations=dilations, output_padding=list(extras), pads=pads, strides=strides
    )
    return images.reshape((x.shape[0], x.shape[1] // taps, *image_shape))
