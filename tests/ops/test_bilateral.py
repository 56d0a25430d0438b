import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from ops.everywhere import block_of, same_everywhere
from ops.numeric import array, check_gradients, check_second_gradients, gradients

from hybrid import nd, nn


def hats(fractions, cells):
    """The weight of every cell, along a new last axis."""
    at = np.clip(fractions * cells - 0.5, 0, cells - 1)
    return np.maximum(1 - np.abs(at[..., None] - np.arange(cells)), 0)


def sliced(grid, guide):
    depth, rows, columns = grid.shape[2:]
    down, across = ((np.arange(n) + 0.5) / n for n in guide.shape[1:])
    weights = hats(guide, depth), hats(down, rows), hats(across, columns)
    return np.einsum("nczij,nyxz,yi,xj->ncyx", grid, *weights)


@settings(max_examples=40)
@given(st.tuples(*[st.integers(1, 4)] * 5), st.tuples(*[st.integers(1, 7)] * 2), st.integers(0, 99))
def test_values_and_gradients_for_any_sizes(shape, pixels, seed):
    rng = np.random.default_rng(seed)
    grid, guide = rng.normal(size=shape), rng.uniform(-0.2, 1.2, (shape[0], *pixels))
    y = nd.bilateral_slice(array(grid), array(guide[:, None]))
    assert_allclose(y.asnumpy(), sliced(grid, guide), atol=1e-12, strict=True)
    check_gradients(nd.bilateral_slice, grid, guide)


def test_second_gradients(rng):
    grid, guide = rng.normal(size=(2, 2, 3, 2, 3)), rng.random((2, 4, 5))
    check_second_gradients(nd.bilateral_slice, grid, guide)


def test_it_is_the_same_everywhere(rng):
    grid, guide = rng.normal(size=(2, 5, 4, 3, 2)), rng.uniform(-0.1, 1.1, (2, 7, 19))
    same_everywhere(lambda F, *x: F.bilateral_slice(*x), np.float32(grid), np.float32(guide))


def test_an_infinite_guide_reads_the_last_level_and_nan_stays_in_its_pixel(hybridize):
    grid = nd.arange(4).reshape(1, 1, 4, 1, 1)
    block = block_of(lambda F, *x: F.bilateral_slice(*x), hybridize)
    y = block(grid, nd.array([[[-np.inf, 0.5, np.nan, np.inf]]]))
    assert_array_equal(y.asnumpy().ravel(), [0, 1.5, np.nan, 3])


def test_the_guide_has_no_gradient_beyond_the_outer_centres():
    grid, guide = np.arange(4.0).reshape(1, 1, 4, 1, 1) ** 2, np.array([[[0, 0.2, 0.375, 0.9]]])
    assert gradients(nd.bilateral_slice, grid, guide)[1].ravel().tolist() == [0, 4, 12, 0]


def test_float16_is_worked_out_in_float32(rng):
    grid, guide = np.float16(rng.normal(size=(1, 2, 3, 2, 5))), np.float16(rng.random((1, 1, 3000)))
    y = nd.bilateral_slice(array(grid), array(guide)).asnumpy()
    assert y.dtype == np.float16
    assert_allclose(y, sliced(np.float64(grid), np.float64(guide)), 1e-3, 1e-5)


@pytest.mark.parametrize(
    ("grid", "guide", "message"),
    [
        ((1, 8, 4, 4), (1, 5, 5), r"grid must have shape \(batch, channels, depth, rows, columns"),
        ((1, 2, 8, 4, 4), (2, 5, 5), r"guide must have shape \(1, height, width\), got \(2, 5, 5"),
        ((1, 2, 8, 4, 4), (1, 3, 5, 5), r"guide must have shape \(1, 1, height, width\)"),
        ((1, 2, 0, 4, 4), (1, 5, 5), "has no cells"),
    ],
)
def test_bad_shapes_are_refused(grid, guide, message):
    with pytest.raises(ValueError, match=message):
        nd.bilateral_slice(array(np.ones(grid)), array(np.ones(guide)))


@pytest.mark.parametrize(("inputs", "has_offset"), [(3, True), (2, False)])
def test_the_layer_applies_each_pixels_matrix(rng, inputs, has_offset):
    grid, guide = rng.normal(size=(2, 8, 3, 2, 2)), rng.random((2, 4, 5))
    image, layer = rng.random((2, inputs, 4, 5)), nn.BilateralSliceApply(has_offset)
    matrices = sliced(grid, guide).reshape(2, -1, inputs + has_offset, 4, 5)
    expected = np.einsum("noiyx,niyx->noyx", matrices[:, :, :inputs], image)
    expected += matrices[:, :, inputs:].sum(2)
    assert_allclose(layer(*map(array, (grid, guide, image))).asnumpy(), expected)
    check_gradients(layer, grid, guide, image)


def test_the_layer_is_the_same_everywhere(rng):
    inputs = (rng.random(s, np.float32) for s in [(2, 12, 4, 3, 2), (2, 7, 19), (2, 3, 7, 19)])
    layer = nn.BilateralSliceApply()
    same_everywhere(lambda F, *x: layer(*x), *inputs)


def test_the_layer_names_what_does_not_fit():
    layer, grid, guide = nn.BilateralSliceApply(), nd.ones((1, 9, 2, 2, 2)), nd.ones((1, 4, 4))
    with pytest.raises(ValueError, match="multiple of 4 channels, but it has 9"):
        layer(grid, guide, nd.ones((1, 3, 4, 4)))
    with pytest.raises(ValueError, match=r"image must have shape \(1, channels, 4, 4\)"):
        layer(grid, guide, nd.ones((1, 2, 4, 5)))
