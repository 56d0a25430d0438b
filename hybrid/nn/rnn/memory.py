"""What a cell keeps between steps besides its states, such as a dropout mask."""

import weakref
from typing import Any

from hybrid.core.state import state
from hybrid.core.value import Value
from hybrid.ndarray import NDArray


class Memory:
    """Named arrays that last until the cell is reset, or until the trace that made them ends."""

    def __init__(self) -> None:
        self._kept: dict[str, Any] = {}
        self._trace: weakref.ref[Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, ()  # A copy of a cell starts a sequence of its own.

    def restore(self, contents: dict[str, Any]) -> None:
        """Forget everything else."""
        self._kept, self._trace = {}, None if state.trace is None else weakref.ref(state.trace)
        for name, array in contents.items():
            self.keep(name, array)

    def keep(self, name: str, array: Any) -> None:
        # A traced array must not outlive its trace, but the value behind it may.
        traced = state.trace is not None and isinstance(array, NDArray)
        self._kept[name] = array._read() if traced else array

    def contents(self) -> dict[str, Any]:
        return {name: x for name in self._kept if (x := self.recall(name)) is not None}

    def recall(self, name: str) -> Any:
        """The array, or None."""
        if state.trace is not None and not (self._trace and self._trace() is state.trace):
            state.trace.interrupt(
                "steps a cell that remembers arrays from earlier calls (unroll() compiles, and so "
                "do steps after a reset() in the same call)"
            )
        kept = self._kept.get(name)
        if not isinstance(kept, Value):
            return kept
        return None if state.trace is None and kept.data is None else NDArray._wrap(kept)
