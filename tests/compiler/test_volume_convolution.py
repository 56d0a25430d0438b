"""3-D convolution on a CPU: by Winograd plane by plane, and directly over a padded copy."""

import numpy as np
import pytest
from compiler.test_heavy import check
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid import nd, nn
from hybrid.compiler.cpu import CpuBackend, winograd


@pytest.mark.parametrize("algorithm", [(2, False), (4, False), (4, True)])
@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [
        ((2, 16, 4, 9, 10), 32, {"kernel": (3, 3, 3), "pad": (1, 1, 1)}),
        ((1, 83, 3, 6, 7), 70, {"kernel": (3, 3, 3), "pad": (2, 0, 1)}),
        ((1, 17, 3, 9, 10), 16, {"kernel": (2, 5, 5), "pad": (1, 2, 1)}),
        ((2, 16, 2, 6, 9), 16, {"kernel": (1, 3, 5)}),
        ((2, 21, 3, 5, 9), 17, {"kernel": (1, 3, 3)}),
        ((2, 18, 7, 5, 5), 19, {"kernel": (2, 3, 3), "stride": (2, 1, 1), "dilate": (3, 1, 1)}),
    ],
)
def test_values_and_gradients(rng, monkeypatch, algorithm, image, filters, options):
    def forced(problem, estimates):
        return min(estimates, key=lambda x: (x.winograd != algorithm[0], x != algorithm))

    monkeypatch.setattr(CpuBackend.__init__, "__defaults__", (forced,))
    monkeypatch.setattr(winograd, "_SHARED_BYTES", 0)  # So that tiles take several steps.

    def function(F, x, w):
        return F.Convolution(x, w, num_filter=filters, no_bias=True, **options)

    check(function, [image, (filters, image[1], *options["kernel"])], mx.cpu(), rng)


def test_the_cost_model_takes_it_for_an_ordinary_layer():
    layer, x = nn.Conv3D(32, 3, padding="same"), nd.ones((1, 32, 8, 16, 16))
    layer.initialize()
    templates = [kernel.template for kernel in layer.plan(x).kernels if kernel.template]
    assert [template.primitive.winograd for template in templates] == [4]


@pytest.mark.parametrize(
    ("operator", "options"),
    [
        ("Convolution", {"kernel": (2, 5, 3), "pad": (1, 5, 0), "dilate": (2, 1, 1)}),
        ("Convolution", {"kernel": (3, 3, 3), "pad": (1, 1, 1), "stride": (2, 1, 3)}),
        ("Deconvolution", {"kernel": (3, 2, 2), "pad": (1, 0, 2)}),
    ],
)
def test_direct_convolution_over_a_padded_copy(rng, operator, options):
    def function(F, x, w):
        return getattr(F, operator)(x, w, num_filter=6, num_group=2, no_bias=True, **options)

    check(function, [(2, 6, 4, 5, 7), (6, 3, *options["kernel"])], mx.cpu(), rng)


@pytest.mark.parametrize("kernel", [(1, 1, 1), (3, 3, 3)])
def test_results_whose_channels_are_a_power_of_two_apart(rng, kernel):
    def function(F, x, w):
        return F.Convolution(x, w, kernel=kernel, num_filter=70, no_bias=True)

    image = (2, 16, *(n + size - 1 for n, size in zip((2, 4, 32), kernel, strict=True)))
    check(function, [image, (70, 16, *kernel)], mx.cpu(), rng)


def test_channels_that_were_sliced_off_do_not_reach_the_result(rng):
    def function(F, x, w):
        wide = F.Pooling(x, kernel=(1, 1, 1), pool_type="avg")  # It puts channels side by side.
        kept = F.slice_axis(wide, axis=1, begin=0, end=33)
        return F.Convolution(kept, w, kernel=(3, 3, 3), num_filter=32, no_bias=True), wide

    x, w = rng.normal(size=(1, 48, 5, 18, 18)), rng.normal(size=(32, 33, 3, 3, 3))
    x[:, 33:] = np.nan
    windows = np.lib.stride_tricks.sliding_window_view(x[:, :33], (3, 3, 3), axis=(2, 3, 4))
    block = nn.HybridLambda(function)
    block.hybridize()
    actual = block(nd.array(x), nd.array(w))[0].asnumpy()
    assert_allclose(actual, np.einsum("ncdhwijk,fcijk->nfdhw", windows, w), atol=2e-3)
