"""Cutting a graph at its opaque steps, which NumPy or CuPy run between compiled stages."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from hybrid.core.dispatch import Kind
from hybrid.core.graph import Graph, Node
from hybrid.core.primitives import Opaque


class Stage(NamedTuple):
    graph: Graph  # Its inputs are the whole graph's, then the earlier results that it reads.
    opaque: list[Node]  # What runs after it.


def cut_into_stages(graph: Graph, at_hand: Collection[Node]) -> list[Stage]:
    """Stages that leave every output among their results. Inputs `at_hand` need no copying."""
    depth = dict.fromkeys(graph.inputs, 0)  # The most opaque steps on a path to each node.
    opaque: dict[int, list[Node]] = defaultdict(list)
    ordered = 0  # The stage after which the latest step that keeps its order runs.
    for node in graph.nodes:
        depth[node] = max((depth[source] for source in node.inputs), default=0)
        if isinstance(node.primitive, Opaque) and node.primitive.keeps_order:
            ordered = depth[node] = max(depth[node], ordered)
        if node.kind is Kind.OPAQUE:
            opaque[depth[node]].append(node)
            depth[node] += 1

    wanted: dict[int, dict[Node, None]] = defaultdict(dict)
    read: dict[int, dict[Node, None]] = defaultdict(dict)
    inputs = set(graph.inputs)

    def want(node: Node) -> None:
        if node not in at_hand and (node in inputs or node.kind is not Kind.OPAQUE):
            wanted[depth[node]][node] = None

    def carry(node: Node, stage: int) -> None:
        """Views and generated values are made again by each stage that reads them."""
        while node not in inputs and node.kind is Kind.VIEW:
            for other in node.inputs[1:]:
                carry(other, stage)
            node = node.inputs[0]
        is_earlier = depth[node] < stage or node.kind is Kind.OPAQUE
        if is_earlier and node not in inputs and node.kind is not Kind.GENERATED:
            want(node)
            read[stage][node] = None

    for node in graph.nodes:
        for source in node.inputs:
            if node.kind is Kind.OPAQUE:
                want(source)
            else:
                carry(source, depth[node])
    for node in graph.outputs:
        want(node)
    return [
        Stage(Graph((*graph.inputs, *read[i]), [*wanted[i]]), opaque[i])
        for i in range(max(depth.values()) + 1)
    ]
