"""Tracing a prediction for one set of input shapes, with each operator's place in the graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hybrid.core import random
from hybrid.core.context import Context
from hybrid.core.dispatch import Primitive
from hybrid.core.errors import MXNetError
from hybrid.core.graph import Node, Recorder, input_like, node_behind, without_collection
from hybrid.core.state import Modes, state
from hybrid.core.value import Spec, Value
from hybrid.ndarray import NDArray
from hybrid.nn.arguments import fill, hollow
from hybrid.nn.block import Block, scopes
from hybrid.ops.registry import Attributes, Operator
from hybrid.symbol.names import Names
from hybrid.symbol.trace import Trace


@dataclass
class Call:
    """One use of an operator."""

    operator: str
    name: str
    attributes: Attributes  # With the defaults.
    inputs: list[Node | None]
    outputs: list[Node]
    line: str | None  # Where the code last read a size before it.
    is_training: bool  # The code may ask for that mode, with `autograd.record()` for one.


@dataclass
class Prediction:
    inputs: list[Node]
    outputs: list[Node]
    arrays: dict[Node, NDArray]  # Parameters and constants.
    keys: list[Node]  # Of random draws.
    calls: list[Call]
    layers: dict[Node, str]  # The name of the block that made each node.


class _LayerRecorder(Recorder):
    def __init__(self) -> None:
        super().__init__()
        self.layers: dict[Node, str] = {}

    def add(self, primitive: Primitive, inputs: Sequence[Value], spec: Spec, ctx: Context) -> Value:
        value = super().add(primitive, inputs, spec, ctx)
        if scopes.tracing:
            self.layers[node_behind(value)] = scopes.tracing[-1].name
        return value


class _CallTrace(Trace):
    calls: list[Call]

    def note(
        self,
        operator: Operator,
        inputs: Sequence[Value | None],
        attributes: Attributes,
        name: str,
        outputs: Sequence[Value],
    ) -> list[Value]:
        results = super().note(operator, inputs, attributes, name, outputs)
        call = Call(
            operator.name,
            self.operators[-1].name,
            operator.signature.defaults | attributes,
            [None if x is None else node_behind(x) for x in inputs],
            list(map(node_behind, results)),
            self.size_reads[-1][1] if self.size_reads else None,
            state.training,
        )
        self.calls.append(call)
        return results


@without_collection()
def trace_prediction(block: Block, nest: Any, specs: Sequence[Value]) -> Prediction:
    """`nest` holds the call's arguments and keywords, with a slot for each of `specs`."""
    kind = type(block).__name__

    def refuse(reason: str, line: str) -> None:
        raise MXNetError(f"{kind} has no fixed graph: the code at {line} {reason}")

    arrays = [NDArray._wrap(Value(x.shape, x.dtype, x.ctx, node=input_like(x))) for x in specs]
    trace = _CallTrace(specs[0].ctx, refuse)
    trace.calls = []
    trace.recorder = recorder = _LayerRecorder()
    stream = random.get_state()  # A run must not depend on when it is exported.
    try:
        with Modes(recording=False, training=False), trace.active(), Names():
            args, kwargs = fill(nest, list(map(trace.argument, arrays)))
            outputs = [node_behind(x._read()) for x in hollow(block(*args, **kwargs))[1]]
    finally:
        random.set_state(stream)
    if not outputs:
        raise MXNetError(f"{kind} returns no arrays, so there is nothing to export")
    if any(source.written and source.role == "capture" for source in trace.sources):
        raise MXNetError(f"{kind} writes to an array that it keeps, which ONNX cannot hold")
    nodes = trace.recorder.inputs
    return Prediction(
        nodes[: len(specs)],
        outputs,
        {nodes[s.position]: s.array for s in trace.sources if s.role != "argument"},
        [nodes[position] for position in trace.recorder.keys],
        trace.calls,
        recorder.layers,
    )
