"""Plans: graphs that are ready to run, with whatever cannot be a kernel kept in its place."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

from numpy.lib.stride_tricks import as_strided

from hybrid.compiler import profile, settings
from hybrid.compiler.backend import Backend
from hybrid.compiler.cpu import CpuBackend, NoCompilerError
from hybrid.compiler.cpu.executable import CpuExecutable
from hybrid.compiler.cuda import CudaBackend
from hybrid.compiler.hoist import Hoisted
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.pairs import has_complex, to_pairs
from hybrid.compiler.pipeline import Part, Request, run_passes, simplify
from hybrid.compiler.stages import cut_into_stages
from hybrid.compiler.stored import load_or_compile
from hybrid.compiler.tuning import repeating
from hybrid.core import lineage
from hybrid.core import primitives as p
from hybrid.core.context import Array, Context, computing_on
from hybrid.core.dispatch import Kind, apply
from hybrid.core.errors import NotCompiledError, NotCompiledWarning, user_line
from hybrid.core.graph import Graph, Node, without_collection
from hybrid.core.state import Modes
from hybrid.core.value import Shape, Value, Version

__all__ = ["NumpyPlan", "Plan", "Request", "compile_plan", "lift_checks", "row_major"]

_warned_of_compiler = False


class Plan:
    """A graph, ready to run."""

    def __init__(self, graph: Graph, ctx: Context) -> None:
        self.graph, self._ctx = graph, ctx
        self.sources: list[str] = []  # The generated code, that of hoisted work included.
        self.arena_size = 0
        self.most_alive = 0  # The bytes of the arena that are ever in use at once.
        self.private_strides: list[Shape] = []
        self._parts: list[Plan] = []

    @cached_property
    def kernels(self) -> list[Kernel]:
        """What runs on every call."""
        return [kernel for part in self._parts for kernel in part.kernels]

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        raise NotImplementedError

    def bind(
        self, inputs: Sequence[Value], free: int
    ) -> Callable[[list[Array]], list[Array]] | None:
        """Itself as a function from the first `free` inputs' arrays to flat ones, if it can be."""
        return None

    def _pieces(self) -> "list[_CompiledPlan | NumpyPlan | Node]":
        """What runs, in order. A node is an opaque step."""
        return [piece for part in self._parts for piece in part._pieces()]

    def with_owners(self, stable: Mapping[int, Any]) -> "Plan":
        """The same code for other stable inputs, at the same positions."""
        twin = copy.copy(self)
        twin._parts = [part.with_owners(stable) for part in self._parts]
        return twin

    @staticmethod
    def of_parts(graph: Graph, ctx: Context, parts: Sequence["Plan"]) -> "Plan":
        """What describes a graph that its caller runs piece by piece."""
        whole = Plan(graph, ctx)
        for part in parts:
            whole._include(part)
        return whole

    def __str__(self) -> str:
        return "\n".join(map(str, self.kernels)) if self.kernels else str(self.graph)

    def _include(self, part: "Plan") -> None:
        self._parts.append(part)
        self.sources = list(dict.fromkeys(self.sources + part.sources))
        self.arena_size = max(self.arena_size, part.arena_size)
        self.most_alive = max(self.most_alive, part.most_alive)


class NumpyPlan(Plan):
    """For want of a working C compiler. The plans before and after it may still be compiled."""

    def __init__(self, graph: Graph, request: Request) -> None:
        super().__init__(graph, request.ctx)
        self._strides = request.input_strides

    def _pieces(self) -> "list[_CompiledPlan | NumpyPlan | Node]":
        return [self]

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        values = list(inputs)
        for i, strides in self._strides.items():
            x = inputs[i]
            array = as_strided(x.read(), x.shape, [n * x.dtype.itemsize for n in strides])
            values[i] = Value(x.shape, x.dtype, x.ctx, array)
        return list(map(row_major, self.graph.evaluate(values, self._ctx)))


class _CompiledPlan(Plan):
    def __init__(self, graph: Graph, request: Request, backend: Backend) -> None:
        super().__init__(graph, request.ctx)
        if isinstance(backend, CpuBackend):
            compiled = load_or_compile(graph, request, backend)
        else:
            compiled = run_passes(graph, request, backend)
        call, once = compiled.call, compiled.once
        self._request, self._algorithms = request, compiled.algorithms
        # Layouts take much memory, and only an explanation reads them.
        self._passed = (call, once) if lineage.active.lineage and call.layout else None
        self._executable, self._reads, self._kernels = call.executable, call.reads, call.kernels
        self._public = len(graph.outputs) - request.private_outputs
        if isinstance(call.executable, CpuExecutable):
            call.executable.free_together(self._public)
        self.private_strides = call.private_strides
        self.arena_size, self.most_alive = call.executable.arena_size, call.executable.most_alive
        earlier = once.executable.sources if once else []
        self.sources = list(dict.fromkeys(earlier + call.executable.sources))
        self._hoist: Callable[[Mapping[int, Any]], Hoisted] | None = None
        if once is not None and compiled.hoisted is not None:
            run = getattr(once.executable, "for_all_streams", once.executable)
            described = compiled.hoisted, run, once.reads, once.private_strides
            self._hoist = partial(Hoisted, *described, shared=request.shared)
        self._hoisted = self._hoist and self._hoist(request.stable)

    def with_owners(self, stable: Mapping[int, Any]) -> Plan:
        twin = copy.copy(self)
        twin._hoisted = self._hoist and self._hoist(stable)
        return twin

    @cached_property
    def kernels(self) -> list[Kernel]:
        return self.parts()[0].kernels or [] if self._kernels is None else self._kernels

    def parts(self) -> tuple[Part, Part | None]:
        """That of a call, and that of the hoisted work, with their kernels and layouts."""
        if self._passed is None:  # It came from the disk.
            backend = repeating(self._algorithms) if self._algorithms else CpuBackend()
            compiled = run_passes(self.graph, self._request, backend)
            self._passed = compiled.call, compiled.once
        return self._passed

    def _pieces(self) -> "list[_CompiledPlan | NumpyPlan | Node]":
        return [self]

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        arrays, timings = self._arrays(inputs), profile.active.timings
        if timings is not None:
            results, seconds = self._executable.timed(arrays)
            timings += profile.just_ended(self.kernels, seconds)
        else:
            results = self._executable(arrays)
        ctx, pairs = self._ctx, zip(self.graph.outputs, results, strict=True)
        public = [
            Value(n.shape, n.dtype, ctx, x.reshape(n.shape)) for n, x in islice(pairs, self._public)
        ]
        # A private output keeps its flat array, whose layout only the next plan knows.
        unchanging = Version()
        return public + [Value(n.shape, n.dtype, ctx, x, unchanging) for n, x in pairs]

    def bind(
        self, inputs: Sequence[Value], free: int
    ) -> Callable[[list[Array]], list[Array]] | None:
        if self._reads[:free] != list(range(free)):
            return None
        run, fixed = self._executable.__call__, self._arrays(inputs)[free:]
        return lambda arrays: run(arrays + fixed)

    def _arrays(self, inputs: Sequence[Value]) -> list[Array]:
        arrays = [inputs[i].read() for i in self._reads]
        return arrays + self._hoisted.arrays(inputs) if self._hoisted else arrays


def lift_checks(graph: Graph) -> tuple[Graph, list[p.CheckRange]]:
    """The graph without its checks. Its first outputs are their evidence, two for each."""
    checks: list[p.CheckRange] = []
    evidence: list[Node] = []

    def lift_check(node: Node, inputs: tuple[Node, ...]) -> Node:
        if not isinstance(node.primitive, p.CheckRange):
            return node.on(inputs)
        checks.append(node.primitive)
        evidence.extend(inputs[1:])
        return inputs[0]

    rest = graph.map(lift_check)
    return Graph(rest.inputs, (*evidence, *rest.outputs)), checks


class _CheckedPlan(Plan):
    """Runs on past its checks, whose evidence it gives as extra outputs, and then raises."""

    def __init__(self, graph: Graph, request: Request, backend: Backend) -> None:
        super().__init__(graph, request.ctx)
        unchecked, self._checks = lift_checks(graph)
        self._include(_compile(unchecked, request, backend))
        self.private_strides = self._parts[0].private_strides

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        results = iter(self._parts[0](inputs))
        for check in self._checks:
            check.check(next(results).data, next(results).data)
        return list(results)


class _PairedPlan(Plan):
    """A plan over reals, in place of one over complex numbers. All its outputs are row-major.

    Inputs go in as they are, since only their addresses are read.
    """

    def __init__(self, graph: Graph, request: Request, backend: Backend) -> None:
        super().__init__(graph, request.ctx)
        lowered = to_pairs(simplify(graph, request), request.ctx)
        settings.show("pairs", lowered)
        self._include(_compile(lowered, replace(request, private_outputs=0), backend))

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        return [
            Value(n.shape, n.dtype, x.ctx, x.data.reshape(-1).view(n.dtype).reshape(n.shape))
            for n, x in zip(self.graph.outputs, self._parts[0](inputs), strict=True)
        ]

    def bind(
        self, inputs: Sequence[Value], free: int
    ) -> Callable[[list[Array]], list[Array]] | None:
        if (run := self._parts[0].bind(inputs, free)) is None:
            return None
        dtypes = [node.dtype for node in self.graph.outputs]
        return lambda arrays: [x.view(t) for x, t in zip(run(arrays), dtypes, strict=True)]


class _StagedPlan(Plan):
    """Compiled stages, with opaque steps between them. All its outputs are row-major."""

    def __init__(self, graph: Graph, request: Request, backend: Backend) -> None:
        super().__init__(graph, request.ctx)
        strided = {graph.inputs[i] for i in request.input_strides}
        self._stages = cut_into_stages(graph, set(graph.inputs) - strided - set(graph.outputs))
        public = replace(request, private_outputs=0)
        for stage in self._stages:
            self._include(_compile(stage.graph, public, backend))

    def _pieces(self) -> "list[_CompiledPlan | NumpyPlan | Node]":
        stages = zip(self._stages, self._parts, strict=True)
        return [piece for stage, plan in stages for piece in (*plan._pieces(), *stage.opaque)]

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        values = dict(zip(self.graph.inputs, inputs, strict=True))
        for (graph, opaque), plan in zip(self._stages, self._parts, strict=True):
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


@without_collection()
def compile_plan(graph: Graph, request: Request) -> Plan:
    """Inputs must be row-major, but for those in `request.input_strides`."""
    try:
        return _compile_for_device(graph, request)
    except NoCompilerError as reason:
        _report_missing_compiler(str(reason), request.strict)
        return NumpyPlan(graph, request)


def _compile_for_device(graph: Graph, request: Request) -> Plan:
    is_gpu = request.ctx.device_type == "gpu"
    backend: Backend = (
        CudaBackend(request.ctx, request.tf32, request.tune) if is_gpu else CpuBackend()
    )
    settings.show("trace", graph)
    if not any(node.primitive.kind in (Kind.OPAQUE, Kind.CHECK) for node in graph.nodes):
        return _compile(graph, request, backend)
    graph = simplify(graph, request)
    for node in graph.nodes if request.strict else ():
        if isinstance(node.primitive, p.Opaque) and not node.primitive.allowed_when_strict:
            raise NotCompiledError(f"{node.primitive.name} has no kernel (at {user_line()})")
    return _compile(graph, request, backend)


def _compile(graph: Graph, request: Request, backend: Backend) -> Plan:
    kinds = {node.kind for node in graph.nodes}
    if Kind.OPAQUE in kinds:
        return _StagedPlan(graph, request, backend)
    if has_complex(graph):
        return _PairedPlan(graph, request, backend)
    return (_CheckedPlan if Kind.CHECK in kinds else _CompiledPlan)(graph, request, backend)


def _report_missing_compiler(reason: str, strict: bool) -> None:
    global _warned_of_compiler
    advice = (
        "Install one (Debian or Ubuntu: apt install gcc; Fedora: dnf install gcc; macOS: "
        "xcode-select --install), or set CC to one that you have"
    )
    if strict:
        raise NotCompiledError(f"{reason}. {advice}") from None
    if not _warned_of_compiler:
        _warned_of_compiler = True
        message = f"{reason}, so plans run on NumPy, which is slower. {advice}"
        warnings.warn(message, NotCompiledWarning, stacklevel=1)
