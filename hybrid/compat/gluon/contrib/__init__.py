"""`mxnet.gluon.contrib`."""

from hybrid.compat.gluon.contrib import cnn, data, nn, rnn

__all__ = ["cnn", "data", "nn", "rnn"]
