"""Prints a kernel's body as C. The back ends differ only in how they reach memory.

Nothing that a user wrote gets here: registers are numbered, and constants are loaded as data.
"""

import functools
from collections.abc import Callable, Sequence
from importlib import resources

from hybrid.compiler.kernel import Body, Fetch
from hybrid.compiler.views import Role
from hybrid.core import primitives as p
from hybrid.core.dtypes import TRAITS, DType, is_float


@functools.cache
def read_source(name: str) -> str:
    """A file of this package, by its path below `compiler/`."""
    return resources.files("hybrid.compiler").joinpath(name).read_text(encoding="utf-8")


def declare(register: int, dtype: DType, expression: str) -> str:
    return f"const {TRAITS[dtype].held} v{register} = {expression};"


def print_given(body: Body, expression: Callable[[int], str]) -> list[str]:
    return [
        declare(i, dtype, TRAITS[dtype].round.format(f"({TRAITS[dtype].held}){expression(i)}"))
        for i, dtype in enumerate(body.given)
    ]


def print_loads(body: Body, element: Callable[[int], str]) -> list[str]:
    """`element(i)` is the current element of `body.views[i]`, or a counter's value."""
    return [
        declare(len(body.given) + i, view.dtype, TRAITS[view.dtype].load.format(element(i)))
        for i, view in enumerate(body.loads)
    ]


def print_steps(body: Body, element: Callable[[int], str]) -> list[str]:
    """The instructions and the stores."""
    dtypes, lines = body.dtypes, []
    for register, step in enumerate(body.instructions, len(body.given) + len(body.loads)):
        if isinstance(step.primitive, Fetch):
            form = _fetch_form(body, step.operands[0] - len(body.given), element)
        else:
            form = step.primitive.c_form(*[dtypes[i] for i in step.operands])
        expression = form.format(*[f"v{i}" for i in step.operands])
        lines.append(declare(register, step.dtype, TRAITS[step.dtype].round.format(expression)))
    for i, (register, view) in enumerate(body.stores, len(body.loads)):
        lines.append(f"{element(i)} = {TRAITS[view.dtype].store.format(f'v{register}')};")
    return lines


def _fetch_form(body: Body, load: int, element: Callable[[int], str]) -> str:
    if is_counter(body, load):
        return "{0} + {1} * {2}"
    return TRAITS[body.loads[load].dtype].load.format(f"(&{element(load)})[{{1}} * {{2}}]")


def is_counter(body: Body, i: int) -> bool:
    return body.views[i].buffer.role is Role.COUNTER


def identity(reduction: p.Reduce, dtype: DType) -> str:
    """What a reduction's running result starts from."""
    lowest = "-infinity()" if is_float(dtype) else "-9223372036854775807LL - 1"
    highest = "infinity()" if is_float(dtype) else "9223372036854775807LL"
    return {"sum": "0", "prod": "1", "max": lowest, "min": highest}[reduction.how]


def accumulate(reduction: p.Reduce, dtype: DType, total: str, element: str) -> str:
    return f"{total} = {reduction.step.c_form(dtype, dtype).format(total, element)};"


def indent(lines: Sequence[str], levels: int) -> str:
    return ("\n" + "  " * levels).join(lines)


def signature(body: Body) -> tuple[object, ...]:
    """Equal for bodies that print alike, whatever memory they work on."""
    loads = [(view.dtype, view.buffer.role is Role.COUNTER) for view in body.loads]
    stores = [(register, view.dtype) for register, view in body.stores]
    parts: list[Sequence[object]] = [body.given, loads, body.instructions, stores, body.reduced]
    return tuple(map(tuple, parts))
