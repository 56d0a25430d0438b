"""Writing mixed precision's casts into a graph, which then needs no `init`."""

import copy
from collections.abc import Mapping
from typing import Any

from hybrid.core.context import Context
from hybrid.core.dtypes import FLOAT32, DType
from hybrid.ndarray import NDArray
from hybrid.nn.export import graph_of
from hybrid.nn.hybrid_block import HybridBlock
from hybrid.nn.symbol_block import SymbolBlock
from hybrid.ops import casting
from hybrid.ops.casting import Rule
from hybrid.ops.registry import OPERATORS
from hybrid.symbol import Symbol, var
from hybrid.symbol.graph import Entry, OpNode
from hybrid.train.amp.policy import Conditions, Names, policy_for


class _Caster:
    """Casts the inputs of nodes, in order. Graphs have no types, so a cast may do nothing."""

    def __init__(self, half: DType) -> None:
        self._half = half
        self.may_be_half: set[OpNode] = set()
        self._casts: dict[tuple[Entry, DType], Entry] = {}

    def visit(self, node: OpNode, rule: Rule) -> None:
        assert node.operator is not None
        names = node.operator.input_names(node.attributes)
        positions = casting.operand_positions(node.operator, names, len(node.inputs))
        halves = [i for i in positions if node.inputs[i][0] in self.may_be_half]
        if rule is Rule.HALF:
            for i in positions:
                node.inputs[i] = self._cast(node.inputs[i], self._half)
        elif rule is Rule.SINGLE:
            for i in halves:
                node.inputs[i] = self._cast(node.inputs[i], FLOAT32)
        elif rule is not Rule.AS_GIVEN and halves and len(positions) > 1:
            attributes = {"num_outputs": len(positions), "cast_narrow": rule is Rule.NARROWEST}
            given = [node.inputs[i] for i in positions]
            cast = OpNode(OPERATORS["amp_multicast"], f"{node.name}_multicast", attributes, given)
            for port, i in enumerate(positions):
                node.inputs[i] = (cast, port)
        is_asked = node.attributes.get("dtype", FLOAT32) == self._half
        if is_asked or rule is Rule.HALF or (halves and rule is not Rule.SINGLE):
            self.may_be_half.add(node)

    def _cast(self, entry: Entry, dtype: DType) -> Entry:
        if (entry, dtype) not in self._casts:
            name = f"{entry[0].name}_{entry[1]}_as_{dtype}"
            cast = OpNode(OPERATORS["amp_cast"], name, {"dtype": dtype}, [entry])
            self._casts[entry, dtype] = (cast, 0)
        return self._casts[entry, dtype]


def convert_symbol(
    sym: Symbol,
    target_dtype: Any = "float16",
    target_dtype_ops: Names = None,
    fp32_ops: Names = None,
    conditional_fp32_ops: Conditions = None,
    excluded_sym_names: Names = None,
    data_names: Names = None,
    cast_optional_params: bool = False,
) -> Symbol:
    """A copy of a graph, with the casts that `init` would make as it ran.

    The nodes in `excluded_sym_names` take float32. With `cast_optional_params`, variables that
    are only read as `target_dtype` become it, except those in `data_names`.
    """
    policy = policy_for(target_dtype, target_dtype_ops, conditional_fp32_ops, fp32_ops)
    if not isinstance(sym, Symbol):
        raise TypeError(f"expected a Symbol, got {type(sym).__name__}")
    converted, caster = copy.deepcopy(sym), _Caster(policy.half)
    nodes, excluded = converted._nodes(), set(excluded_sym_names or ())
    if unknown := sorted({*excluded, *(data_names or ())} - {node.name for node in nodes}):
        raise ValueError(f"the graph has no node named {unknown[0]!r}")
    for node in nodes:
        if node.operator is None:
            if node.noted_dtype is not None and node.noted_dtype == policy.half:
                caster.may_be_half.add(node)
        elif node.name in excluded:
            caster.visit(node, Rule.SINGLE)
        else:
            caster.visit(node, policy.rule(node.operator, node.attributes))
    if cast_optional_params:
        _narrow_variables(converted, data_names or (), policy.half)
    return converted


def _narrow_variables(symbol: Symbol, kept: Any, half: DType) -> None:
    graph, heads = symbol.graph, {node for node, _ in symbol._entries}
    for node in graph:
        if node.operator is not None or node.name in kept or node in heads:
            continue
        users = graph.successors(node)
        if all(x.kind == "amp_cast" and x.attributes["dtype"] == half for x in users):
            node.notes |= var(node.name, dtype=half).list_attr()


def convert_model(
    sym: Symbol,
    arg_params: Mapping[str, NDArray],
    aux_params: Mapping[str, NDArray],
    target_dtype: Any = "float16",
    target_dtype_ops: Names = None,
    fp32_ops: Names = None,
    conditional_fp32_ops: Conditions = None,
    excluded_sym_names: Names = None,
    cast_optional_params: bool = False,
) -> tuple[Symbol, dict[str, NDArray], dict[str, NDArray]]:
    """`convert_symbol`, with the parameters in the types that the new graph takes."""
    data_names = [x for x in sym.list_inputs() if x not in arg_params and x not in aux_params]
    lists = target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    converted = convert_symbol(sym, target_dtype, *lists, data_names, cast_optional_params)
    types = {node.name: node.noted_dtype for node in converted._nodes() if node.operator is None}

    def fitted(arrays: Mapping[str, NDArray]) -> dict[str, NDArray]:
        return {
            name: array if (dtype := types.get(name)) is None else array.astype(dtype, copy=False)
            for name, array in arrays.items()
        }

    return converted, fitted(arg_params), fitted(aux_params)


def convert_hybrid_block(
    block: HybridBlock,
    target_dtype: Any = "float16",
    target_dtype_ops: Names = None,
    fp32_ops: Names = None,
    conditional_fp32_ops: Conditions = None,
    excluded_sym_names: Names = None,
    ctx: Context | None = None,
    cast_optional_params: bool = False,
) -> SymbolBlock:
    """A block's prediction in mixed precision, on a copy of its parameters.

    The block must be hybridized and have run once. With no `ctx` the copy stays where it is.
    """
    if not isinstance(block, HybridBlock):
        raise TypeError(f"expected a HybridBlock, got {type(block).__name__}")
    with casting.suspended():
        graph, input_names, arrays = graph_of(block, None)
    lists = target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    graph, arrays, _ = convert_model(graph, arrays, {}, target_dtype, *lists, cast_optional_params)
    converted = SymbolBlock(graph, [var(name) for name in input_names])
    for name, parameter in converted.params.items():
        array = arrays[name]
        parameter.cast(array.dtype)
        parameter.shape = array.shape
        parameter.initialize("zeros", ctx or array.context)
        parameter.set_data(array)
    return converted
