"""The table of ONNX's operators. A rule's signature says what it takes.

Positional parameters are the node's inputs, and keywords its attributes. An input that is not
annotated `Tensor` is read on the host, and may come as an attribute of its name, as in older
opsets. `opset`, `outputs` (their number) and `rebatch` are supplied if asked for.
"""

import inspect
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol, TypeVar, Union, get_args, get_origin

import numpy as np

from hybrid.core.dtypes import DType
from hybrid.core.errors import OperandError
from hybrid.onnx._importing.tensors import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SUPPLIED = ("opset", "outputs", "rebatch")


class Subgraph(Protocol):
    def __call__(self, *inputs: Any) -> list[Any]: ...


def _required(annotation: Any) -> Any:
    """`annotation` without its `| None`."""
    is_union = get_origin(annotation) in (Union, types.UnionType)
    return get_args(annotation)[0] if is_union else annotation


def _fits(value: Any, kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return isinstance(value, int | str) and value in get_args(kind)
    if get_origin(kind) is list:
        return isinstance(value, list) and all(_fits(x, get_args(kind)[0]) for x in value)
    if kind is Subgraph:
        return hasattr(value, "nodes")
    return isinstance(value, {float: int | float, DType: np.dtype}.get(kind, kind))


def _on_host(x: Tensor, kind: Any) -> Any:
    if kind is np.ndarray:
        return x.numbers()
    numbers = x.numbers().ravel()
    if get_origin(kind) is list:
        return list(map(get_args(kind)[0], numbers.tolist()))
    if numbers.size != 1:
        raise OperandError(f"expected one number, got the shape {x.shape}")
    return numbers.item() if kind is float else kind(numbers.item())


@dataclass
class Rule:
    function: Callable[..., Any]
    outputs: int | None = 1  # How many it can give. None is any number.
    weights: tuple[int, ...] = ()  # Inputs that are trained, however the file stores them.
    states: tuple[int, ...] = ()  # Inputs that training updates without a gradient.
    reads_shape: bool = False  # It reads nothing but the shape of its input.
    is_random: bool = False
    # (the node's inputs, its attributes) -> what cannot be imported about them, if anything
    check: Callable[[list[str], Mapping[str, Any]], str | None] | None = None

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def _inputs(self) -> list[inspect.Parameter]:
        return [p for p in self.parameters.values() if p.kind is not p.KEYWORD_ONLY]

    def _slot(self, position: int) -> inspect.Parameter | None:
        if self._inputs and self._inputs[-1].kind is inspect.Parameter.VAR_POSITIONAL:
            position = min(position, len(self._inputs) - 1)
        return self._inputs[position] if position < len(self._inputs) else None

    def is_read_on_host(self, position: int) -> bool:
        slot = self._slot(position)
        return slot is not None and _required(slot.annotation) not in (Tensor, list[Tensor], Any)

    def objections(self, inputs: list[str], attributes: Mapping[str, Any]) -> Iterator[str]:
        given = set()
        for position in (i for i, name in enumerate(inputs) if name):
            if (slot := self._slot(position)) is None:
                yield f"with an input number {position + 1}"
            else:
                given.add(slot.name)
        tensors = [p.name for i, p in enumerate(self._inputs) if not self.is_read_on_host(i)]
        is_typed = True
        for name, value in attributes.items():
            parameter = self.parameters.get(name)
            if parameter is None or name in (*given, *tensors, *_SUPPLIED):
                yield f"with the attribute {name!r}"
            elif not _fits(value, _required(parameter.annotation)):
                is_typed = False
                yield f"with {name}={value!r:.100}"
        for name, p in self.parameters.items():
            is_needed = p.default is p.empty and p.kind is not p.VAR_POSITIONAL
            if is_needed and name not in (*given, *attributes, *_SUPPLIED):
                yield f"without {name!r}"
        if self.check and is_typed and (reason := self.check(inputs, attributes)):
            yield reason

    def run(self, inputs: list[Any], attributes: Mapping[str, Any], **supplied: Any) -> list[Any]:
        arguments = dict(attributes) | {k: v for k, v in supplied.items() if k in self.parameters}
        many = []
        for position, x in enumerate(inputs):
            if x is not None and (slot := self._slot(position)) is not None:
                if slot.kind is slot.VAR_POSITIONAL:
                    many.append(x)
                else:
                    is_read = self.is_read_on_host(position)
                    arguments[slot.name] = _on_host(x, _required(slot.annotation)) if is_read else x
        first = [arguments.pop(p.name, p.default) for p in self._inputs[:-1]] if many else []
        results = self.function(*first, *many, **arguments)
        return list(results) if isinstance(results, tuple) else [results]  # A list is a sequence.


RULES: dict[str, Rule] = {}


def rule(*operators: str, **options: Any) -> Callable[[_Function], _Function]:
    """Register a rule. `options` are fields of `Rule`."""

    def register(function: _Function) -> _Function:
        RULES.update(dict.fromkeys(operators, Rule(function, **options)))
        return function

    return register
