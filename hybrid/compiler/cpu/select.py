"""Choosing an algorithm for each convolution, and packing filters for it."""

import math
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace
from typing import TypeAlias

from hybrid.compiler import settings
from hybrid.compiler.cpu import costs
from hybrid.compiler.cpu.channelwise import wide_block
from hybrid.compiler.cpu.costs import Algorithm
from hybrid.compiler.cpu.geometry import Target
from hybrid.compiler.cpu.host import Host, thread_count
from hybrid.compiler.cpu.margins import with_margins
from hybrid.compiler.cpu.products import filter_grad_blocks
from hybrid.compiler.cpu.steps import task_count
from hybrid.compiler.cpu.winograd import count_tiles, grad_tasks, stacked_channels
from hybrid.compiler.memory import ceil_div, round_up
from hybrid.compiler.templates import PhasedConv, SplitFilterGrad, stack_planes, to_templates
from hybrid.core import primitives as p
from hybrid.core.dispatch import Kind, Primitive
from hybrid.core.graph import Graph, Node, node_of
from hybrid.core.value import Shaped, Spec

Chooser: TypeAlias = Callable[[Hashable, dict[Algorithm, float]], Algorithm]

_LOOP_STEPS = 4


@dataclass(frozen=True)
class Pack(Primitive):
    """Filters (groups, outputs, inputs, *size) -> the panels that `pack.c` describes."""

    lanes: int
    winograd: int = 0
    by_channel: bool = False
    kind = Kind.TEMPLATE

    def infer(self, *inputs: Shaped) -> Spec:
        groups, filters, channels, *size = inputs[0].shape
        points = (self.winograd + 2) ** 2 if self.winograd else math.prod(size)
        return Spec((groups * round_up(filters, self.lanes) * channels * points,), inputs[0].dtype)


@dataclass(frozen=True)
class PackedMatmul(Primitive):
    """(batch, m, k) and a packed (batch, k, cols) -> (batch, m, cols)."""

    cols: int
    recurs: bool  # Whether many products share the packed factor.
    kind = Kind.TEMPLATE
    name = "matmul"

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec((*inputs[0].shape[:2], self.cols), inputs[0].dtype)


def cheapest(problem: Hashable, estimates: dict[Algorithm, float]) -> Algorithm:
    return min(estimates, key=estimates.__getitem__)


def problem_of(template: Primitive, *operands: Shaped) -> Hashable:
    """Equal for convolutions that differ in nothing but their algorithm."""
    x = operands[0]
    if isinstance(template, PhasedConv):
        return template.phases, template.channels, x.shape, x.dtype
    assert isinstance(template, SplitFilterGrad)
    return template.window, operands[1].shape, x.shape, x.dtype


def select(graph: Graph, stable_inputs: Collection[int], host: Host, choose: Chooser) -> Graph:
    may_transform = settings.is_enabled("winograd")

    def divide(grad: SplitFilterGrad, x: Node, y: Node) -> SplitFilterGrad:
        target = Target(host, x.dtype)
        narrowest = min(x.shape[1], y.shape[1])
        suits = y.size and costs.suits_winograd(grad.window, grad.groups, narrowest, target)
        if may_transform and suits:
            estimates = costs.filter_grad_costs(target, x, grad.window, y.shape[1])
            grad = replace(grad, winograd=choose(problem_of(grad, x, y), estimates).winograd)
        if grad.winograd and len(grad.window.size) == 3:
            grad = replace(grad, stacked=stacked_channels(target, x.shape[1], grad.window))
        return replace(grad, splits=_count_splits(target, grad, x, y))

    graph = to_templates(graph, divide)
    stable = {graph.inputs[i] for i in stable_inputs}

    def convert(node: Node, inputs: tuple[Node, ...]) -> Node:
        if stable.issuperset(node.inputs):
            stable.add(node)
        conv = node.primitive
        if isinstance(conv, p.Matmul):
            turned = node_of(p.FLIP, inputs[1])
            packed = node_of(Pack(host.lanes(node.dtype)), turned)
            recurs = graph.uses(node.inputs[1]) >= _LOOP_STEPS
            return node_of(PackedMatmul(node.shape[2], recurs), inputs[0], packed)
        if not isinstance(conv, PhasedConv):
            return with_margins(node.on(inputs), host)
        (x, *filters), target, algorithm = inputs, Target(host, node.dtype), Algorithm()
        if conv.is_depthwise(x):
            filters = [node_of(p.Transpose((1, 0, *range(2, len(w.shape)))), w) for w in filters]
        elif may_transform and len(conv.phases) == 1:
            window, is_stable = conv.phases[0].window, node.inputs[1] in stable
            if costs.suits_winograd(window, conv.groups, x.shape[1], target):
                estimates = costs.convolution_costs(target, x, window, conv.channels, is_stable)
                algorithm = choose(problem_of(conv, x), estimates)
            if algorithm.winograd and len(window.size) == 3:
                filters = [stack_planes(filters[0], stacked_channels(target, x.shape[1], window))]
        side, is_plain = algorithm
        pack = Pack(target.lanes, 0 if is_plain else side, by_channel=is_plain)
        chosen = replace(conv, winograd=side, plain_filters=is_plain)
        return with_margins(node_of(chosen, x, *[node_of(pack, w) for w in filters]), host)

    return graph.map(convert)


def _count_splits(target: Target, grad: SplitFilterGrad, x: Node, y: Node) -> int:
    positions = y.shape[0] * math.prod(y.shape[2:])
    most = positions // 256
    if grad.winograd:
        divided = grad_tasks(target, grad.stacked or x.shape[1], y.shape[1])
        tasks = divided.per_split
        most = 1 if divided.is_shared else count_tiles(x, grad.window, grad.winograd) // 32
    elif grad.is_depthwise(x, y):
        tasks = ceil_div(x.shape[1], wide_block(target))
    else:
        tasks = filter_grad_blocks(target, grad, x, y)[2]
        if tasks % thread_count() == 0:  # Then splits only even out noise, and must cost little.
            most = positions // 2048
    wanted = task_count(positions * math.prod(grad.infer(x, y).shape) / target.lanes) // 4
    return max(1, min(ceil_div(wanted, max(1, tasks)), most))
