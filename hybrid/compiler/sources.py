"""Which kernels of a plan run as one, and the code behind them."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from hybrid.compiler.backend import Executable
from hybrid.compiler.cpu import CpuBackend
from hybrid.compiler.cpu.executable import CpuExecutable
from hybrid.compiler.cpu.host import find_host
from hybrid.compiler.cpu.separable import pair_step
from hybrid.compiler.cpu.steps import Code, Data, runtime_code
from hybrid.compiler.cuda.executable import CudaExecutable
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.structs import Struct, flatten


def run_as_one(kernels: Sequence[Kernel], executable: Executable) -> list[tuple[Kernel, ...]]:
    """Each alone, except that a kernel with results but no steps runs inside the next one's."""
    if not isinstance(executable, CpuExecutable):
        return [(kernel,) for kernel in kernels]
    groups: list[tuple[Kernel, ...]] = []
    waiting: tuple[Kernel, ...] = ()
    for kernel, (start, end) in zip(kernels, pairwise([0, *executable.table.ends]), strict=True):
        waiting += (kernel,)
        if end > start or not math.prod(kernel.body.shape):
            groups.append(waiting)
            waiting = ()
    return groups


def source_of(group: Sequence[Kernel], number: int, executable: Executable) -> str:
    """Each text that is built for it: on a CPU, its template's and then the generated loops."""
    if isinstance(executable, CudaExecutable):
        texts = executable.sources_of(number)
    else:
        first, *rest = group
        steps = [pair_step(first, rest[0], find_host())] if rest else CpuBackend()._schedule(first)
        codes = [code for step in steps for code in (step.task, *_codes(step.arguments))]
        codes.sort(key=lambda code: code.name in ("body", "merge"))
        runner = runtime_code("run_plan").unit
        texts = [code.unit.text for code in codes if code.unit != runner]
    texts = list(dict.fromkeys(texts))
    return "\n".join(f"// ---- Unit {i} of {len(texts)} ----\n{x}" for i, x in enumerate(texts, 1))


def _codes(fields: Any) -> Iterator[Code]:
    for item in flatten(fields, []):
        if isinstance(item, Code):
            yield item
        elif isinstance(item, Data) and isinstance(item.words, Struct | list | tuple):
            yield from _codes(item.words)
