"""Scheduling the kernels of `routines.h`, for teams of any size."""

import math
from collections.abc import Callable
from typing import NamedTuple

from hybrid.compiler.kernel import Kernel
from hybrid.compiler.memory import ceil_div, power_of_two_above
from hybrid.compiler.printer import read_source
from hybrid.compiler.structs import Struct
from hybrid.compiler.views import Buffer, View, new_view
from hybrid.core import primitives as p
from hybrid.core.dtypes import INT64, TRAITS, is_float

_FILE = "routines.h"
_SHORTEST_LIST = 128  # Of a partial sort, beyond the entries that it keeps.
_WIDEST_BLOCK = 256
_BOXES_PER_CELL = 128
_MOST_UNSORTED = 1024  # Kept boxes. So few are quicker to try all than to look up in a grid.


class Routine(NamedTuple):
    source: str  # It defines `run_team`, and follows the back end's own definitions.
    arguments: Struct
    teams: int
    workspace: Buffer


def schedule_routine(kernel: Kernel, team: int, teams_for: Callable[[float], int]) -> Routine:
    """`teams_for(work)` says how many teams of `team` members that many steps can keep busy."""
    assert kernel.template is not None
    primitive, (x, *others) = kernel.template.primitive, kernel.operands
    ((_, result),) = kernel.body.stores
    lines, length, cols = x.shape
    options = {"descending": 0, "most": 0, "block": 1, "parts": 1}
    items, words, work = lines * cols, 0, math.prod(x.shape)
    match primitive:
        case p.ScatterAdd(size):
            work += math.prod(result.shape)
            block = min(_WIDEST_BLOCK, power_of_two_above(cols))
            items = lines * ceil_div(cols, block)
            # Every part reads all the indices, which pays only where one stands for a row.
            shares_indices = team > 1 or (cols > 1 and others[0].strides[2] == 0)
            parts = min(size, ceil_div(teams_for(work), items)) if shares_indices else 1
            options |= {"block": block, "parts": parts}
            items *= parts
        case p.ArgSort(descending, keep):
            options["descending"] = descending
            words = 4 * min(length, keep + max(keep, _SHORTEST_LIST, 4 * team))
            work *= 1 + keep.bit_length()
        case p.Suppress():
            side = math.isqrt(length // _BOXES_PER_CELL) if result.shape[1] > _MOST_UNSORTED else 1
            options["parts"] = max(side, 1)
            items, words = lines, 6 * length + 2 * options["parts"] ** 2
            work *= result.shape[1]
        case p.Match(most):
            options["most"] = most
            items, words = lines, length + 3 * cols
    teams = min(items, teams_for(work))
    workspace = new_view(INT64, (teams * words,), (0,))
    first, second, third = map(_array, (x, *others, x, x)[:3])
    arguments = Struct(
        *(_FILE, "Routine"),
        result=_array(result),
        first=first,
        second=second,
        third=third,
        workspace=workspace,
        items=items,
        teams=teams,
        words=words,
        **options,
    )
    definitions = (
        f"typedef {TRAITS[x.dtype].stored} real;\n"
        f"#define REAL_IS_FLOAT {int(is_float(x.dtype))}\n#define ROUTINE {primitive.name}\n"
        f"#define INPUTS {len(kernel.operands)}\n"
    )
    return Routine(definitions + read_source(_FILE), arguments, teams, workspace.buffer)


def _array(view: View) -> Struct:
    return Struct(_FILE, "Array", ref=view, shape=view.shape, steps=view.strides)
