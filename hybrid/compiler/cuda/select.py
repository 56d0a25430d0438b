"""Choosing between tensor cores and plain ones, and preparing the operands for the choice."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from hybrid.compiler.cuda.launch import THREADS
from hybrid.compiler.cuda.products import PLAIN_TILE, choose_tile, filter_grad_problem
from hybrid.compiler.cuda.source import number_type
from hybrid.compiler.kernel import Arranged
from hybrid.compiler.memory import ceil_div, round_up
from hybrid.compiler.templates import SplitFilterGrad, in_phases, summed_splits
from hybrid.compiler.views import channels_last
from hybrid.core import primitives as p
from hybrid.core.dispatch import Kind, Primitive
from hybrid.core.dtypes import FLOAT32, HALVES
from hybrid.core.graph import Graph, Node, node_of
from hybrid.core.value import Shaped, Spec

_CHUNK_BYTES = 16  # What tensor-core products copy at once.
_SHORTEST_SPLIT = 256  # Positions.
# By primitive: the axis of each operand that has to be whole chunks.
_CHUNKED_AXES: dict[type[Primitive], tuple[int, int]] = {
    p.Matmul: (2, 1),
    p.Conv: (1, 1),
    p.ConvInputGrad: (1, 0),
    p.ConvFilterGrad: (1, 1),
}


class Card(NamedTuple):
    name: bytes
    multiprocessors: int
    has_tensor_cores: bool  # Those of sm_80 or later.
    allows_tf32: bool


@dataclass(frozen=True)
class FlippedMatmul(Primitive):
    """(batch, m, k) and (batch, n, k) -> (batch, m, n)."""

    on_tensor_cores: bool = False
    kind = Kind.TEMPLATE
    name = "matmul"

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec((*inputs[0].shape[:2], inputs[1].shape[1]), inputs[0].dtype)


def select(graph: Graph, card: Card) -> Graph:
    return graph.map(_Selector(card).convert)


class _Selector:
    """Templates' results are float32 even where their operands are narrowed to 16 bits."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._made: dict[tuple[Primitive, tuple[Node, ...]], Node] = {}
        self._narrow: dict[Node, Node] = {}  # The 16-bit value that a float32 one only widens.

    def _make(self, primitive: Primitive, *inputs: Node) -> Node:
        """Operands that several templates share are prepared once."""
        if (primitive, inputs) not in self._made:
            self._made[primitive, inputs] = node_of(primitive, *inputs)
        return self._made[primitive, inputs]

    def convert(self, node: Node, inputs: tuple[Node, ...]) -> Node:
        if node.kind is Kind.TEMPLATE:
            result = self._template(node, [self._narrow.get(x, x) for x in inputs])
            return result if result.dtype == node.dtype else node_of(p.Cast(node.dtype), result)
        new = node.on(inputs)
        if node.primitive == p.Cast(FLOAT32) and inputs[0].dtype in HALVES:
            self._narrow[new] = inputs[0]
        elif node.kind is Kind.VIEW and len(inputs) == 1 and inputs[0] in self._narrow:
            self._narrow[new] = self._make(node.primitive, self._narrow[inputs[0]])
        return new

    def _template(self, node: Node, operands: list[Node]) -> Node:
        primitive, dtype = node.primitive, FLOAT32 if node.dtype in HALVES else node.dtype
        if isinstance(primitive, p.Pool | p.Unpool):
            return Node(primitive, tuple(operands), Spec(node.shape, dtype))
        on_tensor_cores = self._suits_tensor_cores(node, operands)
        if on_tensor_cores:
            operands = list(map(self._padded, operands, _CHUNKED_AXES[type(primitive)]))
        a, b = operands
        if isinstance(primitive, p.Matmul):
            factors = [a, self._make(p.FLIP, b)]
            if on_tensor_cores:
                factors = [self._make(Arranged((0, 1, 2)), x) for x in factors]
            return Node(FlippedMatmul(on_tensor_cores), tuple(factors), Spec(node.shape, dtype))

        if isinstance(primitive, p.ConvFilterGrad):
            grad = SplitFilterGrad(primitive.window, primitive.groups, 1)
            grad = replace(grad, on_tensor_cores=on_tensor_cores)
            grad = replace(grad, splits=self._count_splits(grad, a, b))
            images = tuple(self._image(x, on_tensor_cores) for x in operands)
            total = summed_splits(Node(grad, images, Spec(grad.infer(a, b).shape, dtype)))
            is_padded = total.shape != node.shape
            return node_of(p.Slice(p.whole(node.shape)), total) if is_padded else total

        conv, filters = in_phases(primitive, b)
        if on_tensor_cores:
            filters = [self._make(Arranged((0, 1, *range(3, len(w.shape)), 2)), w) for w in filters]
        elif conv.is_depthwise(a):  # Its channels are the groups.
            filters = [self._make(Arranged((*range(1, len(w.shape)), 0)), w) for w in filters]
        conv = replace(conv, on_tensor_cores=on_tensor_cores)
        return Node(conv, (self._image(a, on_tensor_cores), *filters), Spec(node.shape, dtype))

    def _image(self, x: Node, on_tensor_cores: bool) -> Node:
        return self._make(Arranged(channels_last(len(x.shape))), x) if on_tensor_cores else x

    def _suits_tensor_cores(self, node: Node, operands: list[Node]) -> bool:
        a, b = operands
        is_allowed = a.dtype in HALVES or (a.dtype == FLOAT32 and self._card.allows_tf32)
        if not (self._card.has_tensor_cores and is_allowed and a.dtype == b.dtype):
            return False
        groups, chunk = getattr(node.primitive, "groups", 1), _CHUNK_BYTES // a.dtype.itemsize
        images = operands if isinstance(node.primitive, p.ConvFilterGrad) else [a]
        if groups > 1 and any(x.shape[1] // groups % chunk for x in images):
            return False  # Only the last group could be padded.
        if 0 in (a.size, b.size):
            return False
        pairs = zip(operands, _CHUNKED_AXES[type(node.primitive)], strict=True)
        sizes = (x.size // x.shape[axis] * round_up(x.shape[axis], chunk) for x, axis in pairs)
        return number_type(node.size, *sizes) == "int"

    def _padded(self, x: Node, axis: int) -> Node:
        extent = round_up(x.shape[axis], _CHUNK_BYTES // x.dtype.itemsize)
        if extent == x.shape[axis]:
            return x
        zero = self._make(p.Constant.of(0, x.dtype))
        shape = (*x.shape[:axis], extent - x.shape[axis], *x.shape[axis + 1 :])
        return self._make(p.Concat(axis), x, self._make(p.Broadcast(shape), zero))

    def _count_splits(self, grad: SplitFilterGrad, x: Node, y: Node) -> int:
        problem, busy = filter_grad_problem(grad, x, y), 4 * self._card.multiprocessors
        if grad.is_depthwise(x, y):
            blocks = ceil_div(problem.groups * problem.cols, 4 * THREADS)
        else:
            rows = cols = PLAIN_TILE
            if grad.on_tensor_cores:  # A block takes most of a multiprocessor's shared memory.
                rows, cols, *_ = choose_tile(problem, x.dtype.itemsize, 1)[0]
                busy = self._card.multiprocessors
            blocks = problem.groups * ceil_div(problem.rows, rows) * ceil_div(problem.cols, cols)
        return max(1, min(busy // max(blocks, 1), problem.depth // _SHORTEST_SPLIT))
