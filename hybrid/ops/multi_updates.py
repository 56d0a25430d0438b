"""Operators on the arrays of many parameters at once. In MXNet they saved kernel launches."""

import functools
from collections.abc import Sequence
from typing import Any

from hybrid.core import primitives as p
from hybrid.core.dtypes import FLOAT32
from hybrid.core.errors import OperandError, user_line
from hybrid.core.value import Value
from hybrid.ops import descent
from hybrid.ops.precision import widen
from hybrid.ops.registry import Call, frontend, operator


def _check_count(arrays: Sequence[Value], num_arrays: int | None) -> None:
    if num_arrays not in (None, len(arrays)):
        raise OperandError(f"num_arrays is {num_arrays}, but there are {len(arrays)}")


@operator("multi_sum_sq")
def multi_sum_sq(*data: Value, num_arrays: int | None = None) -> Value:
    """The sum of squares of each array, in float32."""
    _check_count(data, num_arrays)
    sums = (p.cast(descent.sum_of_squares(widen(x)), FLOAT32) for x in data)
    return p.concat([p.reshape(x, (1,)) for x in sums], 0)


@operator("multi_lars")
def multi_lars(
    lrs: Value,
    weights_sum_sq: Value,
    grads_sum_sq: Value,
    wds: Value,
    eta: float,
    eps: float,
    rescale_grad: float = 1,
) -> Value:
    """Each of `lrs`, times LARS's ratio for its layer."""
    norms = p.sqrt(weights_sum_sq), p.sqrt(grads_sum_sq) * rescale_grad
    return lrs * descent.lars_ratio(*norms, wds, eta, eps)


@operator("multi_all_finite", "all_finite")
def all_finite(*data: Value, num_arrays: int | None = None) -> Value:
    """1 if the arrays hold no NaN and no infinity, and otherwise 0."""
    _check_count(data, num_arrays)
    faults = (p.cast(p.not_equal(x - x, 0), FLOAT32) for x in data)
    counts = [p.reshape(p.reduce("sum", x, range(x.ndim)), (1,)) for x in faults]
    return p.cast(p.equal(sum(counts[1:], counts[0]), 0), FLOAT32)


@frontend("all_finite", "multi_all_finite")
def _all_finite(
    call: Call, *data: Any, init_output: bool = True, out: Any = None, **kwargs: Any
) -> Any:
    """1 if the arrays hold only finite numbers. Without `init_output`, a 0 in `out` stays."""
    result = call("multi_all_finite", *data, **kwargs)
    if out is None:
        return result
    return call("_copy", result if init_output else result * out, out=out)


@frontend("reset_arrays")
def _reset_arrays(call: Call, *data: Any, num_arrays: int | None = None) -> None:
    """Fill each array with zeros."""
    for (array,) in _groups("reset_arrays", data, 1, num_arrays):
        call("zeros_like", array, out=array)


def _groups(name: str, data: Sequence[Any], size: int, count: int | None) -> list[Sequence[Any]]:
    if len(data) % size or count not in (None, len(data) // size):
        raise OperandError(
            f"{name}: expected {count or 'some'} groups of {size} arrays, got {len(data)} arrays "
            f"(at {user_line()})"
        )
    return [data[start : start + size] for start in range(0, len(data), size)]


def _each(
    step: Any, groups: Sequence[Sequence[Any]], out: Any, lists: dict[str, Any], **shared: Any
) -> Any:
    """`step` on each group of arrays, with its own item of each of the `lists`."""
    if out is not None:
        lists = lists | {"out": out if isinstance(out, list | tuple) else [out]}
    for key, items in lists.items():
        if len(items) != len(groups):
            raise OperandError(
                f"{len(groups)} weights need as many values of {key}, got {len(items)} "
                f"(at {user_line()})"
            )
    results = [
        step(*group, **{key: items[i] for key, items in lists.items()}, **shared)
        for i, group in enumerate(groups)
    ]
    return results[0] if len(results) == 1 else results


def _register_sgd(single: str, size: int) -> None:
    @frontend(f"multi_{single}")
    def listed(
        call: Call,
        *data: Any,
        lrs: Any,
        wds: Any,
        num_weights: int | None = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        groups = _groups(f"multi_{single}", data, size, num_weights)
        return _each(functools.partial(call, single), groups, out, {"lr": lrs, "wd": wds}, **kwargs)

    @frontend(f"preloaded_multi_{single}")
    def preloaded(call: Call, *data: Any, **kwargs: Any) -> Any:
        *arrays, lrs, wds = data
        return listed(call, *arrays, lrs=lrs.asnumpy(), wds=wds.asnumpy(), **kwargs)

    listed.__doc__ = f"`{single}` on each group of {size} arrays, with its own rate and decay."
    preloaded.__doc__ = f"`multi_{single}`, with `lrs` and `wds` as the last two arrays."


_register_sgd("sgd_update", 2)
_register_sgd("sgd_mom_update", 3)
_register_sgd("mp_sgd_update", 3)
_register_sgd("mp_sgd_mom_update", 4)


def _as_array(call: Call, number: Any, like: Any) -> Any:
    if hasattr(number, "_call"):
        return number
    return call("Cast", call("zeros_like", like.reshape((-1,))[:1]), dtype="float32") + number


@frontend("contrib.adamw_update")
def _adamw(
    call: Call,
    weight: Any,
    grad: Any,
    mean: Any,
    var: Any,
    rescale_grad: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """`weight - eta * (Adam's step + wd * weight)`, unless `rescale_grad` is 0 or not finite."""
    scale = _as_array(call, rescale_grad, weight)
    return call("_adamw_update", weight, grad, mean, var, scale, *args, **kwargs)


@frontend("contrib.mp_adamw_update")
def _mp_adamw(
    call: Call,
    weight: Any,
    grad: Any,
    mean: Any,
    var: Any,
    weight32: Any,
    rescale_grad: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """`adamw_update` on a float32 copy."""
    scale = _as_array(call, rescale_grad, weight)
    return call("_mp_adamw_update", weight, grad, mean, var, weight32, scale, *args, **kwargs)


def _columns(name: str, count: int, *lists: Sequence[Any]) -> list[Sequence[Any]]:
    arrays = [array for group in zip(*lists, strict=True) for array in group]
    return _groups(name, arrays, len(lists), count or None)


@frontend("contrib.multi_adamw_update")
def _multi_adamw(
    call: Call,
    weights: Any,
    grads: Any,
    mean: Any,
    var: Any,
    rescale_grad: Any,
    lrs: Any,
    wds: Any,
    etas: Any,
    out: Any = None,
    size: int = 0,
    **kwargs: Any,
) -> Any:
    """`adamw_update` on lists of arrays."""
    groups = _columns("multi_adamw_update", size, weights, grads, mean, var)
    step = functools.partial(_adamw, call, rescale_grad=rescale_grad)
    return _each(step, groups, out, {"lr": lrs, "wd": wds, "eta": etas}, **kwargs)


@frontend("contrib.multi_mp_adamw_update")
def _multi_mp_adamw(
    call: Call,
    weights: Any,
    grads: Any,
    mean: Any,
    var: Any,
    weights32: Any,
    rescale_grad: Any,
    lrs: Any,
    wds: Any,
    etas: Any,
    out: Any = None,
    size: int = 0,
    **kwargs: Any,
) -> Any:
    """`mp_adamw_update` on lists of arrays."""
    groups = _columns("multi_mp_adamw_update", size, weights, grads, mean, var, weights32)
    step = functools.partial(_mp_adamw, call, rescale_grad=rescale_grad)
    return _each(step, groups, out, {"lr": lrs, "wd": wds, "eta": etas}, **kwargs)


def _lamb(
    call: Call,
    weight: Any,
    grad: Any,
    mean: Any,
    var: Any,
    *copy: Any,
    lr: float,
    lower_bound: float = -1,
    upper_bound: float = -1,
    out: Any = None,
    **kwargs: Any,
) -> Any:
    name = "mp_lamb_update" if copy else "lamb_update"
    direction = call(f"{name}_phase1", weight, grad, mean, var, *copy, **kwargs)
    norms = (call("norm", x) for x in (copy[0] if copy else weight, direction))
    numbers = lr, lower_bound, upper_bound
    return call(f"{name}_phase2", weight, direction, *norms, *copy, *numbers, out=out)


@frontend("contrib.multi_lamb_update")
def _multi_lamb(
    call: Call,
    weights: Any,
    grads: Any,
    mean: Any,
    var: Any,
    step_count: Any,
    lrs: Any,
    wds: Any,
    out: Any = None,
    num_tensors: int = 0,
    **kwargs: Any,
) -> Any:
    """Both phases of LAMB on lists of arrays."""
    groups = _columns("multi_lamb_update", num_tensors, weights, grads, mean, var)
    lists = {"t": step_count, "lr": lrs, "wd": wds}
    return _each(functools.partial(_lamb, call), groups, out, lists, **kwargs)


@frontend("contrib.multi_mp_lamb_update")
def _multi_mp_lamb(
    call: Call,
    weights: Any,
    grads: Any,
    mean: Any,
    var: Any,
    weights32: Any,
    step_count: Any,
    lrs: Any,
    wds: Any,
    out: Any = None,
    num_tensors: int = 0,
    **kwargs: Any,
) -> Any:
    """`multi_lamb_update` on float32 copies."""
    groups = _columns("multi_mp_lamb_update", num_tensors, weights, grads, mean, var, weights32)
    lists = {"t": step_count, "lr": lrs, "wd": wds}
    return _each(functools.partial(_lamb, call), groups, out, lists, **kwargs)
