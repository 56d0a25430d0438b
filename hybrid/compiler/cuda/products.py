"""Matmul, convolution and its filter gradient as launches: on tensor cores, or on plain ones."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from hybrid.compiler import printer
from hybrid.compiler.cuda.launch import Launch, launch, patches, stacked, whole
from hybrid.compiler.cuda.source import divisor, hook, operand_types
from hybrid.compiler.kernel import Body
from hybrid.compiler.memory import ceil_div
from hybrid.compiler.structs import Struct
from hybrid.compiler.templates import PhasedConv, SplitFilterGrad, one_tap
from hybrid.compiler.views import Buffer, Role, View, channels_last, coalesce, new_view
from hybrid.core import primitives as p
from hybrid.core.dtypes import FLOAT32, INT64
from hybrid.core.value import Shaped

PLAIN_TILE = 64  # As in product.cuh.
_STEP_BYTES = 128  # Of depth, as in tensor_product.cuh.
_MOST_SPLITS = 16
_CLOSE = 2  # A rival's estimate is at most this many times the best.
# For the cost model, in the time of one step of a tile of 128 x 128.
_BLOCK_COST, _SPLIT_COST = 3.0, 0.5


class Tile(NamedTuple):
    rows: int
    cols: int
    warps_across: int
    stages: int
    step_cost: float  # Smaller tiles load more for each product.

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.rows + self.cols) * _STEP_BYTES


# None needs more than the 99 KB of shared memory that every card from sm_80 on allows.
TILES = (Tile(128, 128, 4, 3, 1.0), Tile(128, 64, 2, 3, 0.6), Tile(64, 64, 4, 4, 0.4))


class Problem(NamedTuple):
    rows: int
    cols: int
    depth: int
    groups: int
    splits: int = 1  # Whose results are kept apart.


class _Operand(NamedTuple):
    view: View
    struct: Struct
    is_plain: bool = False  # Its rows are evenly spaced, and lie wholly inside it.


Choice: TypeAlias = tuple[Tile, int]  # And the parts into which the depth is split.
Tiler: TypeAlias = Callable[[Problem, int], Choice]  # Given also the size of an element.


def _costs(problem: Problem, itemsize: int, multiprocessors: int) -> dict[Choice, float]:
    steps = ceil_div(problem.depth * itemsize, _STEP_BYTES * problem.splits)

    def cost(tile: Tile, splits: int) -> float:
        tiles = ceil_div(problem.rows, tile.rows) * ceil_div(problem.cols, tile.cols)
        waves = ceil_div(tiles * problem.groups * problem.splits * splits, multiprocessors)
        merging = _SPLIT_COST * (splits + 2) * (splits > 1)
        return (waves * (ceil_div(steps, splits) + _BLOCK_COST) + merging) * tile.step_cost

    most = min(_MOST_SPLITS, steps // 2) if problem.splits == 1 else 1
    return {(tile, n): cost(tile, n) for tile in TILES for n in range(1, max(most, 1) + 1)}


def choose_tile(problem: Problem, itemsize: int, multiprocessors: int) -> Choice:
    """The quickest tile, and into how many parts to split its depth so that the card is full."""
    costs = _costs(problem, itemsize, multiprocessors)
    return min(costs, key=costs.__getitem__)


def rival_tiles(problem: Problem, itemsize: int, multiprocessors: int) -> list[Choice]:
    """The choices worth measuring, the model's own first."""
    costs = _costs(problem, itemsize, multiprocessors)
    ranked = sorted(costs, key=costs.__getitem__)
    tile, splits = best = ranked[0]
    of_each_tile = [next(choice for choice in ranked if choice[0] is x) for x in TILES]
    rivals = dict.fromkeys([best, *of_each_tile, (tile, splits // 2), (tile, splits * 2)])
    return [choice for choice in rivals if costs.get(choice, math.inf) <= _CLOSE * costs[best]]


def _windows(x: View, window: p.Window, groups: int, on_tensor_cores: bool) -> _Operand:
    is_pixelwise = window.taps == 1 and window.positions == window.extents
    (_, (step,)), *others = coalesce(x.shape, (0, *range(2, len(x.shape))), [x])
    moves = any(window.pad) or any(stride != 1 for stride in window.stride)
    if others or moves or not is_pixelwise or not on_tensor_cores:
        return _Operand(x, patches(x, window, groups))
    rows = View(x.buffer, x.offset, (math.prod(x.shape) // x.shape[1], x.shape[1]), (step, 1))
    return _Operand(x, whole(rows, groups), True)


def matmul(a: View, flipped: View, body: Body, tiler: Tiler | None) -> Launch:
    """`flipped` is the second factor's transpose. With no `tiler`, on plain cores."""
    batch, rows, cols = body.shape
    first, second = (_Operand(x, stacked(x), True) for x in (a, flipped))
    problem = Problem(rows, cols, a.shape[2], batch)
    return _product(problem, first, second, body, (0, 1, 2), tiler, rows * cols, cols)


def convolution(
    conv: PhasedConv, window: p.Window, x: View, filters: View, body: Body, tiler: Tiler | None
) -> Launch:
    rows, cols = x.shape[0] * math.prod(window.positions), conv.channels // conv.groups
    problem = Problem(rows, cols, math.prod(filters.shape[2:]), conv.groups)
    first = _windows(x, window, conv.groups, tiler is not None)
    second, axes = _Operand(filters, stacked(filters), True), channels_last(len(x.shape))
    return _product(problem, first, second, body, axes, tiler, cols, conv.channels)


def filter_grad_problem(grad: SplitFilterGrad, x: Shaped, y: Shaped) -> Problem:
    cols = x.shape[1] // grad.groups * grad.window.taps
    positions = y.shape[0] * math.prod(y.shape[2:])
    return Problem(y.shape[1] // grad.groups, cols, positions, grad.groups, grad.splits)


def filter_grad(grad: SplitFilterGrad, x: View, y: View, body: Body, tiler: Tiler | None) -> Launch:
    problem, axes = filter_grad_problem(grad, x, y), channels_last(len(x.shape))
    first = _windows(y, one_tap(y.shape[2:]), grad.groups, tiler is not None)
    second = _windows(x, grad.window, grad.groups, tiler is not None)
    steps = problem.rows * problem.cols, problem.cols
    return _product(problem, first, second, body, axes, tiler, *steps, sums_rows=True)


def _product(
    problem: Problem,
    a: _Operand,
    b: _Operand,
    body: Body,
    axes: tuple[int, ...],
    tiler: Tiler | None,
    group_step: int,
    row_step: int,
    sums_rows: bool = False,
) -> Launch:
    rows, cols, _, groups, splits = problem
    types = operand_types(body, a.view, b.view)
    fields = problem._asdict() | {"a": a.struct, "b": b.struct, "row_step": row_step}
    fields |= {"group_step": group_step, "split_step": groups * group_step * (splits > 1)}
    if tiler is None:
        blocks = ceil_div(rows, PLAIN_TILE) * ceil_div(cols, PLAIN_TILE) * groups * splits
        store, function = hook(body, axes, "results", run=1), f"product<{int(sums_rows)}>"
        return launch("product.cuh", "Product", function, [store], blocks, types, **fields)

    tile, merged = tiler(problem, a.view.dtype.itemsize)
    down, across = ceil_div(rows, tile.rows), ceil_div(cols, tile.cols)
    tiles, merges = down * across * groups, merged > 1
    partial = new_view(FLOAT32, (merges * tiles * merged * tile.rows * tile.cols,), (0,))
    tickets = Buffer(Role.ZEROED, INT64, merges * ceil_div(tiles, 2))
    fields |= {"across": divisor(across), "down": divisor(down), "groups": divisor(groups)}
    fields |= {"splits": splits * merged, "merges": merges, "partial": partial}
    options = *tile[:4], sums_rows, a.is_plain, b.is_plain
    made = launch(
        *("tensor_product.cuh", "TensorProduct"),
        f"tensor_product<{', '.join(str(int(option)) for option in options)}>",
        [hook(body, axes, "results", run=cols)],
        tiles * splits * merged,
        types + printer.read_source("cuda/cu/ptx.cuh"),
        tickets=View(tickets, 0, (), ()),
        **fields,
    )
    made.workspace, made.tickets, made.shared_bytes = partial.buffer, tickets, tile.shared_bytes
    return made
