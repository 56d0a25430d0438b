"""Region pooling, against loops over bins and against numbers that MXNet printed."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ops.examples import as_block, assert_printed, wave
from ops.numeric import array, check_gradients, check_second_gradients, gradients

import hybrid as mx
from hybrid import nd
from hybrid.ops import regions

# Inside the map, over its edges, far larger than it, smaller than a pixel, and outside it.
ROIS = np.array(
    [
        [0, 1.3, 0.6, 5.2, 4.4],
        [1, -2.2, 3.1, 9.7, 8.3],
        [1, -20.3, -31.7, 40.1, 25.2],
        [0, 2.1, 2.2, 2.3, 2.4],
        [0, 30.1, 30.2, 34.3, 35.4],
    ]
)
BINS = (2, 3)


def sample(image, y, x):
    height, width = image.shape[1:]
    if not (-1 <= y <= height and -1 <= x <= width):
        return np.zeros(len(image))
    down, across = (
        np.maximum(1 - abs(np.arange(n) - np.clip(at, 0, n - 1)), 0)
        for at, n in ((y, height), (x, width))
    )
    return down @ image @ across


def align(x, roi, ratio, aligned):
    start, size = roi[2:0:-1] - aligned / 2, roi[4:2:-1] - roi[2:0:-1]
    step = (size if aligned else np.maximum(size, 1)) / BINS
    counts = (ratio, ratio) if ratio > 0 else tuple(map(math.ceil, step))
    y = np.zeros((x.shape[1], *BINS))
    for at in np.ndindex(BINS):
        points = (start + step * (at + (np.array(i) + 0.5) / counts) for i in np.ndindex(counts))
        y[:, *at] = np.mean([sample(x[int(roi[0])], *point) for point in points], 0)
    return y


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 2, 5])
def test_roi_align_is_the_mean_of_its_samples(rng, ctx, ratio, aligned):
    x = rng.normal(size=(2, 12, 6, 7))
    expected = np.array([align(x, roi, ratio, aligned) for roi in ROIS])
    inputs = (array(x, ctx), array(ROIS, ctx), BINS, 1, ratio)
    assert_allclose(nd.contrib.ROIAlign(*inputs, False, aligned).asnumpy(), expected, atol=1e-12)
    own_channels = np.einsum("rcijij->rcij", expected.reshape(len(ROIS), 2, *BINS, *BINS))
    assert_allclose(nd.contrib.ROIAlign(*inputs, True, aligned).asnumpy(), own_channels, atol=1e-12)


def pool(x, roi):
    y = np.zeros((x.shape[1], *BINS))
    start, end = np.round(roi[2:0:-1]), np.round(roi[4:2:-1])
    step = (end - start + 1) / BINS
    for at in np.ndindex(BINS):
        edges = np.floor(at * step) + start, np.ceil(np.add(at, 1) * step) + start
        window = x[int(roi[0])][:, *map(slice, *np.maximum(edges, 0).astype(int))]
        y[:, *at] = window.max((1, 2)) if window.size else 0
    return y


@pytest.mark.parametrize("extents", [(1, 1), (4, 8), (7, 9)])
def test_roi_pooling_is_the_maximum_of_each_bin(rng, ctx, extents):
    x = rng.normal(size=(2, 3, *extents))
    y = nd.ROIPooling(array(x, ctx), array(ROIS, ctx), BINS, 1)
    assert_array_equal(y.asnumpy(), [pool(x, roi) for roi in ROIS])


def test_roi_pooling_gives_a_tie_to_the_first_pixel_in_reading_order():
    x, rois = np.array([[[[0.0, 0, 1], [1, 1, 0], [0, 1, 1]]]]), np.array([[0.0, 0, 0, 2, 2]])
    grad, _ = gradients(lambda *a: nd.ROIPooling(*a, (1, 1), 1), x, rois)
    assert_array_equal(grad[0, 0], [[0, 0, 1], [0, 0, 0], [0, 0, 0]])


SCORE_MAPS = {"spatial_scale": 0.5, "output_dim": 1, "pooled_size": 2, "group_size": 2}
POOLINGS = {
    "align": lambda F, x, rois: F.contrib.ROIAlign(x, rois, BINS, 0.5, 2),
    "adaptive": lambda F, x, rois: F.contrib.ROIAlign(x, rois, BINS, 0.5),
    "max": lambda F, x, rois: F.ROIPooling(x, rois, BINS, 0.5),
    "sensitive": lambda F, x, rois: F.contrib.PSROIPooling(x, rois, **SCORE_MAPS),
    "deformable": lambda F, *x: F.contrib.DeformablePSROIPooling(*x, no_trans=True, **SCORE_MAPS),
}
every_pooling = pytest.mark.parametrize("pooling", POOLINGS.values(), ids=POOLINGS)


@every_pooling
def test_gradients_to_second_order(rng, pooling):
    x = rng.normal(size=(2, 4, 5, 6))
    check_gradients(lambda a: pooling(nd, a, array(ROIS)), x)
    check_second_gradients(lambda a: pooling(nd, a, array(ROIS)), x)


@every_pooling
def test_compiled_results_and_gradients_equal_eager_ones(rng, pooling):
    x, eager, compiled = rng.normal(size=(2, 4, 5, 6)), as_block(pooling, False), as_block(pooling)
    expected = eager(array(x), array(ROIS)).asnumpy()
    assert_allclose(compiled(array(x), array(ROIS)).asnumpy(), expected, atol=1e-12)
    want, got = (gradients(block, x, ROIS, head=expected) for block in (eager, compiled))
    assert_allclose(got[0], want[0], atol=1e-12)
    assert not got[1].any()


@every_pooling
def test_a_region_of_no_image_gives_zeros_and_no_regions_give_nothing(pooling):
    x = wave(2, 4, 5, 6).astype("float16")
    y = pooling(nd, x, nd.array([[-1, 0, 0, 4, 4], [2, 0, 0, 4, 4]], dtype="float16"))
    assert y.dtype == np.float16
    assert not y.asnumpy().any()
    assert pooling(nd, x, nd.zeros((0, 5), dtype="float16")).shape == (0, *y.shape[1:])


@every_pooling
def test_large_jobs_are_done_in_parts_with_the_same_result(rng, monkeypatch, pooling):
    x = array(rng.normal(size=(2, 4, 5, 6)))
    expected = pooling(nd, x, array(ROIS)).asnumpy()
    monkeypatch.setattr(regions, "_SCRATCH", 300)
    assert_allclose(pooling(nd, x, array(ROIS)).asnumpy(), expected, atol=1e-12)


def test_position_sensitive_pooling():
    inputs = wave(1, 4, 5, 6), nd.array([[0, 1, 2, 9, 7]])
    assert_printed(nd.contrib.PSROIPooling(*inputs, **SCORE_MAPS), [-0.0899, 0.0707, -0.036, 0.092])
    moved = nd.contrib.DeformablePSROIPooling(
        *inputs, wave(1, 2, 2, 2), sample_per_part=2, trans_std=0.1, **SCORE_MAPS
    )
    assert_printed(moved, [-0.2027, -0.1075, -0.0984, 0.1987])


def test_deformable_pooling_learns_its_offsets(rng):
    def pooling(x, trans):
        return nd.contrib.DeformablePSROIPooling(x, array(ROIS), trans, trans_std=0.1, **SCORE_MAPS)

    check_gradients(pooling, rng.normal(size=(2, 4, 5, 6)), rng.normal(size=(5, 2, 2, 2)))


def test_rotated_roi_align():
    inputs = wave(1, 1, 5, 6), nd.array([[0, 3, 2, 4, 2, 30]]), (2, 2), 1
    assert_printed(nd.contrib.RROIAlign(*inputs, 2), [-0.1807, -0.1351, -0.0186, 0.1428])
    with pytest.raises(mx.MXNetError, match="give a positive one"):
        nd.contrib.RROIAlign(*inputs)
