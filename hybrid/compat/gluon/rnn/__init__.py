"""`mxnet.gluon.rnn`."""

from hybrid.compat.gluon.rnn.rnn_cell import *  # noqa: F403
from hybrid.compat.gluon.rnn.rnn_layer import *  # noqa: F403
