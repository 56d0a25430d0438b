"""Loops and branches over arrays. A trace unrolls them, and ends at a condition that needs data."""

from collections.abc import Callable, Sequence
from typing import Any

from hybrid.core.errors import OperandError, user_line
from hybrid.ndarray.invoke import invoke
from hybrid.ndarray.ndarray import NDArray


def leaves(nest: Any) -> list[Any]:
    """What nested lists hold, in order. None holds nothing."""
    if isinstance(nest, list | tuple):
        return [leaf for item in nest for leaf in leaves(item)]
    return [] if nest is None else [nest]


def nested_like(nest: Any, items: Sequence[Any]) -> Any:
    rest = iter(items)

    def build(part: Any) -> Any:
        if isinstance(part, list | tuple):
            return list(map(build, part))
        return [] if part is None else next(rest)

    return build(nest)


def _arrays(nest: Any, what: str) -> list[NDArray]:
    found = leaves(nest)
    if not all(isinstance(x, NDArray) for x in found):
        raise TypeError(f"{what} must be an array or nested lists of arrays (at {user_line()})")
    return found


def _holds(condition: Any) -> bool:
    return bool(condition.asscalar() if isinstance(condition, NDArray) else condition)


def _stacked(steps: Sequence[Any], name: str, padding: int = 0) -> Any:
    rows = [_arrays(step, f"{name}: a step's output") for step in steps]
    if len({len(row) for row in rows}) > 1:
        raise OperandError(f"{name}: steps gave different numbers of outputs (at {user_line()})")
    columns = [invoke("stack", *column) for column in zip(*rows, strict=True)]
    for i, x in enumerate(columns if padding else ()):
        zeros = invoke("_zeros", (padding, *x.shape[1:]), ctx=x.context, dtype=x.dtype)
        columns[i] = invoke("Concat", x, zeros, dim=0)
    return nested_like(steps[-1], columns) if steps else []


def foreach(
    body: Callable[[Any, Any], tuple[Any, Any]], data: Any, init_states: Any, name: str = "foreach"
) -> tuple[Any, Any]:
    """Run `output, states = body(data[i], states)` along the first axis.

    Returns the stacked outputs and the last states. Each may be an array or nested lists.
    """
    arrays, states = _arrays(data, f"{name}: data"), init_states
    _arrays(states, f"{name}: init_states")
    lengths = {x.shape[0] for x in arrays}
    if len(lengths) != 1 or 0 in lengths:
        raise OperandError(
            f"{name}: data needs one length above 0 along its first axis, got shapes "
            f"{[x.shape for x in arrays]} (at {user_line()})"
        )
    # One split has one concatenation as its gradient, where each slice would fill a whole array.
    steps = zip(*map(_rows, arrays), strict=True)
    outputs = []
    for step in steps:
        output, states = body(nested_like(data, step), states)
        outputs.append(output)
    return _stacked(outputs, name), states


def _rows(x: NDArray) -> list[NDArray]:
    return leaves(invoke("split", x, num_outputs=x.shape[0], axis=0, squeeze_axis=x.ndim > 1))


def check_loop(loop_vars: Any, max_iterations: Any, name: str) -> int:
    if max_iterations is None or int(max_iterations) < 0:
        raise ValueError(f"{name}: max_iterations must be given, from 0 up (at {user_line()})")
    if not leaves(loop_vars):
        raise ValueError(f"{name}: loop_vars is empty (at {user_line()})")
    return int(max_iterations)


def as_arguments(loop_vars: Any) -> list[Any]:
    return list(loop_vars) if isinstance(loop_vars, list | tuple) else [loop_vars]


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., tuple[Any, Any]],
    loop_vars: Any,
    max_iterations: int | None = None,
    name: str = "while_loop",
) -> tuple[Any, Any]:
    """While `cond(*loop_vars)`, run `output, loop_vars = func(*loop_vars)`.

    Returns the outputs, stacked and padded with zeros to `max_iterations`, and the last variables.
    """
    most, count = check_loop(loop_vars, max_iterations, name), len(leaves(loop_vars))
    outputs: list[Any] = []
    while len(outputs) < most and _holds(cond(*as_arguments(loop_vars))):
        output, loop_vars = func(*as_arguments(loop_vars))
        if len(_arrays(loop_vars, f"{name}: loop_vars")) != count:
            raise OperandError(f"{name}: func must return {count} variables (at {user_line()})")
        outputs.append(output)
    stacked = _stacked(outputs, name, most - len(outputs))
    return stacked, nested_like(loop_vars, leaves(loop_vars))


def cond(
    pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str = "cond"
) -> Any:
    """What `then_func()` returns if the one number in `pred` is not zero, else `else_func()`."""
    if isinstance(pred, NDArray) and pred.size != 1:
        raise OperandError(f"{name}: pred must be one number, got {pred.shape} (at {user_line()})")
    return then_func() if _holds(pred) else else_func()
