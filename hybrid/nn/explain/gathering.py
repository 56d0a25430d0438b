"""From the plans that a call ran to an `Explanation`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from hybrid.compiler import kernel as compiled
from hybrid.compiler import work
from hybrid.compiler.pipeline import Part
from hybrid.compiler.plan import NumpyPlan, Plan
from hybrid.compiler.sources import run_as_one, source_of
from hybrid.compiler.templates import PhasedConv
from hybrid.compiler.views import Role
from hybrid.core import primitives as p
from hybrid.core.dispatch import Kind
from hybrid.core.errors import user_line
from hybrid.core.graph import Node
from hybrid.core.lineage import INPUT, Layer
from hybrid.core.state import state
from hybrid.nn.explain.explanation import Eager, Explanation, Kernel, Memory, Section, Step
from hybrid.nn.explain.watching import Watch, watching

if TYPE_CHECKING:
    from hybrid.nn.block import Block


def explain(self: Block, *args: Any, **kwargs: Any) -> Explanation:
    """Run the block in the current mode, and say what the call became. Print it, or draw it.

    A block with nothing hybridized is explained as it would be after `hybridize()`.
    """
    with watching(self, args, kwargs) as watch:
        return Gatherer(watch).explanation


class Gatherer:
    """It must be used while the watch lasts, since stored plans go through the passes again."""

    def __init__(self, watch: Watch) -> None:
        self._watch, self._layers_of = watch, watch.lineage.layers_of
        self.described: dict[int, Kernel] = {}  # By the `id` of the last of the compiler's own.
        self._preparing: list[Kernel] = []
        self._eager = _grouped(watch)
        self._prepared = self._results = 0
        sections: dict[Plan, Section] = {}
        for block, plan in watch.calls:
            if plan not in sections:
                sections[plan] = self._section(block, plan)
            sections[plan].calls += 1
        kernels = list(self.described.values())
        parameters = watch.block.collect_params().values()
        arrays = [parameter.list_data()[0]._spec for parameter in parameters if parameter._arrays]
        memory = Memory(
            parameters=sum(x.size * x.dtype.itemsize for x in arrays),
            prepared=self._prepared,
            temporaries=max((plan.arena_size for plan in sections), default=0),
            results=self._results,
        )
        preparing = [replace(k, number=i) for i, k in enumerate(self._preparing, len(kernels))]
        self.explanation = Explanation(
            kernels, preparing, self._eager, memory, self._heading(), list(sections.values())
        )

    def _heading(self) -> str:
        block, count = self._watch.block, len(self.described)
        mode = "training" if state.training else "prediction"
        mode += ", recorded" * state.recording
        places = ", ".join(dict.fromkeys(str(plan._ctx) for _, plan in self._watch.calls))
        heading = f"{_title(block)}, {mode}: {count} kernel{'s' * (count != 1)}"
        heading += f" on {places}" * bool(places)
        return heading + ", once hybridize() is called" * (not self._watch.is_hybridized)

    def _section(self, block: Block, plan: Plan) -> Section:
        given = [x for x in plan.graph.inputs if self._layers_of([x])]
        inputs = ", ".join(f"{x.dtype}{list(x.shape)}" for x in given)
        section = Section(_title(block), inputs or "no array")
        self._results += sum(node.size * node.dtype.itemsize for node in plan.graph.outputs)
        last: dict[Layer, Step] = {}  # Which step finished each layer.
        for piece in plan._pieces():
            if isinstance(piece, Node):
                layers = self._layers_of([piece])
                what = layers[-1].operator or str(piece.primitive)
                reason = f"calls {what}, which has no kernel and runs between two plans"
                step = Eager((layers[-1].name or what,), reason, layers[-1].line)
                self._eager.append(step)
                section.reads[step] = self._makers(piece.inputs, last)
                section.steps.append(step)
                last.update(dict.fromkeys(layers, step))
            elif isinstance(piece, NumpyPlan):
                reason = "runs on NumPy, since there is no working C compiler"
                self._eager.append(Eager((_title(block),), reason, user_line()))
            else:
                self._add(section, *piece.parts(), last)
        return section

    def _add(
        self, section: Section, call: Part, once: Part | None, last: dict[Layer, Step]
    ) -> None:
        if any(id(kernel) in self.described for kernel in call.kernels or ()):
            return  # An unrolled loop runs one piece many times.
        # For each node, the steps whose results it holds or shows.
        holders: dict[Node, dict[Step | None, None]] = {}
        own: dict[Node, Kernel] = {}
        for i, group in enumerate(run_as_one(call.kernels or (), call.executable)):
            step = self.described[id(group[-1])] = self._describe(group, i, call)
            section.steps.append(step)
            section.reads[step] = []
            own.update({node: step for kernel in group for node in kernel.nodes})
        assert call.layout is not None
        for node in call.layout.given:
            is_argument = node.kind is Kind.INPUT
            holders[node] = dict.fromkeys(self._makers([node], last) if is_argument else ())
        for node in call.layout.views:
            if node not in holders:
                holders[node] = {maker: None for x in node.inputs for maker in holders[x]}
                if (owner := own.get(node)) is not None:
                    reads = section.reads[owner]
                    reads += [x for x in holders[node] if x is not owner and x not in reads]
                    holders[node] = {owner: None}
                for maker in filter(None, holders[node]):
                    last.update(dict.fromkeys(self._layers_of([node]), maker))
        if once is not None:
            kernels = once.kernels or []
            groups = run_as_one(kernels, once.executable)
            self._preparing += [self._describe(group, i, once) for i, group in enumerate(groups)]
            made = {b for kernel in kernels for b in kernel.buffers if b.role is Role.OUTPUT}
            self._prepared += sum(buffer.nbytes for buffer in made)

    def _makers(self, nodes: Iterable[Node], last: dict[Layer, Step]) -> list[Step | None]:
        layers = [found[-1] for node in nodes if (found := self._layers_of([node]))]
        known = [layer for layer in layers if layer in last or layer.operator == INPUT]
        return list(dict.fromkeys(last.get(layer) for layer in known))

    def _describe(self, group: Sequence[compiled.Kernel], index: int, part: Part) -> Kernel:
        nodes = [node for kernel in group for node in kernel.nodes]
        layers = [x.name for x in self._layers_of(nodes) if x.operator != INPUT]
        never_stored = sum(kernel.operands[0].buffer.nbytes for kernel in group[1:])
        return Kernel(
            len(self.described),
            "_".join(kernel.name for kernel in group),
            group[-1].body.shape,
            ", then ".join(map(_method, group)),
            tuple(dict.fromkeys(filter(None, layers))),
            sum(map(work.count_flops, group)),
            sum(map(work.count_bytes, group)) - 2 * never_stored,
            partial(source_of, group, index, part.executable),
        )


def _title(block: Block) -> str:
    return f"{type(block).__name__} '{block.name}'" if block.name else type(block).__name__


def _grouped(watch: Watch) -> list[Eager]:
    """One line of code breaks its block and all those around it."""
    blocks: dict[tuple[str, str], list[str]] = {}
    for block, reason, line in watch.breaks:
        blocks.setdefault((reason, line), []).append(_title(block))
    return [Eager(tuple(names), *cause) for cause, names in blocks.items()]


def _method(kernel: compiled.Kernel) -> str:
    if kernel.template is None:
        return f"over {list(kernel.before.shape)}" if kernel.before else ""
    primitive, parts = kernel.template.primitive, []
    if isinstance(primitive, p.Pool):
        parts = [primitive.how, *_window(primitive.window)]
    elif isinstance(primitive, PhasedConv):
        phases = primitive.phases
        parts = _window(phases[0].window) if len(phases) == 1 else [f"{len(phases)} phases"]
        if primitive.groups > 1:
            is_depthwise = primitive.is_depthwise(kernel.template.inputs[0])
            parts.append("depthwise" if is_depthwise else f"{primitive.groups} groups")
        if primitive.winograd:
            parts.append(f"Winograd F({primitive.winograd},3)")
    if getattr(primitive, "on_tensor_cores", False):
        parts.append("tensor cores")
    return ", ".join(parts)


def _window(window: p.Window) -> list[str]:
    def by(sizes: Sequence[int]) -> str:
        return "x".join(map(str, sizes))

    return [by(window.size), *[f"stride {by(window.stride)}"] * (max(window.stride, default=1) > 1)]
