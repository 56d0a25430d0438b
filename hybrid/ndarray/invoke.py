"""Calling an operator on NDArrays, and inferring the shapes of weights that lack one."""

from collections.abc import Callable, Sequence
from typing import Any

from hybrid.core.errors import DeferredInitializationError, OperandError, user_line
from hybrid.core.state import state
from hybrid.core.value import Shape
from hybrid.ndarray.ndarray import NDArray
from hybrid.ndarray.storage import run, run_named
from hybrid.ops import casting
from hybrid.ops.methods import Methods
from hybrid.ops.registry import Attributes, Operator, find_operator


class Pending(Methods):
    """Stands in for a weight of unknown shape, until the first operator that takes it decides."""

    def __init__(self, name: str, known: Shape | None, create: Callable[[Shape], NDArray]) -> None:
        self._name, self._known, self._create = name, known, create
        self._array: NDArray | None = None

    def resolve(self, shape: Shape | None = None) -> NDArray:
        if self._array is None:
            if shape is None:
                raise DeferredInitializationError(
                    f"the shape of '{self._name}' is {self._known} and cannot be inferred from "
                    f"how it is used at {user_line()}. Give its whole shape when you create it"
                )
            self._array = self._create(shape)
        return self._array

    def completed_by(self, other: Shape) -> Shape | None:
        if not self._known:
            return other
        if len(self._known) != len(other):
            return None
        return tuple(n or m for n, m in zip(self._known, other, strict=True))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.resolve(), name)

    def __getitem__(self, key: Any) -> Any:
        return self.resolve()[key]


def _resolve_pending(operator: Operator, given: Sequence[Any], attributes: Attributes) -> list[Any]:
    arrays = [(x._array if isinstance(x, Pending) and x._array is not None else x) for x in given]
    known = [x._spec for x in arrays if isinstance(x, NDArray)]
    shapes = {}
    if isinstance(arrays[0], NDArray):
        try:
            shapes = dict(operator.weight_shapes(known[0].shape, attributes))
        except OperandError as reason:
            raise operator.error(reason, known) from None
    for i, array in enumerate(arrays):
        if isinstance(array, Pending):
            signature = operator.signature
            names = operator.input_names(attributes) if signature.variadic else signature.inputs
            shape = shapes.get(names[i]) if i < len(names) else None
            if known and len(arrays) == 2 and operator.name.startswith(("elemwise_", "broadcast_")):
                shape = array.completed_by(known[0].shape)
            arrays[i] = array.resolve(shape)
    return arrays


def call_operator(
    operator: Operator, arrays: Sequence[Any], attributes: Attributes, name: str = ""
) -> list[NDArray]:
    for array in arrays:
        if array is not None and not isinstance(array, NDArray | Pending):
            raise TypeError(
                f"{operator.name}: expected an NDArray, got {type(array).__name__} "
                f"(at {user_line()})"
            )
    if any(isinstance(array, Pending) for array in arrays):
        arrays = _resolve_pending(operator, arrays, attributes)
    if state.trace is not None and attributes.get("ctx", state.trace.ctx) is not state.trace.ctx:
        state.trace.interrupt(f"makes an array on {attributes['ctx']}, away from its inputs")
    inputs = [None if array is None else array._read() for array in arrays]
    if (policy := casting.current()) is not None:
        # After this a trace holds the casts as operators, so plans and exports have them too.
        for i, dtype in policy.casts(operator, inputs, attributes).items():
            inputs[i] = run_named("amp_cast", arrays[i]._read(), dtype=dtype)
    outputs, updates = run(operator, inputs, attributes, name)
    for position, value in updates.items():
        arrays[position]._write(value, keep_old=True)
    return [NDArray._wrap(value) for value in outputs]


def invoke(operator_name: str, /, *args: Any, **kwargs: Any) -> Any:
    """`nd.X(*args, **kwargs)`: one array, or a list if the operator has several outputs."""
    out, name = kwargs.pop("out", None), kwargs.pop("name", None)
    operator = find_operator(operator_name, kwargs)
    arrays, attributes = operator.bind(args, kwargs)
    name = "" if state.trace is None else state.trace.name(name, operator_name)
    results = call_operator(operator, arrays, attributes, name)
    if out is None:
        return results[0] if len(results) == 1 else results
    targets = list(out) if isinstance(out, list | tuple) else [out]
    if len(targets) != len(results) or not all(isinstance(x, NDArray) for x in targets):
        raise operator.error(f"out must hold {len(results)} NDArray(s)")
    for target, result in zip(targets, results, strict=True):
        target._write(result._read())
    return out
