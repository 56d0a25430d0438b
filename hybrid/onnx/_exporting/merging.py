"""One graph for inputs of any size, from the drafts for several sizes.

The drafts have the same steps and differ in some constants, such as a Reshape's shape. Each of
those becomes a formula over sizes that the graph reads when it runs.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hybrid.core.dtypes import float_limits, is_float
from hybrid.onnx._exporting.draft import Draft, Step, Tensor
from hybrid.onnx._exporting.sizes import Series, Sizes

SIZE_BOUND = "a constant that depends on the size"
_LONGEST_FORMULA_VECTOR = 64


class DependsOnSize(Exception):
    """The graph is not the same for all sizes. `line` is where the code read one, if known."""

    def __init__(self, line: str | None) -> None:
        super().__init__(f"a size is read at {line}" if line else "its operators differ by size")


def _outline(draft: Draft) -> Iterator[tuple[Any, ...]]:
    """Each step in a form that can be compared, and then the outputs."""
    numbers = {tensor: i for i, tensor in enumerate(draft.inputs)}

    def source(x: Tensor | None) -> Any:
        return x and (numbers[x] if x.array is None else (x.dtype, x.name, x.array.shape))

    for step in draft.steps:
        ranks = [len(x.shape) for x in step.outputs]
        yield step.operator, step.attributes, list(map(source, step.inputs)), ranks
        for tensor in step.outputs:
            numbers[tensor] = len(numbers)
    yield tuple(map(source, draft.outputs))


def check_same_steps(draft: Draft, other: Draft) -> None:
    for i, (ours, theirs) in enumerate(zip(_outline(draft), _outline(other), strict=False)):
        if ours != theirs:
            lines = [step.line for step in (*draft.steps[i : i + 1], *draft.steps[-1:])]
            raise DependsOnSize(next(iter(lines), None))


def merge(drafts: Sequence[Draft]) -> Draft:
    """The first draft's tensors are those of the result."""
    merged, sizes = Draft(drafts[0].inputs, narrowed=drafts[0].narrowed), Sizes()

    def note(tensors: Sequence[Tensor], is_input: bool = False) -> None:
        for axis, series in enumerate(zip(*(x.shape for x in tensors), strict=True)):
            sizes.note(series, tensors[0], axis, is_input)

    for tensors in zip(*(draft.inputs for draft in drafts), strict=True):
        note(tensors, is_input=True)
    for steps in zip(*(draft.steps for draft in drafts), strict=True):
        step: Step = steps[0]
        merged.name, merged.line = step.name, step.line
        may_infer = step.operator == "Reshape" and not step.attributes
        step.inputs = [
            tensors[0] and _general(merged, sizes, tensors, may_infer and i == 1)
            for i, tensors in enumerate(zip(*(each.inputs for each in steps), strict=True))
        ]
        merged.steps.append(step)
        for tensors in zip(*(each.outputs for each in steps), strict=True):
            note(tensors)
    outputs = zip(*(draft.outputs for draft in drafts), strict=True)
    merged.outputs = [_general(merged, sizes, tensors) for tensors in outputs]
    for step in merged.needed_steps():
        if step.attributes.get("what") == SIZE_BOUND:
            raise DependsOnSize(step.line)
    return merged


def _general(d: Draft, sizes: Sizes, tensors: Sequence[Any], may_infer: bool = False) -> Tensor:
    """One tensor for these of each draft. Where it `may_infer`, -1 can stand for one size."""
    first: Tensor = tensors[0]
    array = first.array
    if array is None or all(
        x.array is array or x.array.tobytes() == array.tobytes() for x in tensors
    ):
        return first
    if array.size > _LONGEST_FORMULA_VECTOR:
        return d.refuse([], first.dtype, SIZE_BOUND, "")
    columns: list[Series] = list(zip(*(x.array.ravel().tolist() for x in tensors), strict=True))
    changing = [i for i, series in enumerate(columns) if len(set(series)) > 1]
    if may_infer and len(changing) == 1 and -1 not in array:
        return Tensor(first.dtype, np.where(np.arange(array.size) == changing[0], -1, array))
    tolerance = 2 * float(float_limits(first.dtype).eps) if is_float(first.dtype) else None
    parts = [Tensor(first.dtype, part) for part in array.reshape(-1, 1)]
    for i in changing:
        if (formula := sizes.formula(columns[i], tolerance)) is None:
            return d.refuse([], first.dtype, SIZE_BOUND, "")
        parts[i] = sizes.compute(d, formula, first.dtype)
    vector = d.add("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]
    return vector if array.ndim == 1 else d.reshape(vector, array.shape)
