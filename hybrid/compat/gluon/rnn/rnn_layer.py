"""`mxnet.gluon.rnn.rnn_layer`."""

from hybrid.nn.rnn.layers import GRU, LSTM, RNN

__all__ = ["GRU", "LSTM", "RNN"]
