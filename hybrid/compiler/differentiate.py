"""The backward pass as a graph, and the choice of what the forward pass saves for it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from hybrid.core import primitives as p
from hybrid.core.context import Context
from hybrid.core.dispatch import Application, Kind
from hybrid.core.dtypes import FLOAT32, HALVES
from hybrid.core.graph import Graph, Node, Recorder, input_like, node_behind
from hybrid.core.reverse import backpropagate, port_of
from hybrid.core.state import Modes
from hybrid.core.value import Origin, Value


def tracked_sources(graph: Graph, tracked: Sequence[bool]) -> list[list[int]]:
    """For each output, the tracked inputs from which the tape leads to it."""
    masks = {node: tracked[i] << i for i, node in enumerate(graph.inputs)}
    for node in graph.nodes:
        masks[node] = 0
        for source in node.inputs if node.recorded else ():
            masks[node] |= masks[source]
    digits = (reversed(f"{masks[node]:b}") for node in graph.outputs)
    return [[i for i, digit in enumerate(mask) if digit == "1"] for mask in digits]


@dataclass(frozen=True)
class Gradients:
    """Nodes that extend a forward graph with the gradients of some of its inputs."""

    seeds: list[Node]  # The gradients of the chosen outputs, as new inputs.
    by_input: dict[int, Node]  # Inputs whose gradient is zero are left out.


def differentiate(
    graph: Graph, ctx: Context, seeded: Sequence[int], wanted: Sequence[int], recorded: bool = False
) -> Gradients:
    """Lay a tape over the graph's own nodes, and trace the reverse-mode walk along it."""

    def value_of(node: Node) -> Value:
        return Value(node.shape, node.dtype, ctx, node=node)

    values = {node: value_of(node) for node in (*graph.inputs, *graph.nodes)}
    for i in wanted:
        values[graph.inputs[i]].origin = Origin()
    for node in graph.nodes:
        inputs = [values[source] for source in node.inputs]
        if node.recorded and any(value.origin is not None for value in inputs):
            values[node].origin = Application(node.primitive, inputs, values[node])
    heads = [values[graph.outputs[i]] for i in seeded]
    seeds = [input_like(head) for head in heads]
    ports = {port_of(values[graph.inputs[i]]): i for i in wanted}
    with Modes(recorder=Recorder(), trace=None, recording=recorded):
        found = backpropagate(heads, list(map(value_of, seeds)), ports.__contains__, retain=False)
    grads = {ports[port]: node_behind(grad) for port, grad in found.items() if grad is not None}
    return Gradients(seeds, dict(sorted(grads.items())))


def choose_saved(graph: Graph, gradients: Gradients) -> list[Node]:
    """The forward values to keep for these gradients.

    What reaches memory anyway is kept. Views and cheap arithmetic on top of it are done again.
    """
    backward = Graph(
        (*graph.inputs, *graph.nodes, *gradients.seeds), [*gradients.by_input.values()]
    )
    needed = {node for node in graph.nodes if backward.uses(node)}
    saved = []
    in_memory: set[Node] = set()  # Read by a template, or more than once by a broadcast.
    for node in reversed(graph.nodes):
        if node.kind is Kind.TEMPLATE or (_only_shows(node) and node in in_memory):
            in_memory.update(node.inputs)
        elif node.kind is not Kind.VIEW:
            in_memory.update(x for x in node.inputs if x.size < node.size)
        if node not in needed:
            continue
        if _is_worth_keeping(node, in_memory):
            saved.append(node)
        else:
            needed.update(node.inputs[:1] if node.kind is Kind.VIEW else node.inputs)
    return saved[::-1]


def _is_worth_keeping(node: Node, in_memory: Collection[Node]) -> bool:
    if isinstance(node.primitive, p.Elementwise) and not _only_shows(node):
        return node in in_memory or not node.primitive.cheap
    return node.kind is not Kind.GENERATED and not _only_shows(node)


def _only_shows(node: Node) -> bool:
    """A view, or a 16-bit float widened, which a GPU's templates read as it is stored."""
    widens = node.primitive == p.Cast(FLOAT32) and node.inputs[0].dtype in HALVES
    return widens or node.kind is Kind.VIEW
