"""`mxnet.visualization`."""

import math
from collections.abc import Mapping, Sequence

from hybrid.core.value import Shape
from hybrid.symbol import Symbol
from hybrid.symbol.graph import Entry, OpNode
from hybrid.symbol.infer import infer_shapes

__all__ = ["print_summary"]

_HEADINGS = ("Layer (type)", "Output Shape", "Param #", "Previous Layer")


def print_summary(
    symbol: Symbol,
    shape: Mapping[str, Shape] | None = None,
    line_length: int = 120,
    positions: Sequence[float] = (0.44, 0.64, 0.74, 1.0),
) -> None:
    """Print a row for each layer. Shapes, less the batch axis, and counts need the input `shape`.

    `positions` are where the columns end, in characters or as fractions of `line_length`.
    """
    if not isinstance(symbol, Symbol):
        raise TypeError(f"print_summary takes a Symbol, got {type(symbol).__name__}")
    nodes = symbol._nodes()
    shapes: dict[Entry, Shape] = {}
    if shape is not None:
        shapes = infer_shapes(nodes, symbol._by_name((), dict(shape)), partial=False)
        if unknown := [node.name for node in nodes if (node, 0) not in shapes]:
            raise ValueError(f"the shape of {unknown[0]!r} does not follow from {dict(shape)}")
    ends = [int(end * line_length if positions[-1] <= 1 else end) for end in positions]

    def print_row(fields: Sequence[object]) -> None:
        line = ""
        for field, end in zip(fields, ends, strict=True):
            line = f"{line}{field}"[: end - 1].ljust(end)
        print(line.rstrip())

    weights = {weight for node in nodes for weight in node.weights}
    uncounted = weights - {state for node in nodes for state in node.states}
    total = 0
    print_row(_HEADINGS)
    print("=" * line_length)
    for node in nodes:
        if node not in weights:
            own: set[OpNode] = uncounted.intersection(node.weights)
            uncounted -= own  # A shared weight counts once.
            count = sum(math.prod(shapes.get((weight, 0), (0,))) for weight in own)
            total += count
            sizes = "x".join(map(str, shapes.get((node, 0), ())[1:]))
            before = ", ".join(source.name for source, _ in node.inputs if source not in weights)
            print_row((f"{node.name}({node.kind})", sizes, count, before))
    print("=" * line_length)
    print(f"Total params: {total}")
