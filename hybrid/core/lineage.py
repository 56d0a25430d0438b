"""Which layer each node came from, through all the compiler's passes. Kept only on request."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from hybrid.core.dispatch import Kind
from hybrid.core.errors import user_line

if TYPE_CHECKING:
    from hybrid.core.graph import Graph, Node
    from hybrid.core.value import Value

INPUT = "input"  # In place of an operator, for a block's argument.


class Layer(NamedTuple):
    order: int
    name: str
    operator: str  # Empty for what no operator made, such as a user's Function.
    line: str


class Lineage:
    def __init__(self) -> None:
        self._layers: dict[Node, frozenset[Layer]] = {}
        self._order = itertools.count()

    def layers_of(self, nodes: Iterable[Node]) -> list[Layer]:
        """In program order."""
        return sorted({layer for node in nodes for layer in self._layers.get(node, ())})

    def label(self, results: Iterable[Value], name: str, operator: str) -> None:
        """Give a new layer these nodes, and all behind them that no layer has yet."""
        layers = frozenset([Layer(next(self._order), name, operator, user_line())])
        for node in self._unlabelled(x.node for x in results if x.node is not None):
            is_parameter = node.kind is Kind.INPUT and operator != INPUT
            self._layers[node] = frozenset() if is_parameter else layers

    def follow(self, new: Mapping[Node, Node], result: Graph | None) -> None:
        """A pass has made `new[node]` of each node, in order, and `result` holds those it kept.

        The layers of a node that was folded away go to the nodes that took its readers' place.
        """
        kept = {*result.inputs, *result.nodes} if result else set(new.values())
        folded: dict[Node, frozenset[Layer]] = {}
        for old, image in new.items():
            layers = self._layers.get(old, frozenset())
            layers = layers.union(*[folded[x] for x in old.inputs if x in folded])
            for node in self._unlabelled([image]):
                # A copy that brings an operand into shape may be fused into another layer's kernel.
                is_chore = node.primitive.name == "copy" and old.kind is not Kind.ASSEMBLE
                self._layers[node] = frozenset() if is_chore and node is not image else layers
            if image not in kept:
                folded[old] = layers

    def _unlabelled(self, results: Iterable[Node]) -> set[Node]:
        found, pending = set(), list(results)
        while pending:
            if (node := pending.pop()) not in self._layers and node not in found:
                found.add(node)
                pending.extend(node.inputs)
        return found


class _Active(threading.local):
    lineage: Lineage | None = None


active = _Active()


@contextmanager
def keeping_lineage() -> Iterator[Lineage]:
    """Of what this thread traces and compiles inside `with`."""
    before, active.lineage = active.lineage, Lineage()
    try:
        yield active.lineage
    finally:
        active.lineage = before


def follow(new: Mapping[Node, Node], result: Graph | None = None) -> None:
    if active.lineage is not None:
        active.lineage.follow(new, result)
