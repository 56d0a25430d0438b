"""The passes, in order, from a graph with no opaque steps or checks to code that runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hybrid.compiler import settings
from hybrid.compiler.backend import Backend, Executable
from hybrid.compiler.fuse import fuse
from hybrid.compiler.hoist import Shared, hoistable
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.layout import Layout, lay_out
from hybrid.compiler.outline import Outline, outline_of
from hybrid.compiler.rewrite import rewrite
from hybrid.compiler.shorten import shorten
from hybrid.compiler.sums import regroup_sums
from hybrid.core.context import Context
from hybrid.core.dispatch import Kind, Primitive
from hybrid.core.graph import Graph, Node
from hybrid.core.value import Shape


@dataclass(frozen=True)
class Request:
    """How a graph will be called."""

    ctx: Context
    strict: bool
    # Inputs that seldom change, each with an object that identifies it in other plans.
    stable: Mapping[int, Any] = field(default_factory=dict)
    shared: Shared = field(default_factory=Shared)
    # Inputs that an earlier plan left in a layout of its own.
    input_strides: Mapping[int, Shape] = field(default_factory=dict)
    private_outputs: int = 0  # How many of the last outputs only a later plan will read.
    tune: bool = False  # Whether to measure the choices that the cost model finds close.
    tf32: bool = False  # Whether a GPU may round the factors of float32 products to 11 bits.


@dataclass
class Part:
    """One executable. It takes the graph's inputs that it `reads`, then any hoisted values."""

    executable: Executable
    reads: list[int]
    private_strides: list[Shape]
    kernels: list[Kernel] | None = None  # Not kept on disk, like the layout.
    layout: Layout | None = None


@dataclass
class Compiled:
    call: Part
    once: Part | None = None  # The work that depends only on stable inputs.
    hoisted: Outline | None = None  # What `once` computes.
    algorithms: list[Any] = field(default_factory=list)  # What tuning chose, in order of asking.


def simplify(graph: Graph, request: Request) -> Graph:
    if settings.is_enabled("rewrite"):
        has_dots = request.ctx.device_type == "cpu"
        graph = rewrite(graph, request.stable, has_dots)
        if (regrouped := regroup_sums(graph)) is not None:
            graph = rewrite(regrouped, request.stable, has_dots)
        graph = shorten(graph)
        settings.show("rewrite", graph)
    return graph


def run_passes(graph: Graph, request: Request, backend: Backend) -> Compiled:
    graph = _share_equal_templates(backend.select(simplify(graph, request), request.stable))
    settings.show("select", graph)
    strides = {graph.inputs[i]: given for i, given in request.input_strides.items()}
    hoisted = hoistable(graph, request.stable) if settings.is_enabled("hoist") else []
    if not hoisted:
        return Compiled(_build(graph, [], strides, request.private_outputs, backend))
    earlier = Graph(graph.inputs, hoisted)
    settings.show("hoist", earlier)
    once = _build(earlier, [], strides, len(hoisted), backend)
    strides.update(zip(hoisted, once.private_strides, strict=True))
    call = _build(graph, hoisted, strides, request.private_outputs, backend)
    return Compiled(call, once, outline_of(earlier))


def _share_equal_templates(graph: Graph) -> Graph:
    """A back end prepares a weight anew for each use. Once is enough."""
    built: dict[tuple[Primitive, tuple[Node, ...]], Node] = {}

    def shared(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node.kind not in (Kind.VIEW, Kind.TEMPLATE):
            return node.on(inputs)
        return built.setdefault((node.primitive, inputs), node.on(inputs))

    return graph.map(shared)


def _build(
    graph: Graph, hoisted: list[Node], strides: Mapping[Node, Shape], private: int, backend: Backend
) -> Part:
    rest = Graph((*graph.inputs, *hoisted), graph.outputs) if hoisted else graph
    reads = [i for i, node in enumerate(graph.inputs) if rest.uses(node)]
    inputs = (*(graph.inputs[i] for i in reads), *hoisted)
    input_strides = {i: strides[node] for i, node in enumerate(inputs) if node in strides}
    public = len(graph.outputs) - private
    layout = lay_out(rest.taking(inputs), input_strides, public, backend.needs_adjacent_channels)
    settings.show("layout", layout)
    kernels = fuse(layout)
    settings.show("fuse", *kernels)
    executable = backend.build(kernels, layout)
    settings.show("print", *executable.sources)
    private_strides = [view.strides for view in layout.outputs[public:]]
    return Part(executable, reads, private_strides, kernels, layout)
