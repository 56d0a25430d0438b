"""Grouping nodes into kernels, in one pass over the program.

A group is *open* until another kernel reads one of its results. An open group may be moved to
the present, so a node can join any open group that feeds it without making a cycle. Joining
works through reshapes and transposes: the node's other operands are seen in the group's frame.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import TypeAlias

from hybrid.compiler import settings
from hybrid.compiler.kernel import Body, Instruction, Kernel
from hybrid.compiler.layout import Layout
from hybrid.compiler.views import Role, View
from hybrid.core import primitives as p
from hybrid.core.dispatch import Kind
from hybrid.core.graph import Node
from hybrid.core.value import Shape

# A kernel's operands and steps together. This bounds its build time and its argument block.
MOST_TERMS = 56
_LONGEST_FRAME = 8

Frame: TypeAlias = tuple[
    p.Movement, ...
]  # Applied last first, they lead back to the group's shape.


@dataclass(eq=False)
class _Member:
    node: Node
    group: _Group
    operands: list[Node | View]  # Members of the same group, or loads.
    frame: Frame = ()
    after_reduction: bool = False


@dataclass(eq=False)
class _Group:
    shape: Shape
    members: list[_Member] = field(default_factory=list)
    template: Node | None = None
    axes: tuple[int, ...] | None = None  # Set once it reduces.
    is_open: bool = True
    time: int = 0  # When it last grew, which is its place in the schedule.
    terms: int = 0


def fuse(layout: Layout) -> list[Kernel]:
    fuser = _Fuser(layout.views)
    inputs = set(layout.given)
    for node in layout.views:
        if node not in inputs:
            fuser.add(node)
    groups = sorted({m.group for m in fuser.members.values()}, key=lambda group: group.time)
    return [fuser.kernel(group) for group in groups]


def _in_frame(view: View, frame: Frame) -> View | None:
    for movement in reversed(frame):
        if (moved := view.moved(movement)) is None:
            return None
        view = moved
    return view


class _Fuser:
    def __init__(self, views: dict[Node, View]) -> None:
        self.members: dict[Node, _Member] = {}
        self._views = views
        self._most_terms = MOST_TERMS if settings.is_enabled("fuse") else 0
        # For each view: the node whose memory it shows, and the way back if there is one.
        self._bases: dict[Node, tuple[Node, Frame | None]] = {}
        self._stored: set[Node] = set()
        self._reducers: dict[tuple[View, tuple[int, ...]], _Member] = {}
        self._clock = itertools.count()

    def add(self, node: Node) -> None:
        primitive = node.primitive
        if isinstance(primitive, p.Movement):
            base, frame = self._base(node.inputs[0])
            back = primitive.inverse(node.inputs[0].shape)
            lost = frame is None or back is None or len(frame) == _LONGEST_FRAME
            self._bases[node] = base, None if lost else (*(frame or ()), back)  # type: ignore[arg-type]
        elif isinstance(primitive, p.Reduce):
            self._add_reduction(node, primitive.axes)
        elif node.kind is Kind.ELEMENTWISE:
            self._add_elementwise(node)
        elif node.kind in (Kind.TEMPLATE, Kind.ROUTINE, Kind.ASSEMBLE):
            for source in node.inputs:
                self._read_from_memory(source)
            if node.kind is not Kind.ASSEMBLE:
                self._enter(_Member(node, _Group(node.shape, template=node), []))
            if node.kind is Kind.ROUTINE:  # It has no hook, and always writes to memory.
                self._read_from_memory(node)

    def _base(self, node: Node) -> tuple[Node, Frame | None]:
        return self._bases.get(node, (node, ()))

    def _read_from_memory(self, node: Node) -> None:
        base, _ = self._base(node)
        self._stored.add(base)
        if base in self.members:
            self.members[base].group.is_open = False

    def _enter(self, member: _Member) -> None:
        self.members[member.node] = member
        member.group.members.append(member)
        member.group.time = next(self._clock)
        member.group.terms += 1 + sum(isinstance(x, View) for x in member.operands)

    def _merge(self, group: _Group, other: _Group) -> None:
        for member in other.members:
            member.group = group
        group.members += other.members
        group.terms += other.terms

    def _producer(self, source: Node, shape: Shape) -> tuple[_Member, Frame] | None:
        """The member of an open group that holds `source` in a register, and in what frame."""
        base, frame = self._base(source)
        member = self.members.get(base)
        if member is None or frame is None or not member.group.is_open or source.shape != shape:
            return None
        return member, member.frame + frame

    def _add_elementwise(self, node: Node) -> None:
        producers = filter(None, (self._producer(x, node.shape) for x in node.inputs))
        # Templates and reductions cannot be absorbed, so they get the first chance to absorb.
        ranked = sorted(
            producers, key=lambda found: (_is_loop(found[0].group), -found[0].group.time)
        )
        if not any(self._join(node, m.group, frame, m.after_reduction) for m, frame in ranked):
            self._join(node, _Group(node.shape), (), False)

    def _join(self, node: Node, group: _Group, frame: Frame, after_reduction: bool) -> bool:
        if _in_frame(self._views[node], frame) is None:
            return False
        operands: list[Node | View] = []
        absorbed: dict[_Group, Frame] = {}  # Each with the frame that it must be put in.
        terms = group.terms + 1 + len(node.inputs)
        for source in node.inputs:
            member, its_frame = self._producer(source, node.shape) or (None, None)
            in_step = member is not None and its_frame == frame
            if member and in_step and member.group is group:
                if member.after_reduction != after_reduction:
                    return False
                operands.append(member.node)
            elif member and member.group in absorbed:
                operands.append(member.node)
            elif (
                member
                and self._can_absorb(member.group, node, group, terms)
                and (in_step or self._can_turn(member.group, frame))
            ):
                absorbed[member.group] = () if in_step else frame
                terms += member.group.terms
                operands.append(member.node)
            else:
                owner = self.members.get(self._base(source)[0])
                view = _in_frame(self._views[source].broadcast(node.shape), frame)
                if view is None or (owner is not None and owner.group is group):
                    return False
                operands.append(view)
        if group.members and terms > self._most_terms:
            return False
        for other, turn in absorbed.items():
            for member in other.members:
                member.after_reduction, member.frame = after_reduction, turn or member.frame
                member.operands = [
                    (_in_frame(x, turn) or x) if isinstance(x, View) else x for x in member.operands
                ]
            self._merge(group, other)
        for source, operand in zip(node.inputs, operands, strict=True):
            if isinstance(operand, View):
                self._read_from_memory(source)
        self._enter(_Member(node, group, operands, frame, after_reduction))
        return True

    def _can_turn(self, loop: _Group, frame: Frame) -> bool:
        """Whether strides can show all the memory of a loop in another group's frame."""
        views = (x for m in loop.members for x in (self._views[m.node], *m.operands))
        return not any(member.frame for member in loop.members) and all(
            _in_frame(x, frame) is not None for x in views if isinstance(x, View)
        )

    def _can_absorb(self, other: _Group, node: Node, group: _Group, terms: int) -> bool:
        """Whether a plain loop can become part of `group`, for `node` to read from registers."""
        if not _is_loop(other) or terms + other.terms > self._most_terms or not group.members:
            return False
        owners = [self.members.get(self._base(source)[0]) for source in node.inputs]
        return all(
            owner.node is source and not owner.frame and source.shape == node.shape
            for source, owner in zip(node.inputs, owners, strict=True)
            if owner is not None and owner.group is other
        )

    def _add_reduction(self, node: Node, axes: tuple[int, ...]) -> None:
        (source,) = node.inputs
        member, frame = self._producer(source, source.shape) or (None, None)
        if member and not frame and not member.after_reduction and self._may_reduce(member, axes):
            group, operand = member.group, member.node
        else:
            self._read_from_memory(source)
            group, operand = _Group(source.shape), self._views[source]  # type: ignore[assignment]
        group.axes = axes
        entered = _Member(node, group, [operand], after_reduction=True)
        self._enter(entered)
        # Reductions over the same axes of the same memory make one pass over it.
        taken_in = [m for m in group.members if not m.after_reduction] + [entered]
        for view in [x for m in taken_in for x in m.operands if isinstance(x, View)]:
            if view.buffer.size < source.size:
                continue
            sibling = self._reducers.setdefault((view, axes), entered).group
            fits = sibling.terms + group.terms <= self._most_terms
            if sibling is not group and sibling.is_open and fits:
                self._merge(group, sibling)
            self._reducers[view, axes] = entered

    def _may_reduce(self, member: _Member, axes: tuple[int, ...]) -> bool:
        group = member.group
        return (
            group.template is None and group.axes in (None, axes) and group.terms < self._most_terms
        )

    def kernel(self, group: _Group) -> Kernel:
        nodes = [member.node for member in group.members]
        if group.axes is None:
            given = [m for m in group.members if m.node is group.template]
            body = self._body(group.shape, given, [m for m in group.members if m not in given])
            operands = [self._views[x] for x in group.template.inputs] if group.template else []
            return Kernel(body, template=group.template, operands=operands, nodes=nodes)
        reductions = [m for m in group.members if m.node.kind is Kind.REDUCE]
        first = [m for m in group.members if not m.after_reduction]
        then = [m for m in group.members if m.after_reduction and m not in reductions]
        before = self._body(group.shape, [], first, reductions)
        return Kernel(self._body(reductions[0].node.shape, reductions, then), before, nodes=nodes)

    def _body(
        self,
        shape: Shape,
        given: list[_Member],
        steps: list[_Member],
        reductions: list[_Member] | None = None,
    ) -> Body:
        steps = sorted(steps, key=lambda member: member.node.serial)
        operands = [x for member in (*steps, *(reductions or ())) for x in member.operands]
        loads = list(dict.fromkeys(x for x in operands if isinstance(x, View)))
        held: list[Node | View] = [*(m.node for m in given), *loads, *(m.node for m in steps)]
        registers = {x: number for number, x in enumerate(held)}
        body = Body(shape, [member.node.dtype for member in given], loads)
        for member in steps:
            assert isinstance(member.node.primitive, p.Elementwise)
            numbers = tuple(registers[x] for x in member.operands)
            body.instructions.append(Instruction(member.node.primitive, numbers, member.node.dtype))
        for member in (*given, *steps):
            home = self._views[member.node]
            if member.node in self._stored or home.buffer.role is Role.OUTPUT:
                body.stores.append((registers[member.node], _in_frame(home, member.frame) or home))
        for member in reductions or ():
            assert isinstance(member.node.primitive, p.Reduce)
            body.reduced.append((registers[member.operands[0]], member.node.primitive))
        return body


def _is_loop(group: _Group) -> bool:
    return group.template is None and group.axes is None
