"""Primitives that leave a value alone and change its gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hybrid.core.context import Array
from hybrid.core.dispatch import apply
from hybrid.core.primitives.movement import Movement
from hybrid.core.state import Modes
from hybrid.core.value import Shape, Shaped, Spec, Value


@dataclass(frozen=True)
class CustomGradient(Movement):
    """The first input. Its gradient goes to the other inputs, by `rule(g, *others)`."""

    rule: Callable[..., Sequence[Value | None]]

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec(inputs[0].shape, inputs[0].dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        return inputs[0]

    def grads(
        self, needed: Sequence[bool], g: Value, out: Value, *inputs: Value
    ) -> list[Value | None]:
        grads = (None, *self.rule(g, *inputs[1:]))
        return [grad if need else None for need, grad in zip(needed, grads, strict=True)]

    def restride(self, shape: Shape, strides: Shape) -> tuple[int, Shape]:
        return 0, strides

    def __str__(self) -> str:
        return "custom_gradient"


def custom_gradient(
    result: Value, rule: Callable[..., Sequence[Value | None]], *inputs: Value
) -> Value:
    """`result`, differentiated by `rule(g, *inputs)`, which gives one gradient per input.

    The rule runs again on other values in a compiled plan, so it must not close over any.
    """
    return apply(CustomGradient(rule), result, *inputs)


def _nothing(g: Value) -> tuple[()]:
    return ()


def _unchanged(g: Value, source: Value) -> tuple[Value]:
    return (g,)


def stop_gradient(x: Value) -> Value:
    """`x`, with a gradient of zero."""
    return custom_gradient(x, _nothing)


def detach(x: Value) -> Value:
    """`x`, off the tape."""
    with Modes(recording=False):
        return stop_gradient(x)


def in_place_of(x: Value, source: Value) -> Value:
    """`x`, at `source`'s place on the tape: gradients pass straight through to it."""
    with Modes(recording=True):
        return custom_gradient(x, _unchanged, source)
