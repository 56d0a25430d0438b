"""`mxnet.gluon.model_zoo`."""

from hybrid.compat.gluon.model_zoo import model_store, vision

__all__ = ["model_store", "vision"]
