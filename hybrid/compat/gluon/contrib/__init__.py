"""`mxnet.gluon.contrib`."""

from hybrid.compat.gluon.contrib import cnn, nn

__all__ = ["cnn", "nn"]
