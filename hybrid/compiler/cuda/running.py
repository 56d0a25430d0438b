"""Variances and softmax's sums, taken in the same pass as the mean or the maximum they need."""

from dataclasses import dataclass

from hybrid.compiler.statistics import maximum_behind, total_behind
from hybrid.core import primitives as p
from hybrid.core.graph import Graph, Node, node_of

_STRUCTS = {"Spread": total_behind, "SumOfExponentials": maximum_behind}


@dataclass(frozen=True)
class Running(p.Reduce):
    """A reduction whose running result is a struct of running.cuh."""

    struct: str = ""


def in_one_pass(graph: Graph) -> Graph:
    """Both reductions then read the same values, so that fusion puts them in one kernel."""
    later: dict[Node, tuple[Node, str]] = {}
    for node in graph.nodes:
        for struct, find in _STRUCTS.items():
            if (earlier := find(node)) is not None:
                later[node] = earlier, struct
    if not later:
        return graph
    structs = dict(later.values())
    running: dict[Node, Node] = {}

    def convert(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node in later:
            return running[later[node][0]]
        new = node.on(inputs)
        if node in structs:
            assert isinstance(node.primitive, p.Reduce)
            running[node] = node_of(Running("sum", node.primitive.axes, structs[node]), *inputs)
        return new

    return graph.map(convert)
