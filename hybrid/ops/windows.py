"""What convolution and pooling share: layouts, and settings with one entry per spatial axis."""

from typing import Literal, TypeAlias

from hybrid.core import primitives as p
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import check_rank

Layout: TypeAlias = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"]


def channel_axis(shape: Shape, layout: Layout | None) -> int:
    """Where data of `shape` has its channels. It must have 1 to 3 spatial axes."""
    check_rank(shape, 3, 5)
    if layout is None:
        return 1
    if len(layout) != len(shape):
        raise OperandError(f"layout {layout} needs data with {len(layout)} axes, got {shape}")
    return layout.index("C")


def channels_first(x: Value, layout: Layout | None) -> Value:
    return p.move_axis(x, channel_axis(x.shape, layout), 1)


def in_layout(x: Value, layout: Layout | None) -> Value:
    return p.move_axis(x, 1, channel_axis(x.shape, layout))


def per_axis(name: str, given: Shape, axes: int, least: int, required: bool = False) -> Shape:
    """A setting for each spatial axis. Left empty, it is its least value on all of them."""
    if not given and not required:
        return (least,) * axes
    if len(given) != axes:
        raise OperandError(f"{name} needs one entry for each of {axes} spatial axes, got {given}")
    if min(given) < least:
        raise OperandError(f"each entry of {name} must be at least {least}, got {given}")
    return given


def spans(kernel: Shape, dilate: Shape) -> Shape:
    """How far a window reaches along each axis."""
    return tuple((size - 1) * gap + 1 for size, gap in zip(kernel, dilate, strict=True))


def count_windows(
    extents: Shape, span: Shape, stride: Shape, pad: Shape, round_up: bool = False
) -> Shape:
    """The number of windows along each axis. `round_up` counts a last one that overhangs."""
    slack = [n + 2 * margin - reach for n, margin, reach in zip(extents, pad, span, strict=True)]
    if min(slack) < 0:
        raise OperandError(f"a window spanning {span} does not fit in {extents} padded by {pad}")
    pairs = zip(slack, stride, strict=True)
    return tuple((room + (step - 1) * round_up) // step + 1 for room, step in pairs)
