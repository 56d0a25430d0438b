"""`mxnet.gluon.utils`."""
