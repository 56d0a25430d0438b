"""Sequences and states, given as arrays, traced arrays or symbols."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from hybrid import ndarray, symbol
from hybrid.core.dtypes import is_float
from hybrid.core.state import state
from hybrid.ndarray import NDArray
from hybrid.nn.choices import one_of
from hybrid.symbol import Symbol
from hybrid.symbol.symbol import is_shapeless

StateInfo: TypeAlias = dict[str, Any]  # At least a "shape", with 0 for an unknown batch size.

_FILLS_WITH_NUMBERS = ("ones", "full", "uniform", "normal", "randn")


def namespace_for(x: Any) -> Any:
    """The `F` that suits `x`."""
    if not isinstance(x, NDArray | Symbol):
        raise TypeError(f"expected an NDArray or a Symbol, got {type(x).__name__}")
    return symbol if state.trace is not None or is_shapeless(x) else ndarray


def is_tensor(x: Any) -> bool:
    """Whether this is one array, as opposed to a list or a symbol with several outputs."""
    return isinstance(x, NDArray) or (isinstance(x, Symbol) and len(x) == 1)


def time_axis(layout: str) -> int:
    """Layouts such as "NTC", "TNC" and "NTCHW" start with the batch and the time."""
    return one_of("the start of layout", layout[:2], "NT", "TN").index("T")


def as_steps(sequence: Any, length: int | None, axis: int) -> list[Any]:
    """A list with an array for each time step."""
    found: int | None
    if isinstance(sequence, NDArray):
        found = sequence._spec.shape[axis]
    else:
        found = length if is_tensor(sequence) else len(sequence)
    if not found or length not in (None, found):
        raise ValueError(f"cannot unroll {length} steps over a sequence of {found}")
    if not is_tensor(sequence):
        return list(sequence)
    F = namespace_for(sequence)
    steps = F.split(sequence, axis=axis, num_outputs=found, squeeze_axis=True)
    return [steps] if found == 1 else list(steps)


def merged(sequence: Any, axis: int) -> Any:
    """One array for all time steps."""
    if is_tensor(sequence):
        return sequence
    return namespace_for(sequence[0]).stack(*sequence, axis=axis)


def as_outputs(
    sequence: Any, length: int, axis: int, merge: bool | None, valid_length: Any = None
) -> Any:
    """What `unroll` returns: zero beyond `valid_length`, and merged if that is asked for.

    With `merge` None, steps stay as they are given, unless masking has merged them.
    """
    if valid_length is not None:
        sequence = merged(sequence, axis)
        sequence = namespace_for(sequence).SequenceMask(sequence, valid_length, True, axis=axis)
    if merge is None:
        return sequence
    return merged(sequence, axis) if merge else as_steps(sequence, length, axis)


def with_finite_padding(steps: list[Any], lengths: NDArray) -> list[Any]:
    """Zeros for NaN and infinities beyond each length, which would spoil the weights' gradients."""
    if not all(isinstance(x, NDArray) and is_float(x._spec.dtype) for x in steps):
        return steps
    F, x = namespace_for(steps[0]), merged(steps, 0)
    cleared = F.where(F.abs(x) < math.inf, x, F.SequenceMask(x, lengths, True))
    return as_steps(cleared, len(steps), 0)


def last_valid(first: Any, history: Sequence[Any], lengths: Any) -> Any:
    """Each sample's state after its last step. Plain symbols keep MXNet's graph, with no 0."""
    F = namespace_for(history[0])
    stacked = F.stack(*history, axis=0)
    if not isinstance(lengths, NDArray):
        return F.SequenceLast(stacked, lengths, True)
    is_empty = lengths == 0
    last = F.SequenceLast(stacked, lengths + is_empty, True)
    first = F.broadcast_like(F.cast(with_batch_of(last, first), dtype=last.dtype), last)
    return F.where(is_empty, first, last)


def make_states(
    infos: Iterable[StateInfo | None],
    names: Iterable[str],
    func: Callable[..., Any] | None,
    options: dict[str, Any],
) -> list[Any]:
    """`func(name=, shape=, **options)` for each state. The default makes zeros."""
    make, states = func or ndarray.zeros, []
    for info, name in zip(infos, names, strict=False):
        arguments = {key: value for key, value in (info or {}).items() if key != "__layout__"}
        arguments |= options
        if 0 in arguments.get("shape", ()) and getattr(make, "__name__", "") in _FILLS_WITH_NUMBERS:
            raise ValueError(f"begin_state needs a batch_size to make states with {make.__name__}")
        states.append(make(name=name, **arguments))
    return states


def zeros_for_batch(step: Any, shape: Sequence[int], dtype: Any) -> Any:
    """Zeros of `shape`, with the batch size of `step` for its 0. The graph fits any batch."""
    F = namespace_for(step)
    column = F.zeros_like(F.slice_axis(F.Flatten(step), axis=1, begin=0, end=1))
    spread = F.reshape(F.cast(column, dtype=dtype), shape=[1 if size else -1 for size in shape])
    return F.broadcast_to(spread, shape=shape)


def with_batch_of(step: Any, given: Any) -> Any:
    """A state, or real zeros if it is MXNet's zeros of an unknown batch size."""
    if isinstance(given, NDArray):
        shape, dtype = given._spec.shape, given.dtype
    elif is_tensor(given) and (node := given._entries[0][0]).operator is not None:
        if node.operator.name != "_zeros":
            return given
        shape, dtype = node.attributes["shape"], node.attributes.get("dtype", "float32")
    else:
        return given
    return zeros_for_batch(step, shape, dtype) if shape[0] == 0 else given
