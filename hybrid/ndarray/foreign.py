"""A user's own forward and backward code, as opaque steps that a plan can hold.

A step has one result, so its arrays are packed into one. What a forward call keeps for the backward
pass is filed under that result, and lives as long as it does.
"""

import itertools
import math
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from hybrid.core import primitives as p
from hybrid.core import random
from hybrid.core.context import Array, Context, current_context
from hybrid.core.dispatch import apply
from hybrid.core.dtypes import is_inexact
from hybrid.core.errors import MXNetError, OperandError, user_line
from hybrid.core.state import Modes, state
from hybrid.core.value import Shaped, Spec, Value
from hybrid.ndarray.ndarray import NDArray

Backward: TypeAlias = Callable[[list[NDArray]], Sequence[Any]]  # To the gradients of the inputs.
Forward: TypeAlias = Callable[[list[NDArray]], tuple[Sequence[Any], Backward]]

_backwards: dict[int, Backward] = {}


def call_foreign(
    name: str, forward: Forward, inputs: Sequence[Value], outputs: Sequence[Spec] | None = None
) -> list[Value]:
    """Unless `outputs` is given, a trace has to run `forward` to learn their shapes."""
    # With a key of its own, its draws do not depend on when in a plan it runs.
    key = random.next_key(inputs[0].ctx if inputs else current_context())
    specs = [Spec(x.shape, x.dtype) for x in inputs]
    step = _ForwardStep(name, forward, key.ctx, specs, outputs)
    recorder = state.recorder
    if outputs is None:
        with state.trace.outside() if state.trace else nullcontext():
            real = (key, *inputs) if recorder is None else recorder.peek([key, *inputs])
            step.run_ahead([value.read() for value in real])
    packed = apply(step, key, *inputs)
    if outputs is None and recorder is not None:
        recorder.peek([packed])
    return _unpack(packed, step.outputs or ())


def _packed_spec(specs: Sequence[Spec]) -> Spec:
    size = sum(math.prod(spec.shape) for spec in specs)
    return Spec((size,), np.result_type(*(spec.dtype for spec in specs)))


def _unpack(packed: Value, specs: Sequence[Spec]) -> list[Value]:
    bounds = itertools.accumulate((math.prod(spec.shape) for spec in specs), initial=0)
    return [
        p.project(p.reshape(p.take_slice(packed, (range(*stretch),)), shape), dtype)
        for stretch, (shape, dtype) in zip(itertools.pairwise(bounds), specs, strict=True)
    ]


def _pack(arrays: Sequence[Any], specs: Sequence[Spec], what: str) -> Array:
    if len(arrays) != len(specs):
        raise OperandError(f"{what} gave {len(arrays)} arrays, but {len(specs)} are needed")
    for array, (shape, _) in zip(arrays, specs, strict=True):
        if not isinstance(array, NDArray) or array.shape != shape:
            given = array.shape if isinstance(array, NDArray) else type(array).__name__
            raise OperandError(f"{what} gave {given} where an NDArray of shape {shape} is needed")
    dtype = _packed_spec(specs).dtype
    parts = [p.reshape(p.cast(array._read(), dtype), (array.size,)) for array in arrays]
    return apply(p.Concat(0), *parts).read()


def _copies(arrays: Sequence[Array], ctx: Context) -> list[NDArray]:
    """The user's code may write to what it is given."""
    return [NDArray._wrap(Value(a.shape, a.dtype, ctx, a.copy())) for a in arrays]


def _eagerly(training: bool) -> Modes:
    return Modes(recording=False, training=training, recorder=None, trace=None, resumed=False)


class _ForwardStep(p.Opaque):
    """(a random key, the inputs) -> the packed outputs."""

    allowed_when_strict = takes_complex = True

    def __init__(
        self,
        name: str,
        forward: Forward,
        ctx: Context,
        inputs: Sequence[Spec],
        outputs: Sequence[Spec] | None,
    ) -> None:
        self.label, self.ctx, self.inputs, self.outputs = name, ctx, inputs, outputs
        self._forward, self._training = forward, state.training
        self._ahead: Array = None
        self._lock = threading.RLock()  # All calls of a plan go through one object of the user's.

    def __str__(self) -> str:
        return self.label

    def infer(self, *inputs: Shaped) -> Spec:
        return _packed_spec(self.outputs or ())

    def run_ahead(self, inputs: Sequence[Array]) -> None:
        """Work out the next result now."""
        self._ahead = self._run(*inputs)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        packed, self._ahead = self._ahead, None
        return self._run(*inputs) if packed is None else packed

    def _run(self, key: Array, *inputs: Array) -> Array:
        with self._lock, _eagerly(self._training), random.drawing_from(key.item()):
            results, backward = self._forward(_copies(inputs, self.ctx))
            if self.outputs is None:
                if not results or not all(isinstance(x, NDArray) for x in results):
                    raise TypeError(f"{self.label}.forward must return NDArrays (at {user_line()})")
                self.outputs = [Spec(x.shape, x._spec.dtype) for x in results]
            packed = _pack(results, self.outputs, f"{self.label}.forward")
        _backwards[id(packed)] = backward
        weakref.finalize(packed, _backwards.pop, id(packed))
        return packed

    def grads(
        self, needed: Sequence[bool], g: Value, out: Value, *inputs: Value
    ) -> list[Value | None]:
        grads = _unpack(apply(_BackwardStep(self), out, g), self.inputs)
        return [None, *(x if need else None for x, need in zip(grads, needed[1:], strict=True))]


@dataclass(frozen=True)
class _BackwardStep(p.Opaque):
    """(the packed outputs, their gradient) -> the packed gradients of the inputs."""

    forward: _ForwardStep
    allowed_when_strict = takes_complex = True

    def infer(self, *inputs: Shaped) -> Spec:
        return _packed_spec(self.forward.inputs)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        (out, g), step = inputs, self.forward
        with _eagerly(state.training):
            seeds = _unpack(Value(g.shape, g.dtype, step.ctx, g), step.outputs or ())
            grads = list(_backwards[id(out)](_copies([x.read() for x in seeds], step.ctx)))
            for i, (grad, (shape, dtype)) in enumerate(zip(grads, step.inputs, strict=False)):
                if grad is None or not is_inexact(dtype):
                    grads[i] = NDArray._wrap(p.full(shape, 0, dtype, step.ctx))
            return _pack(grads, step.inputs, f"{step.label}.backward")

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        return apply(_NoSecondDerivative(self.forward.label), inputs[wrt], g)


@dataclass(frozen=True)
class _NoSecondDerivative(p.Opaque):
    """Raises when it runs, since a plan also lays out derivatives that are never asked for."""

    label: str
    allowed_when_strict = takes_complex = True

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec(inputs[0].shape, inputs[0].dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        raise MXNetError(
            f"{self.label} has no second derivative: its backward() is not recorded. Write it "
            f"with operators, which have derivatives of every order (at {user_line()})"
        )
