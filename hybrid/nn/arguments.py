"""Separating the arrays in a block's arguments and results from everything else."""

import enum
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybrid.core.context import Context
from hybrid.ndarray import NDArray
from hybrid.ndarray.invoke import Pending

# Values that cannot change, so that a plan may be keyed by them.
_PLAIN = (
    *(type(None), bool, int, float, complex, str, bytes, range, np.generic, np.dtype, Context),
    *(enum.Enum, type, types.FunctionType, types.BuiltinFunctionType, types.EllipsisType),
)


class NotPlain(Exception):
    """An object that a trace would freeze, although it may change between calls."""


def leaves_of(nest: Any) -> Iterator[Any]:
    """Everything inside nested lists, tuples and dicts."""
    pending, seen = [nest], set()
    while pending:
        item = pending.pop()
        if not isinstance(item, list | tuple | dict):
            yield item
        elif id(item) not in seen:
            seen.add(id(item))
            pending.extend(reversed(item.values() if isinstance(item, dict) else item))


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """The same nest with `function(leaf)` in place of each leaf."""
    if isinstance(nest, dict):
        mapped = nest.copy()
        mapped.update({key: map_leaves(function, item) for key, item in nest.items()})
        return mapped
    if isinstance(nest, list | tuple):
        items = [map_leaves(function, item) for item in nest]
        return nest._make(items) if hasattr(nest, "_make") else type(nest)(items)
    return function(nest)


def describe(nest: Any, arrays: list[NDArray]) -> Hashable:
    """A key that is equal only for nests that differ in nothing but their arrays.

    Those are appended to `arrays`.
    """
    if isinstance(nest, NDArray):
        arrays.append(nest)
        return None
    if isinstance(nest, list | tuple):
        return type(nest), *[describe(item, arrays) for item in nest]
    if isinstance(nest, dict):
        return type(nest), *[(key, describe(item, arrays)) for key, item in nest.items()]
    if isinstance(nest, slice):
        return slice, describe((nest.start, nest.stop, nest.step), arrays)
    if not isinstance(nest, _PLAIN):
        raise NotPlain(type(nest).__name__)
    # By their text, 0.0 and -0.0 differ and NaN equals itself.
    return type(nest), repr(nest) if isinstance(nest, float | np.floating) else nest


def same_plain_value(before: Any, after: Any) -> bool:
    """Whether assigning `after` over `before` changes nothing that a trace could have read."""
    if before is after:
        return not isinstance(after, list | dict | set | np.ndarray)  # As in `self.sizes += [3]`.
    if type(before) is not type(after):
        return False
    arrays: list[NDArray] = []
    try:
        return describe(before, arrays) == describe(after, arrays) and not arrays
    except (NotPlain, RecursionError):
        return False


@dataclass(frozen=True)
class Slot:
    """The place of the array with this number in a block's arguments or result."""

    index: int


def hollow(nest: Any) -> tuple[Any, list[NDArray]]:
    """The nest with a `Slot` for each array, and those arrays."""
    arrays: list[NDArray] = []

    def take(leaf: Any) -> Any:
        leaf = leaf.resolve() if isinstance(leaf, Pending) else leaf
        if not isinstance(leaf, NDArray):
            return leaf
        arrays.append(leaf)
        return Slot(len(arrays) - 1)

    return map_leaves(take, nest), arrays


def fill(nest: Any, arrays: Sequence[Any]) -> Any:
    return map_leaves(lambda leaf: arrays[leaf.index] if isinstance(leaf, Slot) else leaf, nest)


class Loan:
    """Copies of a caller's lists and dicts, which code that was handed them may have changed."""

    def __init__(self, original: Any, copied: Any) -> None:
        pairs = zip(_containers(original), _containers(copied), strict=True)
        self._lent = [(own, copy, _contents(copy)) for own, copy in pairs]

    def _changed(self) -> list[tuple[Any, Any]]:
        return [
            (own, copy)
            for own, copy, before in self._lent
            if list(map(id, before)) != list(map(id, _contents(copy)))
        ]

    @property
    def is_changed(self) -> bool:
        return bool(self._changed())

    def give_back(self) -> None:
        """Make the same changes to the caller's own."""
        owners = {id(copy): own for own, copy, _ in self._lent}
        for own, copy in self._changed():
            own.clear()
            if isinstance(own, dict):
                own.update({key: owners.get(id(item), item) for key, item in copy.items()})
            else:
                own.extend(owners.get(id(item), item) for item in copy)


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _containers(nest: Any) -> Iterator[Any]:
    if isinstance(nest, list | dict):
        yield nest
    if isinstance(nest, list | tuple | dict):
        for item in nest.values() if isinstance(nest, dict) else nest:
            yield from _containers(item)
