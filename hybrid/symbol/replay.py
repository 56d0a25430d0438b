"""Running an operator graph on arrays, traced arrays or other symbols."""

from collections.abc import Mapping, Sequence
from typing import Any

from hybrid.core.errors import OperandError
from hybrid.ndarray.invoke import call_operator
from hybrid.ndarray.ndarray import NDArray
from hybrid.symbol.graph import OpNode, substitute
from hybrid.symbol.infer import Inference, closed_attributes, has_open_size
from hybrid.symbol.symbol import Symbol, is_shapeless


def replay(symbol: Symbol, variables: Mapping[str, Any]) -> list[Any]:
    """The symbol's outputs, with these arguments in place of its variables."""
    if any(map(is_shapeless, variables.values())):
        entries = {name: given._entries[0] for name, given in variables.items()}
        return list(Symbol(substitute(symbol._entries, entries)))
    graph = symbol.graph
    open_size = _open_size(list(graph), variables) if any(map(has_open_size, graph)) else 0
    users_left = dict(graph.out_degree)
    for node, _ in symbol._entries:
        users_left[node] += 1
    results: dict[OpNode, list[Any]] = {}
    for node in graph:
        if node.operator is None:
            results[node] = [variables[node.name]]
            continue
        inputs = node.arranged([results[source][index] for source, index in node.inputs])
        attributes = closed_attributes(node, open_size)
        try:
            results[node] = call_operator(node.operator, inputs, attributes, node.name)
        except OperandError as error:
            raise OperandError(f"{error}\n  in the node '{node.name}'") from None
        for source in graph.predecessors(node):
            users_left[source] -= 1
            if not users_left[source]:
                del results[source]
    return [results[node][index] for node, index in symbol._entries]


def _open_size(nodes: Sequence[OpNode], variables: Mapping[str, Any]) -> int:
    arrays = {name: x for name, x in variables.items() if isinstance(x, NDArray)}
    shapes = {name: array.shape for name, array in arrays.items()}
    return Inference(nodes, shapes, {name: x._spec.dtype for name, x in arrays.items()}).open_size
