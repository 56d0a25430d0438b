"""The parts that detectors share, against values worked out by hand or in NumPy."""

import math

import numpy as np
import pytest
from formulas import differentiate, evaluate
from numpy.testing import assert_allclose, assert_array_equal

from model_zoo.detection import anchors, boxes, coders, keypoints, losses, matching, tables, targets
from model_zoo.detectors import triplet

PADDING = [-1] * 4


def test_corners_and_centres_convert_both_ways():
    corners, centres = [[[1, 2, 5, 10]]], [[[3, 6, 4, 8]]]
    assert_array_equal(evaluate(boxes.to_centres, corners)[0], centres)
    assert_array_equal(evaluate(boxes.to_corners, centres)[0], corners)


def test_iou_is_continuous_and_zero_for_padding():
    first, second = [[0, 0, 4, 4], PADDING], [[2, 0, 6, 4], [4, 0, 8, 4], [1, 1, 3, 3], PADDING]
    (iou,) = evaluate(boxes.pairwise_iou, [first], [second])
    assert_allclose(iou[0], [[1 / 3, 0, 1 / 4, 0], [0] * 4])


def test_anchors_run_by_row_column_and_shape():
    first = anchors.stored_anchors([(4, 2), (6, 30)], 1, step=8)
    expected = [[x, y, *shape] for y in (4, 12) for x in (4, 12, 20) for shape in ((4, 2), (6, 30))]
    (tiled,) = evaluate(lambda F, cell: anchors.tiled(F, cell, 2, 3, 8), first)
    assert_array_equal(tiled[0], expected)
    (clipped,) = evaluate(lambda F, x: anchors.clipped(F, x, 10, 16), tiled)
    assert_array_equal(clipped[0, -1], [16, 10, 6, 10])


def test_ssd_shapes():
    assert anchors.ssd_shapes(10, 40, (1, 4, 1 / 4)) == [(10, 10), (20, 20), (20, 5), (5, 20)]


def test_fitted_shapes_keep_a_rare_small_class(rng):
    kinds = np.repeat([(8, 6), (40, 50), (120, 90)], (20, 400, 40), axis=0)
    fitted = anchors.fit_shapes(kinds * rng.uniform(0.95, 1.05, kinds.shape), 3)
    assert_allclose(fitted, [(8, 6), (40, 50), (120, 90)], rtol=0.03)
    assert anchors.fit_shapes(np.array([[7.0, 9.0]]), 2) == [[7, 9]] * 2


def test_offsets_encode_and_decode():
    corners, anchor = [[[2, 5, 22, 10]]], [[[10, 10, 10, 10]]]
    code = [[[2, -2.5, 5 * math.log(2), -5 * math.log(2)]]]
    assert_allclose(evaluate(coders.encode_offsets, corners, anchor)[0], code, rtol=1e-6)
    assert_allclose(evaluate(coders.decode_offsets, code, anchor)[0], corners, rtol=1e-6)
    assert np.isfinite(evaluate(coders.decode_offsets, [[[0, 0, 1e4, 1e4]]], anchor)[0]).all()


def test_yolo_boxes_decode_within_their_cell():
    arrays = [[0, math.log(3)]], [[0, math.log(2)]], [[1, 2]], [[10, 6]]
    (box,) = evaluate(lambda F, *x: coders.decode_in_cells(F, *x, 8), *arrays)
    assert_allclose(box, [[7, 16, 17, 28]], rtol=1e-6)


def test_every_object_gets_an_anchor_and_others_need_the_threshold(hybridize):
    overlaps = [[0.9, 0.6, 0.0, 0.4, 0], [0.8, 0.1, 0.2, 0.1, 0], [0] * 5]
    (matches,) = evaluate(matching.match_anchors, [overlaps, np.zeros((3, 5))], hybridize=hybridize)
    assert_array_equal(matches, [[0, 0, 1, -1, -1], [-1] * 5])


def test_hard_negatives_are_the_worst_candidates(hybridize):
    errors, candidates = [[9, 0, 3, 2, 5]] * 2, [[0, 1, 1, 1, 1], [0, 1, 0, 0, 1]]
    (mask,) = evaluate(matching.hard_negatives, errors, candidates, [[2], [4]], hybridize=hybridize)
    assert_array_equal(mask, [[0, 0, 1, 0, 1], [0, 1, 0, 0, 1]])


def test_ssd_targets_and_losses():
    centres = [[[x, 5, 10, 10] for x in (5, 15, 25, 35, 45)]]
    labels = [[[11, 0, 21, 10], PADDING]], [[[1], [-1]]]
    classes, offsets = evaluate(targets.ssd_targets, centres, *labels)
    assert_array_equal(classes, [[0, 2, 0, 0, 0]])
    assert_allclose(offsets[0], np.outer([0, 1, 0, 0, 0], [1, 0, 0, 0]))

    chances = [[[p, (1 - p) / 2, (1 - p) / 2] for p in (0.5, 0.2, 0.9, 0.4, 0.7)]]
    found = evaluate(
        lambda F, x, y, *given: losses.ssd_losses(F, x, y, targets.SsdTargets(*given)),
        *(np.log(chances), np.full((1, 5, 4), 3), classes, offsets),
    )
    assert_allclose(np.ravel(found), [-math.log(0.4 * 0.5 * 0.4 * 0.7), 1.5 + 3 * 2.5], rtol=1e-6)


def test_ssd_learns_background_from_an_image_with_no_objects():
    def loss(F, logits, offsets, centres, *labels):
        wanted = targets.ssd_targets(F, centres, *labels)
        return losses.ssd_losses(F, logits, offsets, wanted, fewest_negatives=2)

    variables = np.log([[[p, 1 - p] for p in (0.5, 0.9, 0.2)]]), np.ones((1, 3, 4))
    found, gradients = differentiate(loss, variables, np.ones((1, 3, 4)), [[PADDING]], [[[-1]]])
    assert_allclose(np.ravel(found), [-math.log(0.5 * 0.2) / 2, 0], rtol=1e-6)
    assert_allclose(gradients[0][0, :, 0], [-0.25, 0, -0.4], rtol=1e-6)
    assert not gradients[1].any()


def test_a_yolo_object_goes_to_its_cell_and_its_likest_anchor():
    def generate(F, shapes, *labels):
        levels = targets.YoloLevel(shapes[:1], 16, 1, 2), targets.YoloLevel(shapes[1:], 8, 2, 4)
        return targets.yolo_targets(F, levels, 16 * 32, 3, *labels)

    shapes = [[(20, 12), (12, 20)], [(8, 2), (4, 8)]]
    found = evaluate(generate, shapes, [[[20, 6, 24, 12], PADDING]], [[[2], [-1]]])
    rows = np.concatenate(found, axis=2)[0]
    own, emphasis = 4 + (1 * 4 + 2) * 2 + 1, 2 - 24 / 512
    expected = np.tile([0.0] * 7 + [-1] * 3, (20, 1))
    expected[own] = [1, 0.75, 0.125, 0, math.log(6 / 8), emphasis, emphasis, 0, 0, 1]
    assert_allclose(rows, expected, rtol=1e-6)


def test_yolo_losses_count_objects_and_background_and_skip_near_misses():
    def loss(F, predicted, box, *given):
        wanted = targets.ignoring_near_misses(F, targets.YoloTargets(*given), predicted, box)
        zeros = (F.zeros((1, 3, width)) for width in (1, 2, 2, 1))
        return losses.yolo_losses(F, *zeros, wanted)

    predicted = [[[0, 0, 9, 9], [0, 0, 10, 9], [5, 5, 9, 9]]]
    rows = np.array([[[1, 0.5, 0.5, 0.25, -0.5, 2, 2, 1], [0] * 7 + [-1], [0] * 7 + [-1]]])
    found = evaluate(loss, predicted, [[[0, 0, 10, 10]]], *np.split(rows, [1, 3, 5, 7], axis=2))
    assert_allclose(np.ravel(found), [2 * math.log(2), 4 * math.log(2), 1.5, math.log(2)], 1e-6)


def test_heat_is_the_highest_bell_of_each_class(hybridize):
    # A box of 8x8 cells has a radius of 2. Classes 0 and 2 have no objects.
    objects = [(3, 2.5, 3.25), (1, 4.0, 4.0), (-1, 0, 0), (3, 5.75, 4.5)]
    corners = [[[x - 4, y - 4, x + 4, y + 4] if i >= 0 else PADDING for i, x, y in objects]]
    heat, sizes, offsets, mask = evaluate(
        lambda F, *labels: targets.centre_targets(F, *labels, (5, 7, 9)),
        *(corners, np.array(objects)[None, :, :1]),
        hybridize=hybridize,
    )
    expected, (ys, xs) = np.zeros((5, 7, 9)), np.mgrid[:7, :9]
    for i, x, y in (own for own in objects if own[0] >= 0):
        across, down = abs(xs - int(x)), abs(ys - int(y))
        bell = np.exp(-(across**2 + down**2) / (2 * (5 / 6) ** 2)) * (np.maximum(across, down) <= 2)
        expected[i] = np.maximum(expected[i], bell)
    assert_allclose(heat[0], expected, atol=1e-6)
    assert_array_equal(heat[0] == 1, expected == 1)
    assert_array_equal(np.argwhere(mask[0, 0]), [(3, 2), (4, 4), (4, 5)])
    assert_array_equal(sizes, 8 * mask.repeat(2, axis=1))
    assert_array_equal(offsets[0, :, 4, 5], [0.75, 0.5])


def test_heat_loss_spares_cells_near_a_point():
    (loss,) = evaluate(losses.heat_loss, [0.8, 0.4, 0.1], [1, 0.5, 0])
    expected = -math.log(0.8) * 0.04 - math.log(0.6) * 0.16 / 16 - math.log(0.9) * 0.01
    assert_allclose(loss, expected, rtol=1e-5)


def test_tags_are_pulled_within_an_object_and_pushed_between_objects():
    gaps = [[[0.1, 0.2, 0], [0.9, 0.3, 0], [0, 0, 7]]]
    found = evaluate(lambda F, *x: losses.tag_losses(F, *x, 0.5), gaps, [[1, 1, 0]])
    assert_allclose(np.ravel(found), [0.2, 0.15], rtol=1e-6)


def test_peaks_leave_out_neighbours_and_add_offsets(hybridize):
    logits, offsets = np.full((1, 2, 4, 5), -9.0), np.zeros((1, 2, 4, 5))
    logits[0, 1, 2, 3], logits[0, 1, 2, 4], logits[0, 0, 2, 4] = 2, 1, 0
    offsets[0, :, 2, 3] = 0.25, 0.5
    ids, scores, places, points = evaluate(
        lambda F, *x: keypoints.peaks(F, *x, 2), logits, offsets, hybridize=hybridize
    )
    assert (ids.tolist(), places.tolist()) == ([[1, 0]], [[13, 14]])
    assert_allclose(scores, [[1 / (1 + math.exp(-2)), 0.5]], rtol=1e-6)
    assert_array_equal(points, [[[3.25, 2.5], [4, 2]]])


@pytest.mark.parametrize("length", [1, 4, 7])
def test_running_max(rng, length):
    x = rng.normal(size=(2, length, 3)).astype(np.float32)
    on, back = evaluate(lambda F, x: [tables.running_max(F, x, 1, way) for way in (False, True)], x)
    assert_array_equal(on, np.maximum.accumulate(x, axis=1))
    assert_array_equal(back, np.maximum.accumulate(x[:, ::-1], axis=1)[:, ::-1])


def test_corner_and_centre_pooling(rng):
    down, across = rng.normal(size=(2, 1, 1, 5, 6)).astype(np.float32)
    top_left, bottom_right, centre = evaluate(
        lambda F, *x: [
            *(triplet.corner_pool(F, *x, backwards) for backwards in (True, False)),
            triplet.centre_pool(F, *x),
        ],
        *(down, across),
    )
    for y, x in np.ndindex(5, 6):
        column, row = down[0, 0, :, x], across[0, 0, y]
        assert top_left[0, 0, y, x] == column[y:].max() + row[x:].max()
        assert bottom_right[0, 0, y, x] == column[: y + 1].max() + row[: x + 1].max()
        assert centre[0, 0, y, x] == column.max() + row.max()


@pytest.mark.parametrize(
    ("second", "tag", "centre", "is_kept"),
    [
        ((1, 12, 12), 6, (1, 7.5, 6), True),
        ((1, 12, 12), 6, (1, 8.5, 6), False),  # The centre is off the middle third.
        ((1, 12, 12), 6, (0, 6, 6), False),
        ((0, 12, 12), 6, (1, 6, 6), False),
        ((1, 12, 12), 13, (1, 6, 6), False),
        ((1, -12, -12), 6, (1, -6, -6), False),
    ],
)
def test_a_triplet_needs_one_class_like_tags_and_a_centre_in_the_middle(
    second, tag, centre, is_kept
):
    def decode(F, points, tags):
        first, second, centre = (
            keypoints.Peaks(own[..., 0], F.ones((1, 1)) * 0.8, None, own[..., 1:]) for own in points
        )
        ids, scores, found = triplet.pair_corners(F, first, second, tags[0], tags[1], 5)
        return triplet.confirmed(F, ids, scores, found, centre), found

    points = np.reshape([(1, 0, 0), second, centre], (3, 1, 1, 3))
    score, box = evaluate(decode, points, np.reshape([6, 6, tag, 6], (2, 1, 1, 2)))
    assert_allclose(score, 0.8 * is_kept, rtol=1e-3)
    assert_array_equal(box.ravel(), [0, 0, *second[1:]])
