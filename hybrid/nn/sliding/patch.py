"""What a patch classifier does to one patch, and how large a patch it takes."""

import math
from dataclasses import dataclass
from typing import Any

from hybrid.core import primitives as p
from hybrid.core.dispatch import Kind
from hybrid.core.errors import MXNetError, OperandError
from hybrid.core.graph import Graph, Node, input_like
from hybrid.core.state import Modes
from hybrid.core.value import Shape, Value
from hybrid.ndarray import NDArray
from hybrid.ndarray.control import leaves
from hybrid.nn.arguments import hollow
from hybrid.nn.hybrid_block import HybridBlock
from hybrid.ops import casting
from hybrid.ops.windows import spans
from hybrid.symbol import Group, var
from hybrid.symbol.graph import Entry, OpNode
from hybrid.symbol.names import Names
from hybrid.symbol.trace import Trace

WINDOWED = ("Convolution", "Pooling")
REDUCTIONS = ("sum", "mean", "max", "min", "argmax", "argmin")


def refusal(node: OpNode, reason: str) -> OperandError:
    return OperandError(f"dense_predictor: '{node.name}' ({node.kind}) {reason}")


def options_of(node: OpNode) -> dict[str, Any]:
    """All its attributes, with the defaults."""
    assert node.operator is not None
    return node.operator.signature.defaults | node.attributes


def window_of(node: OpNode) -> tuple[Shape, Shape]:
    """The spans and the strides of a convolution or a pooling."""
    options = options_of(node)
    if any(options["pad"]):
        raise refusal(
            node,
            "pads each patch with zeros, where a volume has that patch's neighbours. "
            "A patch classifier must use padding='valid'",
        )
    ones = (1,) * len(options["kernel"])
    return spans(options["kernel"], options.get("dilate") or ones), options["stride"] or ones


@dataclass
class PatchGraph:
    """A prediction on a batch of patches."""

    patches: Entry
    outputs: list[Entry]
    nest: Any  # How the network packs its outputs.
    arrays: dict[str, NDArray]  # For the other variables.
    primitives: dict[Entry, Node]

    def shape(self, entry: Entry) -> Shape:
        return self.primitives[entry].shape

    def is_elementwise(self, node: OpNode) -> bool:
        """Whether each element of the result depends on that element of the inputs alone."""
        inputs = [self.primitives[entry] for entry in node.inputs]
        return node.output_count == 1 and all(
            step.kind is Kind.ELEMENTWISE
            or isinstance(step.primitive, p.Constant | p.Broadcast | p.CustomGradient)
            or (isinstance(step.primitive, p.Reshape) and _only_adds_axes(step))
            for step in Graph(inputs, [self.primitives[node, 0]]).nodes
        )


def _only_adds_axes(reshape: Node) -> bool:
    before = reshape.inputs[0].shape
    return reshape.shape == (1,) * (len(reshape.shape) - len(before)) + before


def trace_patches(net: HybridBlock, patches: Value) -> PatchGraph:
    """`patches` needs no data."""

    def refuse(reason: str, line: str) -> None:
        raise MXNetError(f"dense_predictor: the code at {line} {reason}, so it has no fixed graph")

    stand_in = Value(patches.shape, patches.dtype, patches.ctx, node=input_like(patches))
    trace = Trace(patches.ctx, refuse, is_replayed=False)
    with Modes(recording=False, training=False), casting.suspended(), trace.active(), Names():
        nest, results = hollow(net._run((trace.argument(NDArray._wrap(stand_in)),), {}))
        outputs = [trace.entry(result._read()) for result in results]
    first, *others = trace.sources
    arrays = {source.variable.name: source.array for source in others}
    primitives = {entry: node for node, entry in trace._entries.items()}
    return PatchGraph((first.variable, 0), outputs, nest, arrays, primitives)


def nodes_without_shapes(net: HybridBlock) -> list[OpNode]:
    """The network's operators, inputs first. There are none if its code needs shapes."""
    try:
        with Modes(recording=False, training=False), Names():
            outputs = Group(list(leaves(net._run((var("patches"),), {}))))
    except (MXNetError, TypeError, AttributeError, NotImplementedError):
        return []
    return [node for node in outputs.graph if node.operator is not None]


def _unknown(reason: str) -> ValueError:
    return ValueError(
        f"dense_predictor cannot tell the size of a patch, since {reason}. Give patch_shape"
    )


def smallest_patch(net: HybridBlock, nodes: list[OpNode], channels_last: bool) -> Shape:
    """The least extents that give one prediction. If a Dense layer leaves a choice, a cube."""
    windowed = [node for node in nodes if node.kind in WINDOWED]
    if not windowed:
        raise _unknown("the network shows no convolution or pooling until it has an input")
    rank = len(options_of(windowed[0])["kernel"])
    for node in nodes:
        if node.kind in REDUCTIONS and not _is_vector(node.inputs[0][0]):
            raise _unknown(f"'{node.name}' may reduce a map of any size")
        if node.kind == "Pooling" and options_of(node)["global_pool"]:
            raise _unknown(f"'{node.name}' pools a map of any size")
    weights = {parameter.name: parameter.shape for parameter in net.collect_params().values()}
    needs: dict[OpNode, Shape] = {}
    patch, is_guess = (1,) * rank, False
    for node in reversed(nodes):
        need = needs.get(node, (1,) * rank)
        if node.kind in WINDOWED:
            axes = zip(need, *window_of(node), strict=True)
            need = tuple((n - 1) * stride + span for n, span, stride in axes)
        elif node.kind in ("slice", "slice_axis"):
            need = _before_crop(node, need, first_axis=2 - channels_last)
        elif _flattens_a_map(node):
            need = _cube_before(node, weights.get(node.inputs[1][0].name), rank)
            is_guess |= max(need) > 1
        for source, _ in node.inputs:
            needs[source] = tuple(map(max, need, needs.get(source, need)))
        patch = tuple(map(max, patch, need))
    if is_guess and len(set(patch)) > 1:
        raise _unknown("its windows are not cubes, and a Dense layer takes maps of several shapes")
    return patch


def _flattens_a_map(node: OpNode) -> bool:
    if node.kind != "FullyConnected" or _is_vector(node.inputs[0][0]):
        return False
    return bool(options_of(node)["flatten"]) or node.inputs[0][0].kind in ("Flatten", "Reshape")


def _is_vector(node: OpNode) -> bool:
    while node.inputs and node.kind not in (*WINDOWED, "FullyConnected"):
        node = node.inputs[0][0]
    return node.kind == "FullyConnected"


def _channels(node: OpNode) -> int:
    """Of the map that a node gives. It is 0 if they are the input's."""
    pieces = 1
    while node.inputs and node.kind not in ("Convolution", "Concat"):
        pieces *= options_of(node)["pieces"] if node.kind == "maxout" else 1
        node = node.inputs[0][0]
    if node.kind == "Concat":
        parts = [_channels(source) for source, _ in node.inputs]
        return all(parts) * sum(parts) // pieces
    return int(node.attributes.get("num_filter", 0)) // pieces


def _cube_before(dense: OpNode, weight: Shape | None, rank: int) -> Shape:
    if not weight or not weight[1]:
        raise _unknown(f"'{dense.name}' has not yet seen an input")
    channels = _channels(dense.inputs[0][0])
    cube = (round((weight[1] / (channels or 1)) ** (1 / rank)),) * rank
    if channels * math.prod(cube) != weight[1]:
        raise _unknown(f"the {weight[1]} inputs of '{dense.name}' are no square or cubic map")
    return cube


def _before_crop(node: OpNode, need: Shape, first_axis: int) -> Shape:
    options = options_of(node)
    if node.kind == "slice":
        bounds = dict(enumerate(zip(options["begin"], options["end"], strict=True)))
    else:
        bounds = {options["axis"] % (len(need) + 2): (options["begin"], options["end"])}
    sizes = []
    for axis, size in enumerate(need, first_axis):
        begin, end = (bound or 0 for bound in bounds.get(axis, (0, 0)))
        sizes.append(end if end > 0 else max(size + begin - end, -begin))
    return tuple(sizes)
