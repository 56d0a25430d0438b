"""Comparing an exported model's results with the original's.

Two correct engines round differently. After a sort, a threshold or an argmax, that can move or
swap whole rows of a result, so a model with such steps has its rows matched in any order.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hybrid.core import primitives as p
from hybrid.core.dtypes import BOOL, float_limits, is_complex, is_float
from hybrid.core.errors import MXNetError
from hybrid.core.graph import Graph, Node

_TOLERANCE = 1e-3  # Of an output's largest value.
_ROUNDINGS = 32  # The tolerance in units of the last place, for types of 16 bits.
_FLOOR = 1e-7
_TIE = 1e-5  # Scores that are this close may be ranked either way.
_MOST_FLIPPED = 0.05  # The share of rows that may fall on the other side of a threshold.
_MOST_SEARCHED = 4096  # Rows of one sample that are looked for elsewhere, in quadratic time.
_ADVICE = "Trained weights and a real input make a better check"
_STEPS = ("floor", "ceil", "round", "rint", "trunc", "sign")


class ExportError(MXNetError):
    """A model cannot be written in a format, or what was written gives other results."""


@dataclass
class Agreement:
    error: float = 0.0  # The largest, as a share of the largest value of its output.
    notes: list[str] = field(default_factory=list)


def check(
    graph: Graph | None, expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]
) -> Agreement:
    """Raises unless they agree. `graph` is the original's, if it has one."""
    check_shapes(expected, actual)
    expected, actual = ([_as_reals(x) for x in outputs] for outputs in (expected, actual))
    nodes = graph.nodes if graph else []
    types = filter(is_float, {node.dtype for node in nodes} | {x.dtype for x in expected})
    tolerance = max([_TOLERANCE, *(_ROUNDINGS * float(float_limits(t).eps) for t in types)])
    tables: dict[object, list[int]] = defaultdict(list)
    chooses = any(map(_is_choice, nodes))
    for i, output in enumerate(expected):  # A detector's classes, scores and boxes form one table.
        if output.size:
            tables[output.shape[:-1] if chooses and output.ndim > 2 else i].append(i)
    agreement = Agreement()
    if is_blank(expected):
        agreement.notes.append(
            f"all values of each output are alike, so little was checked. {_ADVICE}"
        )
    for numbers in tables.values():
        ours, theirs = (_as_table([x[i] for i in numbers], chooses) for x in (expected, actual))
        scales = [_scale(expected[i], tolerance, chooses) for i in numbers]
        _compare(ours, theirs, np.concatenate(scales), tolerance, chooses, numbers, agreement)
    return agreement


def is_blank(outputs: Sequence[np.ndarray]) -> bool:
    """Whether each holds one value throughout, as when a detector has found nothing."""
    return all(x.size > 1 and np.array_equal(x.flat[1:], x.flat[:-1], True) for x in outputs)


def check_shapes(expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]) -> None:
    ours, theirs = ([f"{x.dtype}{list(x.shape)}" for x in xs] for xs in (expected, actual))
    if ours != theirs:
        raise ExportError(f"the exported model gives {theirs}, where the original gives {ours}")


def _as_reals(output: np.ndarray) -> np.ndarray:
    return np.stack([output.real, output.imag], -1) if is_complex(output.dtype) else output


def _is_choice(node: Node) -> bool:
    """Whether its result can jump when its input moves by one rounding."""
    if isinstance(node.primitive, p.Cast):
        source = node.inputs[0].dtype
        return is_float(node.dtype) != is_float(source) and (is_float(source) or source == BOOL)
    if node.primitive is p.equal:  # As in argmax.
        return is_float(node.inputs[0].dtype)
    return isinstance(node.primitive, p.ArgSort | p.Suppress) or node.primitive.name in _STEPS


def _width(output: np.ndarray, by_rows: bool) -> int:
    """A long last axis holds samples or positions, and not the fields of a record."""
    return output.shape[-1] if by_rows and output.ndim > 2 and output.shape[-1] <= 16 else 1


def _as_table(outputs: Sequence[np.ndarray], by_rows: bool) -> np.ndarray:
    """(samples, rows, columns)."""
    samples = outputs[0].shape[0] if outputs[0].ndim > 1 else 1
    parts = [x.astype(np.float64).reshape(samples, -1, _width(x, by_rows)) for x in outputs]
    return np.concatenate(parts, axis=2)


def _scale(output: np.ndarray, tolerance: float, by_rows: bool) -> np.ndarray:
    """The largest value of each column. Integers must be equal."""
    columns = np.abs(output.astype(np.float64)).reshape(-1, _width(output, by_rows))
    largest = np.max(columns, axis=0, where=np.isfinite(columns), initial=_FLOOR / tolerance)
    return np.asarray(largest if is_float(output.dtype) else np.ones_like(largest))


def _errors(ours: np.ndarray, theirs: np.ndarray, scale: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        errors = np.nan_to_num(np.abs(ours - theirs) / scale, nan=math.inf, posinf=math.inf)
    return np.where((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)), 0, errors)


def _compare(
    ours: np.ndarray,
    theirs: np.ndarray,
    scale: np.ndarray,
    tolerance: float,
    chooses: bool,
    numbers: list[int],
    agreement: Agreement,
) -> None:
    errors = _errors(ours, theirs, scale)
    worst = errors.max(axis=2)
    is_lost = worst > tolerance
    agreement.error = max(agreement.error, float(np.max(worst, where=~is_lost, initial=0)))
    if not is_lost.any():
        return
    name = f"output{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"
    is_tied = np.zeros_like(is_lost)
    if chooses and ours.shape[2] > 1:
        for sample, lost in enumerate(is_lost):
            _find_elsewhere(ours[sample], theirs[sample], lost, scale, tolerance)
        is_tied = is_lost & _ties(ours, errors, tolerance)
    lost, tied = int(is_lost.sum()), int(is_tied.sum())
    counted = f"of {is_lost.size} {'rows' if ours.shape[2] > 1 else 'values'} of {name}"
    if lost - tied > (_MOST_FLIPPED * is_lost.size if chooses else 0):
        at = np.unravel_index(np.argmax(errors), errors.shape)
        raise ExportError(
            f"the exported model differs from the original in {lost - tied} {counted}: "
            f"it gives {theirs[at]:.6g} in place of {ours[at]:.6g}"
        )
    if tied:
        agreement.notes.append(
            f"{tied} {counted} have tied scores, so only their scores could be compared. {_ADVICE}"
        )
    if lost > tied:
        agreement.notes.append(
            f"{lost - tied} {counted} differ, as rounding near a threshold can make them"
        )


def _find_elsewhere(
    ours: np.ndarray, theirs: np.ndarray, is_lost: np.ndarray, scale: np.ndarray, tolerance: float
) -> None:
    """Clear `is_lost` for each row that has a partner among the other lost ones."""
    free = np.flatnonzero(is_lost)[:_MOST_SEARCHED]
    for row in free.tolist():
        errors = _errors(ours[row], theirs[free], scale).max(axis=1)
        if errors.min() <= tolerance:
            is_lost[row], free = False, np.delete(free, errors.argmin())


def _ties(ours: np.ndarray, errors: np.ndarray, tolerance: float) -> np.ndarray:
    """The rows whose score, in a falling column on which both agree, is that of a neighbour."""
    tied = np.zeros(ours.shape[:2], bool)
    for column in range(ours.shape[2]):
        scores = np.nan_to_num(ours[..., column], posinf=0, neginf=0)
        gaps = scores[:, :-1] - scores[:, 1:]
        is_score = (gaps >= 0).all() and (scores % 1).any()
        if is_score and errors[..., column].max() <= tolerance:
            is_level = gaps <= _TIE * np.abs(scores[:, 1:])
            tied[:, 1:] |= is_level
            tied[:, :-1] |= is_level
    return tied
