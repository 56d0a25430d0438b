"""The pipeline from a primitive graph to something that runs."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hybrid.compiler import settings
from hybrid.compiler.backend import Backend
from hybrid.compiler.cpu import CpuBackend, NoCompilerError
from hybrid.compiler.cuda import CudaBackend
from hybrid.compiler.fuse import fuse
from hybrid.compiler.hoist import Hoisted, Shared, hoistable
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.layout import lay_out
from hybrid.compiler.rewrite import rewrite
from hybrid.compiler.shorten import shorten
from hybrid.compiler.stages import cut_into_stages
from hybrid.core import primitives as p
from hybrid.core.context import Context, computing_on
from hybrid.core.dispatch import Kind, apply
from hybrid.core.errors import NotCompiledError, NotCompiledWarning, user_line
from hybrid.core.graph import Graph, Node
from hybrid.core.state import Modes
from hybrid.core.value import Shape, Value

_warned_of_compiler = False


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


class Plan:
    """A graph, ready to run. This base class runs it on NumPy, for want of a C compiler."""

    def __init__(self, graph: Graph, ctx: Context) -> None:
        self.graph, self._ctx = graph, ctx
        self.kernels: list[Kernel] = []  # What runs on every call.
        self.sources: list[str] = []  # The generated code, that of hoisted work included.
        self.arena_size = 0
        self.private_strides: list[Shape] = []

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        return self.graph.evaluate(inputs, self._ctx)

    def __str__(self) -> str:
        return "\n".join(map(str, self.kernels)) if self.kernels else str(self.graph)

    def _include(self, part: "Plan") -> None:
        self.kernels = self.kernels + part.kernels
        self.sources = list(dict.fromkeys(self.sources + part.sources))
        self.arena_size = max(self.arena_size, part.arena_size)


class _CompiledPlan(Plan):
    def __init__(self, graph: Graph, request: Request, backend: Backend, hoists: bool) -> None:
        super().__init__(graph, request.ctx)
        strides = {graph.inputs[i]: given for i, given in request.input_strides.items()}
        hoisted = hoistable(graph, request.stable) if hoists else []
        self._hoisted = None
        if hoisted:
            once = Graph(graph.inputs, hoisted)
            settings.show("hoist", once)
            private = Request(request.ctx, request.strict, private_outputs=len(hoisted))
            earlier = _CompiledPlan(once, private, backend, hoists=False)
            self._hoisted = Hoisted(once, earlier._arrays, request.stable, request.shared)
            strides.update(zip(hoisted, earlier.private_strides, strict=True))
            self.sources = earlier.sources

        rest = Graph((*graph.inputs, *hoisted), graph.outputs)
        read = {source for node in rest.nodes for source in node.inputs}.union(rest.outputs)
        self._used = [i for i, node in enumerate(graph.inputs) if node in read]
        rest = Graph((*(graph.inputs[i] for i in self._used), *hoisted), graph.outputs)
        input_strides = {i: strides[node] for i, node in enumerate(rest.inputs) if node in strides}
        rest = rest.map(Node.on)  # Hoisted nodes become plain inputs.
        self._public = len(graph.outputs) - request.private_outputs
        layout = lay_out(rest, input_strides, self._public, backend.needs_adjacent_channels)
        settings.show("layout", layout)
        self.private_strides = [view.strides for view in layout.outputs[self._public :]]
        self.kernels = fuse(layout)
        settings.show("fuse", self)
        self._executable = backend.build(self.kernels, layout)
        settings.show("print", "\n".join(self._executable.sources))
        self.sources = list(dict.fromkeys(self.sources + self._executable.sources))
        self.arena_size = self._executable.arena_size

    def _arrays(self, inputs: Sequence[Value]) -> list[Any]:
        arrays = [inputs[i].read() for i in self._used]
        return self._executable(arrays + self._hoisted.arrays(inputs) if self._hoisted else arrays)

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        # A private output keeps its flat array, whose layout only the next plan knows.
        return [
            Value(
                n.shape, n.dtype, self._ctx, array.reshape(n.shape) if i < self._public else array
            )
            for i, (n, array) in enumerate(
                zip(self.graph.outputs, self._arrays(inputs), strict=True)
            )
        ]


class _CheckedPlan(Plan):
    """Runs on past its checks, whose evidence it gives as extra outputs, and then raises."""

    def __init__(self, graph: Graph, request: Request, backend: Backend) -> None:
        super().__init__(graph, request.ctx)
        self._checks: list[p.CheckRange] = []
        evidence: list[Node] = []

        def lift_check(node: Node, inputs: tuple[Node, ...]) -> Node:
            if not isinstance(node.primitive, p.CheckRange):
                return node.on(inputs)
            self._checks.append(node.primitive)
            evidence.extend(inputs[1:])
            return inputs[0]

        rest = graph.map(lift_check)
        self._rest = _compile(Graph(rest.inputs, (*evidence, *rest.outputs)), request, backend)
        self._include(self._rest)
        self.private_strides = self._rest.private_strides

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        results = iter(self._rest(inputs))
        for check in self._checks:
            check.check(next(results).data, next(results).data)
        return list(results)


class _StagedPlan(Plan):
    """Compiled stages, with opaque steps between them. All its outputs are row-major."""

    def __init__(self, graph: Graph, request: Request, backend: Backend) -> None:
        super().__init__(graph, request.ctx)
        strided = {graph.inputs[i] for i in request.input_strides}
        self._stages = cut_into_stages(graph, set(graph.inputs) - strided - set(graph.outputs))
        public = replace(request, private_outputs=0)
        self._plans = [_compile(stage.graph, public, backend) for stage in self._stages]
        for plan in self._plans:
            self._include(plan)

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        values = dict(zip(self.graph.inputs, inputs, strict=True))
        for (graph, opaque), plan in zip(self._stages, self._plans, strict=True):
            earlier = [values[node] for node in graph.inputs[len(inputs) :]]
            values.update(zip(graph.outputs, plan([*inputs, *earlier]), strict=True))
            with Modes(recording=False, recorder=None):
                for node in opaque:
                    result = apply(node.primitive, *[values[x] for x in node.inputs], ctx=self._ctx)
                    values[node] = row_major(result)
        return [values[node] for node in self.graph.outputs]


def row_major(value: Value) -> Value:
    if value.read().flags.c_contiguous:
        return value
    with computing_on(value.ctx):
        copied = Value(value.shape, value.dtype, value.ctx, value.data.copy(order="C"))
    return copied.with_origin(value.origin, value.port)


def compile_plan(graph: Graph, request: Request) -> Plan:
    """Inputs must be row-major, but for those in `request.input_strides`."""
    try:
        backend: Backend = (
            CudaBackend(request.ctx) if request.ctx.device_type == "gpu" else CpuBackend()
        )
    except NoCompilerError as reason:
        _report_missing_compiler(str(reason), request.strict)
        return Plan(graph, request.ctx)
    settings.show("trace", graph)
    if settings.is_enabled("rewrite"):
        graph = shorten(rewrite(graph, request.stable))
        settings.show("rewrite", graph)
    for node in graph.nodes if request.strict else ():
        if isinstance(node.primitive, p.Opaque) and not node.primitive.allowed_when_strict:
            raise NotCompiledError(f"{node.primitive.name} has no kernel (at {user_line()})")
    return _compile(graph, request, backend)


def _compile(graph: Graph, request: Request, backend: Backend) -> Plan:
    kinds = {node.kind for node in graph.nodes}
    if Kind.OPAQUE in kinds:
        return _StagedPlan(graph, request, backend)
    if Kind.CHECK in kinds:
        return _CheckedPlan(graph, request, backend)
    graph = backend.select(graph, request.stable)
    settings.show("select", graph)
    return _CompiledPlan(graph, request, backend, settings.is_enabled("hoist"))


def _report_missing_compiler(reason: str, strict: bool) -> None:
    global _warned_of_compiler
    advice = (
        "Install one (Debian or Ubuntu: apt install gcc; Fedora: dnf install gcc; macOS: "
        "xcode-select --install), or set CC to one that you have"
    )
    if strict:
        raise NotCompiledError(f"{reason}. {advice}")
    if not _warned_of_compiler:
        _warned_of_compiler = True
        message = f"{reason}, so hybridized blocks run on NumPy, which is slower. {advice}"
        warnings.warn(message, NotCompiledWarning, stacklevel=1)
