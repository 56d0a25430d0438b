"""From an ONNX file to a model that can run, or to one error with all that stands in the way."""

import graphlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, inliner

from hybrid.core.dtypes import FLOAT32, INT64
from hybrid.core.errors import FormatError
from hybrid.formats.atomic import FileName
from hybrid.onnx._importing.graph import Graph, Model, Node, Port
from hybrid.onnx._importing.roles import take_weights
from hybrid.onnx._importing.rules import RULES
from hybrid.onnx._importing.stored import data_file, dtype_of, load_proto, read_tensor, type_name
from hybrid.onnx._importing.suppression import restore_fixed_shapes
from hybrid.onnx._importing.tensors import Tensor
from hybrid.onnx._problems import unsupported

_MOST_NODES = 1_000_000  # Once the model's functions are written out.
_STANDARD = ("", "ai.onnx")
_CONSTANT_TYPES = {
    "value_float": FLOAT32,
    "value_floats": FLOAT32,
    "value_int": INT64,
    "value_ints": INT64,
}


def read_model(path: FileName) -> Model:
    proto, reader = load_proto(path), _Reader(path)
    try:
        opset = max((x.version for x in proto.opset_import if x.domain in _STANDARD), default=0)
        if not proto.opset_import:
            raise FormatError("it names no opset, and may be cut short")
        _check_text(proto)
        source = (_inlined(proto) if proto.functions else proto).graph
        graph = reader.graph(source, ())
        inputs = [reader.port(x, is_input=True) for x in source.input if x.name in graph.inputs]
    except FormatError as reason:
        raise FormatError(f"{path}: {reason}") from None
    if reader.problems:
        raise unsupported(f"{path} has operators that cannot be imported", reader.problems)
    restore_fixed_shapes(graph)
    weights = take_weights(graph, [tensor.name for tensor in source.initializer])
    outputs = list(map(reader.port, source.output))
    return Model(graph, opset, inputs, outputs, weights, sorted(reader.data_files))


def _check_text(message: Any) -> None:
    """The parser hands over a name that is not UTF-8 as bytes."""
    for field in message.DESCRIPTOR.fields:
        if field.type not in (field.TYPE_STRING, field.TYPE_MESSAGE) or field.name == "doc_string":
            continue
        value = getattr(message, field.name)
        if isinstance(value, str | bytes) or hasattr(value, "DESCRIPTOR"):
            value = [value] if message.HasField(field.name) else []
        for item in value:
            if isinstance(item, bytes):
                raise FormatError(f"it is damaged: the {field.name} {item!r:.100} is not text")
            if not isinstance(item, str):
                _check_text(item)


def _all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g.node)


def _inlined(proto: onnx.ModelProto) -> onnx.ModelProto:
    def calls(nodes: Iterable[onnx.NodeProto]) -> list[tuple[str, str, str]]:
        return [(node.domain, node.op_type, node.overload) for node in _all_nodes(nodes)]

    bodies = {(f.domain, f.name, f.overload): calls(f.node) for f in proto.functions}
    sizes: dict[tuple[str, str, str], int] = {}
    try:
        for key in graphlib.TopologicalSorter(bodies).static_order():
            sizes[key] = min(1 + sum(sizes[x] for x in bodies.get(key, ())), _MOST_NODES + 1)
    except graphlib.CycleError:
        raise FormatError("one of its functions calls itself") from None
    if sum(sizes.get(key, 1) for key in calls(proto.graph.node)) > _MOST_NODES:
        raise FormatError(f"its functions expand to more than {_MOST_NODES} nodes")
    try:
        return inliner.inline_local_functions(proto)
    except (RuntimeError, onnx.checker.ValidationError) as reason:
        raise FormatError(f"its functions are damaged: {reason}") from None


class _Reader:
    def __init__(self, path: FileName) -> None:
        self._path = path
        self.problems: list[tuple[str, str]] = []
        self.data_files: set[Path] = set()

    def port(self, info: onnx.ValueInfoProto, is_input: bool = False) -> Port:
        kind = info.type.tensor_type
        dtype = dtype_of(kind.elem_type)
        if is_input and dtype is None:
            what = (
                f"the type {type_name(kind.elem_type)}" if kind.elem_type else "what is no tensor"
            )
            self.problems.append((what, f"the input {info.name!r}"))
        sizes = tuple(x.dim_value if x.dim_value > 0 else None for x in kind.shape.dim)
        return Port(info.name, sizes if kind.HasField("shape") else None, dtype)

    def _tensor(self, tensor: onnx.TensorProto, where: str) -> Tensor:
        if (dtype := dtype_of(tensor.data_type)) is None:
            self.problems.append((f"the type {type_name(tensor.data_type)}", where))
            return Tensor(np.zeros(1))
        if (file := data_file(tensor, self._path)) is not None:
            self.data_files.add(file)
        return Tensor(read_tensor(tensor, dtype, self._path))

    def graph(self, proto: onnx.GraphProto, outer: Collection[str]) -> Graph:
        constants = {x.name: self._tensor(x, f"the tensor {x.name!r}") for x in proto.initializer}
        for sparse in proto.sparse_initializer:
            self.problems.append(("sparse storage", f"the tensor {sparse.values.name!r}"))
            constants[sparse.values.name] = Tensor(np.zeros(1))
        inputs = [x.name for x in proto.input if x.name not in constants]
        outputs = [x.name for x in proto.output]
        sources, needed = _needed_nodes(proto)
        own, nodes = {*inputs, *constants}, []
        for source in sources:
            node = self._node(source, own, outer, needed)
            if missing := [
                name for name in node.inputs if name and name not in own and name not in outer
            ]:
                raise FormatError(
                    f"the node {node.name!r} reads {missing[0]!r}, which nothing before it makes"
                )
            if again := own.intersection(node.outputs):
                raise FormatError(f"the value {again.pop()!r} is made twice")
            own.update(filter(None, node.outputs))
            if node.operator == "Constant" and len(node.outputs) == 1:
                constants[node.outputs[0]] = self._constant(node)
            else:
                self._check(node)
                nodes.append(node)
        if missing := [name for name in outputs if name not in own and name not in outer]:
            raise FormatError(f"nothing makes the output {missing[0]!r}")
        read = dict.fromkeys([*(name for node in nodes for name in node.reads), *outputs])
        return Graph(inputs, outputs, nodes, constants, [name for name in read if name not in own])

    def _node(
        self, proto: onnx.NodeProto, own: set[str], outer: Collection[str], needed: set[str]
    ) -> Node:
        operator = proto.op_type if proto.domain in _STANDARD else f"{proto.domain}.{proto.op_type}"
        outputs = [name if name in needed else "" for name in proto.output]
        node = Node(operator, proto.name or proto.output[0], list(proto.input), outputs, {})
        for attribute in proto.attribute:
            value: Any
            if attribute.type == AttributeProto.GRAPH:
                value = self.graph(attribute.g, {*own, *outer})
            elif attribute.type == AttributeProto.TENSOR:
                value = self._tensor(attribute.t, f"the node {node.name!r}")
            elif attribute.name in ("to", "dtype") and attribute.type == AttributeProto.INT:
                value = dtype_of(attribute.i)
                value = type_name(attribute.i) if value is None else value
            elif attribute.ref_attr_name or not attribute.type:
                raise FormatError(f"the attribute {attribute.name!r} of {node.name!r} has no value")
            else:
                value = _decoded(helper.get_attribute_value(attribute))
            node.attributes[attribute.name] = value
        return node

    def _constant(self, node: Node) -> Tensor:
        for name, value in node.attributes.items():
            if isinstance(value, Tensor):
                return value
            numbers = value if isinstance(value, list) else [value]
            if name in _CONSTANT_TYPES and all(isinstance(x, int | float) for x in numbers):
                return Tensor(np.array(value, _CONSTANT_TYPES[name]))
        self.problems.append((f"Constant with {list(node.attributes)}", f"the node {node.name!r}"))
        return Tensor(np.zeros(1))

    def _check(self, node: Node) -> None:
        objections = [""]
        if (rule := RULES.get(node.operator)) is not None:
            objections = list(rule.objections(node.inputs, node.attributes))
            if rule.outputs is not None and any(node.outputs[rule.outputs :]):
                objections.append(f"with more than {rule.outputs} output{'s' * (rule.outputs > 1)}")
        where = f"the node {node.name!r}"
        self.problems += [(f"{node.operator} {text}".rstrip(), where) for text in objections]


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decoded, value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _needed_nodes(graph: onnx.GraphProto) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes on which the outputs depend, and the names that those and the outputs read."""
    needed, kept = {x.name for x in graph.output}, []
    for node in reversed(graph.node):
        if any(name in needed for name in node.output if name):
            kept.append(node)
            for inner in _all_nodes([node]):
                needed.update(inner.input)
                needed.update(x.name for attribute in inner.attribute for x in attribute.g.output)
    return kept[::-1], needed - {""}
