"""The primitive graph, and recording and replaying one."""

from __future__ import annotations

import gc
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from hybrid.core import lineage
from hybrid.core.context import Context
from hybrid.core.dispatch import Kind, Primitive, apply
from hybrid.core.errors import MXNetError, user_line
from hybrid.core.primitives.movement import full_like
from hybrid.core.state import Modes, state
from hybrid.core.value import Shaped, Spec, Value

if TYPE_CHECKING:
    import networkx as nx
_serials = itertools.count()
_MANY_OBJECTS = 100_000


@contextmanager
def without_collection() -> Iterator[None]:
    """For building graphs. The cycle collector would walk their many live objects over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
                gc.freeze()  # With the next line, this ages them all without a walk.
                gc.unfreeze()
            gc.enable()


@dataclass(frozen=True)
class Input(Primitive):
    kind = Kind.INPUT


class Node:
    """One application of a primitive. Nodes never change, so graphs may share them."""

    __slots__ = ("dtype", "inputs", "primitive", "recorded", "serial", "shape")

    def __init__(
        self, primitive: Primitive, inputs: tuple[Node, ...], spec: Shaped, recorded: bool = False
    ) -> None:
        self.primitive, self.inputs = primitive, inputs
        self.shape, self.dtype = spec.shape, spec.dtype
        self.recorded = recorded  # Whether autograd was recording, and so passes through it.
        self.serial = next(_serials)  # Program order, which is also a topological one.

    @property
    def kind(self) -> Kind:
        return self.primitive.kind

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def on(self, inputs: Iterable[Node]) -> Node:
        """The same step over other inputs."""
        return Node(self.primitive, tuple(inputs), self, self.recorded)


def node_of(primitive: Primitive, *inputs: Node) -> Node:
    return Node(primitive, inputs, primitive.infer(*inputs))


def input_like(spec: Shaped) -> Node:
    return Node(Input(), (), spec)


class Graph:
    """A function from `inputs` to `outputs`. It holds only what the outputs need.

    Any node may be listed as an input; what lies behind it is then no part of this graph.
    """

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        seen, pending, found = set(inputs), list(outputs), []
        while pending:
            node = pending.pop()
            if node not in seen:
                seen.add(node)
                found.append(node)
                pending.extend(node.inputs)
        self.nodes = sorted(found, key=operator.attrgetter("serial"))  # Without the inputs.

    @cached_property
    def digraph(self) -> nx.DiGraph[Node]:
        """The graph in networkx, with an edge from each value to each of its users."""
        import networkx as nx  # Here, since it takes as long to import as NumPy does.

        digraph: nx.DiGraph[Node] = nx.DiGraph()
        digraph.add_nodes_from((*self.inputs, *self.nodes))
        digraph.add_edges_from((source, node) for node in self.nodes for source in node.inputs)
        return digraph

    @cached_property
    def _output_set(self) -> frozenset[Node]:
        return frozenset(self.outputs)

    @cached_property
    def _uses(self) -> Counter[Node]:
        readings = (x for node in self.nodes for x in node.inputs)
        return Counter(itertools.chain(readings, self._output_set))

    def uses(self, node: Node) -> int:
        """How often `node` is read. Being an output counts as once."""
        return self._uses.get(node, 0)

    def taking(self, inputs: Sequence[Node]) -> Graph:
        """The same graph with another list of inputs, which has all those that it reads."""
        graph = Graph(inputs, ())
        graph.outputs, graph.nodes = self.outputs, self.nodes
        return graph

    def map(self, replace: Callable[[Node, tuple[Node, ...]], Node]) -> Graph:
        """A new graph with `replace(node, its new inputs)` in place of each node."""
        new = {node: input_like(node) for node in self.inputs}
        for node in self.nodes:
            new[node] = replace(node, tuple(new[source] for source in node.inputs))
        return self.image(new)

    def image(self, new: Mapping[Node, Node]) -> Graph:
        """The graph that a pass has made, given what became of each node."""
        graph = Graph([new[node] for node in self.inputs], [new[node] for node in self.outputs])
        lineage.follow(new, graph)
        return graph

    def replay(self, inputs: Sequence[Value], ctx: Context) -> Iterator[tuple[Node, Value]]:
        """Run the nodes one by one, off the tape. A value is held only until its last use."""
        values = dict(zip(self.inputs, inputs, strict=True))
        yield from list(values.items())
        last_user = {source: node for node in self.nodes for source in node.inputs}
        for node in self.nodes:
            with Modes(recording=False, recorder=None):
                values[node] = apply(node.primitive, *[values[x] for x in node.inputs], ctx=ctx)
            yield node, values[node]
            for source in node.inputs:
                if last_user[source] is node:
                    values.pop(source, None)

    def evaluate(self, inputs: Sequence[Value], ctx: Context) -> list[Value]:
        """The outputs, by NumPy or CuPy: the reference for every compiled plan."""
        kept = {n: value for n, value in self.replay(inputs, ctx) if n in self._output_set}
        return [kept[node] for node in self.outputs]

    def __str__(self) -> str:
        names = {node: f"v{i}" for i, node in enumerate((*self.inputs, *self.nodes))}

        def declared(node: Node) -> str:
            return f"{names[node]}: {node.dtype}{list(node.shape)}"

        lines = [f"{declared(node)} = input" for node in self.inputs]
        lines += [
            f"{declared(node)} = {node.primitive}({', '.join(names[x] for x in node.inputs)})"
            for node in self.nodes
        ]
        return "\n".join([*lines, f"return {', '.join(names[node] for node in self.outputs)}"])


class Recorder:
    """Collects primitives into a graph while it is `state.recorder`.

    It keeps each input's real value, so it can still work out any of its values on demand.
    """

    def __init__(self) -> None:
        self.inputs: list[Node] = []
        self.given: list[Value] = []  # The real value of each input.
        self.keys: list[int] = []  # Which inputs are random keys, in program order.
        self.values: list[Value] = []  # Every value that stands for one of the nodes.
        self.known: dict[Node, Value] = {}  # What has been worked out, so that none is twice.
        self.checks: list[Node] = []  # Those that must run although nothing reads them.

    def lift(self, value: Value) -> Value:
        """A new input that stands for `value`."""
        self.inputs.append(input_like(value))
        self.given.append(value)
        return Value(value.shape, value.dtype, value.ctx, node=self.inputs[-1])

    def add(self, primitive: Primitive, inputs: Sequence[Value], spec: Spec, ctx: Context) -> Value:
        node = Node(primitive, tuple(map(node_behind, inputs)), spec, state.recording)
        return Value(spec.shape, spec.dtype, ctx, node=node)

    def graph(self, outputs: Iterable[Value]) -> Graph:
        nodes = [node_behind(value) for value in outputs] or self.checks[:1]
        for check in self.checks:  # A check hands on its first input, so it can guard any value.
            nodes[0] = Node(check.primitive, (nodes[0], *check.inputs[1:]), nodes[0], True)
        return Graph(self.inputs, nodes)

    def peek(self, values: Sequence[Value]) -> list[Value]:
        """The real numbers of these. An input that has only a shape counts as zeros."""
        ctx, real = values[0].ctx, self.known
        with Modes(recording=False, recorder=None):
            for node, given in zip(self.inputs, self.given, strict=True):
                if node not in real:
                    real[node] = given if given.data is not None else full_like(given, 0)
            for node in Graph(list(real), list(map(node_behind, values))).nodes:
                real[node] = apply(node.primitive, *[real[x] for x in node.inputs], ctx=ctx)
        return [real[node_behind(value)] for value in values]

    def materialize(self) -> None:
        """Give every value its real numbers, as if the program had run eagerly so far."""
        standing_for: dict[Node, list[Value]] = {}
        for value in self.values:
            standing_for.setdefault(node_behind(value), []).append(value)
        real = self.known | dict(zip(self.inputs, self.given, strict=True))
        with Modes(recording=False, recorder=None):
            for node, values in standing_for.items():  # In order of creation.
                if node not in real:
                    inputs = [real[source] for source in node.inputs]
                    real[node] = apply(node.primitive, *inputs, ctx=values[0].ctx)
                for value in values:
                    value.data, value.version, value.node = (
                        real[node].data,
                        real[node].version,
                        None,
                    )
        self.values.clear()


def graph_of_function(
    function: Callable[..., Sequence[Value]], specs: Sequence[Spec], ctx: Context
) -> Graph:
    """The graph of a pure function of values, off the tape."""
    recorder = Recorder()
    with Modes(recorder=recorder, trace=None, recording=False):
        return recorder.graph(function(*[recorder.lift(Value(*spec, ctx)) for spec in specs]))


def node_behind(value: Value) -> Node:
    if value.node is None:
        raise MXNetError(f"a traced function used a value from outside it (at {user_line()})")
    return value.node
