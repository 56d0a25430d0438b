"""Working a formula out in a wider type than its operands have."""

from collections.abc import Callable

from hybrid.core import primitives as p
from hybrid.core.dtypes import DType, complex_dtype, is_complex, math_dtype
from hybrid.core.value import Value
from hybrid.ops.checks import check_float


def widen(x: Value) -> Value:
    return p.cast(x, math_dtype(x.dtype))


def widen_floats(*inputs: Value) -> list[Value]:
    """The inputs of an operator that takes one float type only, ready for its formula."""
    check_float(p.common_dtype(inputs))
    return [widen(x) for x in inputs]


def promoted(*inputs: Value) -> list[Value]:
    """The inputs in one complex type if any is complex, and otherwise as they are."""
    dtypes = [x.dtype for x in inputs]
    if not any(map(is_complex, dtypes)):
        return list(inputs)
    return [p.cast(x, complex_dtype(*dtypes)) for x in inputs]


def widen_numbers(*inputs: Value) -> list[Value]:
    """As `widen_floats`, for an operator that takes complex numbers too."""
    return promoted(*inputs) if any(is_complex(x.dtype) for x in inputs) else widen_floats(*inputs)


def narrow(result: Value, dtype: DType) -> Value:
    """The result of a formula over `widen_numbers`, for inputs of `dtype`."""
    return result if is_complex(result.dtype) else p.cast(result, dtype)


def final(x: Value, dtype: DType) -> Value:
    """`x` as a result of `dtype` that passes no gradient back."""
    return p.stop_gradient(p.cast(x, dtype))


def _passed_on(g: Value, source: Value) -> tuple[Value]:
    return (g,)


def standing_for(shown: Value, exact: Value) -> Value:
    """`shown`, with the gradient of `exact`."""
    return p.custom_gradient(shown, _passed_on, exact)


def in_floats(formula: Callable[..., Value]) -> Callable[..., Value]:
    """`formula` for operands of any one type: they are cast to a float that suits, and back."""

    def widened(*inputs: Value) -> Value:
        dtype = p.common_dtype(inputs)
        return p.cast(formula(*map(widen, inputs)), dtype)

    return widened
