"""The operator graph: MXNet's operators under MXNet's names, with or without shapes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from hybrid.core.dtypes import DType, dtype_of_flag
from hybrid.core.errors import FormatError
from hybrid.core.value import Shape
from hybrid.ops.attributes import reader_for
from hybrid.ops.registry import Attributes, Operator

if TYPE_CHECKING:
    import networkx as nx
Entry: TypeAlias = "tuple[OpNode, int]"  # One output of a node.
_Input = TypeVar("_Input")

MOST_OUTPUTS = 100_000  # Of one node.
_NOT_WEIGHTS = (
    "label",
    "loc",
    "offset",
    "mask",
    "bbox_pred",
    "im_info",
    "state",
    "state_cell",
    "sequence_length",
)
_read_shape = reader_for(tuple[int, ...] | None)


class OpNode:
    """An operator applied to entries, or a variable if `operator` is None."""

    __slots__ = ("attributes", "inputs", "name", "notes", "operator", "output_count")

    def __init__(
        self,
        operator: Operator | None,
        name: str,
        attributes: Attributes | None = None,
        inputs: Sequence[Entry] = (),
        notes: dict[str, str] | None = None,
    ) -> None:
        self.operator, self.name, self.inputs = operator, name, list(inputs)
        self.attributes = attributes or {}
        self.notes = notes or {}  # Text that no computation reads, such as `__shape__`.
        self.output_count = 1
        if operator is None:
            return
        if operator.outputs is not None:
            outputs = operator.outputs(**operator.signature.defaults | self.attributes)
            self.output_count = outputs if isinstance(outputs, int) else len(outputs)
        if not 0 < self.output_count <= MOST_OUTPUTS:
            raise operator.error(
                f"node '{name}' has {self.output_count} outputs; 1 to {MOST_OUTPUTS} are possible"
            )
        if operator.signature.variadic:
            if not inputs:
                raise operator.error(f"node '{name}' needs at least one input")
        elif len(inputs) != len(names := operator.input_names(self.attributes)):
            raise operator.error(f"node '{name}' has {len(inputs)} inputs, but needs {names}")

    @property
    def kind(self) -> str:
        """The operator's name, or "null" for a variable, as in JSON."""
        return "null" if self.operator is None else self.operator.name

    @property
    def output_names(self) -> list[str]:
        if self.operator is None:
            return [self.name]
        return [f"{self.name}_{name}" for name in self.operator.output_names(self.attributes)]

    @property
    def states(self) -> list[OpNode]:
        """The inputs that this operator updates."""
        if self.operator is None or not self.operator.signature.states:
            return []
        named = zip(self.operator.input_names(self.attributes), self.inputs, strict=True)
        return [node for name, (node, _) in named if name in self.operator.signature.states]

    @property
    def weights(self) -> list[OpNode]:
        """The variables that this operator takes as weights, as opposed to data or labels."""
        operator = self.operator
        if operator is None or operator.weights is None:
            return []
        named = list(zip(operator.input_names(self.attributes), self.inputs, strict=False))[1:]
        return [n for name, (n, _) in named if n.operator is None and name not in _NOT_WEIGHTS]

    @property
    def noted_shape(self) -> Shape:
        """The shape that a variable was declared with. Unknown sizes are 0, and no shape is ()."""
        try:
            return tuple(max(n, 0) for n in _read_shape(self.notes.get("__shape__")) or ())
        except ValueError:
            raise self._bad_note("__shape__") from None

    @property
    def noted_dtype(self) -> DType | None:
        try:
            flag = int(self.notes.get("__dtype__", -1))
        except ValueError:
            raise self._bad_note("__dtype__") from None
        if (dtype := dtype_of_flag(flag)) is None and flag != -1:
            raise self._bad_note("__dtype__")
        return dtype

    def _bad_note(self, key: str) -> FormatError:
        return FormatError(
            f"variable '{self.name}' has a bad shape or dtype: {key} is {self.notes[key]!r:.200}"
        )

    def arranged(self, inputs: Sequence[_Input]) -> Sequence[_Input | None]:
        """One thing for each of `self.inputs`, as the operator takes them: None where unused."""
        assert self.operator is not None
        if self.operator.signature.variadic:
            return inputs
        named = dict(zip(self.operator.input_names(self.attributes), inputs, strict=True))
        return [named.get(name) for name in self.operator.signature.inputs]

    def __repr__(self) -> str:
        return f"{self.operator.name if self.operator else 'var'}({self.name})"


def to_networkx(heads: Iterable[Entry]) -> nx.DiGraph[OpNode]:
    """Everything behind `heads`, with an edge from each node to its users.

    Nodes come in MXNet's order, depth first with inputs before users, which fixes the order of
    a symbol's arguments.
    """
    import networkx as nx  # Here, since it takes as long to import as NumPy does.

    graph: nx.DiGraph[OpNode] = nx.DiGraph()
    pending = [(node, False) for node, _ in reversed(list(heads))]
    while pending:
        node, inputs_done = pending.pop()
        if inputs_done:
            graph.add_node(node)
            graph.add_edges_from((source, node) for source, _ in node.inputs)
        elif node not in graph:
            pending.append((node, True))
            pending.extend((source, False) for source, _ in reversed(node.inputs))
    return graph


def substitute(heads: Sequence[Entry], variables: Mapping[str, Entry]) -> list[Entry]:
    """A copy of the graph behind `heads`, with these entries in place of the named variables."""
    copies: dict[OpNode, OpNode] = {}

    def copied(entry: Entry) -> Entry:
        node, index = entry
        return (copies[node], index) if node in copies else variables[node.name]

    for node in to_networkx(heads):
        if node.operator is not None or node.name not in variables:
            inputs = list(map(copied, node.inputs))
            copies[node] = OpNode(
                node.operator, node.name, node.attributes, inputs, dict(node.notes)
            )
    return list(map(copied, heads))
