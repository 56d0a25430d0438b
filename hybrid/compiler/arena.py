"""Placing blocks of memory so that those alive at once never overlap."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_GOOD_ENOUGH = 1.02  # Times the most that is alive at once, which no placement can beat.
_MOST_SORTED = 4096  # Placing the largest first takes quadratic time.


class Life(NamedTuple):
    first: int  # The kernels between which it holds a value, both included.
    last: int
    size: int


def place(lives: Sequence[Life]) -> tuple[list[int], int]:
    """Each one's start, and the arena's size."""
    in_order = _in_order(lives)
    if in_order[1] <= _GOOD_ENOUGH * most_alive(lives) or len(lives) > _MOST_SORTED:
        return in_order
    return min(in_order, _largest_first(lives), key=lambda placed: placed[1])


def _events(lives: Sequence[Life]) -> list[tuple[int, bool, int]]:
    """(kernel, whether it ends a life, which life), in order."""
    births = [(life.first, False, i) for i, life in enumerate(lives)]
    return sorted(births + [(life.last, True, i) for i, life in enumerate(lives)])


def most_alive(lives: Sequence[Life]) -> int:
    changes = [-lives[i].size if ends else lives[i].size for _, ends, i in _events(lives)]
    return int(np.cumsum(changes).max(initial=0))


def _in_order(lives: Sequence[Life]) -> tuple[list[int], int]:
    holes, starts = _Holes(), [0] * len(lives)
    for _, ends, i in _events(lives):
        if ends:
            holes.give_back(starts[i], starts[i] + lives[i].size)
        else:
            starts[i] = holes.take(lives[i].size)
    return starts, holes.size


def _largest_first(lives: Sequence[Life]) -> tuple[list[int], int]:
    first, last, sizes = np.array(lives).T
    starts = np.full(len(lives), -1)
    for i in np.argsort(-sizes, kind="stable"):
        (rivals,) = np.nonzero((starts >= 0) & (first <= last[i]) & (last >= first[i]))
        rivals = rivals[np.argsort(starts[rivals])]
        free = np.maximum.accumulate(np.append(0, starts[rivals] + sizes[rivals]))
        starts[i] = free[np.argmax(np.append(starts[rivals] - free[:-1] >= sizes[i], True))]
    return starts.tolist(), int((starts + sizes).max())


class _Holes:
    """Best fit among the holes that dead buffers left."""

    def __init__(self) -> None:
        self.size = 0
        self._holes: list[tuple[int, int]] = []  # (start, end), in order and never adjacent

    def take(self, size: int) -> int:
        fitting = [
            (end - start, i) for i, (start, end) in enumerate(self._holes) if end - start >= size
        ]
        if fitting:
            start, end = self._holes.pop(min(fitting)[1])
            self.give_back(start + size, end)
            return start
        ends_in_hole = self._holes and self._holes[-1][1] == self.size
        start = self._holes.pop()[0] if ends_in_hole else self.size
        self.size = start + size
        return start

    def give_back(self, start: int, end: int) -> None:
        if start == end:
            return
        i = bisect.bisect(self._holes, (start, end))
        if i < len(self._holes) and self._holes[i][0] == end:
            end = self._holes.pop(i)[1]
        if i and self._holes[i - 1][1] == start:
            i, start = i - 1, self._holes.pop(i - 1)[0]
        self._holes.insert(i, (start, end))
