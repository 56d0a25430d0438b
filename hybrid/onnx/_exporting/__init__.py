"""Export: trace a block, translate the trace, make it fit other sizes, and write it."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import onnx

from hybrid.core.errors import MXNetError
from hybrid.core.value import Shape, Value
from hybrid.nn.block import Block
from hybrid.nn.symbol_block import SymbolBlock
from hybrid.onnx._exporting.draft import UNSUPPORTED, Draft
from hybrid.onnx._exporting.examples import chosen_axes, example_call, port_names
from hybrid.onnx._exporting.lowering import Arrays, lower
from hybrid.onnx._exporting.merging import DependsOnSize
from hybrid.onnx._exporting.probing import FreeAxes, General, OnlyOneSize, generalize
from hybrid.onnx._exporting.tracing import Prediction, trace_prediction
from hybrid.onnx._exporting.writing import to_model
from hybrid.onnx._problems import unsupported

_CALLER = 3  # The stack level of the user's call, for warnings.


def model_of(
    block: Block,
    inputs: Any,
    dtypes: Any,
    input_names: str | Sequence[str] | None,
    output_names: str | Sequence[str] | None,
    free_axes: Mapping[str, Mapping[int, str]] | None,
) -> onnx.ModelProto:
    if not isinstance(block, Block):
        raise TypeError(f"expected a Block, got {type(block).__name__}; export_model takes symbols")
    nest, specs = example_call(block, inputs, dtypes)
    own_inputs, own_outputs = _own_names(block)
    names = port_names(input_names, own_inputs, "data", len(specs), "input")

    def trace(shapes: Sequence[Shape]) -> Prediction:
        resized = [Value(shape, x.dtype, x.ctx) for shape, x in zip(shapes, specs, strict=True)]
        return trace_prediction(block, nest, resized)

    example = trace([x.shape for x in specs])
    own_outputs = [] if set(own_outputs) & set(names) else own_outputs
    results = port_names(output_names, own_outputs, "output", len(example.outputs), "output")
    if len({*names, *results}) != len(names) + len(results):
        raise ValueError(f"the names of inputs and outputs must all differ, got {names + results}")
    translate = partial(lower, arrays=Arrays(block), block=block)
    draft = translate(example)
    _check_complete(draft, block)

    kind, general = type(block).__name__, None
    free: FreeAxes = [{}] * len(specs)
    try:
        if free_axes is None:
            free = _batch_axes(example, trace)
        else:
            free = chosen_axes(free_axes, names, specs)
        general = generalize(example, free, trace, translate) if any(free) else None
    except (DependsOnSize, OnlyOneSize) as reason:
        fixed = f"only for the shapes {[x.shape for x in specs]}"
        why = f"it fails at other sizes ({reason})" if isinstance(reason, OnlyOneSize) else reason
        if free_axes is not None:
            raise MXNetError(
                f"{kind} can be exported {fixed}, with free_axes={{}}: {why}"
            ) from None
        warnings.warn(f"{kind} is exported {fixed}: {why}", stacklevel=_CALLER)
        free = [{}] * len(specs)
    general = general or General(draft, [list(x.shape) for x in example.outputs])
    needed = set(general.draft.needed_steps())
    if narrowed := sorted({step.operator for step in general.draft.narrowed if step in needed}):
        message = f"{', '.join(narrowed)} will compute in float32, since runtimes lack float64"
        warnings.warn(message, stacklevel=_CALLER)
    ports = [
        (name, [axes.get(axis, n) for axis, n in enumerate(x.shape)])
        for name, x, axes in zip(names, specs, free, strict=True)
    ]
    outputs = list(zip(results, general.output_shapes, strict=True))
    return to_model(general.draft, block.name or kind, ports, outputs)


def _own_names(block: Block) -> tuple[Sequence[str], Sequence[str]]:
    outputs = block._symbol.list_outputs() if isinstance(block, SymbolBlock) else ()
    return getattr(block, "_input_names", ()), getattr(block, "output_names", outputs)


def _check_complete(draft: Draft, block: Block) -> None:
    missing = [step.attributes for step in draft.needed_steps() if step.operator == UNSUPPORTED]
    if missing:
        heading = f"{type(block).__name__} has operators that cannot be exported to ONNX"
        raise unsupported(heading, ((found["what"], found["where"]) for found in missing))


def _batch_axes(example: Prediction, trace: Callable[[Sequence[Shape]], Prediction]) -> FreeAxes:
    """Axis 0 of the inputs that agree with the first, or axis 1 where an RNN takes it so."""
    recurrent = [call for call in example.calls if call.operator == "RNN"]
    states = {node for call in recurrent for node in call.inputs[2:4]}
    first, *_ = example.inputs

    def along(axis: int) -> Iterator[dict[int, str]]:
        for x in example.inputs:
            own = 1 if x in states else min(axis, len(x.shape) - 1)
            yield {own: "batch"} if x.shape[own] == first.shape[axis] else {}

    if recurrent and len(first.shape) > 1:
        wider = [
            tuple(n + (axis in axes) for axis, n in enumerate(x.shape))
            for x, axes in zip(example.inputs, along(1), strict=True)
        ]
        try:
            after = next(call for call in trace(wider).calls if call.operator == "RNN")
        except Exception:  # The user's code may refuse a size in any way.
            after = recurrent[0]
        if after.outputs[0].shape[1] != recurrent[0].outputs[0].shape[1]:
            return list(along(1))
    return list(along(0))
