"""Turning each kernel into launches: a template, its arguments and its grid."""

import math

from hybrid.compiler.cuda import products
from hybrid.compiler.cuda.launch import THREADS, Launch, launch, patches, stacked, whole
from hybrid.compiler.cuda.select import FlippedMatmul
from hybrid.compiler.cuda.source import (
    TOTAL_WORDS,
    hook,
    operand_types,
    routine_source,
    totals_struct,
)
from hybrid.compiler.kernel import Body, Kernel
from hybrid.compiler.memory import ceil_div, power_of_two_above
from hybrid.compiler.routines import schedule_routine
from hybrid.compiler.structs import Struct
from hybrid.compiler.templates import PhasedConv, SplitFilterGrad
from hybrid.compiler.views import View, channels_last, new_view
from hybrid.core import primitives as p
from hybrid.core.dispatch import Kind
from hybrid.core.dtypes import INT64

__all__ = ["THREADS", "Launch", "schedule"]

_BUSY_BLOCKS = 512  # Enough to fill a large card.
_MOST_BLOCKS = 1 << 16  # For kernels whose threads loop over the elements.


def _blocks_for(elements: int) -> int:
    return min(ceil_div(elements, THREADS), _MOST_BLOCKS)


def schedule(kernel: Kernel, tiler: products.Tiler) -> list[Launch]:
    body, size = kernel.body, math.prod(kernel.body.shape)
    if size == 0:
        return []
    if kernel.before is not None:
        return _reduction(kernel.before, body)
    if kernel.template is None:
        store = hook(body, body.order)
        blocks = _blocks_for(size // store.width)
        return [launch("elementwise.cuh", "Elementwise", "elementwise", [store], blocks, size=size)]
    if kernel.template.kind is Kind.ROUTINE:
        routine = schedule_routine(
            kernel, THREADS, lambda work: min(_BUSY_BLOCKS, ceil_div(int(work), THREADS))
        )
        source = routine_source(routine.source)
        return [Launch(source, [routine.arguments], routine.teams, routine.workspace)]
    primitive, (x, *others) = kernel.template.primitive, kernel.operands
    with_tensor_cores = tiler if getattr(primitive, "on_tensor_cores", False) else None
    match primitive:
        case FlippedMatmul():
            return [products.matmul(x, others[0], body, with_tensor_cores)]
        case PhasedConv():
            launches = []
            for (window, positions), w in zip(primitive.phases, others, strict=True):
                part = body.within((*p.whole(body.shape[:2]), *positions))
                if primitive.is_depthwise(x) and window.taps:
                    launches.append(_depthwise(window, x, w, part))
                else:
                    made = products.convolution(primitive, window, x, w, part, with_tensor_cores)
                    launches.append(made)
            return launches
        case SplitFilterGrad() if primitive.is_depthwise(x, others[0]):
            return [_depthwise_filter_grad(primitive, x, others[0], body)]
        case SplitFilterGrad():
            return [products.filter_grad(primitive, x, others[0], body, with_tensor_cores)]
    assert isinstance(primitive, p.Pool | p.Unpool)
    mode = "SUM_CHOSEN" if others else getattr(primitive, "how", "sum").upper()
    second, function = others[0] if others else x, f"{primitive.name}<{mode}>"
    return [_channelwise(function, primitive.window, x, second, whole(second), body)]


def _reduction(before: Body, after: Body) -> list[Launch]:
    axes, order = before.reduced[0][1].axes, [a for a in before.order if before.shape[a] != 1]
    kept_axes, reduced_axes = [a for a in order if a not in axes], [a for a in order if a in axes]
    kept, reduced = math.prod(after.shape), math.prod(before.shape[axis] for axis in axes)
    adjacent = order[-1] in axes  # Whether the reduced elements are innermost.
    if adjacent:
        take = hook(before, kept_axes + reduced_axes, run=reduced)
        steps = {"kept_step": reduced, "reduced_step": take.width}
    else:
        take = hook(before, reduced_axes + kept_axes, run=kept, lanes_are_kept=True)
        steps = {"kept_step": 1, "reduced_step": kept}
    runs, length = (kept, reduced // take.width) if adjacent else (kept // take.width, reduced)
    hooks = [take, hook(after, kept_axes, "totals", run=1)]

    def team_for(length: int, adjacent: bool) -> int:
        most = THREADS if adjacent else THREADS // min(32, power_of_two_above(runs))
        return min(most, power_of_two_above(ceil_div(length, 4)))

    team = team_for(length, adjacent)
    splits = max(1, min(_BUSY_BLOCKS // ceil_div(runs, THREADS // team), length // (16 * team)))
    words = TOTAL_WORDS * len(before.reduced)
    partial = new_view(INT64, (splits * kept * words * (splits > 1),), (0,))

    def one_pass(length: int, parts: int, adjacent: bool, merges: bool) -> Launch:
        team = team_for(length, adjacent)
        blocks = ceil_div(runs, THREADS // team) * parts
        made = launch(
            *("reduce.cuh", "Reduce", "reduce", hooks, blocks, totals_struct(before)),
            kept=kept,
            reduced=length,
            splits=parts,
            team=team,
            team_is_adjacent=adjacent,
            merges=merges,
            partial=partial,
            **steps,
        )
        made.workspace = partial.buffer
        return made

    first = one_pass(length, splits, adjacent, merges=False)
    return [first] if splits == 1 else [first, one_pass(splits, 1, adjacent=False, merges=True)]


def _depthwise(window: p.Window, x: View, filters: View, body: Body) -> Launch:
    # Each group has one filter of one channel, so the groups can stand for the channels.
    shape = (1, 1, x.shape[1], *window.size)
    strides = (0, 0, filters.strides[0], *filters.strides[3:])
    second = stacked(View(filters.buffer, filters.offset, shape, strides))
    return _channelwise("depthwise", window, x, filters, second, body)


def _depthwise_filter_grad(grad: SplitFilterGrad, x: View, y: View, body: Body) -> Launch:
    body = body.reshaped((grad.splits, x.shape[1], *grad.window.size))
    positions = y.shape[0] * math.prod(y.shape[2:])
    return _channelwise("depthwise_filter_grad", grad.window, x, y, whole(y), body, positions)


def _channelwise(
    function: str,
    window: p.Window,
    x: View,
    second: View,
    second_struct: Struct,
    body: Body,
    positions: int = 0,
) -> Launch:
    size = math.prod(body.shape)
    store = hook(body, channels_last(len(body.shape)), "results", run=x.shape[1])
    return launch(
        *("channelwise.cuh", "Channelwise", function, [store]),
        *(_blocks_for(size // store.width), operand_types(body, x, second)),
        x=patches(x, window),
        second=second_struct,
        size=size,
        positions=positions,
        splits=body.shape[0],
    )
