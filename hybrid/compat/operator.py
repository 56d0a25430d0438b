"""`mx.operator`: operators written in Python, which `Custom(..., op_type=name)` runs."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from hybrid import ndarray
from hybrid.core import primitives as p
from hybrid.core.context import Context, current_context
from hybrid.core.dtypes import FLOAT32, as_dtype
from hybrid.core.errors import OperandError, user_line
from hybrid.core.state import state
from hybrid.core.value import Shape, Spec, Value
from hybrid.ndarray import NDArray
from hybrid.ndarray.foreign import Backward, call_foreign
from hybrid.ops.methods import Methods
from hybrid.ops.registry import OPERATORS, Operator, Signature, State

__all__ = [
    "CustomOp",
    "CustomOpProp",
    "get_all_registered_operators",
    "register",
]

_Arrays = list[NDArray]
_Prop = TypeVar("_Prop", bound="type[CustomOpProp]")
_registered: dict[str, Callable[..., "CustomOpProp"]] = {}


class CustomOp:
    """The computation. Both methods write their results into the arrays that they are given."""

    def forward(
        self, is_train: bool, req: list[str], in_data: _Arrays, out_data: _Arrays, aux: _Arrays
    ) -> None:
        """Fill `out_data`, which starts as zeros."""

    def backward(
        self,
        req: list[str],
        out_grad: _Arrays,
        in_data: _Arrays,
        out_data: _Arrays,
        in_grad: _Arrays,
        aux: _Arrays,
    ) -> None:
        """Fill `in_grad`, which starts as zeros."""

    def assign(self, dst: NDArray, req: str, src: Any) -> None:
        """Write or add `src` to `dst`, as `req` says."""
        if req == "add":
            dst[:] += src
        elif req != "null":
            dst[:] = src


class CustomOpProp:
    """What an operator takes and gives. It is built from the call's keywords, as strings."""

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> list[str]:
        return ["data"]

    def list_outputs(self) -> list[str]:
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        return []

    def infer_shape(self, in_shape: list[list[int]]) -> tuple[Any, ...]:
        """The shapes of the inputs, the outputs and the states. An unknown one is given as []."""
        return in_shape, [in_shape[0]] * len(self.list_outputs()), []

    def infer_type(self, in_type: list[Any]) -> tuple[Any, ...]:
        outputs, states = self.list_outputs(), self.list_auxiliary_states()
        return in_type, [in_type[0]] * len(outputs), [in_type[0]] * len(states)

    def declare_backward_dependency(
        self, out_grad: list[int], in_data: list[int], out_data: list[int]
    ) -> list[int]:
        """What `backward` reads. It is always given everything."""
        return [*(out_grad if self.need_top_grad_ else ()), *in_data, *out_data]

    def create_operator(self, ctx: Context, in_shapes: list[Any], in_dtypes: list[Any]) -> CustomOp:
        return CustomOp()


def register(reg_name: str) -> Callable[[_Prop], _Prop]:
    """Decorates a CustomOpProp, to be called as `Custom(..., op_type=reg_name)`."""

    def decorate(prop_class: _Prop) -> _Prop:
        _registered[reg_name] = prop_class
        return prop_class

    return decorate


def get_all_registered_operators() -> list[str]:
    return list(OPERATORS)


def _run(name: str, prop: CustomOpProp, given: Sequence[Value | State]) -> list[Value]:
    inputs = [x for x in given if isinstance(x, Value)]
    states = [x for x in given if isinstance(x, State)]
    values = inputs + [x.value for x in states]
    ctx = values[0].ctx if values else current_context()
    shapes, dtypes = [list(x.shape) for x in inputs], [x.dtype.type for x in inputs]
    expected, out_shapes, *_ = prop.infer_shape(copy.deepcopy(shapes))
    if [list(shape) for shape in expected] != shapes:
        raise OperandError(f"'{name}' needs inputs of shapes {expected}")
    out_dtypes = prop.infer_type(dtypes)[1] if inputs else [FLOAT32] * len(out_shapes)
    if not len(out_shapes) == len(out_dtypes) == len(prop.list_outputs()):
        raise OperandError(f"'{name}' must infer one shape and one type for each of its outputs")
    specs = [
        Spec(tuple(map(int, s)), as_dtype(d)) for s, d in zip(out_shapes, out_dtypes, strict=True)
    ]
    operator = prop.create_operator(ctx, shapes, dtypes)
    count = len(inputs)

    def forward(arrays: _Arrays) -> tuple[_Arrays, Backward]:
        in_data, aux = arrays[:count], arrays[count:]
        out_data = [ndarray.zeros(shape, ctx=ctx, dtype=dtype) for shape, dtype in specs]
        with ctx:
            operator.forward(state.training, ["write"] * len(specs), in_data, out_data, aux)
        kept = copy.copy(operator)  # The next call may come before this one's backward pass.

        def backward(grads: _Arrays) -> list[NDArray | None]:
            in_grad = list(map(ndarray.zeros_like, in_data))
            with ctx:
                kept.backward(
                    ["write"] * count, grads[: len(specs)], in_data, out_data, in_grad, aux
                )
            return [*in_grad, *[None] * len(aux)]

        return out_data + aux, backward

    state_specs = [Spec(x.value.shape, x.value.dtype) for x in states]
    results = call_foreign(name, forward, values, specs + state_specs)
    for x, updated in zip(states, results[len(specs) :], strict=True):
        x.updated = p.detach(updated)
    return results[: len(specs)]


@functools.lru_cache(maxsize=1024)
def _operator_for(
    name: str, prop_class: Callable[..., CustomOpProp], options: tuple[tuple[str, str], ...]
) -> Operator:
    prop = prop_class(**dict(options))
    arguments, states = prop.list_arguments(), prop.list_auxiliary_states()

    def weights(data: Shape, **_: str) -> dict[str, Shape]:
        try:
            shapes, _outputs, *aux = prop.infer_shape([list(data), *([] for _ in arguments[1:])])
        except (IndexError, ValueError, AssertionError):  # It wants every shape to be given.
            return {}
        named = zip((*arguments, *states), (*shapes, *(aux[0] if aux else ())), strict=False)
        return {key: tuple(shape) for key, shape in named if len(shape)}

    operator = Operator(
        lambda *given, **_: _run(name, prop, given),
        "Custom",
        weights=weights,
        flexible=arguments,
        outputs=lambda **_: prop.list_outputs(),
    )
    inputs = (*arguments, *states)
    readers: dict[str, Any] = dict.fromkeys(("op_type", *dict(options)), str)
    operator.signature = Signature(inputs, frozenset(inputs), frozenset(states), False, readers, {})
    return operator


def _specialize(given: Mapping[str, Any]) -> Operator:
    name = given.get("op_type")
    if name not in _registered:
        raise OperandError(
            f"Custom: no operator is registered as {name!r:.200}. Import the module that calls "
            f"mx.operator.register for it first (at {user_line()})"
        )
    options = {
        key: str(value)
        for key, value in given.items()
        if key != "op_type" and not isinstance(value, Methods)
    }
    return _operator_for(name, _registered[name], tuple(sorted(options.items())))


OPERATORS["Custom"].specialize = _specialize
