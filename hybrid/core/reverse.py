"""Reverse-mode differentiation: the one walk behind the tape and the compiled backward pass."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from hybrid.core.errors import MXNetError, user_line
from hybrid.core.primitives import reduce_to
from hybrid.core.value import Origin, Value

Port: TypeAlias = tuple[Origin, int]  # One output of one step on the tape.


def port_of(value: Value) -> Port | None:
    return None if value.origin is None else (value.origin, value.port)


def _nowhere(origin: Origin) -> bool:
    return False


def reachable(heads: Sequence[Value], ends_at: Callable[[Origin], bool] = _nowhere) -> set[Port]:
    """Everything on the tape that `heads` were computed from, as far as where the walk ends."""
    reached: set[Port] = set()
    pending = [port_of(head) for head in heads]
    while pending:
        port = pending.pop()
        if port is None or port in reached:
            continue
        reached.add(port)
        origin, index = port
        if ends_at(origin):
            continue
        if origin.inputs is None:
            raise MXNetError(
                "this graph was freed by an earlier backward pass. Give that one "
                f"retain_graph=True to differentiate it again (at {user_line()})"
            )
        pending.extend(port_of(origin.inputs[i]) for i in origin.sources(index))
    return reached


def backpropagate(
    heads: Sequence[Value],
    head_grads: Sequence[Value],
    is_wanted: Callable[[Port], bool],
    retain: bool,
    ends_at: Callable[[Origin], bool] = _nowhere,
) -> dict[Port, Value | None]:
    """The gradient of each wanted port that the heads depend on. None means zero."""
    reached = reachable(heads, ends_at)
    found: dict[Port, Value | None] = dict.fromkeys(filter(is_wanted, reached))
    origins = sorted({origin for origin, _ in reached}, key=lambda origin: origin.serial)

    useful = {origin for origin, _ in found}
    for origin in origins:
        if any(value.origin in useful for value in origin.inputs or ()):
            useful.add(origin)

    waiting: dict[Origin, dict[int, Value]] = {}

    def accumulate(value: Value, grad: Value) -> None:
        if value.origin is not None:
            grads = waiting.setdefault(value.origin, {})
            grad = reduce_to(grad, value.shape)
            grads[value.port] = grads[value.port] + grad if value.port in grads else grad

    for head, grad in zip(heads, head_grads, strict=True):
        accumulate(head, grad)
    for origin in reversed(origins):
        grads = waiting.pop(origin, {})
        found.update({(origin, i): g for i, g in grads.items() if (origin, i) in found})
        inputs = () if ends_at(origin) else origin.inputs or ()
        needed = [value.origin in useful for value in inputs]
        if grads and any(needed):
            for value, pulled in zip(inputs, origin.pull(grads, needed), strict=True):
                if pulled is not None:
                    accumulate(value, pulled)
        if inputs and not retain:
            origin.release()
    return found
