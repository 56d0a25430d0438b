"""A graph as plain data, which is equal for graphs that compute the same from their inputs."""

from typing import NamedTuple

from hybrid.core import primitives as p
from hybrid.core.dispatch import Primitive
from hybrid.core.graph import Graph


class Outline(NamedTuple):
    """Values are numbered through the inputs and then the steps."""

    inputs: int
    steps: list[tuple[str, list[int]]]
    outputs: list[int]


def outline_of(graph: Graph) -> Outline:
    numbers = {node: i for i, node in enumerate((*graph.inputs, *graph.nodes))}
    steps = [(_label(node.primitive), [numbers[x] for x in node.inputs]) for node in graph.nodes]
    return Outline(len(graph.inputs), steps, [numbers[node] for node in graph.outputs])


def _label(primitive: Primitive) -> str:
    if type(primitive) is p.Formula:
        return f"{primitive.label} {primitive.c}"
    # The rule of a custom gradient is no part of what it computes.
    return str(primitive) if type(primitive) is p.CustomGradient else repr(primitive)
