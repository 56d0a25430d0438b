"""The CUDA back end: the same plans, as CuPy RawKernels."""

from collections.abc import Collection, Iterable, Sequence

from hybrid.compiler.cuda.executable import CudaExecutable
from hybrid.compiler.cuda.schedule import schedule
from hybrid.compiler.cuda.select import Card, select
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.layout import Layout
from hybrid.core.context import Context, array_module
from hybrid.core.graph import Graph, Node


class CudaBackend:
    def __init__(self, ctx: Context, tf32: bool = False) -> None:
        found = array_module(ctx).cuda.runtime.getDeviceProperties(ctx.device_id)
        self._ctx, self._card = ctx, Card(found["multiProcessorCount"], found["major"] >= 8, tf32)

    def select(self, graph: Graph, stable: Collection[int]) -> Graph:
        return select(graph, self._card)

    def needs_adjacent_channels(self, template: Node) -> Iterable[int]:
        return ()  # Plain templates take any strides, and `select` arranges the others' operands.

    def build(self, kernels: Sequence[Kernel], layout: Layout) -> CudaExecutable:
        launches = [schedule(kernel, self._card.multiprocessors) for kernel in kernels]
        return CudaExecutable(self._ctx, kernels, launches, layout)
