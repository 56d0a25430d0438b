"""Running a large eager operator, or primitive, as a cached plan of its own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from hybrid.compiler import settings
from hybrid.compiler.cpu.host import has_compiler
from hybrid.compiler.function import Function
from hybrid.compiler.plan import NumpyPlan, Plan, Request, compile_plan, row_major
from hybrid.core import dispatch
from hybrid.core import primitives as p
from hybrid.core.context import Array, Context
from hybrid.core.dispatch import Primitive
from hybrid.core.graph import Graph, Recorder, input_like, node_of
from hybrid.core.state import Modes, state
from hybrid.core.value import Spec, Value
from hybrid.ops.registry import OPERATORS, Attributes, Executor, Operator, Results

# Of the first input. Below these, NumPy is done before a kernel could be loaded.
_FEWEST_ELEMENTS: dict[type[Primitive], int] = {
    p.Suppress: 4 * 512,
    p.Match: 1 << 18,
    p.ArgSort: 1 << 16,
}
# By the elements of their largest input. On a GPU they are left to CuPy.
_OPERATORS = {
    1 << 15: ("Convolution", "Deconvolution", "Pooling", "BatchNorm", "InstanceNorm", "GroupNorm"),
    1 << 17: ("Activation", "LeakyReLU", "relu", "sigmoid", "clip", "erf", "UpSampling"),
    1 << 18: ("LayerNorm", "softmax", "log_softmax"),
}


@functools.lru_cache(maxsize=1024)
def _plan(primitive: Primitive, ctx: Context, *specs: Spec) -> Plan | None:
    if ctx.device_type == "cpu" and not has_compiler():
        return None
    inputs = list(map(input_like, specs))
    request = Request(ctx, settings.strict_by_default())
    plan = compile_plan(Graph(inputs, [node_of(primitive, *inputs)]), request)
    return None if isinstance(plan, NumpyPlan) else plan  # That would come back here.


def _executor(fewest: int) -> Callable[[Primitive, Sequence[Value]], Array]:
    def execute(primitive: Primitive, inputs: Sequence[Value]) -> Array:
        if inputs[0].size < fewest or not settings.is_enabled("eager"):
            return None
        plan = _plan(primitive, inputs[0].ctx, *[Spec(x.shape, x.dtype) for x in inputs])
        return None if plan is None else plan(list(map(row_major, inputs)))[0].data

    return execute


@functools.lru_cache(maxsize=1024)
def _function(
    operator: Operator, attributes: tuple[tuple[str, Any], ...], ctx: Context, *call: Any
) -> tuple[Function, int, list[int]]:
    """With the number of outputs, and the positions of the inputs whose updates follow them."""
    _, _, kinds = call  # The modes are only part of the key.
    recorder = Recorder()
    with Modes(recorder=recorder):
        inputs = [kind and recorder.lift(Value(kind[0], kind[1], ctx)) for kind in kinds]
        outputs, updates = operator.run(inputs, dict(attributes))
    graph = recorder.graph([*outputs, *updates.values()])
    tracked = [kind[2] for kind in kinds if kind]
    function = Function(graph, ctx, tracked, settings.strict_by_default())
    return function, len(outputs), list(updates)


def _operator_executor(operator: Operator, fewest: int) -> Executor:
    def execute(inputs: Sequence[Value | None], attributes: Attributes) -> Results | None:
        values = [x for x in inputs if x is not None]
        if not values or max(x.size for x in values) < fewest or not has_compiler():
            return None
        ctx = values[0].ctx
        if ctx.device_type != "cpu" or any(x.ctx is not ctx for x in values):
            return None
        if attributes.get("act_type") == "rrelu" or not settings.is_enabled("eager"):
            return None  # That one draws random numbers.
        kinds = tuple(x and (x.shape, x.dtype, x.origin is not None) for x in inputs)
        key = tuple(attributes.items()), ctx, state.training, state.recording, kinds
        function, count, updated = _function(operator, *key)
        results = function(list(map(row_major, values)))
        return results[:count], dict(zip(updated, results[count:], strict=True))

    return execute


def register() -> None:
    dispatch.EXECUTORS.update({kind: _executor(n) for kind, n in _FEWEST_ELEMENTS.items()})
    for fewest, names in _OPERATORS.items():
        for operator in map(OPERATORS.__getitem__, names):
            operator.executor = _operator_executor(operator, fewest)
