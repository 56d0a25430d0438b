"""An ONNX graph under construction, for one set of input shapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from onnx import helper

from hybrid.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType, is_bfloat16, scalar
from hybrid.core.value import Shape

INT32: DType = np.dtype("int32")
UNSUPPORTED = "?"  # The operator of a step that stands for what cannot be exported.

_TESTS = {"Equal", "Less", "LessOrEqual", "Greater", "IsNaN"}
_FOR_ANY_TYPE = {
    *("And", "Or", "Not", "Concat", "Expand", "Gather", "GatherElements", "GatherND"),
    *("Identity", "Reshape", "Shape", "Slice", "Squeeze", "Transpose", "Unsqueeze"),
}
# ONNX Runtime has no float64 kernel for these.
_AT_MOST_FLOAT32 = {
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Erf", "Sinh", "Tan"),
    *("AveragePool", "Conv", "ConvTranspose"),
}


@dataclass(eq=False)
class Tensor:
    dtype: DType
    array: np.ndarray | None = None  # Of a constant or a weight.
    name: str = ""  # Of a parameter.
    is_weight: bool = False
    shape: Shape = ()  # Known only for those that stand for a value of the trace.


@dataclass(eq=False)
class Step:
    operator: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    attributes: dict[str, Any]
    name: str
    line: str | None = None  # Where the code last read a size before it.


# A sequence is a vector of int64. A number takes the type that the step computes in.
Operand: TypeAlias = Tensor | Sequence[int] | float | None


def constant(numbers: Any, dtype: DType = INT64) -> Tensor:
    is_number = isinstance(numbers, int | float)
    return Tensor(dtype, scalar(numbers, dtype) if is_number else np.asarray(numbers, dtype))


def type_code(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def _working_type(operator: str, dtype: DType) -> DType:
    """The nearest type for which runtimes have this operator."""
    if is_bfloat16(dtype) or (dtype == FLOAT64 and operator in _AT_MOST_FLOAT32):
        return FLOAT32
    return INT32 if dtype.itemsize == 1 and operator not in _FOR_ANY_TYPE else dtype


@dataclass
class Draft:
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    narrowed: list[Step] = field(default_factory=list)  # They do float64's work in float32.
    name: str = ""  # This and the next are given to new steps.
    line: str | None = None

    def step(
        self,
        operator: str,
        inputs: Sequence[Tensor | None],
        dtypes: Sequence[DType],
        **attributes: Any,
    ) -> list[Tensor]:
        """Add a node exactly as given, with an output of each of `dtypes`."""
        outputs = [Tensor(dtype) for dtype in dtypes]
        self.steps.append(Step(operator, list(inputs), outputs, attributes, self.name, self.line))
        return outputs

    def add(self, operator: str, *operands: Operand, **attributes: Any) -> Tensor:
        """Add a node with one output, of its first tensor's type unless it is a test."""
        first = int(operator == "Where")
        dtype = next(x.dtype for x in operands[first:] if isinstance(x, Tensor))
        working = _working_type(operator, dtype)

        def prepared(x: Operand) -> Tensor | None:
            if isinstance(x, Tensor):
                return self.cast(x, working) if x.dtype == dtype else x
            return x if x is None else constant(x, INT64 if isinstance(x, Sequence) else working)

        inputs: list[Any] = [*operands[:first], *map(prepared, operands[first:])]
        is_test = operator in _TESTS
        (result,) = self.step(operator, inputs, [BOOL if is_test else working], **attributes)
        if dtype == FLOAT64 != working:
            self.narrowed.append(self.steps[-1])
        return result if is_test else self.cast(result, dtype)

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        return x if x.dtype == dtype else self.step("Cast", [x], [dtype], to=type_code(dtype))[0]

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if x.array is not None and not x.name:
            return Tensor(x.dtype, x.array.reshape(shape))
        return self.add("Reshape", x, shape, **({"allowzero": 1} if 0 in shape else {}))

    def full(self, shape: Sequence[int], number: float, dtype: DType) -> Tensor:
        return self.add("Expand", constant(number, dtype), shape)

    def iota(self, size: int) -> Tensor:
        return self.add("Range", constant(0), size, 1)

    def take_slice(self, x: Tensor, parts: dict[int, slice]) -> Tensor:
        """Python's slices, by axis."""
        parts = {axis: part for axis, part in parts.items() if part != slice(None)}
        if not parts:
            return x
        starts, ends, steps = [], [], []
        for part in parts.values():
            step = part.step or 1
            first, past = (0, 2**63 - 1) if step > 0 else (-1, -(2**63))
            starts.append(first if part.start is None else part.start)
            ends.append(past if part.stop is None else part.stop)
            steps.append(step)
        return self.add("Slice", x, starts, ends, list(parts), steps)

    def refuse(self, inputs: Sequence[Tensor], dtype: DType, what: str, where: str) -> Tensor:
        """A stand-in, which is an error if the outputs turn out to need it."""
        return self.step(UNSUPPORTED, inputs, [dtype], what=what, where=where)[0]

    def needed_steps(self) -> list[Step]:
        needed: set[Tensor | None] = set(self.outputs)
        kept = []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
                kept.append(step)
        return kept[::-1]
