"""ONNX's branches, loops and sequences. They are unrolled for the sizes of a call."""

import itertools
from typing import Any

import numpy as np

from hybrid.core.dtypes import BOOL, INT64, DType
from hybrid.core.errors import OperandError
from hybrid.onnx._importing.rules import Subgraph, rule
from hybrid.onnx._importing.shapes import chunks, concat, cut, squeeze, unsqueeze
from hybrid.onnx._importing.tensors import Tensor

_MOST_TURNS = 100_000


@rule("If", outputs=None)
def branch(condition: bool, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    return tuple((then_branch if condition else else_branch)())


@rule("Loop", outputs=None)
def loop(
    turns: int | None = None, condition: bool | None = None, *carried: Any, body: Subgraph
) -> tuple[Any, ...]:
    if turns is None and condition is None:
        raise OperandError("the loop has neither a count nor a condition, and would never end")
    values, collected, goes_on = list(carried), [], condition is not False
    for turn in itertools.count():
        if not goes_on or (turns is not None and turn >= turns):
            break
        if turn == _MOST_TURNS:
            raise OperandError(f"the loop has not ended after {_MOST_TURNS} turns")
        verdict, *results = body(
            Tensor(np.array(turn, INT64)), Tensor(np.array(True, BOOL)), *values
        )
        values = results[: len(carried)]
        collected.append(results[len(carried) :])
        goes_on = condition is None or bool(verdict.numbers())
    stacks = (
        join_sequence(list(each), axis=0, new_axis=1) for each in zip(*collected, strict=True)
    )
    return (*values, *stacks)


@rule("SequenceEmpty")
def empty_sequence(*, dtype: DType | None = None) -> list[Tensor]:
    return []


@rule("SequenceConstruct")
def make_sequence(*items: Tensor) -> list[Tensor]:
    return list(items)


@rule("SequenceAt")
def sequence_at(items: list[Tensor], position: int) -> Tensor:
    return items[position]


@rule("SequenceInsert")
def sequence_insert(items: list[Tensor], item: Tensor, position: int | None = None) -> list[Tensor]:
    position = len(items) if position is None else position
    return [*items[:position], item, *items[position:]]


@rule("SequenceLength")
def sequence_length(items: list[Tensor]) -> Tensor:
    return Tensor(np.array(len(items), INT64))


@rule("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: np.ndarray | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    axis = x.axis(axis)
    if split is not None:
        return cut(x, axis, split.tolist() if split.ndim else chunks(x.shape[axis], int(split)))
    parts = cut(x, axis, [1] * x.shape[axis])
    return parts if keepdims else [squeeze(part, [axis]) for part in parts]


@rule("ConcatFromSequence")
def join_sequence(items: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return concat(*(unsqueeze(x, [axis]) if new_axis else x for x in items), axis=axis)
