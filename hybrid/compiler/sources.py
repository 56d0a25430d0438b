"""The code behind one kernel of a plan."""

from collections.abc import Iterator
from typing import Any

from hybrid.compiler.backend import Executable
from hybrid.compiler.cpu import CpuBackend
from hybrid.compiler.cpu.steps import Code, Data, runtime_code
from hybrid.compiler.cuda.executable import CudaExecutable
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.structs import Struct, flatten


def source_of(kernel: Kernel, number: int, executable: Executable) -> str:
    """Each text that is built for it: on a CPU, its template's and then the generated loops."""
    if isinstance(executable, CudaExecutable):
        texts = executable.sources_of(number)
    else:
        steps = CpuBackend()._schedule(kernel)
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
