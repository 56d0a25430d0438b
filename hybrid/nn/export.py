"""Writing a block as MXNet's symbol JSON and parameter file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hybrid.core import random
from hybrid.core.context import current_context
from hybrid.core.errors import MXNetError
from hybrid.core.graph import input_like
from hybrid.core.state import Modes
from hybrid.core.value import Shape, Spec, Value
from hybrid.formats import params as params_file
from hybrid.formats import symbol_json
from hybrid.ndarray import NDArray
from hybrid.ndarray.control import leaves
from hybrid.nn.arguments import fill, hollow
from hybrid.symbol import Symbol, var
from hybrid.symbol.names import Names
from hybrid.symbol.trace import Trace

if TYPE_CHECKING:
    from hybrid.nn.hybrid_block import HybridBlock


@dataclass
class _Traced:
    trace: Trace
    symbol: Symbol

    def steps(self) -> list[tuple[Any, ...]]:
        """The graph in a form that can be compared."""
        numbers = {node: i for i, node in enumerate(self.symbol.graph)}
        constants = {s.variable: s.array.shape for s in self.trace.sources if s.role == "constant"}
        return [
            (
                n.operator,
                repr(n.attributes),
                constants.get(n),
                [(numbers[x], i) for x, i in n.inputs],
            )
            for n in numbers
        ]


def _trace(block: HybridBlock, nest: Any, inputs: Sequence[Value]) -> _Traced:
    """Trace a prediction on arrays that have shapes and no data."""

    def refuse(reason: str, line: str) -> None:
        raise MXNetError(f"{type(block).__name__} has no fixed graph: the code at {line} {reason}")

    arrays = [NDArray._wrap(Value(x.shape, x.dtype, x.ctx, node=input_like(x))) for x in inputs]
    trace = Trace(inputs[0].ctx if inputs else current_context(), refuse, is_replayed=False)
    with Modes(recording=False, training=False), trace.active(), Names():
        _, outputs = hollow(block._run(*fill(nest, list(map(trace.argument, arrays)))))
        return _Traced(trace, Symbol([trace.entry(array._read()) for array in outputs]))


def trace_shapes(block: HybridBlock, args: Sequence[Any]) -> None:
    nest, arrays = hollow((args, {}))
    _trace(block, nest, [array._spec for array in arrays])


def _resized(value: Value, shape: Shape) -> Value:
    return Value(*Spec(tuple(shape), value.dtype), value.ctx)


def _check_any_batch_fits(
    block: HybridBlock, nest: Any, inputs: list[Value], traced: _Traced
) -> None:
    reads = traced.trace.size_reads
    if not inputs:
        return
    batch = inputs[0].shape[0]
    larger = [_resized(x, (batch + 1, *x.shape[1:])) if x.shape[0] == batch else x for x in inputs]
    try:
        ours, theirs = traced.steps(), _trace(block, nest, larger).steps()
    except (MXNetError, ValueError, IndexError, AssertionError):
        if not reads:  # The code itself is written for one size, as with `reshape((8, -1))`.
            return
        ours, theirs = traced.steps(), []
    if ours == theirs:
        return
    nodes = list(traced.symbol.graph)
    differing = {node for node, a, b in zip(nodes, ours, theirs, strict=False) if a != b}
    operators = traced.trace.operators
    first = next((i for i, node in enumerate(operators) if node in differing), len(operators))
    lines = [line for count, line in reads if count <= first]
    cause = f"which is read at {lines[-1]}" if lines else "since it assigns to part of an array"
    raise MXNetError(
        f"the graph of {type(block).__name__} depends on the batch size, {cause}. "
        f"Export it for one size with input_shapes={[x.shape for x in inputs]}"
    )


def _with_control_flow(
    block: HybridBlock, nest: Any, count: int
) -> tuple[Symbol, list[str], dict[str, NDArray]] | None:
    """As `graph_of`, from plain symbols, if they keep a loop or a branch that no trace can hold."""
    names = ["data"] if count == 1 else [f"data{i}" for i in range(count)]
    try:
        with Modes(recording=False, training=False), Names():
            outputs = block._run(*fill(nest, list(map(var, names))))
        symbol = Symbol([entry for head in leaves(outputs) for entry in head._entries])
    except (MXNetError, TypeError, AttributeError, NotImplementedError):
        return None  # The code is not written for symbols, and the trace's reason stands.
    if not any("subgraphs" in node.attributes for node in symbol.graph):
        return None
    used, parameters = set(symbol.list_inputs()), block.collect_params().items()
    arrays = {name: parameter.list_data()[0] for name, parameter in parameters if name in used}
    return symbol, names, arrays


def graph_of(
    block: HybridBlock, input_shapes: Sequence[Shape] | None
) -> tuple[Symbol, list[str], dict[str, NDArray]]:
    """The graph of a prediction, the names of its inputs, and the arrays of its other variables."""
    if block._plans is None or block._plans.example is None:
        raise MXNetError("call hybridize() and run the block once before export()")
    nest, inputs = block._plans.example
    if input_shapes is not None:
        if len(input_shapes) != len(inputs):
            raise ValueError(f"got {len(input_shapes)} input_shapes for {len(inputs)} inputs")
        inputs = [_resized(x, shape) for x, shape in zip(inputs, input_shapes, strict=True)]
    stream = random.get_state()  # A run must not depend on when its checkpoints are written.
    try:
        traced = _trace(block, nest, inputs)
        if input_shapes is None:
            _check_any_batch_fits(block, nest, inputs, traced)
    except MXNetError:
        if input_shapes is None and (kept := _with_control_flow(block, nest, len(inputs))):
            return kept
        raise
    finally:
        random.set_state(stream)
    if any(not node.name for node in traced.symbol.graph):
        raise MXNetError("symbol JSON has no operator for autograd.grad() or autograd.Function")
    states = {state for node in traced.symbol.graph for state in node.states}
    if any(
        s.written and s.role != "constant" and s.variable not in states
        for s in traced.trace.sources
    ):
        raise MXNetError("symbol JSON cannot hold a write to an input or a parameter")
    arrays = _name_variables(block, traced.trace, fixed=input_shapes is not None)
    names = [source.variable.name for source in traced.trace.sources if source.role == "argument"]
    return traced.symbol, names, arrays


def _name_variables(block: HybridBlock, trace: Trace, fixed: bool) -> dict[str, NDArray]:
    """Give the variables MXNet's names, and return the arrays that go with them."""
    parameters = {
        id(array): parameter
        for parameter in block.collect_params().values()
        if not parameter._is_deferred
        for array in parameter.list_data()
    }
    arguments = [source for source in trace.sources if source.role == "argument"]
    for i, source in enumerate(arguments):
        source.variable.name = "data" if len(arguments) == 1 else f"data{i}"
        if fixed:
            source.variable.notes = {"__shape__": str(source.array.shape)}
    arrays = {}
    for i, source in enumerate(trace.sources[len(arguments) :]):
        variable, parameter = source.variable, parameters.get(id(source.array))
        variable.name = parameter.name if parameter else f"{block.prefix}constant{i}"
        variable.notes = parameter.var().list_attr() if parameter else {}
        variable.notes["__shape__"] = str(source.array.shape)
        arrays[variable.name] = source.array
    return arrays


def write_model(
    symbol: Symbol, arrays: dict[str, NDArray], path: str, epoch: int, remove_amp_cast: bool
) -> tuple[str, str]:
    states, used = set(symbol.list_auxiliary_states()), set(symbol.list_inputs())
    stored = {f"{'aux' if n in states else 'arg'}:{n}": a for n, a in arrays.items() if n in used}
    names = f"{path}-symbol.json", f"{path}-{epoch:04d}.params"
    params_file.save(names[1], stored)
    symbol_json.save(symbol, names[0], remove_amp_cast)
    return names
