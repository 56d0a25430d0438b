"""Matrix products that are quicker in another form than packed."""

from collections.abc import Collection

from hybrid.compiler.cpu.contraction import is_by_a_vector
from hybrid.compiler.hoist import stable_nodes
from hybrid.compiler.templates import one_tap
from hybrid.compiler.views import has_adjacent
from hybrid.core import primitives as p
from hybrid.core.dtypes import FLOAT32, FLOAT64
from hybrid.core.graph import Graph, Node, node_of

_LEAST_DEPTH = 64  # Of a product that gains from laying out both factors block by block.
_LONG_COLUMN = 64


def reform_products(graph: Graph, stable_inputs: Collection[int]) -> Graph:
    if not any(isinstance(node.primitive, p.Matmul) for node in graph.nodes):
        return graph
    stable = stable_nodes(graph, stable_inputs)

    def convert(node: Node, inputs: tuple[Node, ...]) -> Node:
        if isinstance(node.primitive, p.Matmul) and node.dtype in (FLOAT32, FLOAT64) and node.size:
            a, b = inputs
            batch, rows, depth = a.shape
            if depth == 1:
                return _outer_product(a, b)
            is_over_rows = a.primitive == p.FLIP and b.primitive != p.FLIP and batch == 1
            if rows > 1 and has_adjacent(a, 2):  # What it flips is itself transposed.
                is_over_rows = False
            if is_over_rows and depth >= _LEAST_DEPTH and node.inputs[1] not in stable:
                return _as_filter_gradient(a.inputs[0], b)
            if b.shape[2] == 1 and a.shape[1] >= _LONG_COLUMN and not is_by_a_vector(a, b):
                return _left_unfused(node.on(inputs))
        return node.on(inputs)

    return graph.map(convert)


def _outer_product(a: Node, b: Node) -> Node:
    """It fuses with its neighbours. A sum starts from 0, and so is never -0."""
    zero = node_of(p.Constant.of(0, a.dtype))
    return node_of(p.add, node_of(p.mul, a, b), zero)


def _left_unfused(column: Node) -> Node:
    """A hook's vectors run along rows, here of one element. Fusion cannot see through a slice."""
    return node_of(p.Slice(p.whole(column.shape)), column)


def _as_filter_gradient(y: Node, x: Node) -> Node:
    """y.T @ x, as a dense weight's gradient is. That template reads rows whole, and threads
    divide its sum, where the packed one would step down the columns of y.
    """
    if x.shape[2] == 1 < y.shape[2]:  # Vectors run along the result's rows.
        return node_of(p.FLIP, _as_filter_gradient(x, y))
    images = (node_of(p.Reshape((*factor.shape[1:], 1)), factor) for factor in (x, y))
    filters = node_of(p.ConvFilterGrad(one_tap((1,)), 1), *images)
    return node_of(p.Reshape((1, y.shape[2], x.shape[2])), filters)
