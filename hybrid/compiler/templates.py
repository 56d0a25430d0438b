"""The forms in which both back ends take the heavy primitives, and the pass that makes them."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hybrid.core import primitives as p
from hybrid.core.dispatch import Kind, Primitive
from hybrid.core.dtypes import FLOAT32, HALVES
from hybrid.core.graph import Graph, Node, node_of
from hybrid.core.value import Shape, Shaped, Spec


class Phase(NamedTuple):
    """An ordinary convolution that fills these positions of the spatial axes."""

    window: p.Window
    positions: p.Region


@dataclass(frozen=True)
class PhasedConv(Primitive):
    """(x, filters of each phase) -> y. Filters are (groups, outputs, inputs, *size).

    A convolution is one phase. A transposed one has a phase for each remainder of its stride,
    with just the taps that reach those positions, so nothing is multiplied by an inserted zero.
    """

    phases: tuple[Phase, ...]
    groups: int
    channels: int
    extents: Shape
    winograd: int = 0  # The side of an output tile, if it works in Winograd's domain.
    plain_filters: bool = False  # If so, whether the kernel transforms the filters itself.
    on_tensor_cores: bool = False
    kind = Kind.TEMPLATE
    name = "conv"

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec((inputs[0].shape[0], self.channels, *self.extents), inputs[0].dtype)

    def is_depthwise(self, x: Shaped) -> bool:
        return self.groups == self.channels == x.shape[1] > 1


@dataclass(frozen=True)
class SplitFilterGrad(Primitive):
    """(x, y) -> the filter gradient of each of `splits` runs of positions, stacked on axis 0.

    Small filters over large maps would otherwise leave most threads with nothing to do.
    """

    window: p.Window
    groups: int
    splits: int
    winograd: int = 0  # The side of a tile of y, if the sums are made in Winograd's domain.
    on_tensor_cores: bool = False
    stacked: int = 0  # If 3-D filters come as `stack_planes` makes them, their channels.
    kind = Kind.TEMPLATE
    name = "filtergrad"

    def infer(self, *inputs: Shaped) -> Spec:
        x, y = inputs
        channels, size = x.shape[1] // self.groups, self.window.size
        one_filter = (self.stacked, 3, 3) if self.stacked else (channels, *size)
        return Spec((self.splits * y.shape[1], *one_filter), x.dtype)

    def is_depthwise(self, x: Shaped, y: Shaped) -> bool:
        return self.groups == x.shape[1] == y.shape[1] > 1


def to_templates(
    graph: Graph, divide: Callable[[SplitFilterGrad, Node, Node], SplitFilterGrad]
) -> Graph:
    """`divide` gives a filter gradient the splits and the algorithm that suit the target."""

    def convert(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node.kind is Kind.TEMPLATE and node.dtype in HALVES:
            wide = node_of(node.primitive, *[node_of(p.Cast(FLOAT32), x) for x in inputs])
            return node_of(p.Cast(node.dtype), convert(wide, wide.inputs))
        match node.primitive:
            case p.Conv() | p.ConvInputGrad():
                conv, filters = in_phases(node.primitive, inputs[1])
                return node_of(conv, inputs[0], *filters)
            case p.ConvFilterGrad(window, groups):
                grad = divide(SplitFilterGrad(window, groups, 1), *inputs)
                summed = summed_splits(node_of(grad, *inputs))
                return _unstack_planes(summed, node.shape) if grad.stacked else summed
        return node.on(inputs)

    return graph.map(convert)


def in_phases(conv: Primitive, filters: Node) -> tuple[PhasedConv, list[Node]]:
    """A convolution or a transposed one as a template, with the filters of each phase."""
    assert isinstance(conv, p.Conv | p.ConvInputGrad)
    window, grouped = conv.window, _grouped(filters, conv.groups)
    if isinstance(conv, p.ConvInputGrad):
        return _transposed(grouped, window)
    phase = Phase(window, p.whole(window.positions))
    return PhasedConv((phase,), conv.groups, filters.shape[0], window.positions), [grouped]


def summed_splits(parts: Node) -> Node:
    assert isinstance(parts.primitive, SplitFilterGrad)
    splits = parts.primitive.splits
    if splits == 1:
        return parts
    shape = (parts.shape[0] // splits, *parts.shape[1:])
    return _reshaped(node_of(p.Reduce("sum", (0,)), _reshaped(parts, (splits, *shape))), shape)


def count_pieces(size: Shape) -> Shape:
    """Along each axis, how many pieces of 1 x 3 x 3 cover a filter."""
    return (*size[:-2], *(-(-n // 3) for n in size[-2:]))


def stack_planes(filters: Node, stacked: int) -> Node:
    """Grouped 3-D filters as 3x3 ones of `stacked` channels: each piece's in turn, and zeros."""
    first, (planes, down, across) = filters.shape[:2], count_pieces(filters.shape[3:])
    channels = stacked // (planes * down * across)
    padded = (*first, channels, planes, 3 * down, 3 * across)
    if padded != filters.shape:
        zero = node_of(p.Constant.of(0, filters.dtype))
        zeros = node_of(p.Broadcast(padded), zero)
        filters = node_of(p.UpdateSlice(p.whole(filters.shape)), zeros, filters)
    pieces = _reshaped(filters, (math.prod(first), channels, planes, down, 3, across, 3))
    return _reshaped(node_of(p.Transpose((0, 2, 3, 5, 1, 4, 6)), pieces), (*first, stacked, 3, 3))


def _unstack_planes(filters: Node, shape: Shape) -> Node:
    outputs, (planes, down, across) = shape[0], count_pieces(shape[2:])
    channels = filters.shape[1] // (planes * down * across)
    pieces = _reshaped(filters, (outputs, planes, down, across, channels, 3, 3))
    turned = node_of(p.Transpose((0, 4, 1, 2, 5, 3, 6)), pieces)
    padded = _reshaped(turned, (outputs, channels, planes, 3 * down, 3 * across))
    return node_of(p.Slice(p.whole(shape)), padded)


def _reshaped(x: Node, shape: Shape) -> Node:
    return node_of(p.Reshape(shape), x)


def _grouped(filters: Node, groups: int) -> Node:
    return _reshaped(filters, (groups, filters.shape[0] // groups, *filters.shape[1:]))


def _transposed(filters: Node, window: p.Window) -> tuple[PhasedConv, list[Node]]:
    swapped = node_of(p.Transpose((0, 2, 1, *range(3, len(filters.shape)))), filters)
    per_axis = zip(
        window.extents, window.size, window.stride, window.dilate, window.pad, strict=True
    )
    phases, phase_filters = [], []
    for choice in itertools.product(*[list(_axis_phases(*axis)) for axis in per_axis]):
        positions, taps, dilate, pad = zip(*choice, strict=True)
        counts, size = tuple(map(len, positions)), tuple(map(len, taps))
        ones = (1,) * len(size)
        phases.append(Phase(p.Window(window.positions, counts, size, ones, dilate, pad), positions))
        phase_filters.append(node_of(p.Slice((*p.whole(swapped.shape[:3]), *taps)), swapped))
    groups, channels = swapped.shape[0], math.prod(swapped.shape[:2])
    return PhasedConv(tuple(phases), groups, channels, window.extents), phase_filters


def _axis_phases(
    extent: int, size: int, stride: int, dilate: int, pad: int
) -> Iterator[tuple[range, range, int, int]]:
    """Each phase's positions, its taps from last to first, and their dilation and padding."""
    common = math.gcd(stride, dilate)
    for first in range(min(stride, extent)):
        reaching = [tap for tap in range(size) if (first + pad - tap * dilate) % stride == 0]
        taps = range(reaching[-1], -1, -(stride // common)) if reaching else range(0)
        shift = (first + pad - taps[0] * dilate) // stride if taps else 0
        yield range(first, extent, stride), taps, dilate // common, -shift


def in_three_axes(window: p.Window) -> dict[str, Shape]:
    """The fields of a kernel's `Window` struct. Missing axes come first, at size 1."""
    missing = 3 - len(window.size)
    return {
        name: (int(name != "pad"),) * missing + getattr(window, name)
        for name in ("extents", "positions", "size", "stride", "dilate", "pad")
    }


def one_tap(positions: Shape) -> p.Window:
    ones = (1,) * len(positions)
    return p.Window(positions, positions, ones, ones, ones, (0,) * len(positions))
