"""Taking a mean and a variance in one pass over the data.

In float32 the mean of squares less the squared mean cancels badly. Reductions on the CPU add in
float64 anyway, and there it keeps more digits than two float32 passes do.
"""

from dataclasses import dataclass

from hybrid.compiler.statistics import total_behind
from hybrid.core import primitives as p
from hybrid.core.dtypes import FLOAT32, FLOAT64
from hybrid.core.graph import Graph, Node, node_of
from hybrid.core.value import Shaped, Spec


@dataclass(frozen=True)
class WideSum(p.Reduce):
    """The float64 sum of elements, or of their squares."""

    squares: bool = False

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec(super().infer(*inputs).shape, FLOAT64)


def merge_moments(graph: Graph) -> Graph:
    """sum((x - sum(x) / n)^2) -> sum(x^2) - sum(x)^2 / n."""
    spreads = {node: total for node in graph.nodes if (total := total_behind(node))}
    if not spreads:
        return graph
    totals = set(spreads.values())
    wide: dict[Node, tuple[Node, Node]] = {}

    def convert(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node in totals:
            assert isinstance(node.primitive, p.Reduce)
            axes = node.primitive.axes
            total, squares = (node_of(WideSum("sum", axes, s), *inputs) for s in (False, True))
            wide[node] = total, squares
            return node_of(p.Cast(FLOAT32), total)
        if node not in spreads:
            return node.on(inputs)
        total, squares = wide[spreads[node]]
        mean = node_of(p.div, total, _number(inputs[0].size // total.size))
        spread = node_of(p.sub, squares, node_of(p.mul, total, mean))
        return node_of(p.Cast(FLOAT32), node_of(p.relu, spread))

    return graph.map(convert)


def _number(number: float) -> Node:
    return node_of(p.Constant.of(number, FLOAT64))
