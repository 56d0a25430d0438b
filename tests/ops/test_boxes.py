"""Box operators, against plain loops and against numbers that MXNet printed."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from ops.examples import as_block, assert_printed, wave
from ops.numeric import array, check_gradients, gradients

import hybrid as mx
from hybrid import nd

ANCHORS = [
    [[0, 0, 0.5, 0.5], [0.1, 0.1, 0.5, 0.5], [0.5, 0.5, 1, 1], [0, 0.5, 0.5, 1], [0.5, 0, 1, 0.5]]
]
LABELS = [[[2, 0, 0.1, 0.5, 0.5], [-1] * 5], [[-1] * 5] * 2]


def draw_boxes(rng, *shape):
    corner = rng.random((*shape, 2))
    return np.concatenate([corner, corner + 0.1 + rng.random((*shape, 2))], -1)


def draw_rows(rng, *shape):
    """Class, score and box."""
    ids, scores = rng.integers(-2, 2, (*shape, 1)), rng.random((*shape, 1))
    return np.concatenate([ids, scores, draw_boxes(rng, *shape)], -1)


def iou(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def suppress(rows, overlap_thresh, topk, force_suppress):
    valid = sorted((r for r in rows if r[1] > 0.2 and r[0] != -1), key=lambda row: -row[1])
    kept = []
    for row in valid[:topk]:
        rivals = (other for other in kept if force_suppress or other[0] == row[0])
        if all(iou(row[2:], other[2:]) <= overlap_thresh for other in rivals):
            kept.append(row)
    return np.array(kept + [[-1] * 6] * (len(rows) - len(kept)))


@settings(max_examples=40)
@given(st.integers(0, 999), st.floats(0, 1), st.integers(1, 30), st.booleans())
def test_box_nms_keeps_what_the_greedy_loop_keeps(seed, overlap, topk, force):
    rows = draw_rows(np.random.default_rng(seed), 2, 20)
    rows[..., 1] = rows[..., 1].round(1)  # Ties keep their order.
    options = {"overlap_thresh": overlap, "topk": topk, "force_suppress": force}
    kept = nd.contrib.box_nms(array(rows), valid_thresh=0.2, id_index=0, **options)
    assert_array_equal(kept.asnumpy(), [suppress(image, **options) for image in rows])


def test_box_nms_compiles(rng, ctx):
    rows = draw_rows(rng, 2, 40)
    block = as_block(lambda F, x: F.contrib.box_nms(x, 0.3, 0.2, 25, id_index=0))
    expected = [suppress(image, 0.3, 25, False) for image in rows]
    assert_array_equal(block(array(rows, ctx)).asnumpy(), expected)


@pytest.mark.parametrize("out_format", ["corner", "center"])
def test_box_nms_gradients_follow_their_rows(rng, out_format):
    check_gradients(lambda x: nd.contrib.box_nms(x, 0.3, out_format=out_format), draw_rows(rng, 9))


def test_box_nms_converts_boxes_that_start_outside_the_image():
    kept = nd.contrib.box_nms(nd.array([[0, 1, -2, 0, 4, 2]]), out_format="center")
    assert_array_equal(kept.asnumpy(), [[0, 1, 1, 1, 6, 2]])


def test_box_nms_drops_nan_scores_and_measures_float16_boxes_in_float32():
    rows = [[0, np.nan, 0, 0, 9, 9], [0, 0.5, 0, 0, 400, 300], [0, 0.75, 0, 0, 400, 400]]
    kept = nd.contrib.box_nms(nd.array(rows, dtype="float16"))
    assert_array_equal(kept.asnumpy(), np.float16([rows[2], [-1] * 6, [-1] * 6]), strict=True)


def test_box_iou_pairs_every_box_with_every_other_and_has_no_gradient(rng):
    first, second = draw_boxes(rng, 2, 3), draw_boxes(rng, 4)
    expected = [[[iou(a, b) for b in second] for a in image] for image in first]
    assert_allclose(nd.contrib.box_iou(array(first), array(second)).asnumpy(), expected)
    assert not any(grad.any() for grad in gradients(nd.contrib.box_iou, first, second))


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_decoding_undoes_encoding(seed):
    rng = np.random.default_rng(seed)
    anchors, refs, matches = (
        draw_boxes(rng, 1, 6),
        draw_boxes(rng, 1, 3),
        rng.integers(0, 3, (1, 6)),
    )
    samples, stds = np.array([[1.0, 1, 1, 1, 0, -1]]), np.array([0.1, 0.2, 0.3, 0.4])
    inputs = (samples, matches.astype(float), anchors, refs, np.zeros(4), stds)
    targets, mask = nd.contrib.box_encode(*map(array, inputs))
    decoded = nd.contrib.box_decode(targets, array(anchors), *stds, format="corner").asnumpy()
    assert_allclose(decoded[0, :4], refs[0, matches[0, :4]], atol=1e-12)
    assert_allclose(decoded[0, 4:], anchors[0, 4:], atol=1e-12)
    assert_array_equal(mask.asnumpy()[0].T, [[1, 1, 1, 1, 0, 0]] * 4)


@pytest.mark.parametrize(
    ("options", "of_rows", "of_columns"),
    [
        ({"threshold": 0}, [1, 2, 0], [2, 0, 1]),
        ({"threshold": 0.6}, [1, -1, -1], [-1, 0, -1]),
        ({"threshold": 0, "topk": 1}, [1, 2, -1], [-1, 0, 1]),
        ({"threshold": 0.25, "is_ascend": True}, [2, -1, 1], [-1, 2, 0]),
    ],
)
def test_bipartite_matching_takes_the_best_free_pair(options, of_rows, of_columns):
    scores = nd.array([[0.5, 0.9, 0.1], [0.3, 0.8, 0.6], [0.4, 0.2, 0.3]])
    rows, columns = nd.contrib.bipartite_matching(scores, **options)
    assert (rows.asnumpy().tolist(), columns.asnumpy().tolist()) == (of_rows, of_columns)


def test_multibox_prior():
    priors = nd.contrib.MultiBoxPrior(nd.zeros((1, 1, 1, 2)), (0.5, 0.25), (1, 4), clip=True)
    left = np.array([[2, 4, 6, 12], [3, 6, 5, 10], [0, 6, 8, 10]]) / 16
    assert_printed(priors, [left, np.add(left, [0.5, 0, 0.5, 0])])


def test_multibox_target_mines_negatives_and_ignores_an_empty_image(hybridize):
    block = as_block(
        lambda F, *x: F.contrib.MultiBoxTarget(*x, negative_mining_ratio=0.5), hybridize
    )
    offsets, mask, classes = block(nd.array(ANCHORS), nd.array(LABELS), wave(2, 3, 5))
    assert_printed(offsets, [0, 1, 0, -1.1157, -1.25, 0, 1.1157] + [0] * 33)
    assert_printed(mask, [1] * 8 + [0] * 32)
    assert_printed(classes, [[3, 3, -1, 0, -1], [-1] * 5])


def test_multibox_target_takes_a_least_number_of_negatives():
    inputs = nd.array(ANCHORS), nd.array(LABELS), wave(2, 3, 5)
    targets = nd.contrib.MultiBoxTarget(
        *inputs, negative_mining_ratio=0.5, minimum_negative_samples=3
    )
    assert_printed(targets[2][0], [3, 3, 0, 0, 0])


def test_multibox_detection():
    inputs = abs(wave(1, 3, 5)), wave(1, 20) / 2, nd.array(ANCHORS)
    printed = [
        [1, 0.9998, 0.5444, 0.5136, 0.9986, 1],
        [1, 0.9718, 0.5395, 0, 1, 0.5055],
        [1, 0.9614, 0.0063, 0.0469, 0.4937, 0.5027],
        [0, 0.8592, 0.0481, 0.4881, 0.5018, 1],
        [-1] * 6,
    ]
    assert_printed(nd.contrib.MultiBoxDetection(*inputs, threshold=0.7), printed)


def test_multibox_detection_suppresses_at_the_threshold_itself():
    scores, anchors = nd.array([[[0, 0], [0.5, 0.75]]]), nd.array([[[0, 0, 1, 0.5], [0, 0, 1, 1]]])
    found = nd.contrib.MultiBoxDetection(scores, nd.zeros((1, 8)), anchors, nms_threshold=0.5)
    assert_printed(found, [[0, 0.75, 0, 0, 1, 1], [-1, 0.5, 0, 0, 1, 0.5]])


def test_proposals_repeat_when_too_few_survive():
    inputs = abs(wave(1, 4, 2, 3)), wave(1, 8, 2, 3) / 4, nd.array([[32, 48, 1]])
    rois, scores = nd.contrib.MultiProposal(
        *(x.repeat(2, axis=0) for x in inputs), 6000, 6, 0.3, 4, (2,), (0.5, 2), output_score=True
    )
    printed = [
        [0, 0, 36.5311, 12.8031],
        [22.849, 8.8517, 47, 31],
        [0, 0, 15.7946, 31],
        [27.132, 0, 47, 16.8968],
        [12.691, 10.5317, 29.2674, 31],
        [0, 0, 36.5311, 12.8031],
    ]
    assert_printed(rois, [[image, *box] for image in (0, 1) for box in printed])
    assert_printed(scores, [0.9998, 0.9856, 0.7284, 0.5291, 0.2947, 0.9998] * 2)


def test_no_objects_is_an_ordinary_input():
    anchors, c = nd.array(ANCHORS), nd.contrib
    assert c.box_nms(nd.zeros((2, 0, 6))).shape == (2, 0, 6)
    assert c.box_iou(anchors, nd.zeros((0, 4))).shape == (1, 5, 0)
    assert_printed(c.bipartite_matching(nd.zeros((3, 0)), threshold=0)[0], [-1] * 3)
    assert_printed(c.MultiBoxTarget(anchors, nd.zeros((1, 0, 5)), wave(1, 2, 5))[2], [-1] * 5)
    unmatched = nd.zeros((1, 5)), nd.zeros((1, 5)), anchors, nd.zeros((1, 0, 4))
    assert_printed(c.box_encode(*unmatched, nd.zeros(4), nd.ones(4))[0], [0] * 20)


@pytest.mark.parametrize(
    ("reason", "mistake"),
    [
        ("leaves no four entries", lambda c: c.box_nms(wave(3, 5))),
        ("must all differ", lambda c: c.box_nms(wave(3, 6), score_index=3)),
        ("within a row of 6", lambda c: c.box_nms(wave(3, 6), id_index=6)),
        (r"shape \(..., n, 4\)", lambda c: c.box_iou(wave(3, 5), wave(3, 4))),
        (
            r"anchors must have shape \(1, 3, 4\)",
            lambda c: c.box_decode(wave(2, 3, 4), wave(2, 3, 4)),
        ),
        ("steps must have 2", lambda c: c.MultiBoxPrior(wave(1, 1, 2, 2), steps=(1,))),
        ("batch, 24, height", lambda c: c.Proposal(wave(1, 2, 2, 2), wave(1, 4, 2, 2), wave(1, 3))),
    ],
)
def test_mistakes_are_named(reason, mistake):
    with pytest.raises(mx.MXNetError, match=reason):
        mistake(nd.contrib)
