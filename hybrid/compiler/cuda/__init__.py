"""The CUDA back end: the same plans, as CuPy RawKernels."""

from collections.abc import Collection, Iterable, Sequence

from hybrid.compiler import settings
from hybrid.compiler.cuda import products
from hybrid.compiler.cuda.executable import CudaExecutable
from hybrid.compiler.cuda.running import in_one_pass
from hybrid.compiler.cuda.schedule import Launch, schedule
from hybrid.compiler.cuda.select import Card, select
from hybrid.compiler.cuda.tuning import tuned_schedule
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.layout import Layout
from hybrid.core.context import Context, array_module, computing_on
from hybrid.core.graph import Graph, Node


class CudaBackend:
    def __init__(self, ctx: Context, tf32: bool = False, tune: bool = False) -> None:
        found = array_module(ctx).cuda.runtime.getDeviceProperties(ctx.device_id)
        self._card = Card(found["name"], found["multiProcessorCount"], found["major"] >= 8, tf32)
        self._ctx, self._tune = ctx, tune

    def select(self, graph: Graph, stable: Collection[int]) -> Graph:
        if settings.is_enabled("rewrite"):
            graph = in_one_pass(graph)
        return select(graph, self._card)

    def needs_adjacent_channels(self, template: Node) -> Iterable[int]:
        return ()  # Plain templates take any strides, and `select` arranges the others' operands.

    def build(self, kernels: Sequence[Kernel], layout: Layout) -> CudaExecutable:
        def by_model(problem: products.Problem, itemsize: int) -> products.Choice:
            return products.choose_tile(problem, itemsize, self._card.multiprocessors)

        def measure(launches: list[list[Launch]]) -> list[float]:
            # An input may be an index that an earlier plan has clipped, and zero is in range.
            with computing_on(self._ctx):
                zeros = array_module(self._ctx).zeros
                inputs = [zeros(view.buffer.size, view.dtype) for view in layout.inputs]
            return CudaExecutable(self._ctx, kernels, launches, layout).timed(inputs)[1]

        if self._tune:
            launches = tuned_schedule(kernels, self._card, measure)
        else:
            launches = [schedule(kernel, by_model) for kernel in kernels]
        return CudaExecutable(self._ctx, kernels, launches, layout)
