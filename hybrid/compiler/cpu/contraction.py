"""Products that read their factors through transposes and reshapes, and complex products."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from hybrid.compiler.cpu.bodies import loop_struct
from hybrid.compiler.cpu.geometry import Target
from hybrid.compiler.cpu.host import level2_bytes, thread_count
from hybrid.compiler.cpu.steps import Data, Step, even_block, struct, task_count
from hybrid.compiler.hoist import stable_nodes
from hybrid.compiler.kernel import Body
from hybrid.compiler.memory import ceil_div, round_up
from hybrid.compiler.pairs import PairedMatmul
from hybrid.compiler.structs import Struct
from hybrid.compiler.views import View, coalesce
from hybrid.core import primitives as p
from hybrid.core.dispatch import Kind, Primitive
from hybrid.core.dtypes import FLOAT32, FLOAT64
from hybrid.core.graph import Graph, Node, node_of
from hybrid.core.value import Shape, Shaped, Spec

Groups = tuple[tuple[int, ...], ...]  # For each axis of a matrix product, the axes that make it up.

_BLOCK_DEPTH = 256
_LONGEST_BLOCK = 2048  # Its offsets should not crowd the numbers out of the cache.
_PANELS_WORTH_A_COPY = 3


@dataclass(frozen=True)
class Contraction(Primitive):
    """A matmul whose factors and result have the axes that these groups name."""

    a: Groups  # Batch, rows, depth.
    b: Groups  # Batch, depth, columns.
    result: Groups  # Batch, rows, columns.
    shape: Shape
    conjugates: tuple[bool, bool] | None = None  # Set if the last groups end in pairs.
    kind = Kind.TEMPLATE
    name = "matmul"

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec(self.shape, inputs[0].dtype)


def _grouping(shape: Shape, sizes: Sequence[int]) -> Groups | None:
    """Consecutive axes of `shape` whose sizes multiply to each of `sizes`, if there are such."""
    groups, end = [], 0
    for size in sizes:
        start = end
        while math.prod(shape[start:end]) < size:
            end += 1
        if math.prod(shape[start:end]) != size:
            return None
        groups.append(tuple(range(start, end)))
    return tuple(groups)


def _before_merging(x: Node) -> tuple[Node, Groups]:
    """What `x` shows, and the axes of that which are merged into each of its own."""
    groups: Groups = tuple((axis,) for axis in range(len(x.shape)))
    while isinstance(x.primitive, p.Transpose | p.Reshape):
        if isinstance(x.primitive, p.Transpose):
            sources: Groups | None = tuple((axis,) for axis in x.primitive.axes)
        else:
            sources = _grouping(x.inputs[0].shape, x.shape)
        if sources is None:
            break
        groups = tuple(tuple(i for axis in group for i in sources[axis]) for group in groups)
        x = x.inputs[0]
    return x, groups


def _is_scattered(x: Node) -> bool:
    """Whether merging the axes of `x` takes a copy, if it comes from row-major memory."""
    base, groups = _before_merging(x)
    moving = [axis for axis, size in enumerate(base.shape) if size != 1]
    places = ([moving.index(axis) for axis in group if axis in moving] for group in groups)
    return any(own != list(range(own[0], own[0] + len(own))) for own in places if own)


def _contraction(a: Node, b: Node, conjugates: tuple[bool, bool] | None) -> Node:
    shape = (*a.shape[:2], *b.shape[2:])
    (a, of_a), (b, of_b) = _before_merging(a), _before_merging(b)
    of_result = tuple((axis,) for axis in range(len(shape)))
    first, second, result = ((*x[:2], sum(x[2:], ())) for x in (of_a, of_b, of_result))
    return node_of(Contraction(first, second, result, shape, conjugates), a, b)


def select_contractions(graph: Graph, stable_inputs: Collection[int]) -> Graph:
    """A plain product, or one by a parameter, is left to the template that packs beforehand."""
    if not any(isinstance(node.primitive, p.Matmul | PairedMatmul) for node in graph.nodes):
        return graph
    stable = stable_nodes(graph, stable_inputs)

    def convert(node: Node, inputs: tuple[Node, ...]) -> Node:
        match node.primitive:
            case PairedMatmul(conjugates):
                return _contraction(inputs[0], inputs[1], conjugates)
            case p.Matmul() if node.dtype in (FLOAT32, FLOAT64) and all(x.size for x in inputs):
                is_plain = node.shape[0] == 1 and not any(map(_is_scattered, inputs))
                if not is_plain and node.inputs[1] not in stable:
                    return _contraction(inputs[0], inputs[1], None)
            case p.Reshape(shape) if graph.uses(node.inputs[0]) == 1:
                # With its axes apart, the hook can write them in any order.
                product = inputs[0].primitive
                if isinstance(product, Contraction):
                    sizes = [_size(product.shape, group) for group in product.result]
                    if (groups := _grouping(shape, sizes)) is not None:
                        split = replace(product, result=groups, shape=shape)
                        return node_of(split, *inputs[0].inputs)
        return node.on(inputs)

    return graph.map(convert)


def _size(shape: Shape, axes: Sequence[int]) -> int:
    return math.prod(shape[axis] for axis in axes)


def _axes_struct(view: View, axes: Sequence[int]) -> Struct:
    loops = coalesce(view.shape, axes, [view])
    extents, steps = [n for n, _ in loops], [step for _, (step,) in loops]
    return struct(
        "contraction.c", "Axes", rank=len(loops), extents=Data(extents), steps=Data(steps)
    )


def _hook(body: Body, groups: Groups) -> Struct:
    batch, rows, columns = groups
    *runs, inner = coalesce(body.shape, columns, body.views)
    if runs:
        outer, own = (coalesce(body.shape, axes, body.views) for axes in (batch, rows))
        return loop_struct(body, outer + runs + own, inner, "results")[0]
    return loop_struct(body, coalesce(body.shape, batch + rows, body.views), inner, "results")[0]


def _blocks(target: Target, groups: int, rows: int, cols: int, depth: int) -> tuple[int, ...]:
    """The groups, rows, columns and depth of one task."""
    block_depth = even_block(depth, _BLOCK_DEPTH, target.lanes) if depth > _BLOCK_DEPTH else depth
    cached = level2_bytes() // 3 // target.item  # For a block of a, and again for the sums.
    most_rows = min(cached // block_depth, _LONGEST_BLOCK)
    block_rows = even_block(rows, most_rows, target.tile_rows)
    most_cols = cached // block_rows if depth > block_depth else _LONGEST_BLOCK
    block_cols = even_block(cols, min(most_cols, _LONGEST_BLOCK), target.panel)
    wanted = task_count(groups * rows * round_up(cols, target.lanes) * (depth + 8) / target.lanes)
    while True:
        down, across = ceil_div(rows, block_rows), ceil_div(cols, block_cols)
        # Tasks that share a product each pack some of it again, so there are no more than need be.
        if groups * down * across >= min(wanted, 2 * thread_count()):
            break
        if block_cols > target.panel and 2 * block_cols >= block_rows:
            block_cols = even_block(cols, block_cols // 2, target.panel)
        elif block_rows > 2 * target.tile_rows:
            block_rows = round_up(block_rows // 2, target.tile_rows)
        else:
            break
    block_groups = even_block(groups, min(groups * down * across // wanted, _LONGEST_BLOCK))
    return block_groups, block_rows, block_cols, block_depth


def contraction_step(target: Target, product: Contraction, a: View, b: View, body: Body) -> Step:
    groups, rows, cols = (_size(body.shape, axes) for axes in product.result)
    depth = _size(a.shape, product.a[2])
    block_groups, block_rows, block_cols, block_depth = _blocks(target, groups, rows, cols, depth)
    run, (step,) = coalesce(a.shape, product.a[2], [a])[-1]
    is_in_rows = step == 1 and run >= min(depth, target.lanes)
    copies_a = not is_in_rows and block_cols >= _PANELS_WORTH_A_COPY * target.panel
    names = "a_groups", "a_rows", "a_depth", "b_groups", "b_depth", "b_cols"
    axes = [_axes_struct(x, group) for x, of in ((a, product.a), (b, product.b)) for group in of]
    conjugates_a, conjugates_b = product.conjugates or (False, False)
    arguments = struct(
        "contraction.c",
        "Contraction",
        a=a,
        b=b,
        **dict(zip(names, axes, strict=True)),
        multiply=target.multiply,
        store=_hook(body, product.result),
        groups=groups,
        rows=rows,
        cols=cols,
        depth=depth,
        block_groups=block_groups,
        block_rows=block_rows,
        block_cols=block_cols,
        block_depth=block_depth,
        copies_a=copies_a,
        is_complex=product.conjugates is not None,
        conjugates_a=conjugates_a,
        conjugates_b=conjugates_b,
    )
    copy = copies_a * block_rows * (round_up(block_depth, target.lanes) + target.lanes)
    sums = block_rows * block_cols if depth > block_depth else 4 * target.tile_rows * target.panel
    offsets = 2 * block_groups + block_rows + block_cols + 3 * block_depth
    scratch = ((block_depth + 1) * target.panel + copy + sums) * target.item + 8 * offsets
    tasks = ceil_div(groups, block_groups) * ceil_div(rows, block_rows) * ceil_div(cols, block_cols)
    return Step(target.code("contraction.c", "contraction"), arguments, tasks, scratch)
