"""Choosing an algorithm for each convolution, and packing filters for it."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from hybrid.compiler import settings
from hybrid.compiler.cpu.host import Host, level2_bytes
from hybrid.compiler.cpu.steps import task_count
from hybrid.compiler.memory import ceil_div, round_up
from hybrid.compiler.templates import PhasedConv, SplitFilterGrad, to_templates
from hybrid.core import primitives as p
from hybrid.core.dispatch import Kind, Primitive
from hybrid.core.graph import Graph, Node, node_of
from hybrid.core.value import Shaped, Spec

# The cost model counts in vector multiply-adds. These are for one vector of channels of one tile.
_TRANSFORM_COST = {2: (45, 40), 4: (190, 170)}  # (input, output)
_STREAM_COST = 0.12  # Per byte of filters that come from beyond the core's own cache.
_PACK_COST = 0.3  # Per byte of packed filters, if they are packed on every call.


@dataclass(frozen=True)
class Pack(Primitive):
    """Filters (groups, outputs, inputs, *size) -> the panels that `pack.c` describes."""

    lanes: int
    winograd: int = 0
    kind = Kind.TEMPLATE

    def infer(self, *inputs: Shaped) -> Spec:
        groups, filters, channels, *size = inputs[0].shape
        points = (self.winograd + 2) ** 2 if self.winograd else math.prod(size)
        return Spec((groups * round_up(filters, self.lanes) * channels * points,), inputs[0].dtype)


@dataclass(frozen=True)
class PackedMatmul(Primitive):
    """(batch, m, k) and a packed (batch, k, cols) -> (batch, m, cols)."""

    cols: int
    kind = Kind.TEMPLATE
    name = "matmul"

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec((*inputs[0].shape[:2], self.cols), inputs[0].dtype)


def select(graph: Graph, stable_inputs: Collection[int], host: Host) -> Graph:
    graph = to_templates(graph, lambda grad, x, y: _count_splits(grad, x, y, host))
    stable = {graph.inputs[i] for i in stable_inputs}

    def choose(node: Node, inputs: tuple[Node, ...]) -> Node:
        if stable.issuperset(node.inputs):
            stable.add(node)
        primitive, lanes = node.primitive, host.lanes(node.dtype)
        if isinstance(primitive, p.Matmul):
            packed = node_of(Pack(lanes), node_of(p.Transpose((0, 2, 1)), inputs[1]))
            return node_of(PackedMatmul(node.shape[2]), inputs[0], packed)
        if not isinstance(primitive, PhasedConv):
            return node.on(inputs)
        x, *filters = inputs
        if primitive.is_depthwise(x):
            filters = [node_of(p.Transpose((1, 0, *range(2, len(w.shape)))), w) for w in filters]
        side = _winograd_side(primitive, x, host, is_stable=node.inputs[-1] in stable)
        packed_filters = [node_of(Pack(lanes, side), w) for w in filters]
        return node_of(replace(primitive, winograd=side), x, *packed_filters)

    return graph.map(choose)


def _winograd_side(conv: PhasedConv, x: Node, host: Host, is_stable: bool) -> int:
    """4 or 2 for the Winograd form that should be quickest, or 0 for the direct one."""
    if len(conv.phases) != 1 or conv.groups != 1 or not settings.is_enabled("winograd"):
        return 0
    window, channels, lanes = conv.phases[0].window, x.shape[1], host.lanes(x.dtype)
    if (window.size, window.stride, window.dilate) != ((3, 3), (1, 1), (1, 1)) or channels < lanes:
        return 0
    vectors_in, vectors_out = ceil_div(channels, lanes), ceil_div(conv.channels, lanes)

    def cost(side: int) -> float:
        tiles = x.shape[0] * math.prod(ceil_div(n, side or 1) for n in window.positions)
        points = (side + 2) ** 2 if side else 9
        transform_in, transform_out = _TRANSFORM_COST.get(side, (0, 0))
        work = (
            points * channels * vectors_out
            + transform_in * vectors_in
            + transform_out * vectors_out
        )
        filter_bytes = points * channels * vectors_out * host.vector_bytes
        streaming = filter_bytes * _STREAM_COST * (filter_bytes > level2_bytes() // 4)
        return tiles * work + streaming + filter_bytes * _PACK_COST * (not is_stable)

    return min((0, 2, 4), key=cost)


def filter_grad_blocks(
    grad: SplitFilterGrad, x: Shaped, y: Shaped, host: Host
) -> tuple[int, int, int]:
    """The filters and the panels of one task, and the tasks of one split."""
    panel = host.panel(x.dtype)
    if grad.is_depthwise(x, y):
        return 0, 0, ceil_div(x.shape[1], panel)
    filters = max(1, y.shape[1] // grad.groups)
    panels = max(1, ceil_div(x.shape[1] // grad.groups * grad.window.taps, panel))
    block_filters = round_up(ceil_div(filters, ceil_div(filters, 128)), host.lanes(x.dtype))
    fitting = max(1, level2_bytes() // 3 // (block_filters * panel * x.dtype.itemsize))
    block_panels = ceil_div(panels, ceil_div(panels, fitting))
    tasks = grad.groups * ceil_div(filters, block_filters) * ceil_div(panels, block_panels)
    return block_filters, block_panels, tasks


def _count_splits(grad: SplitFilterGrad, x: Node, y: Node, host: Host) -> int:
    positions = y.shape[0] * math.prod(y.shape[2:])
    work = positions * math.prod(grad.infer(x, y).shape) / host.lanes(x.dtype)
    wanted = ceil_div(task_count(work) // 2, max(1, filter_grad_blocks(grad, x, y, host)[2]))
    return max(1, min(wanted, positions // 256))
