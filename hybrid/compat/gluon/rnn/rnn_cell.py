"""`mxnet.gluon.rnn.rnn_cell`."""

from hybrid.nn.rnn.base import HybridRecurrentCell, RecurrentCell
from hybrid.nn.rnn.cells import GRUCell, LSTMCell, RNNCell
from hybrid.nn.rnn.containers import BidirectionalCell, HybridSequentialRNNCell, SequentialRNNCell
from hybrid.nn.rnn.modifiers import DropoutCell, ModifierCell, ResidualCell, ZoneoutCell

__all__ = [
    "BidirectionalCell",
    "DropoutCell",
    "GRUCell",
    "HybridRecurrentCell",
    "HybridSequentialRNNCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RecurrentCell",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
]
