"""Sorting, non-maximum suppression and greedy matching in ONNX."""

import math

import onnx.parser

from hybrid.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64, is_float
from hybrid.core.value import Shape
from hybrid.onnx._exporting.draft import Draft, Tensor, constant

# One round of matching, on scores (batch, rows, columns) and each column's row so far.
_MATCH_ROUND = """
round (int64 m_turn, bool m_going, double[?, ?, ?] m_free, int64[?, ?, ?] m_rows,
       int64[?, ?, ?] m_row, int64[?, ?, ?] m_column, double m_never)
    => (bool m_going2, double[?, ?, ?] m_free2, int64[?, ?, ?] m_rows2,
        int64[?, ?, ?] m_row2, int64[?, ?, ?] m_column2, double m_never2) {
    m_tops = ReduceMax<axes = [2]>(m_free)
    m_best_row = ArgMax<axis = 1>(m_tops)
    m_in_row = Equal(m_row, m_best_row)
    m_of_row = Where(m_in_row, m_free, m_never)
    m_line = ReduceMax<axes = [1]>(m_of_row)
    m_best_column = ArgMax<axis = 2>(m_line)
    m_in_column = Equal(m_column, m_best_column)
    m_is_real = Greater(m_line, m_never)
    m_pairs = And(m_in_column, m_is_real)
    m_rows2 = Where(m_pairs, m_best_row, m_rows)
    m_taken = Or(m_in_row, m_in_column)
    m_free2 = Where(m_taken, m_never, m_free)
    m_going2 = Identity(m_going)
    m_row2 = Identity(m_row)
    m_column2 = Identity(m_column)
    m_never2 = Identity(m_never)
}
"""


def _top(d: Draft, x: Tensor, count: int, largest: bool = True) -> list[Tensor]:
    """Values and positions along axis 1. Ties keep their order, as they do in ours."""
    return d.step("TopK", [x, constant([count])], [x.dtype, INT64], axis=1, largest=int(largest))


def argsort(d: Draft, x: Tensor, descending: bool, keep: int) -> Tensor:
    if is_float(x.dtype):
        x = d.cast(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
        x = d.add("Where", d.add("IsNaN", x), math.inf, x)
    else:
        x = d.cast(x, INT64)
    return _top(d, x, keep, descending)[1]


def suppress(
    d: Draft, shape: Shape, most: int, boxes: Tensor, groups: Tensor, threshold: Tensor
) -> Tensor:
    """Each group is one of NonMaxSuppression's classes, in which a box scores by its position.

    `_importing/suppression.py` recognises these nodes, and must change with them.
    """
    batch, count, _ = shape
    assert threshold.array is not None
    limit = float(threshold.array.item())
    if limit < 0:  # Any two boxes overlap by more than that.
        boxes = d.add("Expand", constant([0, 0, 1, 1], FLOAT32), shape)
    low, high = (d.take_slice(d.cast(boxes, FLOAT32), {2: slice(i, i + 2)}) for i in (0, 2))
    # A box that is inside out is empty, where ONNX would turn it round.
    boxes = d.add("Concat", low, d.add("Max", low, high), axis=2)

    groups = d.add("Transpose", groups, perm=(0, 2, 1))
    classes = d.reshape(d.add("Unique", d.add("Max", groups, 0)), [-1, 1])
    priority = d.cast(d.add("Sub", count, d.iota(count)), FLOAT32)
    scores = d.add("Where", d.add("Equal", groups, classes), priority, 0)
    settings = [constant([most]), *(constant([x], FLOAT32) for x in (min(max(limit, 0), 1), 0.5))]
    (chosen,) = d.step("NonMaxSuppression", [boxes, scores, *settings], [INT64])

    places = d.add("Gather", chosen, [0, 2], axis=1)
    ranks = d.add("Gather", priority, d.add("Gather", chosen, constant(2), axis=1))
    kept = d.add("ScatterND", d.full((batch, count), 0, FLOAT32), places, ranks)
    best, positions = _top(d, kept, most)
    return d.reshape(d.add("Where", d.add("Greater", best, 0), positions, -1), (batch, most, 1))


def match(d: Draft, shape: Shape, most: int, scores: Tensor) -> Tensor:
    batch, rows, columns = shape
    scores, never = d.cast(scores, FLOAT64), constant(-math.inf, FLOAT64)
    carried = [
        d.add("Where", d.add("Greater", scores, never), scores, never),
        d.full((batch, 1, columns), -1, INT64),
        d.reshape(d.iota(rows), (1, rows, 1)),
        d.reshape(d.iota(columns), (1, 1, columns)),
        never,
    ]
    turns = d.add("Min", constant(most), rows, columns)
    inputs, dtypes = [turns, constant(True, BOOL), *carried], [x.dtype for x in carried]
    return d.step("Loop", inputs, dtypes, body=onnx.parser.parse_graph(_MATCH_ROUND))[1]
