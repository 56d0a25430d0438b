"""Functions of two arrays, or of an array and a number, element by element.

MXNet spells each in up to five ways: `broadcast_x`, a form for equal shapes, `_x_scalar`,
`_rx_scalar` with the number first, and a function that chooses among them.
"""

import functools
import math
import operator as python
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybrid.core import primitives as p
from hybrid.core.dtypes import BOOL, FLOAT64, INT64, DType, complex_dtype, is_inexact, real_dtype
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.checks import check_count, check_numeric, check_same_shape, refusal
from hybrid.ops.complex_numbers import real_result
from hybrid.ops.methods import is_number
from hybrid.ops.precision import in_floats, promoted
from hybrid.ops.registry import FRONTENDS, Call, frontend, operator

Formula = Callable[[Value, Value], Value]

_CHEAP_POWERS: dict[complex, Callable[[Value], Value]] = {
    -1: lambda x: 1 / x,
    0.5: p.sqrt,
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
}


def _power(base: Value, exponent: Value) -> Value:
    if is_inexact(base.dtype):
        return in_floats(p.power)(base, exponent)
    dtype = p.common_dtype((base, exponent))
    near = p.power(p.cast(base, FLOAT64), p.cast(exponent, FLOAT64))
    # A GPU's pow may fall just short of a whole number, which the cast would then truncate.
    return p.cast(near + p.sign(near) * 0.25, dtype)


def _logical(combine: Formula) -> Formula:
    def formula(a: Value, b: Value) -> Value:
        p.common_dtype((a, b))
        return combine(p.not_equal(a, 0), p.not_equal(b, 0))

    return formula


def _register_arrays(names: Sequence[str], formula: Formula, is_test: bool, equal: bool) -> None:
    def function(lhs: Value, rhs: Value) -> Value:
        if equal:
            check_same_shape(lhs, rhs, advice="; the broadcast_ operators take unequal shapes")
        if lhs.dtype != rhs.dtype:
            lhs, rhs = promoted(lhs, rhs)
        if not is_test:
            check_numeric(lhs.dtype)
        return p.cast(formula(lhs, rhs), real_dtype(lhs.dtype) if is_test else lhs.dtype)

    shapes = "of equal shape" if equal else "that broadcast"
    function.__doc__ = f"`{names[0]}` of two arrays {shapes}, element by element."
    operator(*names, types=real_result if is_test else None)(function)


def _type_with_number(dtype: DType, scalar: complex, **_: Any) -> list[DType]:
    return [complex_dtype(dtype) if isinstance(scalar, complex) else dtype]


def _promoted(data: Value, scalar: complex, is_int: bool) -> Value:
    """`data` in the type that its scalar is cast to. Only NumPy-mode graphs clear `is_int`."""
    if isinstance(scalar, complex):
        return p.cast(data, complex_dtype(data.dtype))
    if not is_int and not is_inexact(data.dtype):
        return p.cast(data, FLOAT64)
    return p.cast(data, INT64) if data.dtype == BOOL else data


def _register_scalar(names: Sequence[str], formula: Formula, is_test: bool = False) -> None:
    def function(data: Value, scalar: complex = 1, is_int: bool = True) -> Value:
        x = _promoted(data, scalar, is_int)
        result = formula(x, p.constant(scalar, x.dtype, x.ctx))
        return p.cast(result, real_dtype(data.dtype)) if is_test else result

    function.__doc__ = f"`{names[0]}` of each element and a number."
    operator(*names, types=real_result if is_test else _type_with_number)(function)


def _swapped(formula: Formula) -> Formula:
    return lambda a, b: formula(b, a)


# Formula, then the names of its forms: broadcasting, for equal shapes, and with a number.
_ARITHMETIC: list[tuple[Formula, str, str, str]] = [
    (p.add, "broadcast_add broadcast_plus", "elemwise_add _add _plus _Plus", "_plus_scalar"),
    (p.sub, "broadcast_sub broadcast_minus", "elemwise_sub _sub _minus _Minus", "_minus_scalar"),
    (p.mul, "broadcast_mul", "elemwise_mul _mul _Mul", "_mul_scalar"),
    (p.div, "broadcast_div", "elemwise_div _div _Div", "_div_scalar"),
    (p.mod, "broadcast_mod", "_mod _Mod", "_mod_scalar"),
    (p.maximum, "broadcast_maximum", "_maximum _Maximum", "_maximum_scalar"),
    (p.minimum, "broadcast_minimum", "_minimum _Minimum", "_minimum_scalar"),
    (in_floats(p.hypot), "broadcast_hypot", "_hypot _Hypot", "_hypot_scalar"),
]
_TESTS: dict[str, Formula] = {
    "equal": p.equal,
    "not_equal": p.not_equal,
    "greater": _swapped(p.less),
    "greater_equal": _swapped(p.less_equal),
    "lesser": p.less,
    "lesser_equal": p.less_equal,
    "logical_and": _logical(p.both),
    "logical_or": _logical(p.either),
    "logical_xor": _logical(p.not_equal),
}
_REFLECTED: dict[str, Formula] = {"minus": p.sub, "div": p.div, "mod": p.mod, "power": _power}


def _with_old_name(name: str) -> tuple[str, str]:
    """`_not_equal_scalar` is `_NotEqualScalar` in old files."""
    return name, "_" + name.title().replace("_", "")


for _formula, _broadcasting, _equal_shapes, _scalar in _ARITHMETIC:
    _register_arrays(_broadcasting.split(), _formula, is_test=False, equal=False)
    _register_arrays(_equal_shapes.split(), _formula, is_test=False, equal=True)
    _register_scalar(_with_old_name(_scalar), _formula)
for _name, _formula in _TESTS.items():
    _register_arrays([f"broadcast_{_name}"], _formula, is_test=True, equal=False)
    _register_arrays([f"_{_name}", f"_{_name.title()}"], _formula, is_test=True, equal=True)
    _register_scalar(_with_old_name(f"_{_name}_scalar"), _formula, is_test=True)
for _name, _formula in _REFLECTED.items():
    _register_scalar([f"_r{_name}_scalar", f"_R{_name.title()}Scalar"], _swapped(_formula))
_register_arrays(["broadcast_power"], _power, is_test=False, equal=False)
_register_arrays(["_power", "_Power"], _power, is_test=False, equal=True)


@operator("_power_scalar", "_PowerScalar", types=_type_with_number)
def power_scalar(data: Value, scalar: complex = 1, is_int: bool = True) -> Value:
    """Each element to the power of a number."""
    x = _promoted(data, scalar, is_int)
    if scalar in _CHEAP_POWERS and (is_inexact(x.dtype) or scalar != 0.5):
        return _CHEAP_POWERS[scalar](x)
    return _power(x, p.constant(scalar, x.dtype, x.ctx))


@operator("add_n", "ElementWiseSum")
def add_n(*args: Value, num_args: int | None = None) -> Value:
    """The sum of any number of arrays of equal shape."""
    check_count(args, num_args)
    check_same_shape(*args)
    check_numeric(args[0].dtype)
    return functools.reduce(p.add, promoted(*args))


@operator("where")
def where(condition: Value, x: Value, y: Value) -> Value:
    """`x` where `condition` is not zero, else `y`. A vector of conditions chooses whole rows."""
    check_same_shape(x, y)
    if condition.shape not in (x.shape, x.shape[:1]):
        raise OperandError(
            f"condition must have shape {x.shape} or {x.shape[:1]}, got {condition.shape}"
        )
    chosen = p.reshape(condition, condition.shape + (1,) * (x.ndim - condition.ndim))
    return p.where(p.not_equal(chosen, 0), *promoted(x, y))


def _chooser(
    name: str, arrays: str, number_last: str, number_first: str, plain: Callable[[Any, Any], Any]
) -> Callable[..., Any]:
    def choose(call: Call, lhs: Any, rhs: Any, **options: Any) -> Any:
        if is_number(lhs) and is_number(rhs):
            if options:
                raise refusal(name, f"two numbers give a number, which takes no {list(options)}")
            result = plain(lhs, rhs)
            return int(result) if isinstance(result, bool | np.bool_) else result
        if is_number(rhs):
            return call(f"_{number_last}_scalar", lhs, scalar=rhs, **options)
        if is_number(lhs):
            return call(f"_{number_first}_scalar", rhs, scalar=lhs, **options)
        return call(f"broadcast_{arrays}", lhs, rhs, **options)

    choose.__doc__ = f"`{name}` of two arrays that broadcast. Either may be a number."
    return choose


_CHOOSERS: list[tuple[str, str, str, str, Callable[[Any, Any], Any]]] = [
    ("add", "add", "plus", "plus", python.add),
    ("subtract", "sub", "minus", "rminus", python.sub),
    ("multiply", "mul", "mul", "mul", python.mul),
    ("divide", "div", "div", "rdiv", python.truediv),
    ("true_divide", "div", "div", "rdiv", python.truediv),
    ("modulo", "mod", "mod", "rmod", python.mod),
    ("pow", "power", "power", "rpower", python.pow),
    ("maximum", "maximum", "maximum", "maximum", max),
    ("minimum", "minimum", "minimum", "minimum", min),
    ("hypot", "hypot", "hypot", "hypot", math.hypot),
    ("equal", "equal", "equal", "equal", python.eq),
    ("not_equal", "not_equal", "not_equal", "not_equal", python.ne),
    ("greater", "greater", "greater", "lesser", python.gt),
    ("greater_equal", "greater_equal", "greater_equal", "lesser_equal", python.ge),
    ("lesser", "lesser", "lesser", "greater", python.lt),
    ("lesser_equal", "lesser_equal", "lesser_equal", "greater_equal", python.le),
    ("logical_and", "logical_and", "logical_and", "logical_and", np.logical_and),
    ("logical_or", "logical_or", "logical_or", "logical_or", np.logical_or),
    ("logical_xor", "logical_xor", "logical_xor", "logical_xor", np.logical_xor),
]
for _row in _CHOOSERS:
    frontend(_row[0])(_chooser(*_row))


@frontend("power")
def power(call: Call, base: Any, exp: Any, **options: Any) -> Any:
    """`base` to the power `exp`, for arrays that broadcast. Either may be a number."""
    return FRONTENDS["pow"](call, base, exp, **options)
