"""`mxnet.gluon.block`, with the private attributes that scripts read."""

from hybrid.nn import Block, HybridBlock, SymbolBlock
from hybrid.nn.export import graph_of
from hybrid.nn.parameter import Parameter
from hybrid.nn.parameter_dict import ParameterDict
from hybrid.symbol import Symbol

__all__ = ["Block", "HybridBlock", "Parameter", "ParameterDict", "SymbolBlock"]


def _cached_graph(block: HybridBlock) -> tuple[list[Symbol], Symbol] | tuple[()]:
    """The inputs and outputs as symbols, once there is a graph."""
    if isinstance(block, SymbolBlock):
        graph, names = block._symbol, block._input_names
    elif block._plans is None or block._plans.example is None:
        return ()
    else:
        graph, names, _ = graph_of(block, [x.shape for x in block._plans.example[1]])
    variables = {node.name: node for node in graph.graph if node.operator is None}
    return [Symbol([(variables[name], 0)]) for name in names if name in variables], graph


HybridBlock._cached_graph = property(_cached_graph)  # type: ignore[attr-defined]
