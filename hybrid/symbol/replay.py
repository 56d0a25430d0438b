"""Running an operator graph on arrays, traced arrays or other symbols."""

from collections.abc import Mapping
from typing import Any

from hybrid.core.errors import OperandError
from hybrid.ndarray.invoke import call_operator
from hybrid.symbol.graph import OpNode
from hybrid.symbol.symbol import Symbol, is_shapeless, outputs_of


def replay(symbol: Symbol, variables: Mapping[str, Any]) -> list[Any]:
    """The symbol's outputs, with these arguments in place of its variables."""
    graph = symbol.graph
    symbolic = any(map(is_shapeless, variables.values()))
    users_left = dict(graph.out_degree)
    for node, _ in symbol._entries:
        users_left[node] += 1
    results: dict[OpNode, list[Any]] = {}
    for node in graph:
        inputs = [results[source][index] for source, index in node.inputs]
        if node.operator is None:
            results[node] = [variables[node.name]]
        elif symbolic:
            entries = [given._entries[0] for given in inputs]
            clone = OpNode(node.operator, node.name, node.attributes, entries, node.notes)
            results[node] = list(outputs_of(clone))
        else:
            if not node.operator.signature.variadic:
                named = dict(zip(node.operator.input_names(node.attributes), inputs, strict=True))
                inputs = [named.get(name) for name in node.operator.signature.inputs]
            try:
                results[node] = call_operator(node.operator, inputs, node.attributes, node.name)
            except OperandError as error:
                raise OperandError(f"{error}\n  in the node '{node.name}'") from None
        for source in graph.predecessors(node):
            users_left[source] -= 1
            if not users_left[source]:
                del results[source]
    return [results[node][index] for node, index in symbol._entries]
