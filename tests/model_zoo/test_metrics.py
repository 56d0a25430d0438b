from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hybrid as mx
from model_zoo.datasets import Sample
from model_zoo.detection.metrics import CocoMetric, VOC07MApMetric, VOCMApMetric

CLASSES = ("a", "b", "c", "unused")
GOLDENS = Path(__file__).parents[3] / "shared" / "zoo_goldens" / "components"
ARGUMENTS = ("pred_bboxes", "pred_labels", "pred_scores", "gt_bboxes", "gt_labels", "gt_difficults")


def sample(boxes, labels, difficult=False, crowd=False):
    labels = np.array(labels, int)
    flags = (np.broadcast_to(flag, labels.shape).astype(bool) for flag in (difficult, crowd))
    return Sample("", 200, 200, np.array(boxes, np.float32).reshape(-1, 4), labels, *flags, None)


def scenes(seed):
    """Photos with detections. Coarse coordinates and scores make ties, and 400 passes the cap."""
    rng = np.random.RandomState(seed)  # Its stream never changes.
    for count in (0, 3, 9, 14, 1, 20):
        corners = rng.randint(0, 12, (count, 2)) * 4
        boxes = np.hstack([corners, corners + rng.randint(3, 12, (count, 2)) * 4])
        truth = sample(boxes, rng.randint(0, 3, count), *rng.rand(2, count) < 0.15)
        found = rng.choice([0, 10, 40, 400])
        picks = rng.randint(0, count + 1, found)
        near = np.vstack([boxes, [5, 5, 40, 40]])[picks] + rng.randint(-2, 3, (found, 4)) * 2
        ids = np.append(truth.labels, 3)[picks]
        ids = np.where(rng.rand(found) < 0.2, rng.randint(-1, 4, found), ids)
        yield truth, ids, rng.randint(1, 30, found) / 30, near.astype(np.float32)


def coco(photos):
    metric = CocoMetric(CLASSES)
    for truth, *detections in photos:
        metric.add(truth, *map(np.array, detections))
    return metric.result()


def voc_batch(seed):
    """`scenes` as padded arrays. VOC leaves the order of equal scores open, so there are none."""
    rng, shapes = np.random.RandomState(seed), [(400, 4), (400,), (400,), (20, 4), (20,), (20,)]
    arrays = [np.full((6, *shape), -1, np.float32) for shape in shapes]
    for row, (truth, ids, _, boxes) in enumerate(scenes(seed)):
        parts = (boxes, ids, rng.rand(len(ids)), truth.boxes, truth.labels, truth.difficult)
        for array, part in zip(arrays, parts, strict=True):
            array[row, : len(part)] = part
    return arrays


# Printed by pycocotools, with difficult objects put outside its range of areas.
@pytest.mark.parametrize(
    ("seed", "map50", "mean", "first_class"),
    [
        (0, 0.215501754651, 0.106861088891, 0.11235466006),
        (1, 0.069024045262, 0.035572842999, 0.029702970297),
        (2, 0.226487093154, 0.133138783453, 0.017120462046),
        (3, 0.529988063333, 0.243573959345, 0.193089737545),
    ],
)
def test_coco_agrees_with_pycocotools(seed, map50, mean, first_class):
    result = coco(scenes(seed))
    got = [result["map50"], result["map"], result["ap"]["a"]]
    assert_allclose(got, [map50, mean, first_class], rtol=0, atol=1e-9)
    assert result["ap"]["unused"] is None and result["ap50"]["unused"] is None


@given(st.integers(0, 1000))
def test_finding_exactly_the_objects_scores_one(seed):
    truths = [truth for truth, *_ in scenes(seed)]
    ids = [np.where(t.crowd | t.difficult, -1, t.labels) for t in truths]
    result = coco((t, i, np.ones(len(i)), t.boxes) for t, i in zip(truths, ids, strict=True))
    assert (result["map50"], result["map"]) == (1, 1)


def test_a_box_counts_at_the_thresholds_that_it_reaches():
    result = coco([(sample([0, 0, 100, 100], [0]), [0], [0.9], [[0, 0, 100, 72]])])
    assert (result["map50"], result["map"]) == (1, 0.5)


@pytest.mark.parametrize(("flag", "expected"), [("crowd", 1), ("difficult", 1 / 2)])
def test_a_crowd_excuses_any_number_of_detections_and_a_difficult_object_one(flag, expected):
    boxes = [[0, 0, 50, 50], [100, 100, 150, 150]]
    truth = sample(boxes, [0, 0], **{flag: [True, False]})
    assert coco([(truth, [0, 0, 0], [3, 2, 1], [boxes[0], *boxes])])["map"] == expected


@pytest.mark.parametrize(("rival", "expected"), [(0, 0), (1, 1)])
def test_only_the_best_hundred_of_a_class_count(rival, expected):
    boxes = [[50, 50, 60, 60]] * 100 + [[0, 0, 9, 9]]
    photo = (sample(boxes[-1], [0]), [rival] * 100 + [0], -np.arange(101), boxes)
    assert coco([photo])["map"] == expected


@pytest.mark.filterwarnings("error")
def test_boxes_that_are_not_finite_are_misses():
    boxes = [[np.nan] * 4, [-np.inf, -np.inf, np.inf, np.inf], [0, 0, 9, 9]]
    result = coco([(sample(boxes[-1], [0]), [0] * 3, [3, 2, 1], boxes)])
    assert result["map"] == pytest.approx(1 / 3)


def test_nothing_to_find_scores_zero():
    nothing = dict.fromkeys(CLASSES)
    assert coco([]) == {"map50": 0, "map": 0, "ap50": nothing, "ap": nothing}


def test_detections_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="class 4, but there are 4"):
        coco([(sample([], []), [4], [1], [[0, 0, 1, 1]])])
    with pytest.raises(ValueError, match="2 ids, 1 scores"):
        coco([(sample([], []), [0, 0], [1], [[0, 0, 1, 1]])])


# Printed by GluonCV 0.10.5.
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (VOCMApMetric, [0.166666666667, 0.0, 0.091501902905, np.nan, 0.086056189857]),
        (VOC07MApMetric, [0.181818181818, 0.0, 0.130249867092, np.nan, 0.10402268297]),
    ],
)
def test_voc_agrees_with_gluoncv(kind, expected):
    metric = kind(0.6, CLASSES)
    metric.update(*voc_batch(1))
    names, values = metric.get()
    assert names == [*CLASSES, "mAP"]
    assert_allclose(values, expected, rtol=0, atol=1e-9)


def test_voc_takes_a_list_of_arrays_per_device_and_can_be_reset():
    *arrays, _ = voc_batch(1)
    whole, halves = VOCMApMetric(), VOCMApMetric()
    whole.update(*arrays)
    halves.update(*voc_batch(2))
    halves.reset()
    assert np.isnan(halves.get()[1])
    halves.update(*([mx.nd.array(a[:2]), mx.nd.array(a[2:])] for a in arrays), [None, None])
    assert halves.get() == whole.get() == ("VOCMeanAP", pytest.approx(0.069486889))


@pytest.mark.skipif(not GOLDENS.is_dir(), reason="GluonCV's recorded results are not here")
@pytest.mark.parametrize(("kind", "key"), [(VOCMApMetric, "voc"), (VOC07MApMetric, "voc07")])
@pytest.mark.parametrize(("case", "iou"), [("", 0.5), ("_iou75", 0.75), ("_difficult", 0.5)])
def test_voc_matches_the_recorded_results(kind, key, case, iou):
    recorded = np.load(GOLDENS / f"voc_map{case}.npz")
    metric = kind(iou, CLASSES[:3])
    metric.update(*(recorded.get(f"in/{name}") for name in ARGUMENTS))
    assert_allclose(metric.get()[1], recorded[f"out/{key}"], rtol=0, atol=1e-9)
