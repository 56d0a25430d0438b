"""A prediction as one table for the C runner, and the arrays that the table reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from hybrid.compiler.cpu import CpuBackend
from hybrid.compiler.cpu.executable import CpuExecutable
from hybrid.compiler.cpu.host import _VECTOR_UNITS, Host, find_host
from hybrid.compiler.cpu.select import Chooser, cheapest
from hybrid.compiler.cpu.table import Table
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.pairs import has_complex, to_pairs
from hybrid.compiler.pipeline import Request, run_passes, simplify
from hybrid.compiler.plan import lift_checks
from hybrid.compiler.sources import run_as_one
from hybrid.compiler.stored import load_or_compile
from hybrid.compiler.tuning import repeating
from hybrid.core import primitives as p
from hybrid.core.context import cpu, to_host
from hybrid.core.dispatch import Kind
from hybrid.core.dtypes import FLOAT64, INT64
from hybrid.core.graph import Graph, Node, input_like, node_of, without_collection
from hybrid.core.lineage import Lineage, follow, keeping_lineage
from hybrid.core.text import printable
from hybrid.core.value import Spec
from hybrid.shipping._checking import ExportError
from hybrid.shipping._original import Original
from hybrid.symbol.trace import Trace

Home = Literal["INPUT", "OUTPUT", "WEIGHTS", "STREAM", "WORKSPACE"]


class Binding(NamedTuple):
    """Where a call finds one of the table's arrays."""

    home: Home
    number: int  # Which input, output, weight or word of the stream; or how many bytes to allocate.


@dataclass
class Frozen:
    host: Host
    table: Table
    kernels: list[tuple[str, list[str]]]  # Each in words, with its layers.
    bindings: list[Binding]
    weights: list[np.ndarray]
    inputs: list[Spec]
    outputs: list[Spec]
    allowed: list[range]  # For each of the table's first outputs, which are the checks' evidence.
    draws: int  # The random keys that a call takes.


class _Unbuilt(CpuExecutable):
    """Only the work on weights runs here, so nothing is built before it is needed."""

    def __init__(self, table: Table) -> None:
        self.table, self.arena_size, self.most_alive, self.sources = table, 0, 0, []


class _Planner(CpuBackend):
    def __init__(self, host: Host, choose: Chooser) -> None:
        super().__init__(choose)
        self._host = host

    def load(self, table: Table) -> CpuExecutable:
        return _Unbuilt(table)


@without_collection()
def freeze(original: Original, vectors: str | None) -> Frozen:
    host = find_host() if vectors is None else _with_vectors(vectors)
    with keeping_lineage() as lineage:
        trace, traced = original.prediction
        _refuse_what_needs_python(original, trace, traced, lineage)
        arguments = [s.position for s in trace.sources if s.role == "argument"]
        stable = {s.position: s.array for s in trace.sources if s.role != "argument"}
        request = Request(cpu(), strict=True, stable=stable)
        graph = _drawing_its_own_keys(traced, trace.recorder.keys)
        checks: list[p.CheckRange] = []
        if any(node.kind is Kind.CHECK for node in graph.nodes):
            graph, checks = _with_evidence(simplify(graph, request))
        if has_complex(graph):
            graph = to_pairs(simplify(graph, request), cpu())
        choose = _tuned(original, graph, request) if vectors is None else cheapest
        compiled = run_passes(graph, request, _Planner(host, choose))

    def array(position: int) -> np.ndarray:
        value = trace.recorder.given[position]
        return np.ascontiguousarray(to_host(value.read(), value.ctx))

    call, once = compiled.call, compiled.once
    weights: list[np.ndarray] = []
    bindings = []
    for position in call.reads:
        if position in stable:
            bindings.append(Binding("WEIGHTS", len(weights)))
            weights.append(array(position))
        elif position in arguments:
            bindings.append(Binding("INPUT", arguments.index(position)))
        else:
            bindings.append(Binding("STREAM", position - len(traced.inputs)))
    if once is not None:
        assert isinstance(once.executable, _Unbuilt)
        for prepared in CpuExecutable(host, once.executable.table)(list(map(array, once.reads))):
            bindings.append(Binding("WEIGHTS", len(weights)))
            weights.append(prepared)
    assert isinstance(call.executable, _Unbuilt) and call.kernels is not None
    table, evidence = call.executable.table, len(graph.outputs) - len(traced.outputs)
    for i, (size, dtype) in enumerate(table.allocated):
        is_result = evidence <= i < table.outputs
        own = Binding("OUTPUT", i - evidence)
        bindings.append(own if is_result else Binding("WORKSPACE", size * dtype.itemsize))
    return Frozen(
        host,
        table,
        [_described(group, lineage) for group in run_as_one(call.kernels, call.executable)],
        bindings,
        weights,
        inputs=[Spec(traced.inputs[i].shape, traced.inputs[i].dtype) for i in arguments],
        outputs=[Spec(node.shape, node.dtype) for node in traced.outputs],
        allowed=[check.allowed for check in checks for _ in ("lowest", "highest")],
        draws=len(trace.recorder.keys),
    )


def _described(group: Sequence[Kernel], lineage: Lineage) -> tuple[str, list[str]]:
    layers = lineage.layers_of(node for kernel in group for node in kernel.nodes)
    return ", then ".join(map(str, group)), [layer.name for layer in layers]


def _refuse_what_needs_python(
    original: Original, trace: Trace, graph: Graph, lineage: Lineage
) -> None:
    problems: dict[str, None] = {}
    for node in graph.nodes:
        if node.kind is Kind.OPAQUE:
            for layer in lineage.layers_of([node]):
                what = layer.operator or str(node.primitive)
                problems[f"{what}, in '{layer.name}' at {layer.line}, has no C kernel"] = None
    parameters = original.block.collect_params().values()
    names = {id(x): parameter.name for parameter in parameters for x in parameter.list_data()}
    for source in trace.sources:
        if source.written and source.role != "constant":
            what = f"'{names[id(source.array)]}'" if id(source.array) in names else "an input"
            problems[f"it writes to {what}, and a library keeps no state"] = None
    if problems:
        lines = "".join(f"\n  {printable(problem)}" for problem in problems)
        raise ExportError(f"{original.kind} cannot be exported to C:{lines}")


def _with_evidence(graph: Graph) -> tuple[Graph, list[p.CheckRange]]:
    """As `lift_checks`, with all the evidence in doubles."""
    lifted, checks = lift_checks(graph)
    count = len(lifted.outputs) - len(graph.outputs)
    evidence = [node_of(p.Cast(FLOAT64), node) for node in lifted.outputs[:count]]
    return Graph(lifted.inputs, (*evidence, *lifted.outputs[count:])), checks


def _drawing_its_own_keys(graph: Graph, keys: Sequence[int]) -> Graph:
    """With two more inputs, a stream's key and its draws so far, which take the keys' place."""
    if not keys:
        return graph
    stream, draws = (input_like(Spec((), INT64)) for _ in range(2))
    new: dict[Node, Node] = {node: input_like(node) for node in graph.inputs}
    inputs = (*new.values(), stream, draws)
    for number, position in enumerate(keys, 1):
        later = node_of(p.add, draws, node_of(p.Constant.of(number, INT64)))
        new[graph.inputs[position]] = node_of(p.random_bits, stream, later)
    for node in graph.nodes:
        new[node] = node.on(new[source] for source in node.inputs)
    follow(new)
    return Graph(inputs, [new[node] for node in graph.outputs])


def _tuned(original: Original, graph: Graph, request: Request) -> Chooser:
    """The choices of `hybridize(tune=True)`, if the block asked for them."""
    plans = getattr(original.block, "_plans", None)
    if plans is None or not plans._tune:
        return cheapest
    algorithms = load_or_compile(graph, replace(request, tune=True), CpuBackend()).algorithms
    return repeating(algorithms)._choose if algorithms else cheapest


def _with_vectors(name: str) -> Host:
    """This compiler, with another processor's sizes. Its vector types work at any width."""
    width, across = next(sizes for known, *sizes in _VECTOR_UNITS.values() if known == name)
    sizes: dict[str, Any] = {"vector_bytes": width, "tile_vectors": across}
    return replace(find_host(), instruction_set=name, **sizes)
