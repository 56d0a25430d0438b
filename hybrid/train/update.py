"""Running an optimizer's formula over a weight and its state."""

import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hybrid import ndarray as nd
from hybrid.compiler import compile_in_place
from hybrid.core.context import Array, Context
from hybrid.core.dtypes import DType, math_dtype
from hybrid.core.errors import OperandError, user_line
from hybrid.core.state import state
from hybrid.core.value import Shape, Spec, Value, from_numpy
from hybrid.ndarray import NDArray
from hybrid.ops.descent import Formula, run_widened
from hybrid.symbol.trace import outside_trace
from hybrid.train.gpu_updates import Update, run_updates
from hybrid.train.optimizer import Optimizer

_Class = TypeVar("_Class", bound=type[Optimizer])
_Method = TypeVar("_Method", bound=Callable[..., None])
_ending_in_formula: set[Callable[..., None]] = set()
_alike: set[type[Optimizer]] = set()
_OVERRIDABLE = frozenset(
    ("update", "update_multi_precision", "_get_lr", "_get_wd", "_update_count")
)


class _Recipe(NamedTuple):
    """What an optimizer did to one weight on a CPU, which suits others of the same standing."""

    formula: Formula
    names: tuple[str, ...]
    scalars: list[Array]


class _Batch(threading.local):
    updates: list[Update] | None = None  # Those that wait for `updating_together` to end.
    is_open = False  # Whether the next formula may join them.
    narrow: NDArray | None = None
    recipes: dict[Hashable, _Recipe]
    last: _Recipe | None = None  # Of the latest update in place.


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


@contextmanager
def updating_together() -> Iterator[None]:
    """Updates on a GPU may be put off until the end of the block, to share a launch."""
    outer, _batch.updates, _batch.recipes = _batch.updates, [], {}
    try:
        yield
    finally:
        updates, _batch.updates, _batch.recipes = _batch.updates, outer, {}
        with outside_trace():
            run_updates(updates)


def update_weight(
    optimizer: Optimizer, index: Any, weight: NDArray, grad: NDArray, kept: Any
) -> None:
    """`optimizer.update_multi_precision`. It is put off only if no code can read its result."""
    if _batch.updates is not None and _may_repeat(optimizer, weight):
        _update_by_recipe(optimizer, index, weight, grad, kept)
        return
    if (
        _batch.updates is None
        or weight.context.device_type != "gpu"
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


def _may_repeat(optimizer: Optimizer, weight: NDArray) -> bool:
    return (
        type(optimizer) in _alike
        and weight._spec.ctx.device_type == "cpu"
        and state.trace is None
        and not optimizer._keeps_copy(weight)
        and _OVERRIDABLE.isdisjoint(optimizer.__dict__)
    )


def _update_by_recipe(
    optimizer: Optimizer, index: Any, weight: NDArray, grad: NDArray, kept: Any
) -> None:
    """For a small weight, working out the numbers takes much longer than the update."""
    counts = optimizer._index_update_count
    count = counts.get(index, optimizer.begin_num_update)
    targets = [weight, *(kept if type(kept) is tuple else () if kept is None else (kept,))]
    multipliers = optimizer._multiplier(index, "lr_mult"), optimizer._multiplier(index, "wd_mult")
    standing = (
        optimizer,
        optimizer.rescale_grad,
        count,
        multipliers,
        weight._spec.dtype,
        len(targets),
    )
    recipe = _batch.recipes.get((standing, optimizer.num_update))
    if recipe is not None and _run_recipe(recipe, grad, targets):
        counts[index] = count + 1
        return
    _batch.last = None
    optimizer.update(index, weight, grad, kept)
    if _batch.last is not None:
        _batch.recipes[standing, optimizer.num_update] = _batch.last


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
        for target, result in zip(targets, results, strict=True):
            target._write(result)


def _apply_in_place(
    formula: Formula, grad: NDArray, targets: Sequence[NDArray], numbers: Mapping[str, float]
) -> bool:
    """One kernel over the arrays' own memory. False, with nothing done, if they do not suit it."""
    weight = targets[0]._spec
    if weight.ctx.device_type != "cpu":
        return False
    dtype = math_dtype(weight.dtype)
    scalars = [_scalar(float(number), dtype, weight.ctx).data for number in numbers.values()]
    recipe = _Recipe(formula, tuple(numbers), scalars)
    if not _run_recipe(recipe, grad, targets):
        return False
    _batch.last = recipe
    return True


def _run_recipe(recipe: _Recipe, grad: NDArray, targets: Sequence[NDArray]) -> bool:
    weight = targets[0]._spec
    arrays, specs, storages = list(recipe.scalars), [], set()
    for given in (grad, *targets):
        value = given._read()
        if value.ctx is not weight.ctx or not (array := value.read()).flags.carray:
            return False
        arrays.append(array)
        specs.append((value.shape, value.dtype))
        storages.add(given._storage)
    if len(storages) < len(specs) or specs[0][0] != weight.shape:
        return False
    if (run := _in_place(recipe.formula, recipe.names, *specs)) is None:
        return False
    run(arrays)
    for target in targets:
        target._storage.outdate()
    return True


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
