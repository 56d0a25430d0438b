"""Batches of sequences that differ in length."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from hybrid.core import primitives as p
from hybrid.core.dtypes import INT64
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import check_rank
from hybrid.ops.creation import positions
from hybrid.ops.registry import OPERATORS, Call, frontend, operator


def time_steps(x: Value) -> list[Value]:
    """The slices along the first axis, which each keeps with size 1.

    The gradient of a slice is as large as its source. Halving keeps their total at n log n.
    """
    count = x.shape[0]
    if count <= 1:
        return [x] * count
    first, second = (p.slice_along(x, 0, r) for r in (range(count // 2), range(count // 2, count)))
    return time_steps(first) + time_steps(second)


def optional_inputs_in_order(name: str, *paths: str) -> None:
    """Lets callers leave out an unused input, so that the next one takes its position."""
    entry = OPERATORS[name]

    def shifted(call: Call, *args: Any, **kwargs: Any) -> Any:
        signature = entry.signature
        if len(args) > len(signature.inputs):
            return call(name, *args, **kwargs)
        flags = entry.read_attributes({k: v for k, v in kwargs.items() if k in signature.readers})
        free = [key for key in entry.input_names(flags) if kwargs.get(key) is None]
        given = [arg for arg in args if arg is not None]
        if len(given) != len(free):
            return call(name, *args, **kwargs)
        return call(name, **kwargs | dict(zip(free, given, strict=True)))

    shifted.__doc__ = entry.function.__doc__
    frontend(*paths)(shifted)


def _length_in_use(use_sequence_length: bool, **_: Any) -> Sequence[str]:
    return ["sequence_length"] if use_sequence_length else []


def _one_per_sample(
    data: Shape, use_sequence_length: bool, axis: int, **_: Any
) -> dict[str, Shape]:
    check_rank(data, 2)
    return {"sequence_length": (data[1 - axis],)} if use_sequence_length else {}


def _sequence_operator(name: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    return operator(name, uses=_length_in_use, weights=_one_per_sample)


def _per_sample(lengths: Value, data: Value, axis: int) -> Value:
    """`lengths` as integers that broadcast against `data`, whose time runs along `axis`."""
    shape = [n if i == 1 - axis else 1 for i, n in enumerate(data.shape)]
    return p.reshape(p.cast(lengths, INT64), shape)


@_sequence_operator("SequenceMask")
def sequence_mask(
    data: Value,
    sequence_length: Value | None = None,
    use_sequence_length: bool = False,
    value: float = 0,
    axis: Literal[0, 1] = 0,
) -> Value:
    """`data`, with `value` beyond each sample's length. Time runs along `axis`."""
    if sequence_length is None:
        return data
    within = positions(data.shape, axis, data.ctx) < _per_sample(sequence_length, data, axis)
    return p.where(within, data, value)


@_sequence_operator("SequenceLast")
def sequence_last(
    data: Value,
    sequence_length: Value | None = None,
    use_sequence_length: bool = False,
    axis: Literal[0, 1] = 0,
) -> Value:
    """The last step of each sample, whose length must be at least 1. Time runs along `axis`."""
    steps = data.shape[axis]
    if steps == 0:
        raise OperandError("a sequence with no steps has no last one")
    if sequence_length is None:
        last = p.slice_along(data, axis, range(steps - 1, steps))
    else:
        index = _per_sample(sequence_length, data, axis) - 1
        last = p.gather(data, p.checked_index(index, steps, "SequenceLast (length - 1)"), axis)
    return p.reshape(last, data.shape[:axis] + data.shape[axis + 1 :])


@_sequence_operator("SequenceReverse")
def sequence_reverse(
    data: Value,
    sequence_length: Value | None = None,
    use_sequence_length: bool = False,
    axis: Literal[0, 1] = 0,
) -> Value:
    """Reverses each sample up to its length, and leaves its padding. Time runs along `axis`."""
    steps = data.shape[axis]
    if not data.size:
        return data
    if sequence_length is None:
        return p.slice_along(data, axis, range(steps)[::-1])
    lengths = _per_sample(sequence_length, data, axis)
    lengths = p.checked_index(lengths, steps + 1, "SequenceReverse (length)")
    time = positions(data.shape, axis, data.ctx)
    return p.gather(data, p.where(time < lengths, lengths - 1 - time, time), axis)
