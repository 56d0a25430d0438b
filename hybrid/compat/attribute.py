"""`mxnet.attribute`."""

from hybrid.symbol.names import AttrScope

__all__ = ["AttrScope"]
