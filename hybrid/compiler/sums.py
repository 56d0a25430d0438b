"""Regrouping the long sums that a backward pass makes wherever a value was used many times.

The gradient of each slice is an array of zeros with that slice filled in, and a weight that serves
every step of a loop gets a thin product from each. Added one by one, they cost a pass over the
whole result for each term.
"""

import functools
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from hybrid.core import primitives as p
from hybrid.core.graph import Graph, Node, input_like, node_of

_FEWEST_PRODUCTS = 4
_MOST_PARTS_SEARCHED = 64  # It keeps the pass linear in the size of the graph.


def regroup_sums(graph: Graph) -> Graph | None:
    """The graph with such terms joined, or None if it has none."""
    sums = [node for node in graph.nodes if node.primitive is p.add]
    partial = {x for node in sums for x in node.inputs if _is_partial_sum(graph, x, node)}
    found = {node: _grouped_terms(graph, node, partial) for node in sums if node not in partial}
    found = {node: groups for node, groups in found.items() if any(x[1:] for x in groups)}
    if not found:
        return None
    new = {node: input_like(node) for node in graph.inputs}
    for node in graph.nodes:
        if node in found:
            terms = (_joined(group, new) for group in found[node])
            new[node] = functools.reduce(functools.partial(node_of, p.add), terms)
        else:
            new[node] = _without_round_trip(node.on(new[source] for source in node.inputs))
    return graph.image(new)


def _without_round_trip(node: Node) -> Node:
    """slice(concat(a, b)) -> a. A concatenation's gradient slices what was just joined."""
    if isinstance(node.primitive, p.Slice) and isinstance(node.inputs[0].primitive, p.Concat):
        concat, parts = node.inputs[0].primitive, node.inputs[0].inputs
        if len(parts) <= _MOST_PARTS_SEARCHED:
            return dict(zip(concat.regions(*parts), parts, strict=True)).get(
                node.primitive.region, node
            )
    return node


def _is_partial_sum(graph: Graph, x: Node, total: Node) -> bool:
    return x.primitive is p.add and x.shape == total.shape and graph.uses(x) == 1


def _grouped_terms(graph: Graph, total: Node, partial: set[Node]) -> list[list[Node]]:
    """The terms of a sum, in groups that can each become one."""
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    pending = list(total.inputs[::-1])
    while pending:
        if (term := pending.pop()) in partial:
            pending += term.inputs[::-1]
        else:
            is_free = term.shape == total.shape and graph.uses(term) == 1
            alike[_kind_of(graph, term) if is_free else None].append(term)
    groups: list[list[Node]] = []
    for kind, terms in alike.items():
        if isinstance(kind, int):
            groups += _without_overlaps(terms, kind)
        elif kind is not None and len(terms) >= _FEWEST_PRODUCTS:
            groups.append(terms)
        else:
            groups += [[term] for term in terms]
    return groups


def _kind_of(graph: Graph, term: Node) -> Hashable:
    """The axis of a placed slice, the form of a thin product, or None."""
    if isinstance(term.primitive, p.UpdateSlice):
        return _axis_of(term) if _is_zeros(term.inputs[0]) else None
    moves, product = _behind_moves(term)
    if not isinstance(product.primitive, p.Matmul) or any(
        graph.uses(x) > 1 for x in (*moves, product)
    ):
        return None
    (_, rows, depth), cols = product.inputs[0].shape, product.shape[2]
    # Joining copies both factors, where adding reads and writes the result.
    is_thin = (rows + cols) * depth < 2 * rows * cols
    return (product.shape, *(x.primitive for x in moves)) if is_thin else None


def _is_zeros(node: Node) -> bool:
    while isinstance(node.primitive, p.Broadcast | p.Reshape):
        node = node.inputs[0]
    return isinstance(node.primitive, p.Constant) and not any(node.primitive.encoded)


def _region(placed: Node) -> p.Region:
    assert isinstance(placed.primitive, p.UpdateSlice)
    return placed.primitive.region


def _axis_of(placed: Node) -> int | None:
    """The one axis of which it fills a run, and not all."""
    region = _region(placed)
    axes = [i for i, n in enumerate(placed.shape) if region[i] != range(n)]
    is_run = len(axes) == 1 and region[axes[0]].step == 1 and len(region[axes[0]]) > 0
    return axes[0] if is_run else None


def _without_overlaps(terms: Sequence[Node], axis: int) -> list[list[Node]]:
    """Each group is in order along `axis`, and its terms fill the same run or runs apart."""
    groups: list[list[Node]] = []
    for term in sorted(terms, key=lambda x: (_region(x)[axis].start, _region(x)[axis].stop)):
        run = _region(term)[axis]
        for group in groups:
            if (last := _region(group[-1])[axis]) == run or last.stop <= run.start:
                group.append(term)
                break
        else:
            groups.append([term])
    return groups


def _behind_moves(node: Node) -> tuple[list[Node], Node]:
    moves = []
    while isinstance(node.primitive, p.Reshape | p.Transpose):
        moves.append(node)
        node = node.inputs[0]
    return moves, node


def _joined(group: Sequence[Node], new: Mapping[Node, Node]) -> Node:
    if len(group) == 1:
        return new[group[0]]
    is_placed = isinstance(group[0].primitive, p.UpdateSlice)
    return (_side_by_side if is_placed else _one_product)(group, new)


def _side_by_side(group: Sequence[Node], new: Mapping[Node, Node]) -> Node:
    """placed(a, 0:2) + placed(b, 2:5) -> concat(a, b), with zeros in any gaps."""
    axis, zeros = _axis_of(group[0]), new[group[0].inputs[0]]
    assert axis is not None
    parts: list[Node] = []
    filled = 0

    def fill_gap(stop: int) -> None:
        if filled < stop:
            parts.append(node_of(p.Slice(p.along(zeros.shape, axis, range(filled, stop))), zeros))

    for term in group:
        run, part = _region(term)[axis], new[term.inputs[1]]
        fill_gap(run.start)
        parts.append(node_of(p.add, parts.pop(), part) if run.start < filled else part)
        filled = run.stop
    fill_gap(zeros.shape[axis])
    return node_of(p.Concat(axis), *parts)


def _one_product(group: Sequence[Node], new: Mapping[Node, Node]) -> Node:
    """a @ b + c @ d + ... -> concat(a, c, ...) @ concat(b, d, ...)."""
    moves, _ = _behind_moves(group[0])
    products = [_behind_moves(term)[1] for term in group]
    left, right = ([new[product.inputs[i]] for product in products] for i in range(2))
    result = node_of(p.Matmul(), _concatenated(left, 2), _concatenated(right, 1))
    for move in reversed(moves):
        result = move.on([result])
    return result


def _concatenated(factors: Sequence[Node], axis: int) -> Node:
    """Transposed factors are joined as they lie."""
    if all(x.primitive == p.FLIP for x in factors):
        return node_of(p.FLIP, node_of(p.Concat(3 - axis), *[x.inputs[0] for x in factors]))
    return node_of(p.Concat(axis), *factors)
