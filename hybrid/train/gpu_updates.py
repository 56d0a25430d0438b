"""Many weights' updates on a GPU in one launch, since a launch costs more than most of them."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hybrid.compiler import jit
from hybrid.compiler.cuda.across import Across, Row, compile_across
from hybrid.core import primitives as p
from hybrid.core.context import Context
from hybrid.core.dtypes import DType, math_dtype
from hybrid.core.value import Value, from_numpy
from hybrid.ndarray import NDArray
from hybrid.ops.descent import Formula, Results, run_widened
from hybrid.train.writing import write_all


class Update(NamedTuple):
    formula: Formula
    numbers: dict[str, float]
    grad: NDArray
    targets: Sequence[NDArray]  # The weight and its state.
    narrow: NDArray | None = None  # Gets the new weight too, if that is a float32 copy of this.

    @property
    def written(self) -> Sequence[NDArray]:
        return self.targets if self.narrow is None else [*self.targets, self.narrow]


class _Kind(NamedTuple):
    """What updates must have in common to share a kernel."""

    formula: Formula
    names: tuple[str, ...]
    dtypes: tuple[DType, ...]  # Of the gradient, the weight and its state.
    narrow: DType | None

    def compute(self, *values: Value) -> Results:
        numbers = dict(zip(self.names, values, strict=False))
        results = run_widened(self.formula, values[len(self.names) :], **numbers)
        return results if self.narrow is None else (*results, p.cast(results[0], self.narrow))


def run_updates(updates: Sequence[Update]) -> None:
    """Has the effect of doing them in order."""
    written = [array._storage for update in updates for array in update.written]
    distinct = set(written)
    is_apart = len(distinct) == len(written) and distinct.isdisjoint(
        update.grad._storage for update in updates
    )
    for batch in [updates] if is_apart else [[update] for update in updates]:
        groups: dict[tuple[Context, _Kind], list[Update]] = {}
        for update in batch:
            dtypes = tuple(array._spec.dtype for array in (update.grad, *update.targets))
            narrow = None if update.narrow is None else update.narrow._spec.dtype
            kind = _Kind(update.formula, tuple(update.numbers), dtypes, narrow)
            groups.setdefault((update.grad.context, kind), []).append(update)
        for (ctx, kind), group in groups.items():
            if not (is_apart and _run_in_place(ctx, kind, group)):
                _run_as_plan(ctx, kind, group)


def _run_in_place(ctx: Context, kind: _Kind, updates: Sequence[Update]) -> bool:
    """False, with nothing done, if the formula or the arrays do not suit one kernel."""
    rows = []
    for update in updates:
        arrays = [array._read().read() for array in (update.grad, *update.written)]
        if not all(x.shape == arrays[0].shape and x.flags.c_contiguous for x in arrays):
            return False
        rows.append(Row([*update.numbers.values()], arrays[: len(kind.dtypes)] + arrays[1:]))
    if (kernel := _kernel(kind)) is None:
        return False
    kernel(ctx, rows)
    for array in _all_written(updates):
        array._storage.outdate()
    return True


def _run_as_plan(ctx: Context, kind: _Kind, updates: Sequence[Update]) -> None:
    """For formulas that take norms: a few kernels for each weight, all in one graph."""
    numbers = np.array([[*x.numbers.values()] for x in updates], math_dtype(kind.dtypes[1]))
    values = [array._read() for update in updates for array in (update.grad, *update.targets)]
    results = _plan(kind)(from_numpy(numbers.reshape(-1), ctx), *values)
    write_all(_all_written(updates), results)


def _all_written(updates: Sequence[Update]) -> Iterable[NDArray]:
    return (array for update in updates for array in update.written)


@functools.cache
def _kernel(kind: _Kind) -> Across | None:
    return compile_across(kind.compute, [math_dtype(kind.dtypes[1])] * len(kind.names), kind.dtypes)


@functools.cache
def _plan(kind: _Kind) -> Callable[..., Results]:
    def run(numbers: Value, *values: Value) -> list[Value]:
        each = (
            p.reshape(p.take_slice(numbers, (range(i, i + 1),)), ()) for i in range(numbers.size)
        )
        results: list[Value] = []
        for start in range(0, len(values), len(kind.dtypes)):
            own = [next(each) for _ in kind.names]
            results += kind.compute(*own, *values[start : start + len(kind.dtypes)])
        return results

    return jit(run)
