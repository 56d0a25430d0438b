"""Generated CUDA: a kernel's bodies as function objects, put into a template."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hybrid.compiler import printer
from hybrid.compiler.kernel import Body
from hybrid.compiler.views import coalesce
from hybrid.core.dtypes import TRAITS, DType, is_float

ENTRY = "kernel"
# Contraction is off so that bodies round as CuPy's own operators do. Products ask for `fma`.
OPTIONS = ("--std=c++17", "--fmad=false")

_HOOK = """
struct {name} {{
  Loop<{rank}, {operands}> loop;

  INLINE void operator()(Slots slots, Index element{parameters}) const {{
    Index at[{operands}];
    loop.locate(slots, element, at);
    {lines}
  }}
}};
"""
_TOTALS = """
struct Totals {{
  {fields}

  INLINE void start() {{
    {start}
  }}

  INLINE void merge(const Totals &other) {{
    {merge}
  }}
}};
"""
_KERNEL = """
struct Arguments {{
  {step} step;
  {hooks}
}};

extern "C" __global__ void __launch_bounds__(THREADS)
{entry}(Slots slots, const Arguments arguments) {{
  {function}(slots, arguments.step, {passed});
}}
"""
# Asking for just one block to a multiprocessor stops the assembler spilling to fit more.
_ROUTINE = f"""
extern "C" __global__ void __launch_bounds__(THREADS, 1) {ENTRY}(Slots slots, const Routine step) {{
  run_team(&step, slots, blockIdx.x);
}}
"""


class Hook(NamedTuple):
    """A body as a struct: its source, and the words of its `Loop`."""

    name: str
    text: str
    words: list[Any]


def hook(body: Body, axes: Sequence[int], given: str = "") -> Hook:
    """`body`, for elements numbered through `axes`. `given` is "result", "totals" or nothing."""
    views = body.views
    loops = coalesce(body.shape, axes, views)

    def element(i: int) -> str:
        return (
            f"at[{i}]"
            if printer.is_counter(body, i)
            else f"*({TRAITS[views[i].dtype].stored} *)at[{i}]"
        )

    lines = printer.print_given(body, lambda i: f"totals.t{i}" if given == "totals" else given)
    lines += printer.print_loads(body, element) + printer.print_steps(body, element)
    for i, (register, how) in enumerate(body.reduced):
        lines.append(printer.accumulate(how, body.dtypes[register], f"totals.t{i}", f"v{register}"))
    name = "Take" if body.reduced else "Store"
    parameters = {"result": ", real result", "totals": ", const Totals &totals", "": ""}[given]
    text = _HOOK.format(
        name=name,
        rank=len(loops),
        operands=len(views),
        parameters=", Totals &totals" if body.reduced else parameters,
        lines=printer.indent(lines, 2),
    )
    steps = [
        [s * view.buffer.itemsize for s, view in zip(strides, views, strict=True)]
        for _, strides in loops
    ]
    return Hook(name, text, [[extent for extent, _ in loops], views, steps])


def totals_struct(body: Body) -> str:
    """The running results of a reduction. None is wider than 8 bytes."""
    reduced = [
        (f"t{i}", how, body.dtypes[register]) for i, (register, how) in enumerate(body.reduced)
    ]
    fields = [
        f"{TRAITS[dtype].held if is_float(dtype) else 'long long'} {name};"
        for name, _, dtype in reduced
    ]
    start = [f"{name} = {printer.identity(how, dtype)};" for name, how, dtype in reduced]
    merge = [printer.accumulate(how, dtype, name, f"other.{name}") for name, how, dtype in reduced]
    return _TOTALS.format(
        fields=printer.indent(fields, 1),
        start=printer.indent(start, 2),
        merge=printer.indent(merge, 2),
    )


def real_type(dtype: DType) -> str:
    return f"typedef {TRAITS[dtype].stored} real;\n" + printer.read_source("cuda/cu/patches.cuh")


def kernel_source(
    file: str, step: str, function: str, hooks: Sequence[Hook], before: str = ""
) -> str:
    """A whole module. `before` declares what the template in `file` relies on."""
    kernel = _KERNEL.format(
        step=step,
        hooks=printer.indent([f"{hook.name} {hook.name.lower()};" for hook in hooks], 1),
        entry=ENTRY,
        function=function,
        passed=", ".join(f"arguments.{hook.name.lower()}" for hook in hooks),
    )
    template = printer.read_source(f"cuda/cu/{file}")
    return "".join((_prelude(), before, template, *(hook.text for hook in hooks), kernel))


def routine_source(routine: str) -> str:
    return _prelude() + printer.read_source("cuda/cu/team.cuh") + routine + _ROUTINE


def _prelude() -> str:
    return printer.read_source("cuda/cu/prelude.cuh") + printer.read_source("scalar.h")
