"""Matmul, convolution and its filter gradient as launches: on tensor cores, or on plain ones."""

import math
from typing import NamedTuple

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


def choose_tile(problem: Problem, itemsize: int, multiprocessors: int) -> tuple[Tile, int]:
    """The quickest tile, and into how many parts to split its depth so that the card is full."""
    steps = ceil_div(problem.depth * itemsize, _STEP_BYTES * problem.splits)

    def cost(choice: tuple[Tile, int]) -> float:
        tile, splits = choice
        tiles = ceil_div(problem.rows, tile.rows) * ceil_div(problem.cols, tile.cols)
        waves = ceil_div(tiles * problem.groups * problem.splits * splits, multiprocessors)
        merging = _SPLIT_COST * (splits + 2) * (splits > 1)
        return (waves * (ceil_div(steps, splits) + _BLOCK_COST) + merging) * tile.step_cost

    most = min(_MOST_SPLITS, steps // 2) if problem.splits == 1 else 1
    return min(((tile, n) for tile in TILES for n in range(1, max(most, 1) + 1)), key=cost)


def _windows(x: View, window: p.Window, groups: int, on_tensor_cores: bool) -> _Operand:
    is_pixelwise = window.taps == 1 and window.positions == window.extents
    (_, (step,)), *others = coalesce(x.shape, (0, *range(2, len(x.shape))), [x])
    moves = any(window.pad) or any(stride != 1 for stride in window.stride)
    if others or moves or not is_pixelwise or not on_tensor_cores:
        return _Operand(x, patches(x, window, groups))
    rows = View(x.buffer, x.offset, (math.prod(x.shape) // x.shape[1], x.shape[1]), (step, 1))
    return _Operand(x, whole(rows, groups), True)


def matmul(a: View, flipped: View, body: Body, multiprocessors: int) -> Launch:
    """`flipped` is the second factor's transpose. With no `multiprocessors`, on plain cores."""
    batch, rows, cols = body.shape
    first, second = (_Operand(x, stacked(x), True) for x in (a, flipped))
    problem = Problem(rows, cols, a.shape[2], batch)
    return _product(problem, first, second, body, (0, 1, 2), multiprocessors, rows * cols, cols)


def convolution(
    conv: PhasedConv, window: p.Window, x: View, filters: View, body: Body, multiprocessors: int
) -> Launch:
    rows, cols = x.shape[0] * math.prod(window.positions), conv.channels // conv.groups
    problem = Problem(rows, cols, math.prod(filters.shape[2:]), conv.groups)
    first = _windows(x, window, conv.groups, multiprocessors > 0)
    second, axes = _Operand(filters, stacked(filters), True), channels_last(len(x.shape))
    return _product(problem, first, second, body, axes, multiprocessors, cols, conv.channels)


def filter_grad_problem(grad: SplitFilterGrad, x: Shaped, y: Shaped) -> Problem:
    cols = x.shape[1] // grad.groups * grad.window.taps
    positions = y.shape[0] * math.prod(y.shape[2:])
    return Problem(y.shape[1] // grad.groups, cols, positions, grad.groups, grad.splits)


def filter_grad(
    grad: SplitFilterGrad, x: View, y: View, body: Body, multiprocessors: int
) -> Launch:
    problem, axes = filter_grad_problem(grad, x, y), channels_last(len(x.shape))
    first = _windows(y, one_tap(y.shape[2:]), grad.groups, multiprocessors > 0)
    second = _windows(x, grad.window, grad.groups, multiprocessors > 0)
    steps = problem.rows * problem.cols, problem.cols
    return _product(problem, first, second, body, axes, multiprocessors, *steps, sums_rows=True)


def _product(
    problem: Problem,
    a: _Operand,
    b: _Operand,
    body: Body,
    axes: tuple[int, ...],
    multiprocessors: int,
    group_step: int,
    row_step: int,
    sums_rows: bool = False,
) -> Launch:
    rows, cols, _, groups, splits = problem
    types = operand_types(body, a.view, b.view)
    fields = problem._asdict() | {"a": a.struct, "b": b.struct, "row_step": row_step}
    fields |= {"group_step": group_step, "split_step": groups * group_step * (splits > 1)}
    if not multiprocessors:
        blocks = ceil_div(rows, PLAIN_TILE) * ceil_div(cols, PLAIN_TILE) * groups * splits
        store, function = hook(body, axes, "results", run=1), f"product<{int(sums_rows)}>"
        return launch("product.cuh", "Product", function, [store], blocks, types, **fields)

    tile, merged = choose_tile(problem, a.view.dtype.itemsize, multiprocessors)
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
