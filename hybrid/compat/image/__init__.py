"""`mxnet.image`."""
