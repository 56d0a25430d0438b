"""The CPU back end: generated vector C, on a pool of threads."""

import math
from collections.abc import Collection, Iterable, Sequence

from hybrid.compiler import settings
from hybrid.compiler.cpu.contraction import select_contractions
from hybrid.compiler.cpu.executable import CpuExecutable
from hybrid.compiler.cpu.forms import reform_products
from hybrid.compiler.cpu.heavy import template_steps
from hybrid.compiler.cpu.host import NoCompilerError, find_host, level2_bytes, thread_count
from hybrid.compiler.cpu.loops import elementwise_steps, reduction_steps, routine_steps
from hybrid.compiler.cpu.moments import merge_moments
from hybrid.compiler.cpu.scatters import scale_in_scatters
from hybrid.compiler.cpu.select import Chooser, cheapest, select
from hybrid.compiler.cpu.separable import schedule_in_pairs
from hybrid.compiler.cpu.steps import Step, announce_openings
from hybrid.compiler.cpu.table import Table, make_table
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.layout import Layout
from hybrid.compiler.memory import MemoryPlan
from hybrid.compiler.templates import PhasedConv, SplitFilterGrad
from hybrid.core import primitives as p
from hybrid.core.dispatch import Kind
from hybrid.core.graph import Graph, Node

__all__ = ["CpuBackend", "NoCompilerError"]


class CpuBackend:
    def __init__(self, choose: Chooser = cheapest) -> None:
        self._host, self._choose = find_host(), choose

    def describe(self) -> list[object]:
        """All that its plans depend on, apart from the graph."""
        return [self._host.command, self._host.macros, thread_count(), level2_bytes()]

    def select(self, graph: Graph, stable: Collection[int]) -> Graph:
        if settings.is_enabled("rewrite"):
            graph = reform_products(scale_in_scatters(merge_moments(graph)), stable)
        return select(select_contractions(graph, stable), stable, self._host, self._choose)

    def needs_adjacent_channels(self, template: Node) -> Iterable[int]:
        primitive, inputs = template.primitive, template.inputs
        if isinstance(primitive, p.Pool | p.Unpool):
            return range(len(inputs))
        if isinstance(primitive, PhasedConv):
            images, is_depthwise = inputs[:1], primitive.is_depthwise(inputs[0])
        elif isinstance(primitive, SplitFilterGrad):
            images, is_depthwise = inputs, primitive.is_depthwise(*inputs)
        else:
            return ()
        # A stem's few channels fill no vector, so it reads the image in whatever order it comes.
        lanes = self._host.lanes(template.dtype)
        return [i for i, x in enumerate(images) if is_depthwise or x.shape[1] >= lanes]

    def build(self, kernels: Sequence[Kernel], layout: Layout) -> CpuExecutable:
        schedule = schedule_in_pairs(kernels, self._host, self._schedule)
        announce_openings([step for steps in schedule for step in steps])
        memory = MemoryPlan(kernels, schedule, layout)
        return self.load(make_table(schedule, memory, len(layout.inputs)))

    def load(self, table: Table) -> CpuExecutable:
        return CpuExecutable(self._host, table)

    def _schedule(self, kernel: Kernel) -> list[Step]:
        if math.prod(kernel.body.shape) == 0:
            return []
        if kernel.template is not None and kernel.template.kind is Kind.ROUTINE:
            return routine_steps(kernel)
        if kernel.template is not None:
            return template_steps(kernel, self._host)
        if kernel.before is not None:
            return reduction_steps(kernel.before, kernel.body)
        return elementwise_steps(kernel.body)
