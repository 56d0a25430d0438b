"""A Trainer's short way to update a weight on a CPU as it has just updated another.

For a small weight, checking it and working out the optimizer's numbers take many times as long as
the kernel. So weights are checked when they change, and numbers are worked out once for all of the
same count and multipliers.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from hybrid.core.context import Array
from hybrid.core.dtypes import FLOAT32, FLOAT64
from hybrid.ndarray import NDArray
from hybrid.ndarray.storage import Storage
from hybrid.ndarray.tape import Variable
from hybrid.nn.parameter import Parameter
from hybrid.train.update import Recipe, kernel_for, take_last_recipe, treats_alike
from hybrid.train.updater import Updater


@dataclass(slots=True)
class _Weight:
    arrays: object  # The parameter's, which it replaces whenever it moves or changes its type.
    array: NDArray
    variable: Variable
    state: Any
    storages: list[Storage]  # Of the gradient, the weight and its state.
    form: Hashable = None  # The formula and the names of the numbers, which `kernel` is for.
    kernel: Callable[[Sequence[Array]], object] | None = None


class Repeater:
    def __init__(self, updater: Updater) -> None:
        self.updater = updater
        self._weights: dict[int, _Weight] = {}
        self._recipes: dict[Hashable, Recipe | None] = {}
        self._applies = False

    def begin_step(self) -> None:
        self._recipes, self._applies = {}, treats_alike(self.updater.optimizer)

    def update(self, index: int, param: Parameter) -> bool:
        """False, with nothing done, if the parameter must go the long way."""
        updater, optimizer = self.updater, self.updater.optimizer
        is_usual = param._optimizer is None and optimizer.param_dict.get(index) is param
        if not (self._applies and is_usual):
            return False
        weight = self._weights.get(index)
        if (
            weight is None
            or weight.arrays is not param._arrays
            or weight.variable is not weight.array._variable
            or weight.state is not updater.states.get(index)
        ):
            weight = self._checked(index, param)
        if weight is None or not weight.variable.fresh:
            return False
        counts = optimizer._all_index_update_counts[0]
        count, storages = counts.get(index), weight.storages
        standing = count, param.lr_mult, param.wd_mult, storages[1].value.dtype, len(storages)
        recipe = self._recipes.get((standing, optimizer.num_update))
        if recipe is not None and count is not None and _follow(recipe, weight):
            counts[index] = count + 1
        else:
            take_last_recipe()
            updater(index, weight.variable.grad, weight.array)
            self._recipes[standing, optimizer.num_update] = take_last_recipe()
        weight.variable.fresh = False
        return True

    def _checked(self, index: int, param: Parameter) -> _Weight | None:
        """One array of its own on a CPU, which the updater has seen there."""
        self._weights.pop(index, None)
        (ctx, array), *others = param._arrays.items()
        if others or ctx.device_type != "cpu" or self.updater._contexts.get(index) is not ctx:
            return None
        if array._variable is None or array._spec.dtype not in (FLOAT32, FLOAT64):
            return None
        state = self.updater.states.get(index)
        kept = state if type(state) is tuple else () if state is None else (state,)
        arrays = [array._variable.grad, array, *kept]
        if index not in self.updater.states or not all(_is_like(x, array) for x in arrays):
            return None
        storages = [x._storage for x in arrays]
        if len(set(storages)) < len(storages):
            return None
        self._weights[index] = _Weight(param._arrays, array, array._variable, state, storages)
        return self._weights[index]


def _is_like(x: Any, weight: NDArray) -> bool:
    is_whole = type(x) is NDArray and x._window is None
    return is_whole and x.shape == weight.shape and x.context is weight.context


def _follow(recipe: Recipe, weight: _Weight) -> bool:
    values = [storage.value for storage in weight.storages]
    if weight.form != recipe[:2]:
        weight.form, weight.kernel = recipe[:2], kernel_for(recipe, values)
    arrays = [value.data for value in values if value.data.flags.carray]
    if weight.kernel is None or len(arrays) < len(values):
        return False
    weight.kernel(recipe.scalars + arrays)
    for storage in weight.storages[1:]:
        storage.outdate()
    return True
