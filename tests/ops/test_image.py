"""`nd.image`. Literals were printed by MXNet 1.9.1."""

import colorsys
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from ops.numeric import array, check_gradients

import hybrid as mx
from hybrid import nd

RAMP = (np.arange(20).reshape(4, 5, 1) * 67 % 256).astype("uint8")
PIXELS = np.array([[[10, 100, 200], [255, 3, 70]]], "uint8")
RESIZED = {
    (3, 2): [
        [0, 67, 201, 158, 225, 103],
        [62, 174, 72, 177, 76, 187],
        [48, 190, 59, 190, 59, 201],
        [66, 148, 76, 173, 101, 183],
        [38, 198, 53, 196, 51, 210],
    ],
    (7, 1): [
        [0, 0, 67, 134, 134, 201, 12],
        [119, 157, 168, 125, 81, 92, 131],
        [111, 180, 201, 125, 48, 69, 138],
        [59, 99, 140, 193, 93, 69, 71],
        [109, 181, 214, 124, 35, 68, 139],
    ],
}


def run(function, x, hybridize):
    block = mx.nn.HybridLambda(lambda F, x: function(F.image, x))
    block.hybridize(hybridize)
    return block(x)


@pytest.mark.parametrize("size", RESIZED)
def test_resize_gives_opencvs_bytes(size, ctx, hybridize):
    def every_way(image, x):
        return [image.resize(x, size, interp=interp) for interp in range(5)]

    results = run(every_way, array(RAMP, ctx), hybridize)
    assert [y.asnumpy().ravel().tolist() for y in results] == RESIZED[size]


@given(st.tuples(*[st.integers(1, 30)] * 4), st.integers(0, 4), st.sampled_from(["uint8", "f4"]))
def test_resize_keeps_a_flat_image_flat(sizes, interp, dtype):
    y = nd.image.resize(nd.full((*sizes[:2], 3), 99, dtype=dtype), sizes[2:], interp=interp)
    assert_allclose(y.asnumpy(), np.full((sizes[3], sizes[2], 3), 99), atol=1e-3)


def test_area_resize_of_a_batch_is_the_mean_of_each_tile(rng):
    x = rng.normal(size=(2, 24, 6, 5))
    expected = x.reshape(2, 2, 12, 2, 3, 5).mean(axis=(2, 4))
    assert_allclose(nd.image.resize(array(x), 2, interp=3).asnumpy(), expected)


def test_keep_ratio_sets_the_shorter_side():
    assert nd.image.resize(nd.ones((7, 10, 3)), 5, keep_ratio=True).shape == (5, 7, 3)


def test_gradients_pass_through_the_usual_pipeline(rng):
    def pipeline(x):
        x = nd.image.flip_left_right(
            nd.image.resize(nd.image.crop(x, 1, 0, 4, 5), (3, 7), interp=2)
        )
        return nd.image.normalize(x.transpose((2, 0, 1)), (1, 2, 3), (4, 5, 6))

    check_gradients(pipeline, rng.normal(size=(5, 6, 3)))


def test_to_tensor_then_normalize(rng, ctx, hybridize):
    x = rng.integers(0, 256, (2, 4, 5, 3), "uint8")
    y = run(lambda F, x: F.normalize(F.to_tensor(x), (0.1, 0.2, 0.3), 2), array(x, ctx), hybridize)
    expected = ((x / 255 - [0.1, 0.2, 0.3]) / 2).transpose(0, 3, 1, 2)
    assert_allclose(y.asnumpy(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("random_brightness", (1.55, 1.55), [15, 155, 255, 255, 4, 108]),
        ("random_contrast", (1.5, 1.5), [0, 107, 255, 255, 0, 62]),
        ("random_saturation", (0.5, 0.5), [16, 61, 111, 131, 5, 38]),
        ("adjust_lighting", ((1, 2, 3),), [0, 64, 162, 231, 0, 32]),
    ],
)
def test_colours_of_bytes_saturate_and_truncate(name, args, expected, hybridize):
    y = run(lambda F, x: getattr(F, name)(x, *args), array(PIXELS), hybridize)
    assert y.asnumpy().ravel().tolist() == expected


def test_hue_turns_in_hls(rng):
    x = np.vstack([rng.uniform(0, 255, (30, 3)), [[9, 9, 9]]])
    hls = [colorsys.rgb_to_hls(*pixel) for pixel in x / 255]
    expected = [colorsys.hls_to_rgb((h + 1.3) % 1, *rest) for h, *rest in hls]
    assert_allclose(nd.image.random_hue(array(x[None]), 1.3, 1.3).asnumpy()[0] / 255, expected)


def test_random_operators_draw_alike_when_hybridized(rng):
    def augment(F, x):
        x = F.random_flip_top_bottom(F.random_flip_left_right(x))
        return F.random_lighting(F.random_color_jitter(x, 0.4, 0.4, 0.4, 0.1), 0.1)

    x, results = nd.array(rng.uniform(0, 255, (4, 5, 3))), []
    block = mx.nn.HybridLambda(lambda F, x: augment(F.image, x))
    for hybridize in (False, True):
        block.hybridize(hybridize)
        mx.random.seed(3)
        results.append(np.stack([block(x).asnumpy() for _ in range(6)]))
    assert_allclose(*results, atol=1e-2)
    assert not any(np.allclose(a, b) for a, b in itertools.pairwise(results[0]))


def test_random_flip_flips_about_half():
    mx.random.seed(0)
    firsts = [int(nd.image.random_flip_left_right(array(PIXELS))[0, 0, 0]) for _ in range(100)]
    assert set(firsts) == {10, 255} and 35 < firsts.count(10) < 65


def test_jitter_changes_brightness_exactly_once_wherever_the_hue_falls():
    mx.random.seed(0)
    grey = nd.full((1, 1, 3), 100)
    seen = [
        float(nd.image.random_color_jitter(grey, 0.5, 1e-6, 0, 0.3)[0, 0, 0]) for _ in range(60)
    ]
    assert 50 <= min(seen) < 60 and 140 < max(seen) <= 150
    assert len(set(seen)) == 60


def test_a_crop_is_not_a_view():
    x = array(RAMP)
    nd.image.crop(x, 0, 0, 5, 4)[:] = 0
    nd.image.resize(x, (5, 4))[:] = 0
    assert_array_equal(x.asnumpy(), RAMP)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nd.image.crop(x, 3, 0, 3, 1), "do not lie within"),
        (lambda x: nd.image.resize(x, (0, 3)), "width must be positive"),
        (lambda x: nd.image.resize(x, 100_000), "cannot resize"),
        (lambda x: nd.image.resize(x, 3, interp=7), "interp must be one of"),
        (lambda x: nd.image.normalize(x, 0, 1), "1 or 3 channels"),
        (lambda x: nd.image.normalize(x[:3], (0, 1), 1), "do not fit 3"),
        (lambda x: nd.image.flip_left_right(x.T), "1 or 3 channels"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call(array(RAMP))
