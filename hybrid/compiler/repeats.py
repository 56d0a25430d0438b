"""Compiling a long, repetitive graph, such as an unrolled loop, as a few pieces used many times.

Nothing fuses across a cut, and each piece is a native call of its own. So a graph is cut only if
that spares most of its compile time, and never if it has convolutions, whose layout a cut loses.
A loop that trains a weight stays whole for longer, since its gradient is then one product.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from hybrid.compiler import settings
from hybrid.compiler.function import Function
from hybrid.compiler.plan import Plan
from hybrid.core import primitives as p
from hybrid.core.context import Context
from hybrid.core.dispatch import Kind
from hybrid.core.graph import Graph, Node
from hybrid.core.value import Value

_FEWEST_NODES = 4096
_SHORTEST_PIECE = 256
_MATCHED = 64  # A cut is made where this many steps look like the first ones of the piece.
_LEAST_GAIN = 3
_LONGEST_WHOLE_LOOP = 32768
_FEWEST_TURNS = 16


class _Piece(NamedTuple):
    graph: Graph
    form: Hashable  # Equal for pieces that one function can serve.


class Chain:
    """Stands in for the `Function` of the whole graph. Each piece is its own step on the tape."""

    def __init__(self, graph: Graph, ctx: Context, links: list[tuple[Graph, Function]]) -> None:
        self._graph, self._links = graph, links
        self.plan = Plan.of_parts(graph, ctx, [function.plan for _, function in links])
        last_reader = {node: i for i, (piece, _) in enumerate(links) for node in piece.inputs}
        kept = {*graph.inputs, *graph.outputs}
        self._finished = [
            [node for node in piece.inputs if last_reader[node] == i and node not in kept]
            for i, (piece, _) in enumerate(links)
        ]

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        values = dict(zip(self._graph.inputs, inputs, strict=True))
        for (piece, function), finished in zip(self._links, self._finished, strict=True):
            results = function([values[node] for node in piece.inputs])
            values.update(zip(piece.outputs, results, strict=True))
            for node in finished:
                del values[node]
        return [values[node] for node in self._graph.outputs]


def compile_function(
    graph: Graph, ctx: Context, tracked: Sequence[bool], stable: Mapping[int, Any], **options: Any
) -> Function | Chain:
    may_cut = settings.is_enabled("repeats") and not (any(tracked) and _is_trained_loop(graph))
    pieces = _cut(graph) if may_cut else None
    if pieces is None:
        return Function(graph, ctx, tracked, stable=stable, **options)
    is_tracked = dict(zip(graph.inputs, tracked, strict=True))
    owners = {graph.inputs[i]: owner for i, owner in stable.items()}
    functions: dict[Hashable, Function] = {}
    links = []
    for piece, form in pieces:
        on_tape = tuple(is_tracked[node] for node in piece.inputs)
        own = {i: owners[node] for i, node in enumerate(piece.inputs) if node in owners}
        if (key := (form, on_tape, tuple(own))) not in functions:
            functions[key] = Function(piece, ctx, on_tape, stable=own, **options)
        links.append((piece, functions[key].with_owners(own)))
        is_tracked.update(zip(piece.outputs, map(bool, functions[key].sources), strict=True))
    return Chain(graph, ctx, links)


def _is_trained_loop(graph: Graph) -> bool:
    if not _FEWEST_NODES <= len(graph.nodes) < _LONGEST_WHOLE_LOOP:
        return False
    shown: dict[Node, Node] = {}  # What each view shows all of.
    turns: Counter[Node] = Counter()
    for node in graph.nodes:
        if node.kind is Kind.VIEW and not isinstance(node.primitive, p.Slice):
            shown[node] = shown.get(node.inputs[0], node.inputs[0])
        elif node.recorded and isinstance(node.primitive, p.Matmul):
            turns.update(shown.get(factor, factor) for factor in node.inputs)
    return max(turns.values(), default=0) >= _FEWEST_TURNS


def _cut(graph: Graph) -> list[_Piece] | None:
    nodes = graph.nodes
    if len(nodes) < _FEWEST_NODES or any(hasattr(node.primitive, "window") for node in nodes):
        return None
    outputs = set(graph.outputs)
    if len(outputs) < len(graph.outputs) or not outputs.isdisjoint(graph.inputs):
        return None  # Each output must be an array of its own.
    kinds: dict[Hashable, int] = {}
    steps = [kinds.setdefault((n.primitive, n.shape, n.recorded), len(kinds)) for n in nodes]
    last_read = {source: i for i, node in enumerate(nodes) for source in node.inputs}
    last_read.update(dict.fromkeys(outputs, len(nodes)))
    length, start, pieces = max(_SHORTEST_PIECE, len(nodes) // 128), 0, []
    while start < len(nodes):
        opening = steps[start : start + _MATCHED]
        ends = range(start + length, min(start + 4 * length, len(nodes)))
        end = next((i for i in ends if steps[i : i + _MATCHED] == opening), start + length)
        own = nodes[start:end]
        end = start + len(own)
        numbers = {node: i for i, node in enumerate(own)}
        read = [numbers.setdefault(x, len(numbers)) for node in own for x in node.inputs]
        inputs: list[Node] = list(numbers)[len(own) :]
        results = [node for node in own if last_read[node] >= end]
        specs = [(node.shape, node.dtype) for node in inputs]
        parts: list[Any] = [steps[start:end], read, specs, [numbers[node] for node in results]]
        pieces.append(_Piece(Graph(inputs, results), tuple(map(tuple, parts))))
        start = end
    distinct = {form: len(piece.nodes) for piece, form in pieces}
    return pieces if _LEAST_GAIN * sum(distinct.values()) <= len(nodes) else None
