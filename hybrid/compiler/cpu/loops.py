"""Scheduling fused loops, reductions and routines."""

import math

from hybrid.compiler.cpu.bodies import TOTALS, loop_struct
from hybrid.compiler.cpu.build import Unit
from hybrid.compiler.cpu.host import thread_count
from hybrid.compiler.cpu.steps import (
    Code,
    Step,
    even_block,
    runtime_code,
    source,
    struct,
    task_count,
)
from hybrid.compiler.kernel import Body, Fetch, Kernel
from hybrid.compiler.memory import ceil_div
from hybrid.compiler.routines import schedule_routine
from hybrid.compiler.views import coalesce, new_view
from hybrid.core.dtypes import INT64

_SHORT_ROW = 8  # A vector loop shorter than this is mostly overhead.
_SHORT_REDUCED_ROW = 32
_DEAR_STEP = 24  # The instructions in such as a sigmoid.
_MOST_STREAMS = 16  # Strided stores to more places than this cost more than the gathers do.
_ROUTINE = """
void routine(const Routine *step, const Frame *frame, Index team) { run_team(step, frame, team); }
"""


def _work(body: Body) -> float:
    steps = sum(1 if step.primitive.cheap else _DEAR_STEP for step in body.instructions)
    return math.prod(body.shape) * (len(body.views) + steps) / 16


def _scattered_accesses(body: Body, axis: int) -> int:
    """How many loads, gathers and stores would go element by element in a loop along `axis`."""
    count = sum(view.strides[axis] not in (0, 1) for view in body.views)
    varies = [True] * len(body.given) + [view.strides[axis] != 0 for view in body.loads]
    for step in body.instructions:
        count += isinstance(step.primitive, Fetch) and varies[step.operands[1]]
        varies.append(any(varies[i] for i in step.operands))
    return count


def _loop_order(body: Body) -> tuple[int, ...]:
    """Gathers of whole rows are vector loads along the row, which may outweigh a strided store."""
    order = body.order
    if not any(isinstance(step.primitive, Fetch) for step in body.instructions):
        return order
    moving = [axis for axis in reversed(order) if body.shape[axis] >= _SHORT_ROW]
    best = min(moving, key=lambda axis: _scattered_accesses(body, axis), default=None)
    if best is None or best == moving[0] or body.shape[best] > _MOST_STREAMS:
        return order
    return (*(axis for axis in order if axis != best), best)


def elementwise_steps(body: Body) -> list[Step]:
    *rows, cols = coalesce(body.shape, _loop_order(body), body.views)
    if rows and cols[0] < min(_SHORT_ROW, rows[-1][0]):
        rows[-1], cols = cols, rows[-1]
    loop, _ = loop_struct(body, rows or coalesce((), (), body.views), cols, "results")
    size = math.prod(body.shape)
    per_task = even_block(size, ceil_div(size, task_count(_work(body))) + 63, multiple=64)
    arguments = struct("loops.c", "Elementwise", loop=loop, size=size, per_task=per_task)
    return [Step(runtime_code("elementwise"), arguments, ceil_div(size, per_task))]


def reduction_steps(before: Body, after: Body) -> list[Step]:
    shape, axes, views = before.shape, before.reduced[0][1].axes, before.views
    order = [axis for axis in before.order if shape[axis] != 1]
    kept_axes = [axis for axis in order if axis not in axes]
    kept = coalesce(shape, kept_axes, views)
    reduced = coalesce(shape, [axis for axis in order if axis in axes], views)
    kept_size, reduced_size = math.prod(after.shape), math.prod(n for n, _ in reduced)
    # Vector lanes go along the innermost axis, unless it is short and the other choice is not.
    if order[-1] in axes:
        reduces_cols = reduced[-1][0] >= min(_SHORT_REDUCED_ROW, kept[-1][0])
    else:
        reduces_cols = kept[-1][0] < _SHORT_ROW and reduced[-1][0] >= _SHORT_REDUCED_ROW
    if reduces_cols:
        take, unit = loop_struct(before, reduced[:-1] + kept, reduced[-1], "row totals")
    else:
        take, unit = loop_struct(before, kept[:-1] + reduced, kept[-1], "column totals")
    *rows, cols = coalesce(after.shape, kept_axes, after.views)
    finish, _ = loop_struct(after, rows or coalesce((), (), after.views), cols, "totals")

    wanted = task_count(_work(before))
    kept_run = kept_size if reduces_cols else kept[-1][0]
    if reduces_cols:
        chunk = even_block(kept_run, min(TOTALS, ceil_div(kept_run, wanted)))
    else:
        chunk = even_block(kept_run, TOTALS, multiple=16)
    chunks = kept_size // kept_run * ceil_div(kept_run, chunk)
    splits = 1 if chunks >= 2 * thread_count() else max(1, min(wanted // chunks, reduced_size))
    block_size = len(before.reduced) * TOTALS * INT64.itemsize
    partial = new_view(
        INT64, (chunks * splits * block_size // INT64.itemsize * (splits > 1),), (0,)
    )
    arguments = struct(
        "loops.c",
        "Reduction",
        take=take,
        finish=finish,
        merge=Code(unit, "merge"),
        reduces_cols=reduces_cols,
        kept_run=kept_run,
        chunk=chunk,
        reduced=reduced_size,
        splits=splits,
        block_size=block_size,
        partial=partial,
    )
    steps = [Step(runtime_code("reduce"), arguments, chunks * splits, block_size, partial.buffer)]
    return steps if splits == 1 else [*steps, Step(runtime_code("merge_splits"), arguments, chunks)]


def routine_steps(kernel: Kernel) -> list[Step]:
    routine = schedule_routine(kernel, 1, task_count)
    unit = Unit(source("runtime.h", "team.h") + routine.source + _ROUTINE)
    return [Step(Code(unit, "routine"), routine.arguments, routine.teams, 0, routine.workspace)]
