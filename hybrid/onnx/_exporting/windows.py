"""The convolution and pooling primitives in ONNX, for any window."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid.core import primitives as p
from hybrid.core.dtypes import INT64
from hybrid.core.graph import Node
from hybrid.core.value import Shape
from hybrid.onnx._exporting.draft import Draft, Tensor, constant


def translate(d: Draft, node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
    match node.primitive:
        case p.Conv(window, groups):
            x = _fitted(d, inputs[0], window, 0)
            return d.add("Conv", x, inputs[1], group=groups, **_steps(window))
        case p.ConvInputGrad(window, groups):
            return _spread(d, inputs[0], inputs[1], window, groups)
        case p.ConvFilterGrad(window, groups):
            return _filter_gradient(d, node.inputs[0].shape, window, groups, *inputs)
        case p.Pool(how, window):
            return _pool(d, how, window, *inputs)
        case p.Unpool(window):
            return _unpool(d, node.shape, window, *inputs)
    return None


def _steps(window: p.Window) -> dict[str, Any]:
    return {"kernel_shape": window.size, "strides": window.stride, "dilations": window.dilate}


def _margins(window: p.Window) -> list[int]:
    """How far the windows reach before each axis and then past each. Less than 0 falls short."""
    axes = zip(window.positions, window.stride, window.size, window.dilate, strict=True)
    reaches = ((count - 1) * step + (size - 1) * gap + 1 for count, step, size, gap in axes)
    sides = zip(reaches, window.pad, window.extents, strict=True)
    return [0, 0, *window.pad, 0, 0, *(reach - pad - extent for reach, pad, extent in sides)]


def _fitted(d: Draft, x: Tensor, window: p.Window, filling: float) -> Tensor:
    """`x`, padded or cut to exactly what the windows cover."""
    margins = _margins(window)
    return d.add("Pad", x, margins, filling) if any(margins) else x


def _spread(d: Draft, y: Tensor, filters: Tensor, window: p.Window, groups: int) -> Tensor:
    x = d.add("ConvTranspose", y, filters, group=groups, **_steps(window))
    margins = _margins(window)
    return d.add("Pad", x, [-n for n in margins]) if any(margins) else x


def _filter_gradient(
    d: Draft, shape: Shape, window: p.Window, groups: int, x: Tensor, y: Tensor
) -> Tensor:
    """A convolution in which the samples are the channels, and `y` holds the filters."""
    batch, channels, *extents = shape
    depth, rank = channels // groups, len(shape)
    x = d.reshape(x, (batch, groups, depth, *extents))
    x = d.add("Transpose", x, perm=(2, 1, 0, *range(3, rank + 1)))
    x = _fitted(d, d.reshape(x, (depth, groups * batch, *extents)), window, 0)
    swap = (1, 0, *range(2, rank))
    steps = {"strides": window.dilate, "dilations": window.stride}
    swapped = d.add("Conv", x, d.add("Transpose", y, perm=swap), group=groups, **steps)
    return d.add("Transpose", swapped, perm=swap)


def _taps(d: Draft, x: Tensor, window: p.Window) -> Tensor:
    """(batch, channels, taps, *positions), from a fitted `x`."""
    axes = zip(window.size, window.dilate, window.positions, window.stride, strict=True)
    per_axis = [
        [slice(t * gap, t * gap + (count - 1) * step + 1, step) for t in range(size)]
        for size, gap, count, step in axes
    ]
    taps = (d.take_slice(x, dict(enumerate(parts, 2))) for parts in itertools.product(*per_axis))
    return d.add("Concat", *(d.add("Unsqueeze", tap, [2]) for tap in taps), axis=2)


def _only_chosen(d: Draft, taps: Tensor, chosen: Tensor, window: p.Window) -> Tensor:
    numbers = d.reshape(d.iota(window.taps), (window.taps, *[1] * len(window.size)))
    is_chosen = d.add("Equal", d.add("Unsqueeze", d.cast(chosen, INT64), [2]), numbers)
    return d.add("Where", is_chosen, taps, 0)


def _pool(d: Draft, how: str, window: p.Window, x: Tensor, chosen: Tensor | None = None) -> Tensor:
    x = _fitted(d, x, window, 0 if how == "sum" else -math.inf)
    if how == "max":
        return d.add("MaxPool", x, **_steps(window))
    if how == "argmax":
        (first,) = d.step("ArgMax", [_taps(d, x, window)], [INT64], axis=2, keepdims=0)
        return d.cast(first, x.dtype)
    if chosen is None and max(window.dilate) == 1:
        mean = d.add("AveragePool", x, kernel_shape=window.size, strides=window.stride)
        return d.add("Mul", mean, window.taps)
    taps = _taps(d, x, window)
    taps = taps if chosen is None else _only_chosen(d, taps, chosen, window)
    return d.add("ReduceSum", taps, [2], keepdims=0)


def _unpool(
    d: Draft, shape: Shape, window: p.Window, y: Tensor, chosen: Tensor | None = None
) -> Tensor:
    """Each map is a sample of its own, with a channel for each tap if one is chosen."""
    filters = np.ones((1, window.taps)) if chosen is None else np.eye(window.taps)
    if chosen is not None:
        y = _only_chosen(d, d.add("Unsqueeze", y, [2]), chosen, window)
    y = d.reshape(y, (shape[0] * shape[1], len(filters), *window.positions))
    weight = constant(filters.reshape(len(filters), 1, *window.size), y.dtype)
    return d.reshape(_spread(d, y, weight, window, 1), shape)
