"""`mxnet.gluon.block`."""

from hybrid.nn import Block, HybridBlock, SymbolBlock

__all__ = ["Block", "HybridBlock", "SymbolBlock"]
