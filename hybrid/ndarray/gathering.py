"""Subscripts that hold arrays of indices, by NumPy's rules, in operators that MXNet can load.

The integers, slices and `None` are applied first. Then the axes that the arrays index are brought
to the front, for `gather_nd` to read or `_scatter_set_nd` to write.
"""

import functools
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hybrid.core import primitives as p
from hybrid.core.context import Array
from hybrid.core.dtypes import INT64
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ndarray.indexing import Subscript, parse_subscript, refusal, spell_out
from hybrid.ndarray.storage import run_named


@dataclass(frozen=True)
class Gathering:
    subscript: Subscript  # Takes all of each axis that an array indexes.
    axes: tuple[int, ...]  # Those axes, in what `subscript` selects.
    indices: Value  # The arrays, broadcast and stacked.
    position: int  # Where their axes go in the result.

    @property
    def _front_first(self) -> list[int]:
        rank = len(self.subscript.shape)
        return [*self.axes, *(axis for axis in range(rank) if axis not in self.axes)]

    @property
    def _gathered_shape(self) -> Shape:
        others = self._front_first[len(self.axes) :]
        return self.indices.shape[1:] + tuple(self.subscript.shape[axis] for axis in others)

    @property
    def _result_order(self) -> list[int]:
        own = self.indices.ndim - 1
        others = range(own, len(self._gathered_shape))
        return [*others[: self.position], *range(own), *others[self.position :]]

    @property
    def shape(self) -> Shape:
        return tuple(self._gathered_shape[axis] for axis in self._result_order)

    def read(self, selected: Value) -> Value:
        gathered = run_named("gather_nd", _transposed(selected, self._front_first), self.indices)
        return _transposed(gathered, self._result_order)

    def merge(self, selected: Value, update: Value) -> Value:
        """`selected`, with `update` where `read` looks."""
        base = _transposed(selected, self._front_first)
        rows = _transposed(update, _undoing(self._result_order))
        merged = run_named("_scatter_set_nd", base, rows, self.indices, shape=base.shape)
        return _transposed(merged, _undoing(self._front_first))

    def write(self, selected: Array, update: Array) -> None:
        """`merge`, in place in a NumPy array, in a time that does not depend on its size."""
        base = selected.reshape(self.subscript.shape).transpose(self._front_first)
        base[tuple(self.indices.read())] = update.transpose(_undoing(self._result_order))


def _undoing(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _transposed(value: Value, order: list[int]) -> Value:
    return value if order == sorted(order) else run_named("transpose", value, axes=tuple(order))


def _stacked(arrays: Sequence[Value], of: Shape) -> Value:
    try:
        common = p.broadcast_shapes(arrays)
    except OperandError as reason:
        raise refusal(f"the index arrays' {reason}", of) from None
    arrays = [x if x.dtype == INT64 else run_named("Cast", x, dtype=INT64) for x in arrays]
    if any(x.shape != common for x in arrays):
        add = functools.partial(run_named, "broadcast_add")
        zeros = functools.reduce(add, [run_named("zeros_like", x) for x in arrays])
        arrays = [add(x, zeros) for x in arrays]
    return run_named("stack", *arrays, num_args=len(arrays))


def parse_gathering(key: Sequence[Any], shape: Shape) -> Gathering:
    """`key` holds at least one `Value`."""
    items = spell_out(key, shape)
    basic = tuple(slice(None) if isinstance(item, Value) else item for item in items)
    kept = [item for item in items if not isinstance(item, numbers.Integral)]
    axes = tuple(axis for axis, item in enumerate(kept) if isinstance(item, Value))
    # Integers count as arrays here. Unless all stand together, their axes come first.
    places = [i for i, item in enumerate(items) if isinstance(item, Value | numbers.Integral)]
    together = places[-1] - places[0] < len(places)
    indices = _stacked([kept[axis] for axis in axes], shape)
    return Gathering(parse_subscript(basic, shape), axes, indices, axes[0] if together else 0)
