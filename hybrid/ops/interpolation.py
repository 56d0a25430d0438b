"""Reading feature maps between their pixels, at places that depend on data.

The maps become a table with one row per pixel, so that a sample is a weighted sum of whole rows.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hybrid.core import primitives as p
from hybrid.core.dtypes import INT64
from hybrid.core.errors import OperandError
from hybrid.core.state import Modes
from hybrid.core.value import Shape, Value


class Tap(NamedTuple):
    place: Value
    weight: Value


def check_maps(data: Value) -> None:
    if data.ndim != 4 or 0 in data.shape[2:]:
        raise OperandError(
            f"data must have shape (batch, channels, height, width), got {data.shape}"
        )


def taps_at_edge(at: Value, size: int, counts: Value | None = None) -> list[Tap]:
    """The two pixels around `at`, on an axis whose ends repeat. They weigh 0 unless it `counts`."""
    at = p.where(at < size - 1, p.where(at >= 0, at, 0), size - 1)
    below = p.floor(at)
    place, share = p.cast(below, INT64), at - below
    taps = [Tap(place, 1 - share), Tap(p.minimum(place + 1, size - 1), share)]
    return taps if counts is None else [Tap(i, p.where(counts, w, 0)) for i, w in taps]


def taps_in_zeros(at: Value, size: int) -> list[Tap]:
    """The two pixels around `at`, on an axis with zeros beyond its ends."""
    below = p.floor(at)
    taps = []
    for place, weight in ((below, 1 - (at - below)), (below + 1, at - below)):
        is_inside = (place >= 0) & (place < size)
        taps.append(Tap(p.cast(p.where(is_inside, place, 0), INT64), p.where(is_inside, weight, 0)))
    return taps


def pixel_table(data: Value, groups: int = 1, interleaved: bool = False) -> Value:
    """NCHW maps as (batch * groups, height, width, channels / groups).

    A group is a run of channels, or if `interleaved`, every `groups`-th channel.
    """
    batch, channels, *extents = data.shape
    depth = channels // groups
    if interleaved:
        moved = p.move_axis(p.reshape(data, (batch, depth, groups, *extents)), 1, 4)
    else:
        moved = p.move_axis(p.reshape(data, (batch, groups, depth, *extents)), 2, 4)
    return p.reshape(moved, (batch * groups, *extents, depth))


def as_rows(table: Value) -> Value:
    # The copy makes each row one run of memory, where a reshape may leave it strided.
    return p.copy(p.reshape(table, (math.prod(table.shape[:-1]), table.shape[-1])))


def _total(terms: Iterable[Value]) -> Value:
    return functools.reduce(p.add, terms)


@dataclass(frozen=True)
class _BlendGradient:
    """Gathers again what it needs, where the derived gradient would keep every tap's rows."""

    of_weights: bool

    def __call__(self, g: Value, rows: Value, *taps: Value) -> list[Value | None]:
        pairs = list(zip(taps[::2], taps[1::2], strict=True))
        grads: list[Value | None] = [
            _total(p.scatter_add(g * weight, place, 0, rows.shape[0]) for place, weight in pairs)
        ]
        for place, _ in pairs:
            slope = p.reduce("sum", g * p.gather(rows, place, 0), [1]) if self.of_weights else None
            grads += [None, slope]
        return grads


def blend(
    table: Value, image: Value, down: Sequence[Tap], across: Sequence[Tap], fixed: bool = False
) -> Value:
    """Sums each vertical tap with each horizontal one, in the maps of `table` that `image` picks.

    Those three broadcast to some shape. The result has that shape, and then the channels.
    The weights of `fixed` taps get no gradient.
    """
    _, height, width, depth = table.shape
    shape: Shape = p.broadcast_shapes([image, *down[0], *across[0]])
    count = math.prod(shape)
    if count == 0:
        return p.full((*shape, depth), 0, table.dtype, table.ctx)

    def column(x: Value) -> Value:
        return p.reshape(p.broadcast(x, shape), (count, 1))

    taps = [
        Tap(column((image * height + y.place) * width + x.place), column(y.weight * x.weight))
        for y, x in itertools.product(down, across)
    ]
    rows = as_rows(table)
    with Modes(recording=False):
        total = _total(p.gather(rows, place, 0) * weight for place, weight in taps)
    total = p.custom_gradient(total, _BlendGradient(not fixed), rows, *itertools.chain(*taps))
    return p.reshape(total, (*shape, depth))
