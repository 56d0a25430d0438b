"""The operator graph: MXNet's operators under MXNet's names, with or without shapes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import networkx as nx

from hybrid.ops.registry import Attributes, Operator

Entry: TypeAlias = "tuple[OpNode, int]"  # One output of a node.


class OpNode:
    """An operator applied to entries, or a variable if `operator` is None."""

    __slots__ = ("attributes", "inputs", "name", "notes", "operator")

    def __init__(
        self,
        operator: Operator | None,
        name: str,
        attributes: Attributes | None = None,
        inputs: Sequence[Entry] = (),
        notes: dict[str, str] | None = None,
    ) -> None:
        self.operator, self.name, self.inputs = operator, name, list(inputs)
        self.attributes = attributes or {}
        self.notes = notes or {}  # Text that no computation reads, such as `__shape__`.
        if operator is None:
            return
        if operator.signature.variadic:
            if not inputs:
                raise operator.error(f"node '{name}' needs at least one input")
        elif len(inputs) != len(names := operator.input_names(self.attributes)):
            raise operator.error(f"node '{name}' has {len(inputs)} inputs, but needs {names}")

    @property
    def output_names(self) -> list[str]:
        if self.operator is None:
            return [self.name]
        return [f"{self.name}_{name}" for name in self.operator.output_names(self.attributes)]

    @property
    def states(self) -> list[OpNode]:
        """The inputs that this operator updates."""
        if self.operator is None or not self.operator.signature.states:
            return []
        named = zip(self.operator.input_names(self.attributes), self.inputs, strict=True)
        return [node for name, (node, _) in named if name in self.operator.signature.states]

    def __repr__(self) -> str:
        return f"{self.operator.name if self.operator else 'var'}({self.name})"


def to_networkx(heads: Iterable[Entry]) -> nx.DiGraph[OpNode]:
    """Everything behind `heads`, with an edge from each node to its users.

    Nodes come in MXNet's order, depth first with inputs before users, which fixes the order of
    a symbol's arguments.
    """
    graph: nx.DiGraph[OpNode] = nx.DiGraph()
    pending = [(node, False) for node, _ in reversed(list(heads))]
    while pending:
        node, inputs_done = pending.pop()
        if inputs_done:
            graph.add_node(node)
            graph.add_edges_from((source, node) for source, _ in node.inputs)
        elif node not in graph:
            pending.append((node, True))
            pending.extend((source, False) for source, _ in reversed(node.inputs))
    return graph
