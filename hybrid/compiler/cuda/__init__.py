"""The CUDA back end: the same plans, as CuPy RawKernels."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from hybrid.compiler.cuda.executable import CudaExecutable
from hybrid.compiler.cuda.schedule import count_splits, schedule
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.layout import Layout
from hybrid.compiler.templates import to_templates
from hybrid.core.context import Context
from hybrid.core.graph import Graph, Node


class CudaBackend:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def select(self, graph: Graph, stable: Collection[int]) -> Graph:
        return to_templates(
            graph, lambda grad, x, y: replace(grad, splits=count_splits(grad, x, y))
        )

    def needs_adjacent_channels(self, template: Node) -> Iterable[int]:
        return ()  # Every template takes any strides.

    def build(self, kernels: Sequence[Kernel], layout: Layout) -> CudaExecutable:
        return CudaExecutable(self._ctx, kernels, list(map(schedule, kernels)), layout)
