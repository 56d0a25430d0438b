"""`mxnet.gluon.rnn`."""
