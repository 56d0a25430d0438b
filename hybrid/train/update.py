"""Running an optimizer's formula over a weight and its state."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid import ndarray as nd
from hybrid.compiler import jit
from hybrid.core.context import Context
from hybrid.core.dtypes import DType, math_dtype
from hybrid.core.errors import OperandError, user_line
from hybrid.core.value import Value, from_numpy
from hybrid.ndarray import NDArray
from hybrid.ops.descent import Formula, run_widened
from hybrid.symbol.trace import outside_trace
from hybrid.train.optimizer import Optimizer

# Smaller weights stay in the cache between NumPy's passes, so a kernel would not repay its build.
_SMALLEST_COMPILED = 2**14


def zeros_like(weight: NDArray) -> NDArray:
    zeros: NDArray = nd.zeros(weight.shape, ctx=weight.context, dtype=weight.dtype)
    return zeros


def next_numbers(optimizer: Optimizer, index: Any) -> dict[str, Any]:
    """Count an update of weight `index`, and give the numbers that most formulas take."""
    optimizer._update_count(index)
    limit = optimizer.clip_gradient
    return {
        "lr": optimizer._get_lr(index),
        "wd": optimizer._get_wd(index),
        "rescale": optimizer.rescale_grad,
        "clip": limit if limit is not None and limit > 0 else None,
    }


def apply_formula(
    formula: Formula, grad: NDArray, arrays: Sequence[NDArray | None], **numbers: float | None
) -> None:
    """Overwrite `arrays`, a weight and its state, with what `formula` makes of them.

    The numbers are inputs of the compiled formula, so that a new learning rate builds nothing.
    Numbers and arrays that are None are left out.
    """
    targets = [array for array in arrays if array is not None]
    with outside_trace():
        values = [array._read() for array in (grad, *targets)]
        weight = values[1]
        if values[0].shape != weight.shape:
            raise OperandError(
                f"a weight of shape {weight.shape} cannot be updated by a gradient of shape "
                f"{values[0].shape} (at {user_line()})"
            )
        given = {name: number for name, number in numbers.items() if number is not None}
        dtype = math_dtype(weight.dtype)
        scalars = [_scalar(float(number), dtype, weight.ctx) for number in given.values()]
        # On a GPU each pass is a launch, which costs the same however small the weight is.
        compiled = weight.size >= _SMALLEST_COMPILED or weight.ctx.device_type == "gpu"
        results = _over_values(formula, tuple(given), compiled)(*scalars, *values)
        for target, result in zip(targets, results, strict=True):
            target._write(result)


@functools.lru_cache(maxsize=256)
def _scalar(number: float, dtype: DType, ctx: Context) -> Value:
    return from_numpy(np.array(number, dtype), ctx)


@functools.cache
def _over_values(formula: Formula, names: tuple[str, ...], compiled: bool) -> Formula:
    """`formula` with its numbers first and by position."""

    def run(*values: Value) -> tuple[Value, ...]:
        numbers, arrays = dict(zip(names, values, strict=False)), values[len(names) :]
        return run_widened(formula, arrays, **numbers)

    return jit(run) if compiled else run
