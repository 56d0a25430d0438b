"""Running a large eager primitive as a cached plan of that one primitive."""

import functools
from collections.abc import Callable, Sequence

from hybrid.compiler import settings
from hybrid.compiler.cpu.host import NoCompilerError, find_host
from hybrid.compiler.plan import Plan, Request, compile_plan, row_major
from hybrid.core import dispatch
from hybrid.core import primitives as p
from hybrid.core.context import Array, Context
from hybrid.core.dispatch import Primitive
from hybrid.core.graph import Graph, input_like, node_of
from hybrid.core.value import Spec, Value

# Of the first input. Below these, NumPy is done before a kernel could be loaded.
_FEWEST_ELEMENTS: dict[type[Primitive], int] = {
    p.Suppress: 4 * 512,
    p.Match: 1 << 18,
    p.ArgSort: 1 << 16,
}


@functools.lru_cache(maxsize=1024)
def _plan(primitive: Primitive, ctx: Context, *specs: Spec) -> Plan | None:
    try:
        if ctx.device_type == "cpu":
            find_host()
    except NoCompilerError:
        return None
    inputs = list(map(input_like, specs))
    return compile_plan(Graph(inputs, [node_of(primitive, *inputs)]), Request(ctx, strict=True))


def _executor(fewest: int) -> Callable[[Primitive, Sequence[Value]], Array]:
    def execute(primitive: Primitive, inputs: Sequence[Value]) -> Array:
        if inputs[0].size < fewest or not settings.is_enabled("eager"):
            return None
        plan = _plan(primitive, inputs[0].ctx, *[Spec(x.shape, x.dtype) for x in inputs])
        return None if plan is None else plan(list(map(row_major, inputs)))[0].data

    return execute


def register() -> None:
    dispatch.EXECUTORS.update({kind: _executor(n) for kind, n in _FEWEST_ELEMENTS.items()})
