"""Giving the non-maximum suppression in our own files its fixed shape back, so that it compiles.

ONNX's operator lists the boxes that it keeps, however many. Our export only uses that list to mark
them in a table, which `box_nms` can do directly.
"""

import contextlib
import math
from typing import Any

from hybrid.core.dtypes import FLOAT32, INT64
from hybrid.core.errors import OperandError
from hybrid.onnx._importing.graph import Graph, Node
from hybrid.onnx._importing.rules import rule
from hybrid.onnx._importing.tensors import F, Tensor

_OPERATOR = "hybrid.MarkKept"


@rule(_OPERATOR)
def mark_kept(
    table: Tensor,
    boxes: Tensor,
    groups: Tensor,
    ranks: Tensor,
    most: int,
    overlap: float,
    least: float,
) -> Tensor:
    """`table` (batch, n), with the rank of each box that is kept. `groups` is (batch, 1, n)."""
    if most < table.shape[1]:
        raise OperandError(f"it keeps at most {most} of {table.shape[1]} boxes, and must allow all")
    group = F.swapaxes(groups.astype(FLOAT32).array, 1, 2)
    rank = F.broadcast_like(F.reshape(ranks.array, (1, -1, 1)), group)
    place = F.broadcast_like(F.reshape(F.contrib.arange_like(ranks.array), (1, -1, 1)), group)
    score = F.where(group >= 0, rank, F.zeros_like(rank) - math.inf)
    a, b = F.split(boxes.array, 2, 2)
    rows = F.concat(group, score, F.minimum(a, b), F.maximum(a, b), place + 1, dim=2)
    kept = F.cast(F.relu(F.contrib.box_nms(rows, overlap, least, id_index=0)[:, :, 6]), INT64)
    # The rows that pad the result all go to an extra first column.
    places = F.stack(F.reshape_like(F.contrib.index_array(kept, 0), kept), kept)
    marks = F.concat(F.zeros_like(kept[:, :1]), F.zeros_like(kept), dim=1)
    marks = F._internal._scatter_set_nd(marks, F.ones_like(kept), places, shape=marks.shape)
    return Tensor(F.where(marks[:, 1:], rank[:, :, 0], table.array))


class _Other(Exception):
    """The nodes are not those that our export writes."""


def _operands(graph: Graph, makers: dict[str, Node], scatter: Node) -> list[str]:
    def inputs(name: str, operator: str, count: int, **attributes: Any) -> list[str]:
        node = makers.get(name)
        wanted = operator, count, attributes
        if node is None or (node.operator, len(node.inputs), node.attributes) != wanted:
            raise _Other
        return node.inputs

    def before(numbers: Any, name: str, operator: str, count: int, **attributes: Any) -> list[str]:
        """The other inputs of a node whose last is a constant."""
        *others, last = inputs(name, operator, count, **attributes)
        if last not in graph.constants or graph.constants[last].numbers().tolist() != numbers:
            raise _Other
        return others

    table, places, updates = inputs(scatter.outputs[0], "ScatterND", 3)
    (chosen,) = before([0, 2], places, "Gather", 2, axis=1)
    ranks, numbers = inputs(updates, "Gather", 2)
    boxes, scores, *settings = inputs(chosen, "NonMaxSuppression", 5)
    is_member, score = before(0, scores, "Where", 3)
    groups, classes = inputs(is_member, "Equal", 2)
    (unique,) = inputs(before([-1, 1], classes, "Reshape", 2)[0], "Unique", 1)
    found = before(2, numbers, "Gather", 2, axis=1), before(0, unique, "Max", 2), score
    if found != ([chosen], [groups], ranks):
        raise _Other
    return [table, boxes, groups, ranks, *settings]


def restore_fixed_shapes(graph: Graph) -> None:
    makers = {node.outputs[0]: node for node in graph.nodes}
    for node in graph.nodes:
        with contextlib.suppress(_Other):
            node.inputs, node.operator = _operands(graph, makers, node), _OPERATOR
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.reads)
            kept.append(node)
    graph.nodes = kept[::-1]
