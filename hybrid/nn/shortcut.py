"""Repeating a block's last prediction on new arrays, with the least work that is safe.

For a small network, finding the plan and gathering its inputs would cost more than running it.
"""

from collections.abc import Callable, Sequence
from typing import Any

from hybrid.compiler import profile
from hybrid.core.context import Array
from hybrid.core.state import state
from hybrid.core.value import Value, Version
from hybrid.ndarray import NDArray
from hybrid.ndarray.storage import Storage
from hybrid.nn import revision

MISSED = object()


class Shortcut:
    """Holds while no block is revised, and `captured`, such as parameters, keep their values."""

    def __init__(
        self,
        run: Callable[[list[Array]], list[Array]],
        arguments: Sequence[NDArray],
        captured: Sequence[tuple[Storage, Value]],
        results: Sequence[NDArray],
        container: type | None,
        revised: int,
    ) -> None:
        self._run, self._container = run, container
        self._arguments = [(x.shape, x._spec.dtype, x.context) for x in arguments]
        self._results = [(y.shape, y._spec.dtype, y.context) for y in results]
        self._captured = captured
        self._training, self._revision = state.training, revised

    def call(self, args: Sequence[Any]) -> Any:
        """The block's result, or MISSED."""
        if state.recording or state.training != self._training or self._revision != revision.latest:
            return MISSED
        if len(args) != len(self._arguments) or profile.active.timings is not None:
            return MISSED
        for storage, value in self._captured:
            if storage.value is not value:
                return MISSED
        arrays: list[Array] = []
        for x in args:
            if type(x) is not NDArray:
                return MISSED
            value = x._storage.value if x._window is None else x._read()
            if (value.shape, value.dtype, value.ctx) != self._arguments[
                len(arrays)
            ] or value.origin:
                return MISSED
            arrays.append(value.read())
        results: list[NDArray] = []
        for array in self._run(arrays):
            shape, dtype, ctx = self._results[len(results)]
            value = Value(shape, dtype, ctx, array.reshape(shape), Version(True))
            results.append(NDArray(Storage.owning(value)))
        return results[0] if self._container is None else self._container(results)
