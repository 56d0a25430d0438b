"""One kernel that runs an elementwise function over many sets of arrays, as an optimizer needs.

Each set is a row of a table in device memory, and each block finds the row that it works on. A
thread reads all its elements before it writes any, so results may replace inputs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hybrid.compiler import printer
from hybrid.compiler.cuda.device import device_of
from hybrid.compiler.cuda.schedule import THREADS
from hybrid.compiler.cuda.source import ENTRY
from hybrid.compiler.fuse import fuse
from hybrid.compiler.kernel import Fetch, Kernel
from hybrid.compiler.layout import Layout, lay_out
from hybrid.compiler.pipeline import Request, simplify
from hybrid.compiler.views import Role
from hybrid.core.context import Array, Context, computing_on, cpu
from hybrid.core.dtypes import TRAITS, DType
from hybrid.core.graph import graph_of_function
from hybrid.core.value import Spec, Value

_SHAPE, _STRIDES = (2, 3), (3, 1)  # Any shape would do on which a reduction shows.
_EACH = 4  # Elements to a thread, whose loads overlap.
_FIRST_BLOCK, _SIZE, _OPERANDS = range(3)  # The columns.

_KERNEL = """
extern "C" __global__ void __launch_bounds__(THREADS) {entry}(const Index *table, Index rows) {{
  int low = 0, high = (int)rows - 1;
  while (low < high) {{
    const int middle = (low + high + 1) / 2;
    if (table[middle * {width} + {first_block}] <= blockIdx.x) low = middle;
    else high = middle - 1;
  }}
  const Index *row = table + low * {width}, size = row[{size}];
  const Index first = (blockIdx.x - row[{first_block}]) * (THREADS * {each}) + threadIdx.x;
  {declarations}
#pragma unroll
  for (int k = 0; k < {each}; k++) {{
    const Index at = first + k * THREADS;
    if (at >= size) break;
    {loads}
  }}
#pragma unroll
  for (int k = 0; k < {each}; k++) {{
    const Index at = first + k * THREADS;
    if (at >= size) break;
    {steps}
  }}
}}
"""


class Row(NamedTuple):
    numbers: Sequence[float]
    arrays: Sequence[Array]  # Inputs and then outputs, all row-major and of one size.


class Across:
    def __init__(self, kernels: Sequence[Kernel], layout: Layout, numbers: int) -> None:
        operands = [view.buffer for view in (*layout.inputs, *layout.outputs)]
        touched = list(dict.fromkeys(buffer for kernel in kernels for buffer in kernel.buffers))
        constants = [buffer for buffer in touched if buffer.role is Role.CONSTANT]
        columns = {buffer: i for i, buffer in enumerate((*operands, *constants), _OPERANDS)}
        self._constants = np.frombuffer(
            b"".join(buffer.constant.ljust(8, b"\0") for buffer in constants), np.int64
        )
        self._number_type = operands[0].dtype

        names, declarations, loads, stores = {}, [], [], []
        for i, buffer in enumerate(touched):
            stored, column = TRAITS[buffer.dtype].stored, columns.get(buffer)
            if buffer.role is Role.CONSTANT or buffer in operands[:numbers]:
                names[buffer] = f"x{i}"
                declarations.append(f"const {stored} x{i} = *(const {stored} *)(row + {column});")
                continue
            names[buffer] = f"x{i}[k]"
            declarations.append(f"{stored} x{i}[{_EACH}];")
            if column is not None:
                declarations.append(f"{stored} *const p{i} = ({stored} *)row[{column}];")
            if buffer.role is Role.INPUT:
                loads.append(f"x{i}[k] = p{i}[at];")
            elif buffer.role is Role.OUTPUT:
                stores.append(f"p{i}[at] = x{i}[k];")
        steps: list[str] = []
        for body in (kernel.body for kernel in kernels):
            element = [names[view.buffer] for view in body.views].__getitem__
            lines = printer.print_loads(body, element) + printer.print_steps(body, element)
            steps += ["{", *(f"  {line}" for line in lines), "}"]
        prelude = printer.read_source("cuda/cu/prelude.cuh") + printer.read_source("scalar.h")
        self.source = prelude + _KERNEL.format(
            entry=ENTRY,
            width=_OPERANDS + len(columns),
            first_block=_FIRST_BLOCK,
            size=_SIZE,
            each=_EACH,
            declarations=printer.indent(declarations, 1),
            loads=printer.indent(loads, 2),
            steps=printer.indent(steps + stores, 2),
        )

    def __call__(self, ctx: Context, rows: Sequence[Row]) -> None:
        if not (rows := [row for row in rows if row.arrays[0].size]):
            return
        sizes = np.array([row.arrays[0].size for row in rows], np.int64)
        blocks = -(-sizes // (THREADS * _EACH))
        # Each number fills its word, so that the kernel may read it from the word's start.
        numbers = np.array([row.numbers for row in rows], self._number_type)
        numbers = numbers.repeat(8 // numbers.itemsize, axis=1).view(np.int64)
        addresses = np.array([[x.data.ptr for x in row.arrays] for row in rows], np.int64)
        constants = np.tile(self._constants, (len(rows), 1))
        table = np.column_stack([blocks.cumsum() - blocks, sizes, numbers, addresses, constants])
        device = device_of(ctx)
        with computing_on(ctx):
            (kernel,) = device.kernels([(self.source, 0)])
            # CuPy's pool hands memory out again in stream order, so the table may be dropped early.
            sent = device.cupy.empty(table.size, np.int64)
            device.link.write(sent, table, device.cupy.cuda.get_current_stream())
            kernel((int(blocks.sum()),), (THREADS,), (sent, np.int64(len(rows))))


def compile_across(
    function: Callable[..., Sequence[Value]], numbers: Sequence[DType], arrays: Sequence[DType]
) -> Across | None:
    """`function(*numbers, *arrays)` as one kernel, if each result's element needs only its own."""
    graph = graph_of_function(function, [Spec(_SHAPE, x) for x in (*numbers, *arrays)], cpu())
    graph = simplify(graph, Request(cpu(), strict=True))
    layout = lay_out(graph, {}, len(graph.outputs), lambda template: ())
    kernels = fuse(layout)
    return Across(kernels, layout, len(numbers)) if all(map(_is_plain, kernels)) else None


def _is_plain(kernel: Kernel) -> bool:
    body = kernel.body
    if kernel.before or kernel.template or body.shape != _SHAPE:
        return False
    return not any(isinstance(step.primitive, Fetch) for step in body.instructions) and all(
        view.buffer.role is Role.CONSTANT
        or (view.buffer.role is not Role.COUNTER and (view.offset, view.strides) == (0, _STRIDES))
        for view in body.views
    )
