"""`mxnet.gluon.contrib`."""

from hybrid.compat.gluon.contrib import cnn, nn, rnn

__all__ = ["cnn", "nn", "rnn"]
