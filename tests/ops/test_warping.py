"""Resizing, sampling on grids, correlation, patches and deformable convolution."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from ops.examples import as_block, assert_printed, wave
from ops.numeric import array, check_gradients, check_second_gradients, gradients

import hybrid as mx
from hybrid import nd

SIZES = st.tuples(st.integers(1, 9), st.integers(1, 9))
AFFINE = {"target_shape": (2, 2), "transform_type": "affine", "sampler_type": "bilinear"}
WINDOW = {"kernel": (2, 3), "stride": (2, 1), "dilate": (1, 2), "pad": (1, 1)}  # 5x6 -> 3x4
FILTERS = WINDOW | {"num_filter": 2, "num_group": 2}


@settings(max_examples=30)
@given(SIZES, SIZES)
def test_bilinear_resize_interpolates_each_axis_in_turn(old, new):
    x = wave(1, 2, *old)
    expected = x.asnumpy()
    for axis, n, m in zip((2, 3), old, new, strict=True):
        weights = [np.interp(np.linspace(0, n - 1, m), range(n), unit) for unit in np.eye(n)]
        expected = np.moveaxis(np.tensordot(expected, weights, (axis, 0)), -1, axis)
    y = nd.contrib.BilinearResize2D(x, height=new[0], width=new[1])
    assert_allclose(y.asnumpy(), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"scale_height": 0.5, "scale_width": 1.5}, (2, 7)),
        ({"scale_height": 2, "scale_width": 2, "mode": "odd_scale"}, (8, 9)),
        ({"mode": "to_even_down"}, (4, 4)),
        ({"mode": "to_even_up"}, (4, 6)),
        ({"mode": "to_odd_down"}, (3, 5)),
        ({"mode": "to_odd_up"}, (5, 5)),
    ],
)
def test_bilinear_resize_modes(options, size):
    assert nd.contrib.BilinearResize2D(wave(1, 1, 4, 5), **options).shape[2:] == size


@settings(max_examples=30)
@given(SIZES, SIZES)
def test_adaptive_pooling_averages_bins_that_cover_the_map(old, new):
    x = wave(1, 1, *old)
    down, across = (
        [slice(i * n // m, -(-(i + 1) * n // m)) for i in range(m)]
        for n, m in zip(old, new, strict=True)
    )
    expected = [[x.asnumpy()[0, 0, rows, columns].mean() for columns in across] for rows in down]
    assert_allclose(nd.contrib.AdaptiveAvgPooling2D(x, new).asnumpy()[0, 0], expected, atol=1e-6)


def test_crop():
    x = wave(1, 2, 5, 6)
    assert_array_equal(nd.Crop(x, h_w=(2, 3), offset=(1, 2)).asnumpy(), x.asnumpy()[..., 1:3, 2:5])
    middle = nd.Crop(x, wave(1, 1, 2, 3), center_crop=True)
    assert_array_equal(middle.asnumpy(), x.asnumpy()[..., 1:3, 1:4])


def test_results_that_mxnet_printed():
    resized = nd.contrib.BilinearResize2D(wave(1, 1, 2, 3), height=3, width=2, align_corners=False)
    assert_printed(resized, [0.2479, 0.0563, -0.1615, 0.3893, -0.5708, 0.7224])
    turned = nd.SpatialTransformer(wave(1, 1, 3, 3), wave(1, 6), **AFFINE)
    assert_printed(turned, [-0.4056, -0.2638, 0, 0.6269])
    pair = wave(1, 2, 5, 5), wave(1, 2, 5, 5) ** 2
    products = [0.0629, -0.0829, 0.0798, -0.073, 0.0488, -0.0391, -0.0342, 0.0446, -0.0697]
    assert_printed(nd.Correlation(*pair, kernel_size=3), products)
    gaps = [0.7443, 0.9096, 0.6777, 0.9343, 0.6166, 0.8764, 0.7843, 0.7799, 0.8757]
    assert_printed(nd.Correlation(*pair, kernel_size=3, is_multiply=False), gaps)
    inputs = wave(1, 1, 3, 3), wave(1, 8, 2, 2), wave(1, 1, 2, 2)
    deformed = nd.contrib.DeformableConvolution(*inputs, kernel=(2, 2), num_filter=1, no_bias=True)
    assert_printed(deformed, [0.9614, -0.4118, -0.3516, -0.3734])


def test_a_flow_of_one_pixel_shifts_the_map_and_lets_in_zeros(rng, ctx):
    x, flow = rng.normal(size=(2, 3, 4, 5)), np.zeros((2, 2, 4, 5))
    flow[:, 0] = 1
    y = nd.BilinearSampler(array(x, ctx), nd.GridGenerator(array(flow, ctx), "warp"))
    assert_allclose(y.asnumpy(), np.pad(x[..., 1:], [(0, 0)] * 3 + [(0, 1)]), atol=1e-12)


def test_im2col_turns_convolution_into_a_product_and_col2im_is_its_transpose(rng):
    x, w, head = (
        rng.normal(size=(2, 3, 5, 6)),
        rng.normal(size=(4, 3, 2, 3)),
        rng.normal(size=(2, 18, 12)),
    )
    y = nd.Convolution(array(x), array(w), num_filter=4, no_bias=True, **WINDOW)
    patches = nd.im2col(array(x), **WINDOW).asnumpy()
    assert_allclose(w.reshape(4, 18) @ patches, y.asnumpy().reshape(2, 4, 12), atol=1e-12)
    spread = nd.col2im(array(head), (5, 6), **WINDOW).asnumpy()
    assert_allclose(np.sum(spread * x), np.sum(patches * head))


def test_modulated_taps_are_moved_and_scaled_by_their_group(rng, ctx):
    x, w, b = (rng.normal(size=shape) for shape in [(2, 4, 5, 6), (2, 2, 2, 3), 2])
    x[:, :2, 0] = 0  # A padding tap that moves onto this row must still read zero.
    offset, mask = np.zeros((2, 24, 3, 4)), np.ones((2, 12, 3, 4))
    offset[:, 0:12:2], mask[:, 6:] = 0.25, 3  # The first group looks down, and the second triples.
    below = np.pad(x[:, :2, 1:], [(0, 0), (0, 0), (0, 1), (0, 0)])
    seen = np.concatenate([0.75 * x[:, :2] + 0.25 * below, 3 * x[:, 2:]], 1)
    inputs = (array(a, ctx) for a in (x, offset, mask, w, b))
    y = nd.contrib.ModulatedDeformableConvolution(*inputs, num_deformable_group=2, **FILTERS)
    assert_allclose(y.asnumpy(), nd.Convolution(*map(array, (seen, w, b)), **FILTERS).asnumpy())


MAPS = (2, 4, 5, 6)
OPERATORS = {
    "resize": (lambda F, x: F.contrib.BilinearResize2D(x, height=3, width=11), [MAPS]),
    "adaptive": (lambda F, x: F.contrib.AdaptiveAvgPooling2D(x, 3), [MAPS]),
    "transformer": (lambda F, *x: F.SpatialTransformer(*x, **AFFINE), [MAPS, (2, 6)]),
    "correlation": (lambda F, *x: F.Correlation(*x, 3, 2, 2, 2, 2), [MAPS, MAPS]),
    "modulated": (
        lambda F, *x: F.contrib.ModulatedDeformableConvolution(*x, **FILTERS),
        [MAPS, (2, 12, 3, 4), (2, 6, 3, 4), (2, 2, 2, 3), (2,)],
    ),
}
every_operator = pytest.mark.parametrize(("function", "shapes"), OPERATORS.values(), ids=OPERATORS)


@every_operator
def test_gradients_to_second_order(rng, function, shapes):
    inputs = [rng.normal(size=shape) for shape in shapes]
    check_gradients(lambda *x: function(nd, *x), *inputs)
    check_second_gradients(lambda *x: function(nd, *x), *inputs)


@every_operator
def test_compiled_gradients_equal_eager_ones(rng, function, shapes):
    inputs = [rng.normal(size=shape) for shape in shapes]
    head = function(nd, *map(array, inputs)).asnumpy()
    want, got = (gradients(as_block(function, on), *inputs, head=head) for on in (False, True))
    for eager, compiled in zip(want, got, strict=True):
        assert_allclose(compiled, eager, atol=1e-10)


@every_operator
def test_float16_and_an_empty_batch(function, shapes):
    inputs = [wave(*shape).astype("float16") for shape in shapes]
    y = function(nd, *inputs)
    expected = function(nd, *(x.astype("float32") for x in inputs)).astype("float16")
    assert_array_equal(y.asnumpy(), expected.asnumpy(), strict=True)
    none = [nd.zeros((0, *x.shape[1:]), dtype="float16") for x in inputs[:3]]
    assert function(nd, *none, *inputs[3:]).shape == (0, *y.shape[1:])


def test_bilinear_upsampling_makes_its_own_weight_variable():
    made = mx.sym.UpSampling(
        mx.sym.var("x"), scale=2, sample_type="bilinear", num_filter=3, name="up"
    )
    # MXNet does not count the weight in the files that it writes.
    symbol = mx.sym.load_json(made.tojson().replace('"num_args": "2"', '"num_args": "1"'))
    assert symbol.list_arguments() == ["x", "up_weight"]
    assert symbol.infer_shape(x=(1, 3, 4, 4))[:2] == ([(1, 3, 4, 4), (3, 1, 4, 4)], [(1, 3, 8, 8)])
    assert symbol.attr_dict()["up_weight"]["__init__"] == '["bilinear", {}]'


@pytest.mark.parametrize(
    ("reason", "mistake"),
    [
        ("cannot resize to 0 by 1", lambda x: nd.contrib.BilinearResize2D(x, height=0)),
        ("needs the input like", lambda x: nd.contrib.BilinearResize2D(x, mode="like")),
        ("does not fit in", lambda x: nd.Crop(x, h_w=(4, 4), offset=(2, 0))),
        (r"grid must have shape \(2, 2,", lambda x: nd.BilinearSampler(x, x)),
        ("displaced by 3 does not fit", lambda x: nd.Correlation(x, x, max_displacement=3)),
        (
            r"offset must have shape \(2, 12, 3, 4\)",
            lambda x: nd.contrib.DeformableConvolution(x, x, wave(2, 2, 2, 3), wave(2), **FILTERS),
        ),
    ],
)
def test_mistakes_are_named(reason, mistake):
    with pytest.raises(mx.MXNetError, match=reason):
        mistake(wave(*MAPS))
