"""From a traced prediction to a draft: whole layers where ONNX has them, else primitives."""

import operator
from collections.abc import Sequence

import numpy as np

from hybrid.core.context import to_host
from hybrid.core.dtypes import is_complex
from hybrid.core.graph import Node
from hybrid.ndarray import NDArray
from hybrid.nn.block import Block
from hybrid.nn.parameter import Constant
from hybrid.onnx._exporting import primitives, recurrent  # noqa: F401 (it registers a layer)
from hybrid.onnx._exporting.draft import Draft, Tensor, constant
from hybrid.onnx._exporting.layers import LAYERS
from hybrid.onnx._exporting.tracing import Call, Prediction


class Arrays:
    """A block's arrays on the host. Each parameter is copied once, however often it is traced."""

    def __init__(self, block: Block) -> None:
        self._parameters = {
            id(array): parameter
            for parameter in block.collect_params().values()
            for array in parameter._arrays.values()
        }
        self._copies: dict[int, np.ndarray] = {}

    def tensor(self, array: NDArray) -> Tensor:
        value, parameter = array._read(), self._parameters.get(id(array))
        if parameter is None:
            return Tensor(value.dtype, to_host(value.read(), value.ctx))
        if id(array) not in self._copies:
            self._copies[id(array)] = to_host(value.read(), value.ctx)
        is_weight = not isinstance(parameter, Constant)
        return Tensor(value.dtype, self._copies[id(array)], parameter.name, is_weight)


class _Lowering:
    def __init__(self, prediction: Prediction, arrays: Arrays, block: Block) -> None:
        self.draft = Draft([Tensor(x.dtype, shape=x.shape) for x in prediction.inputs])
        self._tensors = dict(zip(prediction.inputs, self.draft.inputs, strict=True))
        self._tensors |= {node: arrays.tensor(array) for node, array in prediction.arrays.items()}
        self._tensors |= {key: constant(0) for key in prediction.keys}
        self._block, self._layers = block, prediction.layers

    def call(self, call: Call) -> None:
        inputs = [None if node is None else self.value(node) for node in call.inputs]
        self.draft.name, self.draft.line = call.name, call.line
        rule = LAYERS.get(call.operator)
        ends = [node for node in (*call.inputs[:1], *call.outputs) if node is not None]
        is_usual = all(node.size and not is_complex(node.dtype) for node in ends)
        results = rule(self.draft, call, *inputs) if rule and is_usual else None
        if results is None:
            for node in call.outputs:
                self.value(node, call)
            return
        results = results if isinstance(results, Sequence) else [results]
        for node, result in zip(call.outputs, results, strict=True):
            self._tensors[node], result.shape = result, node.shape

    def value(self, wanted: Node, call: Call | None = None) -> Tensor:
        """The tensor for `wanted`. What is still to be added for it is part of `call`."""
        missing, pending = set(), [wanted]
        while pending:
            if (node := pending.pop()) not in self._tensors and node not in missing:
                missing.add(node)
                pending.extend(node.inputs)
        for node in sorted(missing, key=operator.attrgetter("serial")):
            inputs = [self._tensors[source] for source in node.inputs]
            result = primitives.translate(self.draft, node, inputs)
            result = result or self._refuse(node, inputs, call)
            self._tensors[node], result.shape = result, node.shape
        return self._tensors[wanted]

    def _refuse(self, node: Node, inputs: list[Tensor], call: Call | None) -> Tensor:
        what = call.operator if call else str(node.primitive)
        where = f"the layer {self._layers.get(node, self._block.name)!r}"
        where += f" (node {call.name!r})" if call else ""
        if any(is_complex(x.dtype) for x in (node, *node.inputs)):
            what += " of complex numbers"
        return self.draft.refuse(inputs, node.dtype, what, where)


def lower(prediction: Prediction, arrays: Arrays, block: Block) -> Draft:
    lowering = _Lowering(prediction, arrays, block)
    for call in prediction.calls:
        lowering.call(call)
    lowering.draft.outputs = list(map(lowering.value, prediction.outputs))
    return lowering.draft
