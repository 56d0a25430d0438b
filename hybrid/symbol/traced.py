"""The stand-in for an array during a trace."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from hybrid.core import lineage
from hybrid.core.errors import user_line
from hybrid.core.value import Origin, Shape, Value
from hybrid.ndarray.ndarray import NDArray
from hybrid.ndarray.storage import Storage, Window
from hybrid.ops.methods import Methods
from hybrid.symbol.graph import Entry
from hybrid.symbol.names import current_names
from hybrid.symbol.symbol import Symbol


class Traced(NDArray, Symbol):
    """A Symbol with a shape. Arithmetic, subscripts and writes mean what they do on an NDArray."""

    def __init__(self, storage: Storage, window: Window | None) -> None:
        NDArray.__init__(self, storage, window)
        self._made_at = user_line()
        if (kept := lineage.active.lineage) is not None:  # For what no operator has labelled.
            source = storage.trace and storage.trace._by_stand_in.get(storage)
            is_argument = source is not None and source.role == "argument" and not source.written
            scope = current_names()._prefix.removesuffix("_")
            kept.label([storage.value], scope, lineage.INPUT if is_argument else "")

    _combine = Methods._combine

    @property
    def _entries(self) -> list[Entry]:
        return [self._storage.trace.entry(self._read())]

    @property
    def shape(self) -> Shape:
        trace = self._storage.trace  # An export that depends on a size names the line that read it.
        trace.size_reads.append((len(trace.operators), user_line()))
        return self._spec.shape

    def __deepcopy__(self, memo: object) -> Traced:
        copied: Traced = self.copy()
        return copied

    def __repr__(self) -> str:
        return f"<Symbol {self._spec.dtype}{self._spec.shape} @{self.context}>"


class Boundary(Origin):
    """Where the tape enters a trace. If the trace breaks, it is joined to the real input."""

    def __init__(self, is_leaf: bool) -> None:
        super().__init__()
        self._stands_for_leaf = is_leaf

    @property
    def is_leaf(self) -> bool:  # type: ignore[override]
        return self._stands_for_leaf and self.inputs == ()

    def pull(self, grads: Mapping[int, Value], needed: Sequence[bool]) -> list[Value]:
        return [grads[0]]
