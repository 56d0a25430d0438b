"""What a subscript of integers, slices, `None` and `...` selects."""

import math
import numbers
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybrid.core.errors import user_line
from hybrid.core.primitives import Region
from hybrid.core.value import Shape
from hybrid.ops.registry import Attributes


@dataclass(frozen=True)
class Subscript:
    of: Shape
    slices: tuple[slice, ...]  # One per axis, as written, so that an export fits other sizes.
    added: tuple[int, ...]  # Axes inserted after slicing,
    dropped: tuple[int, ...]  # and axes squeezed out after that.

    @property
    def region(self) -> Region:
        return tuple(range(n)[part] for n, part in zip(self.of, self.slices, strict=True))

    @property
    def shape(self) -> Shape:
        sizes = list(map(len, self.region))
        for axis in self.added:
            sizes.insert(axis, 1)
        return tuple(n for axis, n in enumerate(sizes) if axis not in self.dropped) or (1,)

    @property
    def bounds(self) -> Attributes:
        """The attributes of the `slice` operator."""
        parts = [(part.start, part.stop, part.step) for part in self.slices]
        return dict(zip(("begin", "end", "step"), zip(*parts, strict=True), strict=True))

    @property
    def offset(self) -> int | None:
        """Where the selection starts in row-major memory, if it is one unbroken stretch."""
        offset, stride, inner = 0, 1, 1
        for n, positions in zip(reversed(self.of), reversed(self.region), strict=True):
            if not positions or (len(positions) > 1 and (positions.step != 1 or inner != stride)):
                return None
            offset += positions.start * stride
            stride, inner = stride * n, inner * len(positions)
        return offset

    @property
    def is_everything(self) -> bool:
        return self.offset == 0 and math.prod(self.shape) == math.prod(self.of)


def refusal(reason: str, shape: Shape) -> IndexError:
    return IndexError(f"{reason}, for an array of shape {shape} (at {user_line()})")


def spell_out(key: Sequence[Any], shape: Shape) -> list[Any]:
    """`key` with whole slices for `...`, or for the axes that it leaves out."""
    items = list(key)
    ellipses = [i for i, item in enumerate(items) if item is ...]
    missing = len(shape) - sum(item is not None and item is not ... for item in items)
    if len(ellipses) > 1 or missing < 0:
        raise refusal("too many indices" if missing < 0 else "more than one '...'", shape)
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * missing
    return items


def without_masks(key: Sequence[Any], shape: Shape) -> list[Any]:
    """`key`, with each boolean NumPy array as the indices of its true elements."""
    items: list[Any] = []
    lengths: list[Any] = []  # For each item, the length of a mask's axis, or the item.
    for item in key:
        if isinstance(item, np.ndarray) and item.dtype.kind not in "biuf":
            raise refusal(f"an index array must hold numbers, got {item.dtype}", shape)
        if isinstance(item, np.ndarray) and item.dtype == bool and item.ndim:
            items += item.nonzero()
            lengths += item.shape
        else:
            items.append(item)
            lengths.append(item if item is None or item is ... else slice(None))
    on_axes = [length for length in spell_out(lengths, shape) if length is not None]
    for axis, length in enumerate(on_axes):
        if isinstance(length, int) and length != shape[axis]:
            raise refusal(f"a mask of length {length} does not fit axis {axis}", shape)
    return items


def parse_subscript(key: Sequence[Any], shape: Shape) -> Subscript:
    slices: list[slice] = []
    added, dropped = [], []
    for axis, item in enumerate(spell_out(key, shape)):
        if item is None:
            added.append(axis)
        elif isinstance(item, slice):
            ends = (item.start, item.stop, item.step)
            slices.append(slice(*(None if end is None else operator.index(end) for end in ends)))
            if item.step == 0:
                raise refusal("a slice's step is 0", shape)
        elif isinstance(item, numbers.Integral):
            index, size = int(item), shape[len(slices)]
            if not -size <= index < size:
                raise refusal(f"index {index} is out of range on axis {len(slices)}", shape)
            slices.append(slice(index, index + 1 or None))
            dropped.append(axis)
        else:
            raise refusal(
                f"an index of type {type(item).__name__} is not supported; use integers, "
                "slices, arrays, None and '...'",
                shape,
            )
    return Subscript(shape, tuple(slices), tuple(added), tuple(dropped))
