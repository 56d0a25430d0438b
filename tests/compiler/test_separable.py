"""A depthwise convolution and the 1x1 after it, run as one step."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hybrid import nd, nn, shipping
from hybrid.compiler.cpu import separable
from hybrid.compiler.cpu.executable import CpuExecutable
from hybrid.nn.explain.timing import time_kernels


@pytest.fixture
def made(monkeypatch):
    """The pairs that were formed, with a cache so small that these images overflow it."""
    formed, step = [], separable.pair_step
    monkeypatch.setenv("HYBRID_DISABLE", "store,eager")
    monkeypatch.setattr(separable, "level2_bytes", lambda: 16 << 10)
    monkeypatch.setattr(separable, "thread_count", lambda: 1)
    monkeypatch.setattr(separable, "pair_step", lambda *given: formed.append(given) or step(*given))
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


@pytest.fixture
def paired(made, rng):
    net = Separable(24, 8, 1, 2, lambda x, _, y: y)
    check(net, (2, 3, 17, 13), rng)
    return net, nd.ones((2, 3, 17, 13))


def test_a_pair_is_explained_as_one_kernel_with_the_source_that_runs(paired, monkeypatch):
    (net, x), built, load = paired, set(), CpuExecutable.__init__

    def noting(self, host, table):
        built.update(code.unit.text for code in table.functions)
        load(self, host, table)

    monkeypatch.setattr(CpuExecutable, "__init__", noting)
    (pair,) = [kernel for kernel in net.explain(x).kernels if "depthwise" in kernel.method]
    assert (pair.method, pair.shape) == ("3x3, depthwise, then 1x1", (2, 8, 17, 13))
    assert {f"{net.depthwise.name}_fwd", f"{net.pointwise.name}_fwd"} <= set(pair.layers)
    pixels = 2 * 17 * 13
    assert pair.flops == pixels * (24 * (2 * 9 + 2) + 8 * (2 * 24 + 1))
    assert 0 < pair.bytes - 4 * pixels * (24 + 8) < 4 * pixels * 24  # The weights, and no more.
    units = re.split(r"\n?// ---- Unit \d+ of \d+ ----\n", pair.source)[1:]
    assert set(units) <= built and len(units) >= 4  # Two templates, and what each does after.


def test_a_profile_gives_a_pair_one_row(paired):
    net, x = paired
    assert all(row.seconds > 0 and row.launches == 1 for row in time_kernels(net, [x], 1).rows)


def test_a_pair_is_exported_to_c(paired, tmp_path):
    assert shipping.export(paired[0], "c", tmp_path).error == 0
    (number,) = [k.number for k in paired[0].explain(paired[1]).kernels if "then" in k.method]
    assert re.search(rf"^// +{number} .*, then ", (tmp_path / "model.c").read_text(), re.M)
