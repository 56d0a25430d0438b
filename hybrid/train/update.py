"""Running an optimizer's formula over a weight and its state."""

import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hybrid import ndarray as nd
from hybrid.compiler import compile_in_place
from hybrid.core.context import Array, Context
from hybrid.core.dtypes import DType, is_complex, math_dtype
from hybrid.core.errors import OperandError, user_line
from hybrid.core.state import state
from hybrid.core.value import Shape, Spec, Value, from_numpy
from hybrid.ndarray import NDArray
from hybrid.ops.descent import Formula, run_widened
from hybrid.symbol.trace import outside_trace
from hybrid.train import lr_scheduler
from hybrid.train.gpu_updates import Update, run_updates
from hybrid.train.optimizer import Optimizer
from hybrid.train.writing import write_all

_Class = TypeVar("_Class", bound=type[Optimizer])
_Method = TypeVar("_Method", bound=Callable[..., None])
_ending_in_formula: set[Callable[..., None]] = set()
_alike: set[type[Optimizer]] = set()
_OVERRIDABLE = frozenset(
    ("update", "update_multi_precision", "_get_lr", "_get_wd", "_update_count")
)


class Recipe(NamedTuple):
    """What an optimizer did to one weight on a CPU, which suits others of the same standing."""

    formula: Formula
    names: tuple[str, ...]
    scalars: list[Array]


class _Batch(threading.local):
    updates: list[Update] | None = None  # Those that wait for `updating_together` to end.
    is_open = False  # Whether the next formula may join them.
    narrow: NDArray | None = None
    last: Recipe | None = None  # Of the latest update in place.


_batch = _Batch()


def ends_in_formula(update: _Method) -> _Method:
    """Marks an optimizer's `update` that touches arrays only by one last `apply_formula`."""
    _ending_in_formula.add(update)
    return update


def treats_weights_alike(optimizer: _Class) -> _Class:
    """Marks a class, but not its subclasses, whose `update` is one formula over a weight and its
    state in order, with numbers that depend on the weight only by its count and its multipliers.
    """
    _alike.add(optimizer)
    return optimizer


def treats_alike(optimizer: Optimizer) -> bool:
    schedule = optimizer.lr_scheduler  # A user's own may count how often it is called.
    is_plain = schedule is None or type(schedule).__module__ == lr_scheduler.__name__
    return type(optimizer) in _alike and is_plain and _OVERRIDABLE.isdisjoint(vars(optimizer))


@contextmanager
def updating_together() -> Iterator[None]:
    """Updates on a GPU may be put off until the end of the block, to share a launch."""
    outer, _batch.updates = _batch.updates, []
    try:
        yield
    finally:
        updates, _batch.updates = _batch.updates, outer
        with outside_trace():
            run_updates(updates)


def update_weight(
    optimizer: Optimizer, index: Any, weight: NDArray, grad: NDArray, kept: Any
) -> None:
    """`optimizer.update_multi_precision`. It is put off only if no code can read its result."""
    if (
        _batch.updates is None
        or weight.context.device_type != "gpu"
        or is_complex(weight._spec.dtype)
        or getattr(optimizer.update, "__func__", None) not in _ending_in_formula
        or getattr(optimizer.update_multi_precision, "__func__", None)
        is not Optimizer.update_multi_precision
    ):
        optimizer.update_multi_precision(index, weight, grad, kept)
        return
    if optimizer._keeps_copy(weight):
        _batch.narrow, (weight, kept) = weight, kept
    _batch.is_open = True
    try:
        optimizer.update(index, weight, grad, kept)
    finally:
        _batch.is_open, _batch.narrow = False, None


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
    given = {name: number for name, number in numbers.items() if number is not None}
    if state.trace is None and _apply_in_place(formula, grad, targets, given):
        return
    with outside_trace():
        values = [array._read() for array in (grad, *targets)]
        weight = values[1]
        if values[0].shape != weight.shape:
            raise OperandError(
                f"a weight of shape {weight.shape} cannot be updated by a gradient of shape "
                f"{values[0].shape} (at {user_line()})"
            )
        if weight.ctx.device_type == "gpu" and all(value.ctx is weight.ctx for value in values):
            floats = {name: float(number) for name, number in given.items()}
            update = Update(formula, floats, grad, targets, _batch.narrow)
            if _batch.is_open and _batch.updates is not None:
                _batch.updates.append(update)
            else:
                run_updates([update])
            return
        dtype = math_dtype(weight.dtype)
        scalars = [_scalar(float(number), dtype, weight.ctx) for number in given.values()]
        results = _over_values(formula, tuple(given))(*scalars, *values)
        write_all(targets, results)


def _apply_in_place(
    formula: Formula, grad: NDArray, targets: Sequence[NDArray], numbers: Mapping[str, float]
) -> bool:
    """One kernel over the arrays' own memory. False, with nothing done, if they do not suit it."""
    values = [array._read() for array in (grad, *targets)]
    shape, ctx = values[1].shape, values[1].ctx
    is_on_cpu = ctx.device_type == "cpu" and all(value.ctx is ctx for value in values)
    if not is_on_cpu or values[0].shape != shape:
        return False
    arrays = [value.read() for value in values]
    is_apart = len({array._storage for array in (grad, *targets)}) == len(values)
    if not is_apart or not all(array.flags.carray for array in arrays):
        return False
    dtype = math_dtype(values[1].dtype)
    scalars = [_scalar(float(number), dtype, ctx).data for number in numbers.values()]
    recipe = Recipe(formula, tuple(numbers), scalars)
    if (run := kernel_for(recipe, values)) is None:
        return False
    run(scalars + arrays)
    for target in targets:
        target._storage.outdate()
    _batch.last = recipe
    return True


def take_last_recipe() -> Recipe | None:
    """That of this thread's latest update in place, if there was one since the last call."""
    recipe, _batch.last = _batch.last, None
    return recipe


def kernel_for(
    recipe: Recipe, values: Sequence[Value]
) -> Callable[[Sequence[Array]], object] | None:
    """It takes the scalars, and then the arrays of a gradient, a weight and its state."""
    return _in_place(recipe.formula, recipe.names, *[(x.shape, x.dtype) for x in values])


@functools.lru_cache(maxsize=4096)
def _in_place(
    formula: Formula, names: tuple[str, ...], *specs: tuple[Shape, DType]
) -> Callable[[Sequence[Array]], object] | None:
    numbers = [Spec((), math_dtype(specs[1][1]))] * len(names)
    return compile_in_place(_over_values(formula, names), *numbers, *map(Spec._make, specs))


@functools.lru_cache(maxsize=256)
def _scalar(number: float, dtype: DType, ctx: Context) -> Value:
    return from_numpy(np.array(number, dtype), ctx)


@functools.cache
def _over_values(formula: Formula, names: tuple[str, ...]) -> Formula:
    """`formula` with its numbers first and by position."""

    def run(*values: Value) -> tuple[Value, ...]:
        numbers, arrays = dict(zip(names, values, strict=False)), values[len(names) :]
        return run_widened(formula, arrays, **numbers)

    return run
