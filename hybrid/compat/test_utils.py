"""`mxnet.test_utils`."""
