"""A finished draft as an ONNX model."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias, cast

import onnx
from onnx import helper, numpy_helper

from hybrid._version import VERSION
from hybrid.core.errors import MXNetError
from hybrid.onnx._exporting.draft import Draft, Tensor, type_code

Port: TypeAlias = tuple[str, Sequence[int | str | None]]  # An input's or output's name and shape.

OPSET = 17
_IR_VERSION = 8  # The first that has this opset, so that older runtimes take the file.
_MOST_BYTES = 2**31 - 2**24  # Of weights. A protocol buffer holds 2 GiB, the graph included.
_LARGEST_SHARED = 256  # Constants of up to this many bytes are written once.


class _Names:
    def __init__(self, reserved: Sequence[str] = ()) -> None:
        self._taken, self._uses = set(reserved), Counter[str]()

    def new(self, wish: str) -> str:
        name = wish = wish.encode("utf-8", "backslashreplace").decode() or "value"
        while name in self._taken:
            self._uses[wish] += 1
            name = f"{wish}_{self._uses[wish]}"
        self._taken.add(name)
        return name


def to_model(
    draft: Draft, name: str, inputs: Sequence[Port], outputs: Sequence[Port]
) -> onnx.ModelProto:
    """Trainable weights are initializers. Other constants are nodes, which no importer trains."""
    steps = draft.needed_steps()
    read = dict.fromkeys([*(x for step in steps for x in step.inputs if x), *draft.outputs])
    if (size := sum(x.array.nbytes for x in read if x.array is not None)) > _MOST_BYTES:
        raise MXNetError(f"the weights take {size / 2**30:.1f} GiB, and an ONNX file holds 2 GiB")
    model = helper.make_model(
        helper.make_graph([], _Names().new(name), [], []),
        producer_name="hybrid",
        producer_version=VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
    )
    graph, node_names = model.graph, _Names()
    value_names = _Names([port for port, _ in (*inputs, *outputs)])
    names: dict[Tensor | None, str] = {None: ""}
    for tensor, (port, shape) in zip(draft.inputs, inputs, strict=True):
        names[tensor] = port
        graph.input.append(helper.make_tensor_value_info(port, type_code(tensor.dtype), shape))
    for tensor, (port, shape) in zip(draft.outputs, outputs, strict=True):
        if tensor.array is None:
            names.setdefault(tensor, port)
        graph.output.append(helper.make_tensor_value_info(port, type_code(tensor.dtype), shape))

    def add_node(
        operator: str, sources: list[str], results: list[str], wish: str
    ) -> onnx.NodeProto:
        while sources and not sources[-1]:
            sources.pop()
        graph.node.append(helper.make_node(operator, sources, results, node_names.new(wish)))
        return cast(onnx.NodeProto, graph.node[-1])

    written: dict[object, str] = {}
    for tensor in read:
        if (array := tensor.array) is None:
            continue
        is_small = array.nbytes <= _LARGEST_SHARED and not tensor.name
        key = (array.dtype, array.shape, array.tobytes()) if is_small else id(array)
        if key not in written:
            written[key] = own = value_names.new(tensor.name or "constant")
            if tensor.is_weight:
                graph.initializer.append(numpy_helper.from_array(array, own))
            else:
                value = helper.make_attribute("value", numpy_helper.from_array(array))
                add_node("Constant", [], [own], own).attribute.append(value)
        names[tensor] = written[key]
    for step in steps:
        for tensor in step.outputs:
            if tensor not in names:
                names[tensor] = value_names.new(f"{step.name}_output")
        sources, results = ([names[x] for x in side] for side in (step.inputs, step.outputs))
        node = add_node(step.operator, sources, results, step.name)
        node.attribute.extend(helper.make_attribute(*pair) for pair in step.attributes.items())
    for tensor, (port, _) in zip(draft.outputs, outputs, strict=True):
        if names[tensor] != port:
            add_node("Identity", [names[tensor]], [port], port)
    return model
