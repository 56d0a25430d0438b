"""A table of a block's layers, with their output shapes and numbers of parameters."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from hybrid.core.state import Modes
from hybrid.ndarray import NDArray
from hybrid.nn.arguments import map_leaves
from hybrid.nn.parameter import Parameter

if TYPE_CHECKING:
    from hybrid.nn.block import Block


def summary(self: Block, *inputs: Any) -> None:
    """Run one eager prediction, and print a row for each block in the order that they finish."""
    rows: list[tuple[object, ...]] = [("Input", _shapes(inputs), 0)]
    used: list[Parameter] = []

    def add_row(block: Block, _: Any, output: Any) -> None:
        own = list(block.params.values())
        used.extend(own)
        rows.append((f"{type(block).__name__}-{len(rows)}", _shapes(output), _count(own)))

    with ExitStack() as stack, Modes(recording=False, training=False):
        for block in dict.fromkeys(block for _, block in self._descendants()):
            stack.enter_context(block._eagerly())
            if not block._only_chains_children:
                stack.enter_context(block.register_forward_hook(add_row))
        self(*inputs)

    total, unique = _count(used), _count(list(set(used)))
    trained = _count([parameter for parameter in used if parameter.grad_req != "null"])
    head, *body = (
        "{:>20}  {:>42} {:>15}".format(*row)
        for row in [("Layer (type)", "Output Shape", "Param #"), *rows]
    )
    totals = [
        "Parameters in forward computation graph, duplicate included",
        f"   Total params: {total}",
        f"   Trainable params: {trained}",
        f"   Non-trainable params: {total - trained}",
        f"Shared params in forward computation graph: {total - unique}",
        f"Unique parameters in model: {unique}",
    ]
    print("-" * 80, head, "=" * 80, *body, "=" * 80, *totals, "-" * 80, sep="\n")


def _count(parameters: list[Parameter]) -> int:
    return sum(parameter.list_data()[0].size for parameter in parameters)


def _shapes(nest: Any) -> str:
    shapes = map_leaves(lambda leaf: leaf.shape if isinstance(leaf, NDArray) else leaf, nest)
    return ", ".join(map(str, shapes)) if isinstance(nest, list | tuple) else str(shapes)
