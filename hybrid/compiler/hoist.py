"""Moving work that depends only on parameters and constants out of the call.

Folded BatchNorm, packed filters and anchor grids are computed by a plan of their own, again only
when a parameter has been written to, and are shared by all plans of a block.
"""

import threading
import weakref
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

from hybrid.compiler.outline import Outline
from hybrid.core.context import Array
from hybrid.core.dispatch import Kind
from hybrid.core.graph import Graph, Node
from hybrid.core.value import Shape, Value, Version


def stable_nodes(graph: Graph, stable: Collection[int]) -> set[Node]:
    found = {graph.inputs[i] for i in stable}
    for node in graph.nodes:
        if found.issuperset(node.inputs):
            found.add(node)
    return found


def hoistable(graph: Graph, stable: Collection[int]) -> list[Node]:
    """The last stable values before the work of the call. Views cost nothing, and stay in it."""
    found = stable_nodes(graph, stable)
    read_by_call, hoisted = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node not in read_by_call:
            continue
        if node in found and node.kind not in (Kind.VIEW, Kind.GENERATED):
            hoisted.append(node)
        else:
            read_by_call.update(node.inputs)
    return hoisted[::-1]


class _Term:
    """A stable expression. Plans that hold equal expressions hold the same term."""

    def __init__(self, parts: object) -> None:
        self.parts = parts  # Keeps alive what this term's key refers to.
        self.version: Version | None = None  # Of an input, when last seen.
        self.array: Array = None
        self.epoch = -1


class Shared:
    """The hoisted values of one block. Each lives as long as some plan needs it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.epoch = 0  # Advances whenever a stable input is seen to have changed.
        self._terms: weakref.WeakValueDictionary[Hashable, _Term] = weakref.WeakValueDictionary()

    def term(self, label: Hashable, *parts: object) -> _Term:
        with self.lock:
            return self._terms.setdefault((label, *map(id, parts)), _Term(parts))


class Hoisted:
    """The results of a graph, kept up to date. `owners` identifies its inputs across plans."""

    def __init__(
        self,
        outline: Outline,
        run: Callable[[Sequence[Array]], list[Array]],
        reads: list[int],
        strides: Sequence[Shape],
        owners: Mapping[int, Any],
        shared: Shared,
    ) -> None:
        self._run, self._positions, self._shared = run, reads, shared
        terms = {i: shared.term("input", owners[i]) for i in reads}
        self._sources = list(terms.values())
        for number, (label, operands) in enumerate(outline.steps, outline.inputs):
            terms[number] = shared.term(label, *[terms[i] for i in operands])
        # The rest of a graph may decide a value's layout, as a concatenation around it does.
        laid_out = zip(outline.outputs, strides, strict=True)
        self._results = [shared.term(tuple(layout), terms[number]) for number, layout in laid_out]
        self._seen: tuple[int, list[Version]] | None = None

    def arrays(self, inputs: Sequence[Value]) -> list[Array]:
        versions = [inputs[i].version for i in self._positions]
        if self._seen != (self._shared.epoch, versions):
            with self._shared.lock:
                self._refresh(inputs, versions)
        return [term.array for term in self._results]

    def _refresh(self, inputs: Sequence[Value], versions: list[Version]) -> None:
        for term, version in zip(self._sources, versions, strict=True):
            self._shared.epoch += term.version not in (None, version)
            term.version = version
        epoch = self._shared.epoch
        if any(term.epoch != epoch for term in self._results):
            arrays = self._run([inputs[i].read() for i in self._positions])
            for term, array in zip(self._results, arrays, strict=True):
                if term.epoch != epoch:
                    term.array, term.epoch = array, epoch
        self._seen = epoch, versions
