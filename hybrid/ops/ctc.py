"""Connectionist temporal classification."""

from typing import Any, Literal

from hybrid.core import primitives as p
from hybrid.core.dtypes import INT64
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import check_rank
from hybrid.ops.creation import positions
from hybrid.ops.precision import widen_floats
from hybrid.ops.registry import operator
from hybrid.ops.sequences import optional_inputs_in_order, time_steps
from hybrid.ops.softmax import log_softmax

# The logarithm of zero. With -inf, gradients through impossible paths would be NaN.
_NEVER = -1e30
_LENGTHS = ("data_lengths", "label_lengths")


def _lengths_in_use(**attributes: Any) -> list[str]:
    return [name for name in _LENGTHS if attributes[f"use_{name}"]]


def _one_per_sample(data: Shape, **attributes: Any) -> dict[str, Shape]:
    check_rank(data, 3, 3)
    return dict.fromkeys(_lengths_in_use(**attributes), (data[1],))


def _log_sum_exp(first: Value, *others: Value) -> Value:
    peak = first
    for other in others:
        peak = p.maximum(peak, other)
    peak = p.detach(peak)
    return peak + p.log(sum((p.exp(other - peak) for other in others), p.exp(first - peak)))


def _delayed(x: Value, places: int, fill: float) -> Value:
    """Each row of `x`, moved to the right."""
    filler = p.full((x.shape[0], places), fill, x.dtype, x.ctx)
    return p.slice_along(p.concat([filler, x], 1), 1, range(x.shape[1]))


def _checked_lengths(lengths: Value, most: int, name: str) -> Value:
    return p.checked_index(p.reshape(lengths, (lengths.size, 1)), most + 1, f"CTCLoss ({name})")


def _with_blanks(tokens: Value, blank: int) -> Value:
    """The places that a path goes through: a blank before, between and after the tokens."""
    batch, width = tokens.shape
    column = p.reshape(tokens, (batch, width, 1))
    pairs = p.reshape(p.concat([p.full_like(column, blank), column], 2), (batch, 2 * width))
    return p.concat([pairs, p.full((batch, 1), blank, INT64, tokens.ctx)], 1)


def _path_scores(log_p: Value, places: Value, frames: Value | None) -> Value:
    """For each sample and place, the log-probability of all paths that end there."""
    emitted = p.maximum(p.gather(log_p, p.reshape(places, (1, *places.shape)), 2), _NEVER)
    may_skip = p.not_equal(places, _delayed(places, 2, -1))  # A blank lies two after a blank.
    zeros = p.full(places.shape, 0, log_p.dtype, log_p.ctx)
    scores = p.where(positions(places.shape, 1, log_p.ctx) < 1, zeros, _NEVER)
    for time, frame in enumerate(time_steps(emitted)):
        skipped = p.where(may_skip, _delayed(scores, 2, _NEVER), _NEVER)
        arrived = _log_sum_exp(scores, _delayed(scores, 1, _NEVER), skipped)
        advanced = arrived + p.reshape(frame, places.shape)
        scores = advanced if frames is None else p.where(frames > time, advanced, scores)
    return scores


@operator(
    "CTCLoss",
    "ctc_loss",
    "_contrib_CTCLoss",
    "_contrib_ctc_loss",
    uses=_lengths_in_use,
    weights=_one_per_sample,
    outputs=lambda **_: ["output0"],
)
def ctc_loss(
    data: Value,
    label: Value,
    data_lengths: Value | None = None,
    label_lengths: Value | None = None,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: Literal["first", "last"] = "first",
) -> Value:
    """Minus the log-probability of each `label` row, from (time, batch, classes) raw scores.

    Without `label_lengths`, a row ends before its first 0 if the blank is the first class, and
    before its first -1 if it is the last. As in MXNet, a label too long for its frames costs 0.
    """
    steps, batch, classes = data.shape
    if label.ndim != 2 or label.shape[0] != batch or not label.shape[1]:
        raise OperandError(f"label must have shape ({batch}, longest label), got {label.shape}")
    blank, lowest = (0, 1) if blank_label == "first" else (classes - 1, 0)
    tokens, width = p.cast(label, INT64), label.shape[1]
    column = positions(label.shape, 1, label.ctx)
    if label_lengths is None:
        lengths = p.reduce("min", p.where(tokens < lowest, column, width), [1])
    else:
        lengths = _checked_lengths(label_lengths, width, "label length")
    tokens = p.checked_index(p.where(column < lengths, tokens, blank), classes, "CTCLoss (label)")
    frames = None if data_lengths is None else _checked_lengths(data_lengths, steps, "data length")

    (wide,) = widen_floats(data)
    scores = _path_scores(log_softmax(wide), _with_blanks(tokens, blank), frames)
    ends = (p.gather(x, 2 * lengths, 1) for x in (scores, _delayed(scores, 1, _NEVER)))
    repeated = p.equal(tokens, _delayed(tokens, 1, -1)) & (column < lengths)
    needed = lengths + p.reduce("sum", p.cast(repeated, INT64), [1])  # A blank parts each repeat.
    loss = p.where(needed <= (steps if frames is None else frames), -_log_sum_exp(*ends), 0)
    return p.cast(p.reshape(loss, (batch,)), data.dtype)


optional_inputs_in_order("CTCLoss", "CTCLoss", "contrib.CTCLoss")
optional_inputs_in_order("ctc_loss", "ctc_loss", "contrib.ctc_loss")
