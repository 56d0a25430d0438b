"""An ONNX graph as plain data, and running it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hybrid.core import lineage
from hybrid.core.context import cpu
from hybrid.core.dtypes import DType, float_limits, is_float
from hybrid.core.errors import IndexRangeError, OperandError
from hybrid.onnx._importing import (  # noqa: F401 (they register their rules)
    arithmetic,
    control,
    indexing,
    layers,
    recurrent,
    resizing,
    shapes,
    windows,
)
from hybrid.onnx._importing.rules import RULES, Rule
from hybrid.onnx._importing.tensors import Tensor
from hybrid.symbol.names import Names
from hybrid.symbol.trace import outside_trace


class Port(NamedTuple):
    """An input or an output. A size is None where it is free, and so is a shape of any rank."""

    name: str
    shape: tuple[int | None, ...] | None
    dtype: DType | None


@dataclass(eq=False)
class Node:
    operator: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    is_fixed: bool = False  # It depends only on weights, constants and sizes.
    is_on_host: bool = False  # It is fixed, and works out a shape or the like.
    remembered: tuple[list[Any], list[Any]] | None = None  # If so: its last inputs and outputs.

    @property
    def rule(self) -> Rule:
        return RULES[self.operator]

    @property
    def subgraphs(self) -> dict[str, Graph]:
        return {name: x for name, x in self.attributes.items() if isinstance(x, Graph)}

    @property
    def reads(self) -> list[str]:
        captured = (name for graph in self.subgraphs.values() for name in graph.captures)
        return [name for name in (*self.inputs, *captured) if name]


@dataclass(eq=False)
class Graph:
    inputs: list[str]
    outputs: list[str]
    nodes: list[Node]
    constants: dict[str, Tensor]
    captures: list[str] = field(default_factory=list)  # What it reads of the graph around it.

    @cached_property
    def last_reads(self) -> dict[str, Node | None]:
        last: dict[str, Node | None] = {name: node for node in self.nodes for name in node.reads}
        return last | dict.fromkeys(self.outputs)


@dataclass
class Run:
    """One call of a model."""

    opset: int
    rebatch: tuple[int, int] | None  # The batch size that the file fixes, and this call's.
    floats: DType | None  # What the block has been cast to.

    def graph(self, graph: Graph, outer: MutableMapping[str, Any], *inputs: Any) -> list[Any]:
        own = dict(zip(graph.inputs, inputs, strict=True))
        values = ChainMap[str, Any](own, graph.constants, outer)
        for node in graph.nodes:
            try:
                # An explanation calls its layers by the file's names.
                with Names(f"{node.name}:") if lineage.active.lineage else nullcontext():
                    results = self._node(node, values)
                if any(node.outputs[len(results) :]):
                    raise OperandError(
                        f"it gives {len(results)} of its {len(node.outputs)} outputs"
                    )
            except (ValueError, IndexError, ArithmeticError, AttributeError, TypeError) as error:
                kind = IndexRangeError if isinstance(error, IndexError) else OperandError
                raise kind(f"{error}\n  in the {node.operator} node {node.name!r}") from None
            own.update(zip(node.outputs, results, strict=False))
            for name in node.reads:
                if graph.last_reads[name] is node:
                    own.pop(name, None)
        return [values[name] for name in graph.outputs]

    def _node(self, node: Node, values: ChainMap[str, Any]) -> list[Any]:
        inputs: list[Any] = [values[name] if name else None for name in node.inputs]
        bound = {name: partial(self.graph, x, values) for name, x in node.subgraphs.items()}
        rebatch = None if node.is_fixed else self.rebatch
        supplied: dict[str, Any] = {
            "opset": self.opset,
            "outputs": len(node.outputs),
            "rebatch": rebatch,
        }
        run: Callable[[list[Any]], list[Any]] = partial(
            node.rule.run, attributes=node.attributes | bound, **supplied
        )
        if not node.is_on_host:
            is_read = node.rule.is_read_on_host
            return run([x if is_read(i) else self.as_cast(x) for i, x in enumerate(inputs)])
        key = [inputs[0].shape] if node.rule.reads_shape else inputs
        if (last := node.remembered) is None or last[0] != key:
            with outside_trace(may_draw=False), cpu():
                last = node.remembered = key, list(map(_on_host, run(inputs)))
        return last[1]

    def as_cast(self, x: Any) -> Any:
        """`x` in the type that the block was cast to. A huge number, as in a mask, stays finite."""
        floats = self.floats
        if (
            floats is None
            or not isinstance(x, Tensor)
            or not is_float(x.dtype)
            or x.dtype == floats
        ):
            return x
        if x.known is None:
            return x.astype(floats)
        most, wide = float(float_limits(floats).max), x.known.astype(np.float64)
        return Tensor(np.where(np.isinf(wide), wide, np.clip(wide, -most, most)).astype(floats))


def _on_host(x: Any) -> Any:
    return list(map(_on_host, x)) if isinstance(x, list) else Tensor(x.numbers())


@dataclass
class Weight:
    numbers: np.ndarray
    is_trained: bool
    is_state: bool = False


@dataclass
class Model:
    graph: Graph
    opset: int
    inputs: list[Port]
    outputs: list[Port]
    weights: Mapping[str, Weight]
    data_files: list[Path]  # Those beside the model that hold its tensors.
