"""Generated CUDA: a kernel's bodies as function objects, put into a template."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from hybrid.compiler import printer
from hybrid.compiler.cuda.running import Running
from hybrid.compiler.kernel import Body, Fetch
from hybrid.compiler.views import View, coalesce
from hybrid.core.dtypes import TRAITS, is_float

ENTRY = "kernel"
# Contraction is off so that bodies round as CuPy's own operators do. Products ask for `fma`.
OPTIONS = ("--std=c++17", "--fmad=false")
TOTAL_WORDS = 2  # Of 64 bits.
# Part of an offset may point into the padding, so `int` is used only well within its range.
_MOST_FOR_INT = 2**30
_MOST_STEPS_IN_PACKS = 24  # A longer body is bound by arithmetic, and its copies would spill.

_HOOK = """
struct {name} {{
  static constexpr int WIDTH = {width}, KEPT = {kept};
  Loop<{number}, {rank}, {operands}> loop;

  INLINE void operator()(Slots slots, Index element{parameters}) const {{
    Index at[{operands}];
    loop.locate(slots, element, at);
    {before}
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++) {{
      {lines}
    }}
    {after}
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

extern "C" __global__ void __launch_bounds__(THREADS, 1)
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
    width: int  # How many neighbouring elements one call takes.


def divisor(by: int) -> tuple[int, int, int]:
    """A `Divisor`. Where a kernel would divide by 0 it reads no element."""
    shift = max(by - 1, 0).bit_length()
    return max(by, 1), 2**32 * (2**shift - max(by, 1)) // max(by, 1) + 1, shift


def number_type(*counts: int) -> str:
    return "int" if max(counts) < _MOST_FOR_INT else "Index"


def hook(
    body: Body, axes: Sequence[int], given: str = "", run: int = 0, lanes_are_kept: bool = False
) -> Hook:
    """`body`, for elements numbered through `axes`. `given` is "results", "totals" or nothing.

    A call takes several neighbours if their number divides `run`, which 0 leaves free.
    """
    views, loads = body.views, len(body.loads)
    loops = coalesce(body.shape, axes, views)
    extent, strides = loops[-1]
    gathered = {
        step.operands[0] - len(body.given)
        for step in body.instructions
        if isinstance(step.primitive, Fetch)
    }
    packed = [
        i
        for i, stride in enumerate(strides)
        if stride == 1 and i not in gathered and not printer.is_counter(body, i)
    ]
    narrowest = min((views[i].dtype.itemsize for i in packed), default=16)
    is_short = len(body.instructions) <= _MOST_STEPS_IN_PACKS
    width = math.gcd(extent, run, min(16 // narrowest, 8) if is_short else 1)

    def element(i: int) -> str:
        if i in packed:
            return f"pack{i}.lanes[lane]"
        at = f"(at[{i}] + lane * loop.steps[{len(loops) - 1}][{i}])" if strides[i] else f"at[{i}]"
        return at if printer.is_counter(body, i) else f"*({TRAITS[views[i].dtype].stored} *){at}"

    lines = printer.print_given(
        body, lambda i: f"totals.t{i}" if given == "totals" else "results[lane]"
    )
    lines += printer.print_loads(body, element) + printer.print_steps(body, element)
    for i, (register, how) in enumerate(body.reduced):
        total = f"totals[lane % KEPT].t{i}"
        if isinstance(how, Running):
            lines.append(f"{total}.take(v{register});")
        else:
            lines.append(printer.accumulate(how, body.dtypes[register], total, f"v{register}"))
    before = [f"Pack<{TRAITS[views[i].dtype].stored}, WIDTH> pack{i};" for i in packed]
    before += [f"pack{i}.load(at[{i}]);" for i in packed if i < loads]
    name = "Take" if body.reduced else "Store"
    parameters = {"results": ", const real *results", "totals": ", const Totals &totals", "": ""}
    text = _HOOK.format(
        name=name,
        width=width,
        kept=width if lanes_are_kept else 1,
        number=number_type(math.prod(body.shape), *(view.buffer.nbytes for view in views)),
        rank=len(loops),
        operands=len(views),
        parameters=", Totals *totals" if body.reduced else parameters[given],
        before=printer.indent(before, 2),
        lines=printer.indent(lines, 3),
        after=printer.indent([f"pack{i}.store(at[{i}]);" for i in packed if i >= loads], 2),
    )
    steps = [
        [s * view.buffer.itemsize for s, view in zip(strides, views, strict=True)]
        for _, strides in loops
    ]
    return Hook(name, text, [[divisor(extent) for extent, _ in loops], views, steps], width)


def totals_struct(body: Body) -> str:
    """The running results of a reduction. None is wider than `TOTAL_WORDS` words."""
    fields, start, merge = [], [], []
    for i, (register, how) in enumerate(body.reduced):
        name, dtype = f"t{i}", body.dtypes[register]
        if isinstance(how, Running):
            fields.append(f"{how.struct} {name};")
            start.append(f"{name} = {how.struct}::empty();")
            merge.append(f"{name}.merge(other.{name});")
        else:
            fields.append(f"{TRAITS[dtype].held if is_float(dtype) else 'long long'} {name};")
            start.append(f"{name} = {printer.identity(how, dtype)};")
            merge.append(printer.accumulate(how, dtype, name, f"other.{name}"))
    return printer.read_source("cuda/cu/running.cuh") + _TOTALS.format(
        fields=printer.indent(fields, 1),
        start=printer.indent(start, 2),
        merge=printer.indent(merge, 2),
    )


def operand_types(body: Body, first: View, second: View) -> str:
    """`patches.cuh`, for a template with these operands whose results go to `body`."""
    counts = (
        math.prod(body.shape),
        *(max(x.buffer.size, math.prod(x.shape)) for x in (first, second)),
    )
    types = {
        "real": TRAITS[body.given[0]].held,
        "First": TRAITS[first.dtype].stored,
        "Second": TRAITS[second.dtype].stored,
        "Number": number_type(*counts),
    }
    declared = "".join(f"typedef {kind} {name};\n" for name, kind in types.items())
    return declared + printer.read_source("cuda/cu/patches.cuh")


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
