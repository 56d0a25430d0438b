"""`mxnet.gluon.data`."""
