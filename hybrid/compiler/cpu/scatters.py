"""Letting a scatter-add scale its rows as it reads them.

The gradient of any interpolation or weighted lookup sends one array to several places, each time
with another weight for each row. Their products would each be written out and read back.
"""

import math
from dataclasses import dataclass
from typing import Any

from hybrid.compiler.kernel import Arranged
from hybrid.core import primitives as p
from hybrid.core.context import Array
from hybrid.core.dtypes import is_float
from hybrid.core.graph import Graph, Node, node_of


@dataclass(frozen=True)
class ScaledScatterAdd(p.ScatterAdd):
    """Its third input, (a, n, 1), multiplies the updates."""

    name = "scatteradd"

    def compute(self, xp: Any, *inputs: Array) -> Array:
        updates, index, scales = inputs
        return super().compute(xp, updates * scales, index)


def scale_in_scatters(graph: Graph) -> Graph:
    """scatter_add(x * s, i) -> scaled_scatter_add(x, i, s), for one s to a row."""
    chosen = {node for node in graph.nodes if _takes_scaled_rows(graph, node)}
    if not chosen:
        return graph
    in_rows: dict[Node, Node] = {}

    def convert(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node not in chosen:
            return node.on(inputs)
        assert isinstance(node.primitive, p.ScatterAdd)
        updates, index = inputs
        scales, x = sorted(_before_reshape(updates).inputs, key=lambda factor: factor.size)
        if x not in in_rows:  # At worst one copy, where each product was one.
            in_rows[x] = node_of(Arranged(tuple(range(len(x.shape)))), x)
        rows = node_of(p.Reshape(updates.shape), in_rows[x])
        column = node_of(p.Reshape((*updates.shape[:2], 1)), scales)
        return node_of(ScaledScatterAdd(node.primitive.size), rows, index, column)

    return graph.map(convert)


def _before_reshape(x: Node) -> Node:
    return x.inputs[0] if isinstance(x.primitive, p.Reshape) else x


def _takes_scaled_rows(graph: Graph, node: Node) -> bool:
    if type(node.primitive) is not p.ScatterAdd or not is_float(node.dtype):
        return False
    updates = node.inputs[0]
    product, cols = _before_reshape(updates), updates.shape[2]
    if product.primitive is not p.mul or graph.uses(product) > 1 or graph.uses(updates) > 1:
        return False
    scales, x = sorted(product.inputs, key=lambda factor: factor.size)
    leading = (i for i in range(len(x.shape)) if math.prod(x.shape[i:]) == cols)
    per_row = {x.shape[:i] + (1,) * (len(x.shape) - i) for i in leading}
    return cols > 1 and x.size > 0 and x.shape == product.shape and scales.shape in per_row
