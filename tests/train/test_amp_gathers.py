import numpy as np
import pytest

from hybrid import nd, nn
from hybrid.train import amp


@pytest.fixture
def half():
    amp.init()
    yield nd.random.uniform(shape=(1, 4, 2, 2, 3)).astype("float16")
    amp.reset()


def test_slices_and_exponents_are_float32(half):
    guide, image = nd.ones((1, 5, 5)), nd.ones((1, 3, 5, 5))
    applied = nn.BilateralSliceApply()(half, guide, image)
    results = nd.bilateral_slice(half, guide), applied, nd.hurst_exponent(half)
    assert [y.dtype for y in results] == [np.float32] * 3


def test_a_hierarchical_softmax_is_float32_and_indices_keep_their_digits(half):
    layer, x = nn.HierarchicalSoftmax(3000), half.reshape(1, -1)
    layer.initialize()
    index = nd.array([2049])
    picked = layer(x, index)
    assert picked.dtype == np.float32
    assert picked.asscalar() == pytest.approx(nd.gather(layer(x), index, 1).asscalar(), 1e-5)
