"""What the layers over large vocabularies compute. They read only the rows that they need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hybrid.core import primitives as p
from hybrid.core import random
from hybrid.core.dtypes import FLOAT64, INT64
from hybrid.core.errors import OperandError
from hybrid.core.state import state
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import check_float, check_layout, check_positive, check_rank
from hybrid.ops.gathers import check_indices
from hybrid.ops.indexing import take_along
from hybrid.ops.precision import widen
from hybrid.ops.registry import operator
from hybrid.ops.softmax import log_probabilities


def _both_levels(
    data: Shape, num_outputs: int, outputs_per_class: int, **_: Any
) -> dict[str, Shape]:
    check_rank(data, 2)
    check_positive(num_outputs=num_outputs, outputs_per_class=outputs_per_class)
    classes = -(-num_outputs // outputs_per_class)
    return {
        "class_weight": (classes, data[-1]),
        "class_bias": (classes,),
        "output_weight": (num_outputs, data[-1]),
        "output_bias": (num_outputs,),
    }


def _dense(x: Value, weight: Value, bias: Value) -> Value:
    factors = p.reshape(x, (1, *x.shape)), p.flip_matrices(p.reshape(weight, (1, *weight.shape)))
    return widen(p.reshape(p.matmul(*factors), (x.shape[0], bias.size))) + widen(bias)


def _scores_of_all(x: Value, weight: Value, bias: Value, by_class: Value, width: int) -> Value:
    (rows, classes), count = by_class.shape, bias.size
    absent = p.full((rows, classes * width), -math.inf, by_class.dtype, x.ctx)
    logits = p.update_slice(absent, p.whole((rows, count)), _dense(x, weight, bias))
    within = log_probabilities(p.reshape(logits, (rows, classes, width)), (2,))
    joint = within + p.reshape(by_class, (rows, classes, 1))
    return p.slice_along(p.reshape(joint, absent.shape), 1, range(count))


def _score_of_target(
    x: Value, weight: Value, bias: Value, by_class: Value, width: int, target: Value
) -> Value:
    target = p.checked_index(p.reshape(target, (target.size, 1)), bias.size, "HierarchicalSoftmax")
    its_class = target / width
    fellows = its_class * width + p.iota(width, x.ctx)
    terms = widen(take_along(weight, fellows, 0)) * p.reshape(widen(x), (x.shape[0], 1, x.shape[1]))
    logits = p.reshape(p.reduce("sum", terms, [2]), fellows.shape)
    logits = p.where(fellows < bias.size, logits + widen(take_along(bias, fellows, 0)), -math.inf)
    within = p.gather(log_probabilities(logits, (1,)), p.mod(target, width), 1)
    return p.gather(by_class, its_class, 1) + within


@operator(
    "_hierarchical_softmax",
    weights=_both_levels,
    uses=lambda use_target, **_: ["indices"] if use_target else [],
)
def hierarchical_softmax(
    data: Value,
    class_weight: Value,
    class_bias: Value,
    output_weight: Value,
    output_bias: Value,
    indices: Value | None = None,
    *,
    num_outputs: int,
    outputs_per_class: int,
    use_target: bool = False,
    log: bool = False,
) -> Value:
    """P(class) * P(output | class), for the outputs at `indices` or for all. See the layer."""
    check_float(p.common_dtype([data, class_weight, class_bias, output_weight, output_bias]))
    samples = data.shape[:-1]
    x = p.reshape(data, (math.prod(samples), data.shape[-1]))
    by_class = log_probabilities(_dense(x, class_weight, class_bias), (1,))
    operands = x, output_weight, output_bias, by_class, outputs_per_class
    if indices is None:
        scores = p.reshape(_scores_of_all(*operands), (*samples, num_outputs))
    else:
        check_indices("the target", indices)
        if indices.shape not in (samples, (*samples, 1)):
            raise OperandError(f"the target must have shape {samples}, got {indices.shape}")
        scores = p.reshape(_score_of_target(*operands, indices), samples)
    return p.cast(scores if log else p.exp(scores), data.dtype)


@dataclass(frozen=True)
class _Fields:
    """Neighbouring slots, along axis 1, that belong together."""

    widths: Sequence[int]

    def totals(self, x: Value) -> Value:
        """(batch, slots, n) -> (batch, fields, n)."""
        batch, _, depth = x.shape
        if len(set(self.widths)) > 1:
            return p.scatter_add(x, self._field_of_each_slot(x), 1, len(self.widths))
        by_field = p.reshape(x, (batch, len(self.widths), self.widths[0], depth))
        return p.reshape(p.reduce("sum", by_field, [2]), (batch, len(self.widths), depth))

    def spread(self, x: Value) -> Value:
        """(batch, fields, n) -> (batch, slots, n)."""
        return p.gather(x, self._field_of_each_slot(x), 1)

    def _field_of_each_slot(self, like: Value) -> Value:
        slots = sum(self.widths)
        if len(set(self.widths)) == 1:
            return p.reshape(p.iota(slots, like.ctx) / self.widths[0], (1, slots, 1))
        runs = [p.full((1, n, 1), i, INT64, like.ctx) for i, n in enumerate(self.widths)]
        return p.concat(runs, 1)


def _below(limit: Value) -> Value:
    """For each element, a whole number drawn from 0 up to it."""
    return p.cast(random.uniform(limit.shape, FLOAT64, limit.ctx) * p.cast(limit, FLOAT64), INT64)


def _in_random_run(filled: Value, fields: _Fields, threshold: int, run_length: int | None) -> Value:
    count = fields.totals(filled)
    drawn = 1 + _below(count) if run_length is None else p.minimum(count, run_length)
    length = p.where(count > threshold, drawn, count)
    # Filled slots are numbered through the whole sample, so a run starts after the earlier fields'.
    first = p.cumsum(count, 1) - count + _below(count - length + 1)
    number = p.cumsum(filled, 1) - 1
    return (number >= fields.spread(first)) & (number < fields.spread(first + length))


def _fields_of(indices: Value, widths: Sequence[int] | None) -> _Fields:
    if widths is None:
        check_layout("ids", indices, "batch", "fields", "slots")
        widths = indices.shape[2:] * indices.shape[1]
    else:
        check_layout("ids", indices, "batch", sum(widths))
    if min(widths, default=0) < 1:
        raise OperandError(f"needs at least one field, and a slot in each, got {tuple(widths)}")
    return _Fields(widths)


@operator("_field_pooling_embedding")
def field_pooling_embedding(
    indices: Value,
    weight: Value,
    fields: tuple[int, ...] | None = None,
    threshold: int | None = 5,
    run_length: int | None = None,
) -> Value:
    """The mean of the rows of `weight` that each field's slots name. See the layer."""
    check_indices("ids", indices)
    check_layout("weight", weight, "input_dim", "output_dim")
    check_float(weight.dtype)
    layout = _fields_of(indices, fields)
    ids = p.reshape(indices, (indices.shape[0], sum(layout.widths)))
    is_used = p.not_equal(p.cast(ids, FLOAT64), -1)
    rows = p.checked_index(p.where(is_used, ids, 0), weight.shape[0], "FieldPoolingEmbedding")
    is_used = p.reshape(is_used, (*ids.shape, 1))
    if state.training and threshold is not None and max(layout.widths) > threshold:
        is_used = is_used & _in_random_run(p.cast(is_used, INT64), layout, threshold, run_length)
    total = layout.totals(p.where(is_used, widen(take_along(weight, rows, 0)), 0))
    count = p.maximum(layout.totals(p.cast(is_used, INT64)), 1)
    return p.cast(total / p.cast(count, total.dtype), weight.dtype)
