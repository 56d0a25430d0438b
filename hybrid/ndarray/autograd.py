"""Recording computations and differentiating them. The modes belong to the calling thread."""

from collections.abc import Callable, Sequence
from typing import Any

from hybrid.core import primitives as p
from hybrid.core.dtypes import is_inexact
from hybrid.core.errors import MXNetError, OperandError, user_line
from hybrid.core.reverse import backpropagate, port_of
from hybrid.core.state import Modes, state
from hybrid.core.value import Origin, Value
from hybrid.ndarray.function import Function
from hybrid.ndarray.ndarray import NDArray
from hybrid.ndarray.tape import Variable, attach
from hybrid.ops import casting

__all__ = [
    "Function",
    "backward",
    "grad",
    "is_recording",
    "is_training",
    "mark_variables",
    "pause",
    "predict_mode",
    "record",
    "set_recording",
    "set_training",
    "train_mode",
    "value_and_grad",
]


def is_recording() -> bool:
    return state.recording


def is_training() -> bool:
    return state.training


def set_recording(is_recording: bool) -> bool:
    """Turn recording on or off, and return what it was."""
    before, state.recording = state.recording, bool(is_recording)
    return before


def set_training(train_mode: bool) -> bool:
    """Turn training mode on or off, and return what it was."""
    before, state.training = state.training, bool(train_mode)
    return before


def record(train_mode: bool = True) -> Modes:
    """A `with` block whose computations can be differentiated."""
    return Modes(recording=True, training=bool(train_mode))


def pause(train_mode: bool = False) -> Modes:
    """A `with` block that is left off the tape."""
    return Modes(recording=False, training=bool(train_mode))


def train_mode() -> Modes:
    """A `with` block in which layers act as in training."""
    return Modes(training=True)


def predict_mode() -> Modes:
    """A `with` block in which layers act as in prediction."""
    return Modes(training=False)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def mark_variables(
    variables: Any, gradients: Any, grad_reqs: str | Sequence[str] = "write"
) -> None:
    """Attach gradients to `variables`, to be left in the arrays `gradients`."""
    arrays = _listed(variables)
    requests = [grad_reqs] * len(arrays) if isinstance(grad_reqs, str) else grad_reqs
    for array, gradient, request in zip(arrays, _listed(gradients), requests, strict=True):
        attach(array, request, gradient)


def _seeds(heads: Any, head_grads: Any) -> tuple[list[Value], list[Value]]:
    values = [head._read() for head in _listed(heads)]
    given = [None] * len(values) if head_grads is None else _listed(head_grads)
    if len(given) != len(values):
        raise OperandError(
            f"{len(given)} head gradients for {len(values)} heads (at {user_line()})"
        )
    if all(value.origin is None for value in values):
        raise MXNetError(
            "cannot differentiate this array. Compute it inside autograd.record(), from arrays "
            f"on which attach_grad() was called (at {user_line()})"
        )
    grads = []
    for value, array in zip(values, given, strict=True):
        seed = p.full_like(value, 1) if array is None else array._read()
        if casting.converts(seed.dtype, value.dtype):
            seed = p.cast(seed, value.dtype)
        if (seed.shape, seed.dtype) != (value.shape, value.dtype):
            raise OperandError(
                f"the head gradient is {seed.dtype}{seed.shape}, but its head is "
                f"{value.dtype}{value.shape} (at {user_line()})"
            )
        grads.append(seed)
    return values, grads


def backward(
    heads: Any, head_grads: Any = None, retain_graph: bool = False, train_mode: bool = True
) -> None:
    """Leave the gradients of `heads` in `.grad` of every array that has one attached.

    `train_mode` is the mode during the backward pass. Built-in operators differentiate what
    their forward pass did, whatever it is.
    """
    if state.trace is not None:
        state.trace.interrupt("calls backward()")
    with Modes(recording=False, training=bool(train_mode), depositing=True):
        values, seeds = _seeds(heads, head_grads)
        found = backpropagate(values, seeds, lambda port: port[0].is_leaf, retain_graph)
        for (leaf, _), gradient in found.items():
            if isinstance(leaf, Variable):
                leaf.deposit(gradient)


def backward_method(
    self: NDArray, out_grad: Any = None, retain_graph: bool = False, train_mode: bool = True
) -> None:
    """Leave this array's gradients in `.grad` of every array that has one attached."""
    backward(self, out_grad, retain_graph, train_mode)


def grad(
    heads: Any,
    variables: Any,
    head_grads: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> Any:
    """Return the gradients of `heads` with respect to `variables`, as a list.

    With `create_graph` they are recorded, and can be differentiated in their turn.
    """
    arrays = _listed(variables)
    if state.trace is not None:
        state.trace.will_differentiate([array._read() for array in arrays])
    targets = [array._read() for array in arrays]
    ports = [port_of(target) for target in targets]
    retain = create_graph if retain_graph is None else retain_graph
    with Modes(recording=bool(create_graph), training=bool(train_mode)):
        values, seeds = _seeds(heads, head_grads)
        found = backpropagate(values, seeds, set(ports).__contains__, retain)
        results = []
        for i, (target, port) in enumerate(zip(targets, ports, strict=True)):
            if port is None or port not in found:
                raise MXNetError(
                    f"the heads were not computed from variable {i}, of shape {target.shape}. "
                    "Call attach_grad() on it before recording, or use value_and_grad() "
                    f"(at {user_line()})"
                )
            gradient = found[port] or p.full_like(target, 0)
            if not create_graph:
                gradient = p.detach(gradient)
            elif gradient.origin is None:  # A constant, whose own gradient is zero.
                gradient = p.custom_gradient(gradient, _zero, target)
            results.append(NDArray._wrap(gradient))
    return results


def value_and_grad(
    function: Callable[..., Any], *inputs: Any, head_grads: Any = None
) -> tuple[Any, list[Any]]:
    """`function(*inputs)`, and the list of its gradients with respect to `inputs`.

    It needs neither `record()` nor `attach_grad()`, and changes neither. While autograd records,
    both results are on the tape, so a loss may use them. An unused input gets zeros.
    """
    for x in inputs or [None]:
        if not isinstance(x, NDArray) or not is_inexact(x._spec.dtype):
            given = x._spec.dtype if isinstance(x, NDArray) else type(x).__name__
            raise TypeError(
                f"value_and_grad takes arrays of floats, got {given} (at {user_line()})"
            )
    is_recorded = state.recording
    # Copies, so that a use of the same array by any other route is no use of the variable.
    variables = [x.copy() for x in inputs]
    targets = [_on_tape(x) for x in variables]
    with Modes(recording=True):
        result = function(*variables)
    heads = _listed(result)
    if not all(isinstance(head, NDArray) for head in heads):
        raise TypeError(f"the function must return an array or a list of them (at {user_line()})")
    found: dict[Any, Value | None] = {}
    if any(head._read().origin for head in heads):
        ports = set(map(port_of, targets))
        found = backpropagate(*_seeds(heads, head_grads), ports.__contains__, retain=True)
    grads = [found.get(port_of(x)) or p.full_like(x, 0) for x in targets]
    if is_recorded:
        pairs = zip(grads, targets, strict=True)
        grads = [g if g.origin else p.custom_gradient(g, _zero, x) for g, x in pairs]
    else:
        grads = list(map(p.detach, grads))
        heads = [NDArray._wrap(p.detach(head._read())) for head in heads]
        result = type(result)(heads) if isinstance(result, list | tuple) else heads[0]
    return result, list(map(NDArray._wrap, grads))


def _on_tape(array: NDArray) -> Value:
    if array._read().origin is None:
        array._storage.value = array._read().with_origin(Origin())
    return array._read()


def _zero(g: Value, target: Value) -> tuple[None]:
    return (None,)
