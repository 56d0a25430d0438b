"""Inputs that need no seed, so that MXNet's results for them can be written down."""

import math

import numpy as np
from numpy.testing import assert_allclose

from hybrid import gluon, nd


def wave(*shape):
    return nd.array(np.sin(np.arange(math.prod(shape)) * 1.7).reshape(shape))


def assert_printed(got, printed):
    """`got` has the numbers that MXNet 1.9.1 printed, to four places."""
    assert_allclose(got.asnumpy().ravel(), np.ravel(printed), atol=1e-4)


def as_block(function, hybridize=True):
    """`function(F, *inputs)` as a block."""
    block = gluon.nn.HybridLambda(function)
    block.hybridize(hybridize)
    return block
