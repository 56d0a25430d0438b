"""Compiled functions that write their results over their inputs, as an optimizer's step does.

That spares fetching new memory only to fill it: a third of the traffic of SGD with momentum.
"""

from collections.abc import Callable, Sequence

from hybrid.compiler.cpu import CpuBackend, NoCompilerError
from hybrid.compiler.cpu.executable import CpuExecutable
from hybrid.compiler.kernel import Fetch, Kernel
from hybrid.compiler.pipeline import Request, run_passes
from hybrid.compiler.views import View
from hybrid.core.context import Array, cpu
from hybrid.core.graph import graph_of_function
from hybrid.core.value import Spec, Value


def compile_in_place(
    function: Callable[..., Sequence[Value]], *specs: Spec
) -> Callable[[Sequence[Array]], object] | None:
    """`function` on row-major NumPy arrays, the last of which its results replace, if it can be."""
    graph = graph_of_function(function, specs, cpu())
    first = len(specs) - len(graph.outputs)
    if [(node.shape, node.dtype) for node in graph.outputs] != list(specs[first:]):
        return None  # A result would not fit the array that it replaces.
    try:
        compiled = run_passes(graph, Request(cpu(), strict=True), CpuBackend())
    except NoCompilerError:
        return None
    part = compiled.call
    assert part.layout is not None and part.kernels is not None
    executable, reads = part.executable, part.reads
    assert isinstance(executable, CpuExecutable)
    homes = dict(zip(reads, part.layout.inputs, strict=False))
    replaced = [(homes[i], new) for i, new in enumerate(part.layout.outputs, first) if i in homes]
    if compiled.once or not all(_may_share(old, new, part.kernels) for old, new in replaced):
        return None
    return lambda arrays: executable([arrays[i] for i in reads], arrays[first:])


def _may_share(old: View, new: View, kernels: Sequence[Kernel]) -> bool:
    """Whether each element of `old` is read for the last time before its successor is written."""
    written = next((i for i, k in enumerate(kernels) if new.buffer in k.buffers), len(kernels))
    if any(old.buffer in kernel.buffers for kernel in kernels[written + 1 :]):
        return False
    if written == len(kernels) or old.buffer not in kernels[written].buffers:
        return True
    kernel = kernels[written]
    gathers = any(isinstance(step.primitive, Fetch) for step in kernel.body.instructions)
    places = {
        (view.offset, *(step for n, step in zip(view.shape, view.strides, strict=True) if n > 1))
        for view in kernel.body.views
        if view.buffer in (old.buffer, new.buffer)
    }
    return kernel.before is None and kernel.template is None and not gathers and len(places) == 1
