"""Turning each kernel into launches: a template, its arguments and its grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hybrid.compiler.cuda.source import (
    Hook,
    hook,
    kernel_source,
    real_type,
    routine_source,
    totals_struct,
)
from hybrid.compiler.kernel import Body, Kernel
from hybrid.compiler.memory import ceil_div, power_of_two_above
from hybrid.compiler.routines import schedule_routine
from hybrid.compiler.structs import Struct
from hybrid.compiler.templates import PhasedConv, SplitFilterGrad, in_three_axes, one_tap
from hybrid.compiler.views import Buffer, View, channels_last, new_view
from hybrid.core import primitives as p
from hybrid.core.dispatch import Kind
from hybrid.core.dtypes import INT64
from hybrid.core.errors import MXNetError
from hybrid.core.graph import Node

THREADS = 256  # As in prelude.cuh.
_TILE = 64  # As in product.cuh.
_BUSY_BLOCKS = 512  # Enough to fill a large card.
_MOST_BLOCKS = 1 << 16  # For kernels whose threads loop over the elements.


@dataclass
class Launch:
    source: str
    words: list[Any]  # Of the `Arguments` struct.
    blocks: int
    workspace: Buffer | None = None
    shared_bytes: int = 0  # Dynamic shared memory. Past 48 KB a kernel has to ask for it.


def _launch(
    file: str,
    struct: str,
    function: str,
    hooks: Sequence[Hook],
    blocks: int,
    before: str = "",
    /,
    **fields: Any,
) -> Launch:
    words = [Struct(f"cuda/cu/{file}", struct, **fields), *(hook.words for hook in hooks)]
    return Launch(kernel_source(file, struct, function, hooks, before), words, blocks)


def _blocks_for(elements: int) -> int:
    return min(ceil_div(elements, THREADS), _MOST_BLOCKS)


def schedule(kernel: Kernel) -> list[Launch]:
    body, size = kernel.body, math.prod(kernel.body.shape)
    if size == 0:
        return []
    if kernel.before is not None:
        return _reduction(kernel.before, body)
    if kernel.template is None:
        store = [hook(body, body.order)]
        return [
            _launch(
                "elementwise.cuh", "Elementwise", "elementwise", store, _blocks_for(size), size=size
            )
        ]
    if kernel.template.kind is Kind.ROUTINE:
        routine = schedule_routine(
            kernel, THREADS, lambda work: min(_BUSY_BLOCKS, ceil_div(int(work), THREADS))
        )
        source = routine_source(routine.source)
        return [Launch(source, [routine.arguments], routine.teams, routine.workspace)]
    primitive, (x, *others) = kernel.template.primitive, kernel.operands
    match primitive:
        case p.Matmul():
            return [_matmul(x, others[0], body)]
        case PhasedConv():
            return [
                _conv(
                    primitive,
                    phase.window,
                    x,
                    w,
                    body.within((*p.whole(body.shape[:2]), *phase.positions)),
                )
                for phase, w in zip(primitive.phases, others, strict=True)
            ]
        case SplitFilterGrad():
            return [_filter_grad(primitive, x, others[0], body)]
    assert isinstance(primitive, p.Pool | p.Unpool)
    mode = "SUM_CHOSEN" if others else getattr(primitive, "how", "sum").upper()
    second = _whole(others[0] if others else x)
    return [
        _channelwise(f"{primitive.name}<{mode}>", _patches(x, primitive.window), second, x, body)
    ]


def _reduction(before: Body, after: Body) -> list[Launch]:
    axes, order = before.reduced[0][1].axes, [a for a in before.order if before.shape[a] != 1]
    kept_axes = [axis for axis in order if axis not in axes]
    hooks = [
        hook(before, kept_axes + [a for a in order if a in axes]),
        hook(after, kept_axes, "totals"),
    ]
    kept, reduced = math.prod(after.shape), math.prod(before.shape[axis] for axis in axes)

    def team_for(length: int, adjacent: bool) -> int:
        most = THREADS if adjacent else THREADS // min(32, power_of_two_above(kept))
        return min(most, power_of_two_above(ceil_div(length, 4)))

    adjacent = order[-1] in axes
    team = team_for(reduced, adjacent)
    splits = max(1, min(_BUSY_BLOCKS // ceil_div(kept, THREADS // team), reduced // (16 * team)))
    partial = new_view(INT64, (splits * kept * len(before.reduced) * (splits > 1),), (0,))

    def launch(length: int, parts: int, adjacent: bool, merges: bool) -> Launch:
        team = team_for(length, adjacent)
        blocks = ceil_div(kept, THREADS // team) * parts
        made = _launch(
            *("reduce.cuh", "Reduce", "reduce", hooks, blocks, totals_struct(before)),
            kept=kept,
            reduced=length,
            splits=parts,
            team=team,
            team_is_adjacent=adjacent,
            merges=merges,
            partial=partial,
        )
        made.workspace = partial.buffer
        return made

    first = launch(reduced, splits, adjacent, merges=False)
    return [first] if splits == 1 else [first, launch(splits, 1, adjacent=False, merges=True)]


def _patches(x: View, window: p.Window, groups: int = 1, group_step: int | None = None) -> Struct:
    """`x` under `window`. Groups divide its channels, unless they have a step of their own."""
    if max(window.extents, default=0) >= 2**31:
        raise MXNetError(f"on a GPU a spatial axis must be shorter than 2^31, got {x.shape}")
    channels = x.shape[1] // groups
    # The kernels divide by these. Where one is 0, they read no element.
    fields = in_three_axes(window)
    fields |= {name: tuple(max(n, 1) for n in fields[name]) for name in ("positions", "size")}
    return Struct(
        "cuda/cu/patches.cuh",
        "Patches",
        ref=x,
        batch_step=x.strides[0],
        channel_step=x.strides[1],
        steps=(0,) * (5 - len(x.shape)) + x.strides[2:],
        group_step=channels * x.strides[1] if group_step is None else group_step,
        window=Struct("cuda/cu/patches.cuh", "Window", **fields),
        channels=max(channels, 1),
    )


def _whole(x: View, groups: int = 1) -> Struct:
    """Rows are positions, and columns are channels."""
    return _patches(x, one_tap(x.shape[2:]), groups)


def _stacked(stack: View) -> Struct:
    """(group, row, channel, *taps) as one matrix for each group."""
    size = stack.shape[3:]
    ones = (1,) * len(size)
    window = p.Window(size, ones, size, ones, ones, (0,) * len(size))
    matrix = View(stack.buffer, stack.offset, stack.shape[1:], stack.strides[1:])
    return _patches(matrix, window, group_step=stack.strides[0])


def _product(sums_rows: bool, store: Hook, like: View, **fields: Any) -> Launch:
    fields = {"splits": 1, "split_step": 0} | fields
    tiles = ceil_div(fields["rows"], _TILE) * ceil_div(fields["cols"], _TILE)
    blocks, function = (
        tiles * fields["groups"] * fields["splits"],
        f"product<{str(sums_rows).lower()}>",
    )
    return _launch(
        "product.cuh", "Product", function, [store], blocks, real_type(like.dtype), **fields
    )


def _matmul(a: View, b: View, body: Body) -> Launch:
    batch, rows, cols = body.shape
    flipped = View(b.buffer, b.offset, (batch, cols, a.shape[2]), (b.strides[0], *b.strides[:0:-1]))
    return _product(
        *(False, hook(body, (0, 1, 2), "result"), a),
        a=_stacked(a),
        b=_stacked(flipped),
        rows=rows,
        cols=cols,
        depth=a.shape[2],
        groups=batch,
        group_step=rows * cols,
        row_step=cols,
    )


def _conv(conv: PhasedConv, window: p.Window, x: View, filters: View, body: Body) -> Launch:
    if conv.is_depthwise(x) and window.taps:
        # Each group has one filter of one channel, so the groups can stand for the channels.
        shape, strides = (
            (1, 1, x.shape[1], *window.size),
            (0, 0, filters.strides[0], *filters.strides[3:]),
        )
        second = _stacked(View(filters.buffer, filters.offset, shape, strides))
        return _channelwise("depthwise", _patches(x, window), second, x, body)
    cols = conv.channels // conv.groups
    return _product(
        *(False, hook(body, channels_last(len(x.shape)), "result"), x),
        a=_patches(x, window, conv.groups),
        b=_stacked(filters),
        rows=x.shape[0] * math.prod(window.positions),
        cols=cols,
        depth=math.prod(filters.shape[2:]),
        groups=conv.groups,
        group_step=cols,
        row_step=conv.channels,
    )


def _filter_grad(grad: SplitFilterGrad, x: View, y: View, body: Body) -> Launch:
    window, positions = grad.window, y.shape[0] * math.prod(y.shape[2:])
    if grad.is_depthwise(x, y):
        body = body.reshaped((grad.splits, x.shape[1], *window.size))
        return _channelwise(
            "depthwise_filter_grad", _patches(x, window), _whole(y), x, body, positions
        )
    channels, filters = x.shape[1] // grad.groups, y.shape[1] // grad.groups
    cols = channels * window.taps
    return _product(
        *(True, hook(body, channels_last(len(x.shape)), "result"), x),
        a=_whole(y, grad.groups),
        b=_patches(x, window, grad.groups),
        rows=filters,
        cols=cols,
        depth=positions,
        groups=grad.groups,
        splits=grad.splits,
        split_step=y.shape[1] * cols,
        group_step=filters * cols,
        row_step=cols,
    )


def _channelwise(
    function: str, x: Struct, second: Struct, like: View, body: Body, positions: int = 0
) -> Launch:
    size, store = math.prod(body.shape), hook(body, channels_last(len(body.shape)), "result")
    return _launch(
        *(
            "channelwise.cuh",
            "Channelwise",
            function,
            [store],
            _blocks_for(size),
            real_type(like.dtype),
        ),
        x=x,
        second=second,
        size=size,
        positions=positions,
        splits=body.shape[0],
    )


def count_splits(grad: SplitFilterGrad, x: Node, y: Node) -> int:
    filters, *patch = grad.infer(x, y).shape
    if grad.is_depthwise(x, y):
        blocks = ceil_div(filters * math.prod(patch), THREADS)
    else:
        blocks = (
            grad.groups
            * ceil_div(filters // grad.groups, _TILE)
            * ceil_div(math.prod(patch), _TILE)
        )
    return max(1, min(_BUSY_BLOCKS // max(blocks, 1), y.shape[0] * math.prod(y.shape[2:]) // 256))
