"""Giving every value a place in memory.

Shapes stay as the user sees them; only strides differ. Convolutions and pools put channels
innermost, other values follow their inputs, and movement is a change of strides. Where strides
will not do, this pass adds a copy, which fusion then folds into the producer.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from hybrid.compiler import settings
from hybrid.compiler.kernel import Arranged, Fetch
from hybrid.compiler.templates import PhasedConv, SplitFilterGrad
from hybrid.compiler.views import Buffer, Role, View, channels_last, new_view
from hybrid.core import lineage
from hybrid.core import primitives as p
from hybrid.core.dispatch import Kind
from hybrid.core.dtypes import INT64, scalar
from hybrid.core.graph import Graph, Node, node_of
from hybrid.core.value import Shape


@dataclass
class Layout:
    """Nodes in program order, each with its view."""

    views: dict[Node, View] = field(default_factory=dict)
    given: Sequence[Node] = ()  # The inputs. What lies behind them belongs to an earlier plan.
    inputs: list[View] = field(default_factory=list)
    outputs: list[View] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join(
            f"{node.primitive.name}{list(view.shape)}: {view.buffer.role.name.lower()} "
            f"+{view.offset}, strides {view.strides}"
            for node, view in self.views.items()
        )


def lay_out(
    graph: Graph,
    input_strides: Mapping[int, Shape],
    public_outputs: int,
    needs_adjacent_channels: Callable[[Node], Iterable[int]],
) -> Layout:
    """The first `public_outputs` outputs are row-major. The rest keep the order they come in."""
    placer = _Placer(needs_adjacent_channels, _enclosing(graph))
    layout, new = placer.layout, {}
    layout.given = graph.inputs
    for i, node in enumerate(graph.inputs):
        view = new_view(node.dtype, node.shape, range(len(node.shape)), Role.INPUT)
        layout.views[node] = view._replace(strides=input_strides.get(i, view.strides))
        layout.inputs.append(layout.views[node])
        new[node] = node
        if i in input_strides:
            placer.private.add(view.buffer)
    ports: dict[Node, list[int]] = {}
    for i, node in enumerate(graph.outputs):
        ports.setdefault(node, []).append(i)
    outputs = {}
    for node in (*graph.inputs, *graph.nodes):
        if node not in new:
            new[node] = placer.place(node, [new[source] for source in node.inputs])
        for i in ports.get(node, ()):  # At once, while the producer can still take on a copy.
            outputs[i] = placer.output(new[node], row_major=i < public_outputs)
    layout.outputs = [outputs[i] for i in range(len(outputs))]
    lineage.follow(new)
    return layout


def _enclosing(graph: Graph) -> dict[Node, tuple[Node, p.Region]]:
    """For each concatenation inside others, as in DenseNet: the outermost, and its place there."""
    found: dict[Node, tuple[Node, p.Region]] = {}
    for node in reversed(graph.nodes):
        if not isinstance(node.primitive, p.Concat):
            continue
        outermost, place = found.setdefault(node, (node, p.whole(node.shape)))
        for x, region in zip(node.inputs, node.primitive.regions(*node.inputs), strict=True):
            if isinstance(x.primitive, p.Concat):
                within = (a[b.start : b.stop] for a, b in zip(place, region, strict=True))
                found.setdefault(x, (outermost, tuple(within)))
    return found


class _Placer:
    def __init__(
        self,
        needs_adjacent_channels: Callable[[Node], Iterable[int]],
        enclosing: Mapping[Node, tuple[Node, p.Region]],
    ) -> None:
        self.private: set[Buffer] = set()  # Inputs that an earlier plan made, and so aligned.
        self._enclosing = enclosing
        self._assembled: dict[Node, View] = {}
        self.layout = Layout()
        self._views = self.layout.views
        self._needs_adjacent_channels = needs_adjacent_channels
        self._reorders = settings.is_enabled("layout")
        self._channels_last: dict[Node, Node] = {}

    def place(self, node: Node, inputs: list[Node]) -> Node:
        primitive = node.primitive
        if isinstance(primitive, p.Constant):
            buffer = Buffer(Role.CONSTANT, node.dtype, 1, primitive.encoded)
            return self._add(node, View(buffer, 0, (), ()))
        if isinstance(primitive, p.Iota):
            return self._add(node, new_view(node.dtype, node.shape, (0,), Role.COUNTER))
        if isinstance(primitive, p.Movement):
            return self._move(node, primitive, inputs[0])
        if isinstance(primitive, p.Assembly):
            return self._assemble(node, primitive, inputs)
        if isinstance(primitive, p.Gather):
            return self._gather(node, primitive.axis, *inputs)
        if isinstance(primitive, Arranged):
            return self._arrange(inputs[0], primitive.order)
        order: Sequence[int] = range(len(node.shape))
        if node.kind is Kind.ROUTINE:
            inputs = list(map(self._in_memory, inputs))
        elif node.kind is Kind.TEMPLATE:
            for i in self._needs_adjacent_channels(node):
                inputs[i] = self._with_adjacent_channels(inputs[i])
            if isinstance(primitive, p.Pool | p.Unpool | PhasedConv) or (
                isinstance(primitive, SplitFilterGrad) and not primitive.winograd
            ):
                order = channels_last(len(node.shape))
        else:
            full = (
                inputs if node.kind is Kind.REDUCE else [x for x in inputs if x.shape == node.shape]
            )
            order = self._order_among(full, len(node.shape))
        return self._add(node.on(inputs), self._new_view(node, order))

    def output(self, node: Node, row_major: bool) -> View:
        view = self._views[node]
        keeps_order = not row_major and node.kind is not Kind.VIEW and node.size == view.buffer.size
        if view.buffer.role is Role.TEMPORARY and (keeps_order or view.is_whole_and_row_major):
            view.buffer.role = Role.OUTPUT
            return view
        order = range(len(node.shape)) if row_major else view.order
        return self._views[self._copy(node, new_view(node.dtype, node.shape, order, Role.OUTPUT))]

    def _add(self, node: Node, view: View) -> Node:
        self._views[node] = view
        return node

    def _copy(self, node: Node, destination: View) -> Node:
        return self._add(node_of(p.copy, node), destination)

    def _new_view(self, node: Node, order: Sequence[int]) -> View:
        return new_view(node.dtype, node.shape, order if self._reorders else range(len(order)))

    def _order_among(self, nodes: Sequence[Node], rank: int) -> Sequence[int]:
        """An order other than row-major is one that some template wanted, so it wins."""
        row_major = tuple(range(rank))
        orders = (self._views[node].order for node in nodes)
        return next((order for order in orders if order != row_major), row_major)

    def _move(self, node: Node, movement: p.Movement, x: Node) -> Node:
        view = self._views[x].moved(movement)
        if view is None:
            for order in (self._views[x].order, range(len(x.shape))):
                dense = new_view(x.dtype, x.shape, order)
                if (view := dense.moved(movement)) is not None:
                    break
            x = self._copy(x, dense)
        assert view is not None  # Row-major memory takes any movement.
        return self._add(node.on([x]), view)

    def _assemble(self, node: Node, assembly: p.Assembly, inputs: list[Node]) -> Node:
        """Each part is copied into its region. The node itself then marks them as written."""
        outermost, place = self._enclosing.get(node, (node, p.whole(node.shape)))
        if outermost not in self._assembled:
            order = self._order_among(inputs, len(node.shape))
            self._assembled[outermost] = self._new_view(outermost, order)
        view = self._assembled[outermost].sliced(place)
        parts: list[Node] = []
        for x, region in zip(inputs, assembly.regions(*inputs), strict=True):
            if parts and assembly.overlaps:
                parts = [self._add(node.on(parts), view)]
            home = view.sliced(region)
            parts.append(x if self._views[x] == home else self._copy(x, home))
        return self._add(node.on(parts), view)

    def _gather(self, node: Node, axis: int, x: Node, index: Node) -> Node:
        """Fusion cannot see through a slice, so `x` is sure to be read from memory."""
        base = self.place(node_of(p.Slice(p.along(x.shape, axis, range(1))), x), [x])
        stride = scalar(self._views[x].strides[axis], INT64).tobytes()
        fetch = node_of(Fetch(), base, index, self.place(node_of(p.Constant(stride, INT64)), []))
        full = [index] if index.shape == node.shape else []
        return self._add(fetch, self._new_view(node, self._order_among([x, *full], len(x.shape))))

    def _arrange(self, x: Node, order: Sequence[int]) -> Node:
        view, wanted = self._views[x], new_view(x.dtype, x.shape, order)
        is_ours = view.buffer.role in (Role.TEMPORARY, Role.OUTPUT) or view.buffer in self.private
        axes = zip(x.shape, view.strides, wanted.strides, strict=True)
        is_dense = view.buffer.size == x.size and all(n == 1 or a == b for n, a, b in axes)
        return x if is_ours and is_dense else self._copy(x, wanted)

    def _in_memory(self, x: Node) -> Node:
        if self._views[x].buffer.role is not Role.COUNTER:
            return x
        return self._copy(x, new_view(x.dtype, x.shape, range(len(x.shape))))

    def _with_adjacent_channels(self, x: Node) -> Node:
        view = self._views[x]
        if view.strides[1] == 1 or x.shape[1] == 1:
            return x
        if x not in self._channels_last:
            order = channels_last(len(x.shape))
            self._channels_last[x] = self._copy(x, new_view(x.dtype, x.shape, order))
        return self._channels_last[x]
