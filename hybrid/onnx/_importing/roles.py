"""What each part of a graph is for: which nodes work on shapes, and which tensors are weights."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from hybrid.core.dtypes import is_float
from hybrid.onnx._importing.graph import Graph, Weight

_QUANTIZING = ("QuantizeLinear", "DequantizeLinear")
_HUGE = 1e9  # A tensor that holds this much is a mask, which a gradient step would ruin.


def mark_host_nodes(graph: Graph, constant_captures: Collection[str] = ()) -> set[str]:
    """Mark the nodes behind inputs that are read on the host. Returns the values that they read."""
    fixed = {*graph.constants, *constant_captures}
    for node in graph.nodes:
        is_pure = not node.rule.is_random and not node.subgraphs
        node.is_fixed = node.rule.reads_shape or (is_pure and fixed.issuperset(node.reads))
        if node.is_fixed:
            fixed.update(node.outputs)
    wanted: set[str] = set()
    for node in reversed(graph.nodes):
        node.is_on_host = node.rule.reads_shape or any(x in wanted for x in node.outputs if x)
        for subgraph in node.subgraphs.values():
            wanted |= mark_host_nodes(subgraph, fixed.intersection(subgraph.captures)) & fixed
        if not node.rule.reads_shape:
            wanted.update(
                name
                for i, name in enumerate(node.inputs)
                if name in fixed and (node.is_on_host or node.rule.is_read_on_host(i))
            )
    return wanted


def take_weights(graph: Graph, initializers: Collection[str]) -> dict[str, Weight]:
    """Move the tensors that become parameters out of the graph's constants."""
    stored = set(initializers)
    # A file with no Constant node keeps its literals, such as an epsilon, among the weights.
    trains_scalars = not stored.issuperset(graph.constants)
    # PyTorch stores equal weights once, such as new biases, and gives the others as copies.
    for node in graph.nodes:
        if node.operator == "Identity" and node.inputs[0] in stored:
            graph.constants[node.outputs[0]] = graph.constants[node.inputs[0]]
            stored.add(node.outputs[0])
    graph.nodes = [node for node in graph.nodes if stored.isdisjoint(node.outputs)]

    states: set[str] = set()
    uses = Counter(name for node in graph.nodes for name in node.reads) + Counter(graph.outputs)
    for node in graph.nodes:
        for i, name in enumerate(node.inputs):
            if name in graph.constants and i in node.rule.states:
                if uses[name] > 1:  # Training must not write to what another node reads.
                    uses[name] -= 1
                    node.inputs[i] = _unused_name(name, {*uses, *graph.constants})
                    graph.constants[node.inputs[i]] = graph.constants[name]
                    uses[node.inputs[i]] = 1
                states.add(node.inputs[i])
            elif i in node.rule.weights:
                stored.add(name)
    settings = mark_host_nodes(graph)
    settings |= {node.inputs[1] for node in graph.nodes if node.operator == "Pow"} & {
        name for name, x in graph.constants.items() if not x.rank
    }
    scales = {node.inputs[1] for node in graph.nodes if node.operator in _QUANTIZING}

    weights = {}
    for name, tensor in list(graph.constants.items()):
        numbers = tensor.numbers()
        is_candidate = name in stored and name not in settings and name not in scales
        if not uses[name]:
            del graph.constants[name]
        elif name in states:
            weights[name] = Weight(numbers, is_trained=False, is_state=True)
        elif is_candidate and is_float(tensor.dtype) and tensor.size and not _is_mask(numbers):
            weights[name] = Weight(numbers, is_trained=trains_scalars or tensor.rank > 0)
    for name in weights:
        del graph.constants[name]
    return weights


def _is_mask(numbers: np.ndarray) -> bool:
    limit = 6e4 if numbers.dtype == np.float16 else _HUGE
    return not -limit < float(numbers.min()) <= float(numbers.max()) < limit


def _unused_name(name: str, taken: Collection[str]) -> str:
    return next(new for i in range(1, len(taken) + 2) if (new := f"{name}_{i}") not in taken)
