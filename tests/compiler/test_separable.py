"""A depthwise convolution and the 1x1 after it, run as one step."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hybrid import nd, nn
from hybrid.compiler.cpu import separable


@pytest.fixture
def made(monkeypatch):
    """The pairs that were formed, with a cache so small that these images overflow it."""
    formed, step = [], separable._pair_step
    monkeypatch.setenv("HYBRID_DISABLE", "store,eager")
    monkeypatch.setattr(separable, "level2_bytes", lambda: 16 << 10)
    monkeypatch.setattr(separable, "thread_count", lambda: 1)
    monkeypatch.setattr(
        separable, "_pair_step", lambda *given: formed.append(given) or step(*given)
    )
    return formed


class Separable(nn.HybridBlock):
    def __init__(self, channels, filters, stride, rank, finish):
        super().__init__()
        conv, self._finish = (nn.Conv1D, nn.Conv2D, nn.Conv3D)[rank - 1], finish
        self.spread = conv(channels, 1)
        self.depthwise = conv(channels, 3, stride, 1, groups=channels, activation="relu")
        self.pointwise = conv(filters, 1)

    def hybrid_forward(self, F, x):
        x = self.spread(x)
        between = self.depthwise(x)
        return self._finish(x, between, self.pointwise(between))


def check(net, shape, rng):
    net.initialize("xavier")
    x = rng.normal(size=shape)
    net.cast("float64")
    wanted = net(nd.array(x, dtype="float64")).asnumpy()
    net.cast("float32")
    net.hybridize()
    assert_allclose(net(nd.array(x)).asnumpy(), wanted, atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_random_pairs_match_float64(seed, made):
    rng, rank = np.random.default_rng(seed), (2, 2, 1, 2, 3, 2)[seed]
    channels, filters = int(rng.integers(16, 28)), int(rng.integers(2, 72))
    shape = (9 if rank == 1 else 2, 3, *rng.integers(16, 24, rank) // (1 + (rank == 3)))
    check(Separable(channels, filters, 1 + seed % 2, rank, lambda x, _, y: y), shape, rng)
    assert len(made) == 1


def test_a_residual_may_join_a_pair(made, rng):
    check(Separable(24, 24, 1, 2, lambda x, _, y: x + y), (2, 3, 17, 13), rng)
    assert len(made) == 1


def test_a_value_with_another_reader_is_kept_whole(made, rng):
    check(Separable(24, 24, 1, 2, lambda x, between, y: between * y), (2, 3, 17, 13), rng)
    assert not made
