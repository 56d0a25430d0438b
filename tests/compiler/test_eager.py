import numpy as np
import pytest
from numpy.testing import assert_allclose

from hybrid import autograd, nd, nn
from hybrid.compiler.profile import profile
from hybrid.core.errors import MXNetError


def test_large_eager_operators_run_as_kernels_with_numpys_results(rng, monkeypatch):
    net = nn.HybridSequential()
    net.add(nn.Conv2D(32, 3, padding=1), nn.BatchNorm(), nn.ELU(), nn.AvgPool2D())
    net.initialize()
    x = nd.array(rng.normal(size=(2, 8, 64, 64)))
    head = nd.array(rng.normal(size=(2, 32, 32, 32)))
    results = {}
    for disabled in ("eager", ""):
        monkeypatch.setenv("HYBRID_DISABLE", disabled)
        net(x)
        net[1].running_mean.set_data(nd.zeros(32))
        with profile() as timings:
            with autograd.record():
                y = net(x)
            y.backward(head)
        assert any(timing.kernel.name.startswith("conv") for timing in timings) == (not disabled)
        kept = y, net[0].weight.grad(), net[1].gamma.grad(), net[1].running_mean.data()
        results[disabled] = [array.asnumpy() for array in kept]
    for actual, expected in zip(results[""], results["eager"], strict=True):
        assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def test_a_large_operator_gives_the_same_error_as_a_small_one():
    with pytest.raises(MXNetError, match=r"(?s)Convolution: .*\(4, 8, 3, 3\).*test_eager.py"):
        nd.Convolution(
            nd.ones((1, 8, 80, 80)), nd.ones((4, 7, 3, 3)), kernel=(3, 3), num_filter=4, no_bias=1
        )


def test_an_error_inside_a_layer_names_the_users_line(hybridize):
    layer = nn.Dense(2, in_units=3)
    layer.initialize()
    layer.hybridize(hybridize)
    with pytest.raises(MXNetError, match=r"(?s)FullyConnected: .*at \S*test_eager.py"):
        layer(nd.ones((1, 4)))
