"""Computing only the leading part of a value, where nothing reads the rest.

That turns a sort into a selection, and lets non-maximum suppression stop once it has the rows that
a detector returns.
"""

import math
from dataclasses import replace

from hybrid.core import primitives as p
from hybrid.core.dispatch import Kind, Primitive
from hybrid.core.graph import Graph, Node, node_of
from hybrid.core.value import Shape

# A primitive that gives a node's leading part, and the leading part of each input that it reads.
_Shortened = tuple[Primitive, list[Shape]]


def shorten(graph: Graph) -> Graph:
    """Only what lies after a sort or a suppression is cut, since nothing else gains much."""
    may_gain: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node.primitive, p.ArgSort | p.Suppress) or may_gain.intersection(node.inputs):
            may_gain.add(node)
    if not may_gain:
        return graph
    read = {node: node.shape for node in graph.outputs}
    steps: dict[Node, _Shortened] = {}
    for node in reversed(graph.nodes):
        is_partly_read = node in may_gain and read[node] != node.shape and all(read[node])
        steps[node] = (is_partly_read and _shortened(node, read[node])) or _whole(node)
        for source, part in zip(node.inputs, steps[node][1], strict=True):
            read[source] = tuple(map(max, read.get(source, part), part))

    def rebuild(node: Node, inputs: tuple[Node, ...]) -> Node:
        primitive, parts = steps[node]
        return node_of(primitive, *map(_leading, inputs, parts))

    return graph.map(rebuild)


def _leading(x: Node, part: Shape) -> Node:
    return x if x.shape == part else node_of(p.Slice(p.whole(part)), x)


def _whole(node: Node) -> _Shortened:
    if isinstance(node.primitive, p.Slice) and node.size:
        return node.primitive, [_reach(node.primitive.region)]
    return node.primitive, [x.shape for x in node.inputs]


def _reach(region: p.Region) -> Shape:
    return tuple(max(positions[0], positions[-1]) + 1 for positions in region)


def _under_broadcast(shape: Shape, part: Shape) -> Shape:
    return tuple(map(min, shape, part[len(part) - len(shape) :]))


def _shortened(node: Node, part: Shape) -> _Shortened | None:
    primitive, shapes = node.primitive, [x.shape for x in node.inputs]
    broadcast = [_under_broadcast(shape, part) for shape in shapes]
    match primitive:
        case p.ArgSort():
            return replace(primitive, keep=part[1]), shapes
        case p.Suppress():
            return p.Suppress(part[1]), shapes
        case p.Broadcast():
            return p.Broadcast(part), broadcast
        case p.Slice(region):
            region = tuple(positions[:n] for positions, n in zip(region, part, strict=True))
            return p.Slice(region), [_reach(region)]
        case p.Gather(axis):
            x, index = broadcast
            return primitive, [(*x[:axis], shapes[0][axis], *x[axis + 1 :]), index]
        case p.UpdateSlice(region) if region == p.whole(shapes[1]):
            return p.UpdateSlice(p.whole(broadcast[1])), broadcast
        case p.Reshape() if (source := _before_reshape(shapes[0], node.shape, part)) is not None:
            return p.Reshape(part), [source]
    return (primitive, broadcast) if node.kind is Kind.ELEMENTWISE else None


def _before_reshape(before: Shape, after: Shape, part: Shape) -> Shape | None:
    """The part of `before` that becomes `part`, if the reshape leaves each cut axis as it is."""
    starts = {(math.prod(before[:axis]), n): axis for axis, n in enumerate(before)}
    source = list(before)
    for axis, (n, kept) in enumerate(zip(after, part, strict=True)):
        if kept != n:
            if (same := starts.get((math.prod(after[:axis]), n))) is None:
                return None
            source[same] = kept
    return tuple(source)
