"""`mxnet.metric`."""
