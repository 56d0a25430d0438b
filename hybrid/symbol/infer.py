"""Working out the shapes and types in an operator graph, without computing anything.

Shapes come from running each operator on values that hold no data. Those of variables come from
the first operator that decides them, as a convolution does for its weight.
"""

from collections.abc import Mapping, Sequence

from hybrid.core import random
from hybrid.core.context import cpu
from hybrid.core.dtypes import FLOAT32, HALVES, INT64, DType, complex_dtype, is_complex
from hybrid.core.errors import MXNetError, OperandError
from hybrid.core.graph import Recorder, input_like
from hybrid.core.state import Modes
from hybrid.core.value import Shape, Spec, Value
from hybrid.ops.registry import Attributes
from hybrid.symbol.graph import Entry, OpNode

# What their output must be, their input must be too.
_KEEP_SHAPE = ("Activation", "BlockGrad", "Cast", "_copy", "amp_cast", "identity")
_ALIKE_INPUTS = ("elemwise_", "broadcast_", "add_n", "_maximum", "_minimum", "_power", "where")
_FILLED = ("_zeros", "_ones", "_full")
_MOST_SIZES_TRIED = 8
_PROBE_SIZES = (256, 512)  # Any two that a network's strides are likely to divide.


def infer_types(nodes: Sequence[OpNode], given: Mapping[str, DType]) -> dict[Entry, DType]:
    """The types that follow from those given. Operators need shapes to run, so this has rules."""
    types: dict[Entry, DType] = {}
    for node in nodes:
        if node.operator is None:
            dtype = given.get(node.name, node.noted_dtype)
        else:
            dtype = _type_of_outputs(node, types)
        if dtype is None:
            continue
        each: Sequence[DType] = [dtype] * node.output_count
        if node.operator is not None and node.operator.types is not None:
            each = node.operator.types(dtype, **node.operator.signature.defaults | node.attributes)
        types.update({(node, i): dtype for i, dtype in enumerate(each)})
    return types


def _type_of_outputs(node: OpNode, types: dict[Entry, DType]) -> DType | None:
    """Also gives the node's variables of unknown type that of its other inputs."""
    kind, asked = node.kind, node.attributes.get("dtype")
    if kind == "amp_multicast":  # Its inputs may differ, so none takes on another's type.
        known = sorted(
            (types.get(entry, FLOAT32) for entry in node.inputs), key=lambda x: x.itemsize
        )
        return known[0 if node.attributes.get("cast_narrow") else -1]
    peers = node.inputs[1:] if kind in ("Embedding", "where") else node.inputs
    common = next((types[entry] for entry in peers if entry in types), None)
    if common is None and (kind == "Embedding" or not peers):
        common = FLOAT32 if asked is None else asked
    if common is not None:
        keeps_wide = common in HALVES and "BatchNorm" in kind
        for entry in peers:
            if entry[0].operator is None:
                types.setdefault(entry, FLOAT32 if keeps_wide else common)
        known = [types[entry] for entry in peers if entry in types]
        common = complex_dtype(*known) if any(map(is_complex, known)) else common
    if kind in ("shape_array", "size_array"):
        return INT64
    return common if asked is None else asked


def has_open_size(node: OpNode) -> bool:
    """MXNet writes a recurrent network's first state as zeros whose batch size is 0."""
    return node.kind in _FILLED and 0 in node.attributes.get("shape", ())


def closed_attributes(node: OpNode, size: int) -> Attributes:
    if not has_open_size(node):
        return node.attributes
    return node.attributes | {"shape": tuple(n or size for n in node.attributes["shape"])}


class Inference:
    """`values` holds the shape and type of every entry that follows from the given variables."""

    def __init__(
        self, nodes: Sequence[OpNode], shapes: Mapping[str, Shape], dtypes: Mapping[str, DType]
    ) -> None:
        self._nodes, self._types = nodes, infer_types(nodes, dtypes)
        self.declared = {
            node: shapes.get(node.name, node.noted_shape) for node in nodes if node.operator is None
        }
        self.values: dict[Entry, Value] = {}
        self.open_size = 0  # What stands in for the 0 of `has_open_size`.
        sizes = [0]
        if any(map(has_open_size, nodes)):
            weights = {weight for node in nodes for weight in node.weights}
            inputs = [shape for node, shape in self.declared.items() if node not in weights]
            sizes = list(dict.fromkeys(n for shape in inputs for n in shape if n)) or sizes
        errors, stream = [], random.get_state()
        try:
            for size in sizes[:_MOST_SIZES_TRIED]:
                try:
                    with Modes(recorder=Recorder(), trace=None, recording=False, training=False):
                        self._solve(size)
                    return
                except OperandError as error:
                    errors.append(error)
            raise errors[0]
        finally:
            random.set_state(stream)

    def _solve(self, open_size: int) -> None:
        self.values, self.open_size = {}, open_size
        for node, shape in self.declared.items():
            if shape and all(shape):
                self._decide(node, shape)
        waiting = [node for node in self._nodes if node.operator is not None]
        while waiting:
            before = len(self.values)
            waiting = [node for node in waiting if not self._visit(node)]
            if len(self.values) == before:
                break

    def _decide(self, variable: OpNode, shape: Shape) -> None:
        spec = Spec(shape, self._types.get((variable, 0), FLOAT32))
        self.values[variable, 0] = Value(*spec, cpu(), node=input_like(spec))

    def _visit(self, node: OpNode) -> bool:
        """Work out the node's outputs, and say whether that was possible."""
        assert node.operator is not None
        if has_open_size(node) and not self.open_size:
            return False
        try:
            if not all(entry in self.values for entry in node.inputs):
                for entry, shape in self._wanted(node):
                    self._require(entry, shape)
                if not all(entry in self.values for entry in node.inputs):
                    return False
            inputs = node.arranged([self.values[entry] for entry in node.inputs])
            outputs, _ = node.operator.run(inputs, closed_attributes(node, self.open_size))
        except OperandError as error:
            raise OperandError(f"{error}\n  in the node '{node.name}'") from None
        except MXNetError:  # It asked for numbers, so its shape depends on data.
            return False
        self.values.update({(node, i): value for i, value in enumerate(outputs)})
        return True

    def _wanted(self, node: OpNode) -> list[tuple[Entry, Shape]]:
        """The shapes that the node expects of its inputs, given those that are known."""
        operator = node.operator
        assert operator is not None
        if operator.weights is not None and node.inputs[0] in self.values:
            shapes = operator.weight_shapes(self.values[node.inputs[0]].shape, node.attributes)
            named = zip(operator.input_names(node.attributes), node.inputs, strict=False)
            return [(entry, shapes[name]) for name, entry in named if name in shapes]
        known = [self.values[entry].shape for entry in node.inputs if entry in self.values]
        if known and node.kind.startswith(_ALIKE_INPUTS) and node.kind != "broadcast_like":
            return [(entry, known[0]) for entry in node.inputs]
        return []

    def _require(self, entry: Entry, shape: Shape) -> None:
        if entry in self.values:
            return
        node, between = entry[0], []
        while node.kind in _KEEP_SHAPE or node.kind.endswith("_scalar"):
            between.append(node)
            node = node.inputs[0][0]
        if node.operator is not None or (node, 0) in self.values:
            return
        declared = self.declared[node] or shape
        if len(declared) != len(shape) or any(
            n not in (0, m) for n, m in zip(declared, shape, strict=True)
        ):
            raise OperandError(f"'{node.name}' needs the shape {shape}, but has {declared}")
        self._decide(node, shape)
        for step in reversed(between):
            self._visit(step)


def infer_shapes(
    nodes: Sequence[OpNode], given: Mapping[str, Shape], partial: bool
) -> dict[Entry, Shape]:
    """The known shapes. With `partial`, also those in which some sizes are unknown, and so 0."""
    inference = Inference(nodes, given, {})
    shapes = {entry: value.shape for entry, value in inference.values.items()}
    vague = {n: s for n, s in inference.declared.items() if s and (n, 0) not in shapes}
    if not partial or not vague:
        return shapes
    # A size is known if it is the same whatever is put in place of the unknown ones.
    weights = {weight for node in nodes for weight in node.weights}
    inputs = {node.name: shape for node, shape in vague.items() if node not in weights}
    try:
        first, second = (
            Inference(nodes, {**given, **_filled(inputs, size)}, {}).values for size in _PROBE_SIZES
        )
    except OperandError:
        first = second = {}
    for entry, value in first.items():
        if entry in second and value.ndim == second[entry].ndim:
            sizes = zip(value.shape, second[entry].shape, strict=True)
            shapes.setdefault(entry, tuple(n if n == m else 0 for n, m in sizes))
    return {(node, 0): shape for node, shape in vague.items()} | shapes


def _filled(shapes: Mapping[str, Shape], size: int) -> dict[str, Shape]:
    return {name: tuple(n or size for n in shape) for name, shape in shapes.items()}
