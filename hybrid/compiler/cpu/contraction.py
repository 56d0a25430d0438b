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
from hybrid.compiler.rewrite import SHORTEST_DOT
from hybrid.compiler.structs import Struct
from hybrid.compiler.views import View, coalesce, has_adjacent
from hybrid.core import primitives as p
from hybrid.core.dispatch import Kind, Primitive
from hybrid.core.dtypes import FLOAT32, FLOAT64
from hybrid.core.graph import Graph, Node, node_of
from hybrid.core.value import Shape, Shaped, Spec

Groups = tuple[tuple[int, ...], ...]  # For each axis of a matrix product, the axes that make it up.

_BLOCK_BYTES = 9 << 18  # Of a copy of the first factor, and of the sums. Both may spill to L3.
_LONGEST_BLOCK = 2048  # Its offsets should not crowd the numbers out of the cache.
_LONG_SIDE = 128
_SHORTEST_SPAN, _MOST_SPANS = 4096, 64
_PANELS_WORTH_A_COPY = 3
_DEPTH_WORTH_PREFETCHING = 16
_LINE = 64  # As in product.h.


@dataclass(frozen=True)
class Contraction(Primitive):
    """A matmul whose factors and result have the axes that these groups name."""

    a: Groups  # Batch, rows, depth.
    b: Groups  # Batch, depth, columns.
    result: Groups  # Batch, rows, columns.
    shape: Shape
    conjugates: tuple[bool, bool] | None  # Set if the last groups end in pairs.
    span: int  # Each stretch of the depth this long has its own result, outside the batch.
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


def is_by_a_vector(a: Node, b: Node) -> bool:
    return b.shape[2] == 1 and min(a.shape[1:]) >= SHORTEST_DOT and has_adjacent(a, 2)


def _span(a: Node, b: Node) -> int:
    """A deep product with few results would leave all threads but one with nothing to do."""
    depth = math.prod(a.shape[2:])
    spans = min(depth // _SHORTEST_SPAN, _MOST_SPANS)
    is_narrow = math.prod((*a.shape[:2], *b.shape[2:])) <= _LONG_SIDE**2
    return round_up(ceil_div(depth, spans), 64) if is_narrow and spans > 1 else depth


def _contraction(a: Node, b: Node, conjugates: tuple[bool, bool] | None) -> Node:
    span, shape = _span(a, b), (*a.shape[:2], *b.shape[2:])
    spans = ceil_div(math.prod(a.shape[2:]), span)
    (a, of_a), (b, of_b) = _before_merging(a), _before_merging(b)
    of_result = tuple((axis,) for axis in range(len(shape)))
    first, second, result = ((*x[:2], sum(x[2:], ())) for x in (of_a, of_b, of_result))
    stacked = (spans * shape[0], *shape[1:])
    product = node_of(Contraction(first, second, result, stacked, conjugates, span), a, b)
    if spans == 1:
        return product
    total = node_of(p.Reduce("sum", (0,)), node_of(p.Reshape((spans, *shape)), product))
    return node_of(p.Reshape(shape), total)


def select_contractions(graph: Graph, stable_inputs: Collection[int]) -> Graph:
    """A small plain product, or one whose second factor serves again, is packed beforehand."""
    if not any(isinstance(node.primitive, p.Matmul | PairedMatmul) for node in graph.nodes):
        return graph
    stable = stable_nodes(graph, stable_inputs)

    def convert(node: Node, inputs: tuple[Node, ...]) -> Node:
        match node.primitive:
            case PairedMatmul(conjugates):
                return _contraction(inputs[0], inputs[1], conjugates)
            case p.Matmul() if node.dtype in (FLOAT32, FLOAT64) and all(x.size for x in inputs):
                a, b = inputs
                is_large = min(*a.shape[1:], b.shape[2]) >= _LONG_SIDE
                is_large = is_large and graph.uses(node.inputs[1]) == 1
                is_deep = _span(a, b) < a.shape[2]
                gains = is_large or is_deep or node.shape[0] > 1 or _is_scattered(b)
                if (
                    _is_scattered(a)
                    or is_by_a_vector(a, b)
                    or (gains and node.inputs[1] not in stable)
                ):
                    return _contraction(a, b, None)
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
        "contraction.h", "Axes", rank=len(loops), extents=Data(extents), steps=Data(steps)
    )


def _lines_struct(view: View, axes: Sequence[int]) -> Struct:
    """The cache lines under these axes. If those scatter them in several ways, only the first."""
    size = view.dtype.itemsize
    length, rows, row_step = size, 1, 0
    for step, extent in sorted((view.strides[axis] * size, view.shape[axis]) for axis in axes):
        if step <= 0 or extent == 1:
            continue
        if rows == 1 and step <= max(length, _LINE):
            length += step * (extent - 1)
        elif rows == 1 or step == rows * row_step:
            rows, row_step = rows * extent, row_step or step
    (runs, run_step), (count, step) = sorted([(rows, row_step), (ceil_div(length, _LINE), _LINE)])
    return struct("contraction.h", "Lines", count=count, step=step, runs=runs, run_step=run_step)


def _matrices_struct(view: View, groups: Groups) -> Struct:
    batch, rows, cols = (_axes_struct(view, axes) for axes in groups)
    return struct(
        "contraction.h",
        "Matrices",
        ref=view,
        groups=batch,
        rows=rows,
        cols=cols,
        item_size=view.dtype.itemsize,
        lines=_lines_struct(view, groups[1] + groups[2]),
    )


def _hook(body: Body, groups: Groups) -> Struct:
    batch, rows, columns = groups
    *runs, inner = coalesce(body.shape, columns, body.views)
    if runs:
        outer, own = (coalesce(body.shape, axes, body.views) for axes in (batch, rows))
        return loop_struct(body, outer + runs + own, inner, "results")[0]
    return loop_struct(body, coalesce(body.shape, batch + rows, body.views), inner, "results")[0]


def _flat_hook(body: Body, groups: Groups) -> Struct:
    *outer, inner = coalesce(body.shape, sum(groups, ()), body.views)
    return loop_struct(body, outer or coalesce((), (), body.views), inner, "results")[0]


def _blocks(
    target: Target, groups: int, rows: int, cols: int, depth: int, is_in_rows: bool
) -> tuple[int, ...]:
    """The groups, rows, columns and depth of one task."""
    # A panel stays in the second-level cache while long rows of a stream past it.
    deepest = min(level2_bytes() // 2 // (target.panel * target.item), _LONGEST_BLOCK)
    deepest = deepest if is_in_rows else deepest // 2
    block_depth = even_block(depth, deepest, target.lanes) if depth > deepest else depth
    room = _BLOCK_BYTES // target.item
    most_rows = _LONGEST_BLOCK if is_in_rows else min(room // block_depth, _LONGEST_BLOCK)
    block_rows = even_block(rows, most_rows, target.tile_rows)
    most_cols = room // block_rows if depth > block_depth else _LONGEST_BLOCK
    block_cols = even_block(cols, min(most_cols, _LONGEST_BLOCK), target.panel)
    wanted = task_count(groups * rows * round_up(cols, target.lanes) * (depth + 8) / target.lanes)
    if is_in_rows:  # Then nothing is done twice by tasks that lie side by side.
        across = ceil_div(wanted, groups * ceil_div(rows, block_rows))
        block_cols = even_block(cols, min(block_cols, ceil_div(cols, across)), target.panel)
        block_cols = target.panel if depth > block_depth else block_cols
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


def _dot_blocks(target: Target, groups: int, rows: int, cols: int, depth: int) -> tuple[int, ...]:
    """Each task copies the columns again, which takes about as long as many rows do."""
    wanted = task_count(groups * rows * cols * (depth + 4 * target.lanes) / target.lanes)
    down = ceil_div(min(wanted, 2 * thread_count()), groups)
    return 1, even_block(rows, min(ceil_div(rows, down), _LONGEST_BLOCK), target.lanes), cols, depth


def contraction_step(target: Target, product: Contraction, a: View, b: View, body: Body) -> Step:
    groups, rows, whole_depth = (_size(a.shape, axes) for axes in product.a)
    cols, depth = _size(b.shape, product.b[2]), product.span
    spans = ceil_div(whole_depth, depth)
    run, (step,) = coalesce(a.shape, product.a[2], [a])[-1]
    is_in_rows = step == 1 and run >= min(depth, target.lanes)
    is_in_columns = cols == 1 and coalesce(a.shape, product.a[1], [a]) == [(rows, (1,))]
    is_dots = is_in_columns or (cols <= 2 and (run, step) == (whole_depth, 1))
    is_dots = is_dots and min(rows, depth) >= SHORTEST_DOT
    if is_dots:
        blocks = _dot_blocks(target, spans * groups, rows, cols, depth)
    else:
        blocks = _blocks(target, spans * groups, rows, cols, depth, is_in_rows)
    block_groups, block_rows, block_cols, block_depth = blocks
    copies_a = not is_in_rows and block_cols >= _PANELS_WORTH_A_COPY * target.panel
    is_small = (rows + cols) * depth + rows * cols <= level2_bytes() // 4 // target.item
    is_whole = block_rows >= rows and block_cols >= cols and groups > 1
    conjugates_a, conjugates_b = product.conjugates or (False, False)
    arguments = struct(
        "contraction.h",
        "Contraction",
        a=_matrices_struct(a, product.a),
        b=_matrices_struct(b, product.b),
        c=_matrices_struct(body.stores[0][1], product.result),
        prefetches=is_small and is_whole and depth >= _DEPTH_WORTH_PREFETCHING,
        multiply=target.multiply,
        store=(_flat_hook if is_dots else _hook)(body, product.result),
        groups=groups,
        rows=rows,
        cols=cols,
        depth=whole_depth,
        span=depth,
        block_groups=block_groups,
        block_rows=block_rows,
        block_cols=block_cols,
        block_depth=block_depth,
        copies_a=copies_a,
        is_complex=product.conjugates is not None,
        conjugates_a=conjugates_a,
        conjugates_b=conjugates_b,
    )
    tasks = ceil_div(groups, block_groups) * ceil_div(rows, block_rows) * ceil_div(cols, block_cols)
    if is_dots:
        scratch = (round_up(depth, target.lanes) + block_rows) * (2 * target.item + 8)
        return Step(target.code("dots.c", "dots"), arguments, spans * tasks, scratch)
    copy = copies_a * block_rows * (round_up(block_depth, target.lanes) + target.lanes)
    sums = block_rows * block_cols if depth > block_depth else 4 * target.tile_rows * target.panel
    offsets = 2 * block_groups + block_rows + block_cols + 3 * block_depth
    scratch = ((block_depth + 1) * target.panel + copy + sums) * target.item + 8 * offsets
    return Step(target.code("contraction.c", "contraction"), arguments, spans * tasks, scratch)
