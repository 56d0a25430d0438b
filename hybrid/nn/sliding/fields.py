"""A value of the patch classifier, for all the patches of a volume at once.

Where a patch has a map of `e` elements along an axis, `m` neighbouring patches share one of
`m + e - 1`. A stride `s` splits that into `s` fragments, each for every `s`th patch.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

from hybrid import symbol as sym
from hybrid.core.value import Shape

BATCH, CHANNELS, SPACE = 0, 1, 2  # The axes of a field's data. Spatial ones start at SPACE.


@dataclass(frozen=True)
class Field:
    data: Any  # A symbol for (fragments * batch, channels, *positions).
    channels: int
    extents: Shape  # Of one patch's map.
    # Where each axis of a patch's value lies in `data`. Those that it lacks have one element.
    axes: tuple[int, ...]
    levels: tuple[Shape, ...] = ()  # The strides that made the fragments, in order.
    is_flat: bool = False  # Whether a patch's value has all `axes` but the first merged.

    @property
    def rank(self) -> int:
        return len(self.extents)

    @property
    def is_point(self) -> bool:
        return max(self.extents) == 1

    @property
    def memory_order(self) -> list[int]:
        """All axes of `data`, as a patch's elements are counted."""
        return [*self.axes, *(i for i in range(SPACE + self.rank) if i not in self.axes)]

    def cropped(self, start: Shape, extents: Shape) -> Field:
        """A part of each patch's map."""
        if extents == self.extents:
            return self
        cuts = zip(start, extents, self.extents, strict=True)
        end = [first + kept - whole or None for first, kept, whole in cuts]
        data = sym.slice(self.data, begin=(None, None, *start), end=(None, None, *end))
        return replace(self, data=data, extents=extents)

    def thinned(self, strides: Shape) -> Field:
        """Every so many elements of each patch's map, from its first."""
        counts = tuple(-(-n // step) for n, step in zip(self.extents, strides, strict=True))
        # Where one element is left, the patches share nothing more and need no fragments.
        strides = tuple(step if n > 1 else 1 for n, step in zip(counts, strides, strict=True))
        used = tuple((n - 1) * step + 1 for n, step in zip(counts, strides, strict=True))
        field = self.cropped((0,) * self.rank, used)
        if max(strides) == 1:
            return field
        data = sym.fragment_pool(field.data, pool_size=1, strides=strides)
        return replace(field, data=data, extents=counts, levels=(*self.levels, strides))

    def slid(self, data: Any, spans: Shape) -> Field:
        """`data` is what windows of these spans gave at every position."""
        extents = tuple(n - span + 1 for n, span in zip(self.extents, spans, strict=True))
        return replace(self, data=data, extents=extents)

    def unflattened(self) -> Field:
        """If a patch's value is a flat map, the same vector with every element as a channel."""
        if not self.is_flat:
            return self
        ones = (1,) * self.rank
        spatial = [axis - SPACE for axis in self.memory_order if axis >= SPACE]
        parts = []
        for place in itertools.product(*(range(self.extents[axis]) for axis in spatial)):
            start = tuple(place[spatial.index(axis)] for axis in range(self.rank))
            parts.append(self.cropped(start, ones).data)
        after_channels = self.memory_order[self.memory_order.index(CHANNELS) + 1 :]
        inner = math.prod(self.extents[axis - SPACE] for axis in after_channels)
        runs = [sym.stack(*parts[i : i + inner], axis=2) for i in range(0, len(parts), inner)]
        data = sym.reshape(sym.concat(*runs, dim=CHANNELS), shape=(0, -3, -2))
        return Field(data, self.channels * len(parts), ones, (BATCH, CHANNELS), self.levels)

    def woven(self) -> Field:
        """With no fragments. A patch's map must be a point."""
        if not self.levels:
            return self
        return replace(self, data=sym.fragments_to_dense(self.data, *self.levels), levels=())
