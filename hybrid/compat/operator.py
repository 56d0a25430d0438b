"""`mxnet.operator`."""
