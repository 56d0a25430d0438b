from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labelled import voc, write
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from model_zoo.datasets import DetectionData, Sample, open_detection
from model_zoo.detection.augmentation import NO_AUGMENTATION, Augmentation, TrainingBatches, resized

SIZE = (48, 64)
EVERYTHING = Augmentation(vertical_flip=0.5, mixup=0.5)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Five black photos of several sizes. Photo n has one red box, of class n."""
    root = tmp_path_factory.mktemp("boxes")
    for n in range(5):
        image, box = Image.new("RGB", (60 + 50 * n, 120)), (10 + 9 * n, 20, 40 + 25 * n, 70)
        image.paste("red", box)
        image.save(root / f"{n}.png")
        write(root / f"{n}.xml", voc([(str(n), *box)], image.size))
    return open_detection(root, "all")


def assert_same(first, second):
    for one, other in zip(first, second, strict=True):
        assert_array_equal(one, other)


@given(step=st.integers(0, 10**6), size=st.tuples(st.integers(24, 150), st.integers(24, 150)))
def test_boxes_move_with_the_pixels(data, step, size):
    settings = Augmentation(0.5, 0.5, (0.5, 2.5), 0.3, 0.5, colour=0, min_visible=0)
    batch = TrainingBatches(data, 2, settings, 0).batch(step, size)
    for image, (box,), (label,) in zip(batch.images, batch.boxes, batch.ids, strict=True):
        ys, xs = np.nonzero((image[..., 0] > 127) & (image[..., 1] < 50))
        if label >= 0 and min(box[2:] - box[:2]) > 3:
            assert_allclose(box, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1.01)
        else:
            assert len(xs) <= 4 * max(size) and (label >= 0 or len(xs) == 0)


def test_without_augmentation_a_batch_is_what_evaluation_sees(data):
    batch = TrainingBatches(data, 5, NO_AUGMENTATION, 0).batch(0, SIZE)
    for image, (box,), ((label,),) in zip(batch.images, batch.boxes, batch.ids, strict=True):
        sample = data.samples[int(label)]
        assert abs(image.astype(int) - resized(sample.read(), SIZE)).mean() < 0.5
        assert_allclose(box, sample.boxes[0] * ([64 / sample.width, 48 / 120] * 2), rtol=1e-6)
    assert [array.dtype for array in batch] == [np.uint8, np.float32, np.float32, np.float32]
    assert (batch.weights == 1).all()


def test_a_batch_depends_only_on_seed_step_and_size(data):
    requests = [(step, size) for step in range(6) for size in (SIZE, (96, 96))]
    alone = [TrainingBatches(data, 2, EVERYTHING, 7, cache_bytes=0).batch(*r) for r in requests]
    shared = TrainingBatches(data, 2, EVERYTHING, 7, cache_bytes=100_000)
    with ThreadPoolExecutor(4) as pool:
        backwards = list(pool.map(lambda request: shared.batch(*request), requests[::-1]))
    for one, other in zip(alone, backwards[::-1], strict=True):
        assert_same(one, other)
    reseeded = TrainingBatches(data, 2, EVERYTHING, 8).batch(0, SIZE)
    assert not np.array_equal(reseeded.images, alone[0].images)


@pytest.mark.parametrize(("batch_size", "steps"), [(1, 5), (2, 3), (8, 1)])
def test_each_epoch_shows_every_photo_in_a_new_order(data, batch_size, steps):
    batches = TrainingBatches(data, batch_size, NO_AUGMENTATION, 0)
    epochs = np.reshape([batches.batch(step, SIZE).ids for step in range(3 * steps)], (3, -1))
    assert batches.steps_per_epoch == steps
    assert all(set(epoch) == set(range(5)) for epoch in epochs)
    assert len(np.unique(epochs, axis=0)) == 3


def test_mixup_weighs_each_object_as_its_photo_shows(data):
    batch = TrainingBatches(data, 8, replace(NO_AUGMENTATION, mixup=1), 0).batch(0, SIZE)
    assert_allclose(batch.weights.sum(axis=1), 1, rtol=1e-6)
    for image, boxes, weights in zip(batch.images, batch.boxes, batch.weights, strict=True):
        columns = np.arange(64) + 0.5
        covers = (boxes[:, :1] < columns) & (columns < boxes[:, 2:3])
        clear = (abs(boxes[:, ::2].reshape(4, 1) - columns) > 2).all(axis=0)
        assert_allclose(image[18, clear, 0], 255 * (weights * covers).sum(axis=0)[clear], atol=2)


def test_a_box_that_is_mostly_out_of_view_is_dropped(data):
    batches = TrainingBatches(data, 5, replace(NO_AUGMENTATION, shift=0.6, min_visible=0.7), 0)
    whole = [np.prod(s.boxes[0, 2:] - s.boxes[0, :2]) * 64 / s.width * 0.4 for s in data.samples]
    batch = [batches.batch(step, SIZE) for step in range(20)]
    boxes, ids = np.vstack([b.boxes[:, 0] for b in batch]), np.ravel([b.ids for b in batch])
    visible = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) / np.take(whole, ids.astype(int))
    assert 0.7 <= visible[ids >= 0].min() < 0.85
    assert (ids < 0).any() and (boxes[ids < 0] == -1).all()


def test_colour_changes_pixels_and_keeps_grey_neutral(data):
    batch = TrainingBatches(data, 10, replace(NO_AUGMENTATION, colour=0.5), 0).batch(0, SIZE)
    assert len(np.unique(batch.images[:, 18, 20], axis=0)) > 5
    assert (np.ptp(batch.images[:, -1, -1], axis=1) <= 1).all()


def test_crowds_are_left_out_and_a_batch_of_background_has_a_row_of_padding(data):
    crowds = [replace(sample, crowd=np.array([True])) for sample in data.samples]
    batch = TrainingBatches(DetectionData("abcde", crowds, "all"), 3, EVERYTHING, 0).batch(0, SIZE)
    assert batch.boxes.shape == (3, 1, 4) and (batch.ids == -1).all()


@pytest.mark.parametrize(("budget", "reads"), [(1 << 20, 5), (2 * 4 * 48 * 64, 5 + 3 + 3)])
def test_photos_are_decoded_once_as_far_as_the_budget_goes(data, monkeypatch, budget, reads):
    calls, read = [], Sample.read
    monkeypatch.setattr(Sample, "read", lambda *given: calls.append(1) or read(*given))
    batches = TrainingBatches(data, 5, NO_AUGMENTATION, 0, cache_bytes=budget)
    for step in range(3):
        batches.batch(step, SIZE)
    assert len(calls) == reads


@pytest.mark.parametrize("setting", [{"flip": 2}, {"zoom": (2, 1)}, {"colour": float("nan")}])
def test_a_setting_out_of_range_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        Augmentation(**setting)
