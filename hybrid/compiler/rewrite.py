"""Algebraic simplification: a table of small equations, common subexpressions and dead code.

Every equation also holds for NaN and infinity, so `x * 0` and `x - x` stay as they are.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import TypeAlias

import numpy as np

from hybrid.compiler.views import has_adjacent
from hybrid.core import primitives as p
from hybrid.core.dispatch import Primitive
from hybrid.core.dtypes import HALVES, is_inexact
from hybrid.core.graph import Graph, Node, input_like, node_of

Rule: TypeAlias = Callable[["Rewriter", Node], Node | None]  # None declines.
_RULES: dict[type[Primitive], list[Rule]] = defaultdict(list)
_LONG_VECTOR = 64
SHORTEST_DOT = 8


class Rewriter:
    """Builds nodes, already simplified. Equal ones are built once."""

    def __init__(self, has_dots: bool) -> None:
        self.has_dots = has_dots  # Whether the target has a template for a matrix by a vector.
        self.stable: set[Node] = set()  # Worked out from parameters and constants alone.
        self.uses: Counter[Node] = Counter()
        self._built: dict[tuple[Primitive, tuple[Node, ...]], Node] = {}

    def __call__(self, primitive: Primitive, *inputs: Node) -> Node:
        key = (primitive, inputs)
        if key not in self._built:
            self._built[key] = self._simplified(node_of(primitive, *inputs))
        return self._built[key]

    def _simplified(self, node: Node) -> Node:
        for rule in _RULES.get(type(node.primitive), ()):
            if (replacement := rule(self, node)) is not None:
                return replacement
        if self.stable.issuperset(node.inputs):
            self.stable.add(node)
        return node


def rewrite(graph: Graph, stable: Collection[int], has_dots: bool) -> Graph:
    """`stable` lists the inputs that seldom change, on which extra work is free."""
    build = Rewriter(has_dots)
    # Fresh inputs, so that no rule looks behind a value that the forward pass saved.
    new = {node: input_like(node) for node in graph.inputs}
    build.stable.update(new[graph.inputs[i]] for i in stable)
    for node in graph.nodes:
        new[node] = build(node.primitive, *[new[source] for source in node.inputs])
        build.uses[new[node]] += graph.uses(node)
    return graph.image(new)


def rule(*kinds: type[Primitive]) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for kind in kinds:
            _RULES[kind].append(function)
        return function

    return register


@rule(p.CustomGradient, p.Formula)
def drop_identity(build: Rewriter, node: Node) -> Node | None:
    """copy(x), custom_gradient(x, ...) -> x. The backward pass is a graph of its own by now."""
    is_identity = node.primitive is p.copy or isinstance(node.primitive, p.CustomGradient)
    return node.inputs[0] if is_identity else None


@rule(p.Reshape, p.Broadcast)
def merge_reshapes(build: Rewriter, node: Node) -> Node | None:
    """reshape(reshape(x)) -> reshape(x), reshape(x, x.shape) -> x, and so for broadcast."""
    (x,) = node.inputs
    if x.shape == node.shape:
        return x
    return build(node.primitive, x.inputs[0]) if type(x.primitive) is type(node.primitive) else None


@rule(p.Transpose)
def merge_transposes(build: Rewriter, node: Node) -> Node | None:
    """transpose(transpose(x, a), b) -> transpose(x, a[b]), and -> x if that moves nothing."""
    assert isinstance(node.primitive, p.Transpose)
    (x,), axes = node.inputs, node.primitive.axes
    if axes == tuple(range(len(axes))):
        return x
    if not isinstance(x.primitive, p.Transpose):
        return None
    return build(p.Transpose(tuple(x.primitive.axes[axis] for axis in axes)), x.inputs[0])


@rule(p.Transpose)
def transpose_factors(build: Rewriter, node: Node) -> Node | None:
    """(a @ b).T -> b.T @ a.T, whose rows are written whole. A dense weight's gradient is one."""
    (y,), flip = node.inputs, p.FLIP
    if node.primitive != flip or not isinstance(y.primitive, p.Matmul) or build.uses[y] > 1:
        return None
    a, b = y.inputs
    if b in build.stable:  # It is packed once where it stands.
        return None
    return build(y.primitive, build(flip, b), build(flip, a))


def _suits_dots(build: Rewriter, matrix: Node, depth_axis: int) -> bool:
    is_wide = is_inexact(matrix.dtype) and matrix.dtype not in HALVES
    is_large = min(matrix.shape[1:]) >= SHORTEST_DOT
    return build.has_dots and is_wide and is_large and has_adjacent(matrix, depth_axis)


@rule(p.Matmul)
def turn_vector(build: Rewriter, node: Node) -> Node | None:
    """v @ m.T -> m @ v, which reads m where it lies."""
    (a, b), (batch, rows, depth) = node.inputs, node.inputs[0].shape
    if rows != 1 or b in build.stable or not _suits_dots(build, b, 1):
        return None
    column = build(p.Reshape((batch, depth, 1)), a)
    return build(p.Reshape(node.shape), build(node.primitive, build(p.FLIP, b), column))


@rule(p.Matmul)
def multiply_and_sum(build: Rewriter, node: Node) -> Node | None:
    """a @ b -> sum(a * b) for integers, which have no template, and where it would stand idle."""
    a, b = node.inputs
    shorter, longer = sorted(node.shape[1:])
    is_thin = longer == 1 or (shorter == 1 and min(longer, a.shape[2]) >= _LONG_VECTOR)
    is_quick = a in build.stable or b in build.stable  # It is packed once.
    is_quick = is_quick or (b.shape[2] == 1 and _suits_dots(build, a, 2))
    if node.dtype.kind not in "iu" and (not is_thin or is_quick or node.dtype in HALVES):
        return None
    rows, columns = build(p.Reshape((*a.shape, 1)), a), (b.shape[0], 1, *b.shape[1:])
    terms = build(p.mul, rows, build(p.Reshape(columns), b))
    total = terms if a.shape[2] == 1 else build(p.Reduce("sum", (2,)), terms)
    return build(p.Reshape(node.shape), total)


@rule(p.Formula, p.Cast)
def fold_constants(build: Rewriter, node: Node) -> Node | None:
    """f(2, 3) -> its value. Larger constants are worked out once by `hoist`."""
    constants = [x.primitive for x in node.inputs if isinstance(x.primitive, p.Constant)]
    if len(constants) != len(node.inputs):
        return None
    with np.errstate(all="ignore"):
        result = node.primitive.compute(np, *[constant.compute(np) for constant in constants])
    return build(p.Constant(np.asarray(result, node.dtype).tobytes(), node.dtype))


@rule(p.Formula, p.Cast)
def broadcast_last(build: Rewriter, node: Node) -> Node | None:
    """f(broadcast(x), y) -> broadcast(f(x, y)), which works on fewer elements."""
    inputs = tuple(x.inputs[0] if isinstance(x.primitive, p.Broadcast) else x for x in node.inputs)
    if inputs == node.inputs:
        return None
    return build(p.Broadcast(node.shape), build(node.primitive, *inputs))


@rule(p.Formula)
def drop_factor_of_one(build: Rewriter, node: Node) -> Node | None:
    """x * 1, x / 1 -> x."""
    if node.primitive not in (p.mul, p.div):
        return None
    x, factor = node.inputs
    return x if isinstance(factor.primitive, p.Constant) and factor.primitive.number == 1 else None


@rule(p.ScatterAdd)
def scatter_one_by_comparing(build: Rewriter, node: Node) -> Node | None:
    """scatter_add(u, i) -> where(iota == i, u, 0) for one update to a line, which fuses."""
    updates, index = node.inputs
    if updates.shape[1] != 1:
        return None
    places = build(p.Reshape((1, node.shape[1], 1)), build(p.Iota(node.shape[1])))
    zero = build(p.Constant.of(0, node.dtype))
    return build(p.where, build(p.equal, places, index), updates, zero)


def _per_filter(build: Rewriter, node: Node, operation: Primitive) -> tuple[Node, Node] | None:
    """(y, c) if `node` is `operation(y, c)`, c is stable and per channel, and y is used once."""
    if node.primitive is not operation or len(node.shape) < 3:
        return None
    y, c = node.inputs
    per_channel = c.shape == (1, node.shape[1], *[1] * (len(node.shape) - 2))
    fits = per_channel and y.shape == node.shape and c in build.stable
    return (y, c) if fits and build.uses[y] <= 1 else None


def _is_foldable_conv(build: Rewriter, node: Node) -> bool:
    return isinstance(node.primitive, p.Conv) and node.inputs[1] in build.stable


@rule(p.Formula)
def fold_scale_into_conv(build: Rewriter, node: Node) -> Node | None:
    """conv(x, w) * s -> conv(x, w * s), and (conv(x, w) + b) * s -> conv(x, w * s) + b * s."""
    if (scaled := _per_filter(build, node, p.mul)) is None:
        return None
    y, scale = scaled
    conv, bias = _per_filter(build, y, p.add) or (y, None)
    if not _is_foldable_conv(build, conv):
        return None
    x, w = conv.inputs
    per_filter = build(p.Reshape((w.shape[0], *[1] * (len(w.shape) - 1))), scale)
    folded = build(conv.primitive, x, build(p.mul, w, per_filter))
    return folded if bias is None else build(p.add, folded, build(p.mul, bias, scale))


@rule(p.Formula)
def fold_shift_into_bias(build: Rewriter, node: Node) -> Node | None:
    """(conv(x, w) + b) + c -> conv(x, w) + (b + c)."""
    if (outer := _per_filter(build, node, p.add)) is None:
        return None
    inner = _per_filter(build, outer[0], p.add)
    if inner is None or not _is_foldable_conv(build, inner[0]):
        return None
    return build(p.add, inner[0], build(p.add, inner[1], outer[1]))
