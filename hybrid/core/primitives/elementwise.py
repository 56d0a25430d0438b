"""Elementwise primitives. Each has its NumPy form, its C form and its gradient in one entry.

Operands broadcast as in NumPy and must agree in dtype. In the C form `{0}` is the first operand,
`{f}` the suffix of the math functions, and other names come from the compiler's `scalar.h`.
Complex operands need no C form: the compiler's `pairs.py` writes them in terms of real ones.
The gradient of a complex z is dL/d(real z) + i dL/d(imag z), as in PyTorch.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from hybrid.core.context import Array
from hybrid.core.dispatch import Kind, Primitive, apply
from hybrid.core.dtypes import (
    BOOL,
    INT64,
    TRAITS,
    DType,
    complex_dtype,
    is_complex,
    is_float,
    is_inexact,
    real_dtype,
)
from hybrid.core.errors import OperandError
from hybrid.core.primitives.error_function import compute_erf
from hybrid.core.primitives.generated import constant
from hybrid.core.value import ARITHMETIC, Shape, Shaped, Spec, Value

Rule: TypeAlias = Callable[..., Value]  # (g, out, *inputs) -> the gradient of one input


def broadcast_shapes(inputs: Sequence[Shaped]) -> Shape:
    shapes = {x.shape for x in inputs if x.shape}
    if len(shapes) <= 1:
        return shapes.pop() if shapes else ()
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(x.shape) for x in inputs)
        raise OperandError(f"shapes {listed} do not broadcast") from None


def common_dtype(inputs: Sequence[Shaped]) -> DType:
    dtype = inputs[0].dtype
    for other in inputs:
        if other.dtype != dtype:
            raise OperandError(f"dtypes {dtype} and {other.dtype} differ; cast one with astype()")
    return dtype


class Elementwise(Primitive):
    kind = Kind.ELEMENTWISE
    cheap = True  # Cheaper to compute again than to keep for the backward pass.

    def c_form(self, *dtypes: DType) -> str:
        """A C expression over `{0}`, `{1}`, ..., for operands of these types."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Formula(Elementwise):
    label: str
    c: str
    numpy: str | Callable[..., Array]  # A function of both array libraries, or `f(xp, *inputs)`.
    rules: Sequence[Rule | None] = ()
    result: DType | None = None  # The operands' type unless given.
    c_for_integers: str | None = None
    cheap: bool = True
    selects: bool = False  # The first operand is a condition.

    @property
    def name(self) -> str:
        return self.label

    @property
    def takes_complex(self) -> bool:
        return self in _PART_BY_PART or self in _ANALYTIC or self in (equal, not_equal)

    def __repr__(self) -> str:
        return self.label

    def __call__(self, *operands: Value | float) -> Value:
        """Apply it. Python numbers take the type of the other operands."""
        for like in reversed(operands):
            if isinstance(like, Value):
                break
        assert isinstance(like, Value)
        values = [
            x if isinstance(x, Value) else constant(x, like.dtype, like.ctx) for x in operands
        ]
        return apply(self, *values)

    def infer(self, *inputs: Shaped) -> Spec:
        dtype = common_dtype(inputs[self.selects :])
        return Spec(broadcast_shapes(inputs), dtype if self.result is None else self.result)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        if isinstance(self.numpy, str):
            return getattr(xp, self.numpy)(*inputs)
        return self.numpy(xp, *inputs)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value | None:
        rule = self.rules[wrt] if self.rules else None
        if rule is None:
            return None
        if is_complex(g.dtype) and self in _ANALYTIC:
            return conj(rule(conj(g), out, *inputs))  # g times the conjugate of the derivative.
        return rule(g, out, *inputs)

    def c_form(self, *dtypes: DType) -> str:
        form = self.c if is_float(dtypes[-1]) else self.c_for_integers or self.c
        return form.replace("{f}", TRAITS[dtypes[-1]].math_suffix)


@dataclass(frozen=True)
class Cast(Elementwise):
    """Floats go to integers by truncation, through int64, so that narrow types wrap."""

    dtype: DType
    takes_complex = True

    def infer(self, *inputs: Shaped) -> Spec:
        if is_complex(inputs[0].dtype) and not is_complex(self.dtype):
            raise OperandError(
                f"{inputs[0].dtype} would lose its imaginary part as {self.dtype}; use real(), "
                "imag() or abs() first"
            )
        return Spec(inputs[0].shape, self.dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        (x,) = inputs
        return (x.astype(INT64) if self._truncates(x.dtype) else x).astype(self.dtype)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value | None:
        return project(g, inputs[0].dtype) if is_inexact(self.dtype) else None

    def c_form(self, *dtypes: DType) -> str:
        if self.dtype == BOOL:
            return "{0} != 0"
        return "(long long){0}" if self._truncates(dtypes[0]) else "{0}"

    def _truncates(self, source: DType) -> bool:
        return is_float(source) and self.dtype.kind in "iu"


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else apply(Cast(dtype), x)


@dataclass(frozen=True)
class Part(Elementwise):
    """The real or the imaginary part of a complex number."""

    imaginary: bool
    takes_complex = True

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec(inputs[0].shape, real_dtype(inputs[0].dtype))

    def compute(self, xp: Any, *inputs: Array) -> Array:
        return (inputs[0].imag if self.imaginary else inputs[0].real).copy()

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        zero = constant(0, g.dtype, g.ctx)
        return compose(zero, g) if self.imaginary else compose(g, zero)


@dataclass(frozen=True)
class Compose(Elementwise):
    """(x, y) -> x + iy, from float32 or float64."""

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec(broadcast_shapes(inputs), complex_dtype(common_dtype(inputs)))

    def compute(self, xp: Any, *inputs: Array) -> Array:
        z = xp.empty(*self.infer(*inputs))
        z.real[...], z.imag[...] = inputs  # Arithmetic would make NaN of an infinite part.
        return z

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        return imag(g) if wrt else real(g)


@dataclass(frozen=True)
class Modulus(Elementwise):
    """The size of a complex number. At zero its gradient is zero."""

    takes_complex = True
    cheap = False

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec(inputs[0].shape, real_dtype(inputs[0].dtype))

    def compute(self, xp: Any, *inputs: Array) -> Array:
        return xp.absolute(inputs[0])

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        (z,), size = inputs, where(equal(out, 0), 1, out)
        return compose(g * (real(z) / size), g * (imag(z) / size))


def real(x: Value) -> Value:
    return apply(Part(imaginary=False), x) if is_complex(x.dtype) else x


def imag(z: Value) -> Value:
    return apply(Part(imaginary=True), z)


def compose(x: Value, y: Value) -> Value:
    return apply(Compose(), x, y)


def conj(x: Value) -> Value:
    return conjugate(x) if is_complex(x.dtype) else x


def magnitude(x: Value) -> Value:
    return apply(Modulus(), x) if is_complex(x.dtype) else absolute(x)


def project(x: Value, dtype: DType) -> Value:
    """`x` as `dtype`, without its imaginary part if that has none."""
    return cast(x if is_complex(dtype) else real(x), dtype)


def _over_squares(top: Value, y: Value, x: Value) -> Value:
    size = hypot(y, where(equal(x, 0) & equal(y, 0), 1, x))  # The origin gets no gradient.
    return top / size / size


def _library(
    name: str, slope: Rule | None = None, numpy: str | Callable[..., Array] = ""
) -> Formula:
    """A function of one float from the C library. Without a slope it is a cheap step function."""
    return Formula(name, name + "{f}({0})", numpy or name, [slope], cheap=slope is None)


def _test(name: str, c: str, numpy: str) -> Formula:
    return Formula(name, c, numpy, result=BOOL)


def _divide(xp: Any, a: Array, b: Array) -> Array:
    if is_inexact(a.dtype):
        return a / b
    safe = xp.where(b == 0, xp.ones((), b.dtype), b)
    was_rounded_down = (a % safe != 0) & ((a < 0) != (b < 0))  # CuPy's fmod goes through float64.
    return xp.where(b == 0, b, a // safe + was_rounded_down)


def _modulo(xp: Any, a: Array, b: Array) -> Array:
    if xp is np or not is_float(a.dtype):
        return xp.where(b == 0, b, xp.mod(a, b))
    rest = xp.where(b == 0, b, xp.fmod(a, b))  # CuPy's own mod rounds the quotient first.
    return xp.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


GOLDEN_GAMMA = 0x9E3779B97F4A7C15
MIXING_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def mix_bits(xp: Any, key: Array, counter: Array) -> Array:
    """The SplitMix64 generator's output at step `counter` from state `key`."""
    word = np.uint64
    z = key.astype(word) + (counter.astype(word) + word(1)) * word(GOLDEN_GAMMA)
    for shift, factor in MIXING_ROUNDS:
        z = (z ^ (z >> word(shift))) * word(factor)
    return (z ^ (z >> word(31))).astype(INT64)


def _top_bits(xp: Any, word: Array, count: Array) -> Array:
    return (word.astype(np.uint64) >> (64 - count).astype(np.uint64)).astype(INT64)


copy = Formula("copy", "{0}", lambda xp, x: x.copy(), [lambda g, out, x: g])
neg = Formula("neg", "-{0}", "negative", [lambda g, out, x: -g])
add = Formula("add", "{0} + {1}", "add", [lambda g, out, a, b: g] * 2)
sub = Formula("sub", "{0} - {1}", "subtract", [lambda g, out, a, b: g, lambda g, out, a, b: -g])
mul = Formula(
    "mul", "{0} * {1}", "multiply", [lambda g, out, a, b: g * b, lambda g, out, a, b: g * a]
)
# Integers divide towards zero. Dividing one by zero gives zero, and so does any `x % 0`.
div = Formula(
    "div",
    "{0} / {1}",
    _divide,
    [lambda g, out, a, b: g / b, lambda g, out, a, b: -g * out / b],
    c_for_integers="divide_integers({0}, {1})",
)
mod: Formula = Formula(
    "mod",
    "modulo{f}({0}, {1})",
    _modulo,
    [lambda g, out, a, b: g, lambda g, out, a, b: -g * floor(a / b)],
    c_for_integers="modulo_integers({0}, {1})",
    cheap=False,
)
power: Formula = Formula(
    "power",
    "pow{f}({0}, {1})",
    "power",
    [
        lambda g, out, a, b: where(equal(b, 0), 0, g * b * power(a, b - 1)),
        lambda g, out, a, b: g * out * log(a),
    ],
    cheap=False,
)
hypot = Formula(
    "hypot",
    "hypot{f}({0}, {1})",
    "hypot",
    [lambda g, out, a, b: g * a / out, lambda g, out, a, b: g * b / out],
    cheap=False,
)
atan2 = Formula(
    "atan2",
    "atan2{f}({0}, {1})",
    "arctan2",
    [
        lambda g, out, y, x: g * _over_squares(x, y, x),
        lambda g, out, y, x: -g * _over_squares(y, y, x),
    ],
    cheap=False,
)
conjugate: Formula = Formula("conj", "{0}", "conjugate", [lambda g, out, z: conj(g)])

less = _test("less", "{0} < {1}", "less")
less_equal = _test("less_equal", "{0} <= {1}", "less_equal")
equal: Formula = _test("equal", "{0} == {1}", "equal")
not_equal = _test("not_equal", "{0} != {1}", "not_equal")
both = _test("both", "{0} & {1}", "logical_and")
either = _test("either", "{0} | {1}", "logical_or")

where: Formula = Formula(
    "where",
    "{0} ? {1} : {2}",
    "where",
    [None, lambda g, out, c, a, b: where(c, g, 0), lambda g, out, c, a, b: where(c, 0, g)],
    selects=True,
)
# Both keep NaN. On a tie the first operand gets the gradient.
maximum = Formula(
    "maximum",
    "({0} > {1}) | ({0} != {0}) ? {0} : {1}",
    "maximum",
    [lambda g, out, a, b: where(a >= b, g, 0), lambda g, out, a, b: where(a >= b, 0, g)],
)
minimum = Formula(
    "minimum",
    "({0} < {1}) | ({0} != {0}) ? {0} : {1}",
    "minimum",
    [lambda g, out, a, b: where(a <= b, g, 0), lambda g, out, a, b: where(a <= b, 0, g)],
)
# The gradient reads the result, which the next layer keeps anyway.
relu = Formula(
    "relu",
    "{0} < 0 ? 0 : {0}",
    lambda xp, x: xp.maximum(x, x.dtype.type(0)),
    [lambda g, out, x: where(out > 0, g, 0)],
)
sign = Formula(
    "sign", "({0} > 0) - ({0} < 0)", lambda xp, x: (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
)
absolute = Formula(
    "abs",
    "fabs{f}({0})",
    "absolute",
    [lambda g, out, x: g * sign(x)],
    c_for_integers="{0} < 0 ? -{0} : {0}",
)
sigmoid = Formula(
    "sigmoid",
    "1 / (1 + exp{f}(-{0}))",
    lambda xp, x: 1 / (1 + xp.exp(-x)),
    [lambda g, out, x: g * out * (1 - out)],
    cheap=False,
)
softplus = Formula(
    "softplus",
    "({0} < 0 ? 0 : {0}) + log1p{f}(exp{f}(-fabs{f}({0})))",
    lambda xp, x: xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.absolute(x))),
    [lambda g, out, x: g * sigmoid(x)],
    cheap=False,
)

floor: Formula = _library("floor")
ceil, trunc = _library("ceil"), _library("trunc")
exp = _library("exp", lambda g, out, x: g * out)
expm1 = _library("expm1", lambda g, out, x: g * exp(x))
log: Formula = _library("log", lambda g, out, x: g / x)
log2 = _library("log2", lambda g, out, x: g / (x * math.log(2)))
log10 = _library("log10", lambda g, out, x: g / (x * math.log(10)))
log1p = _library("log1p", lambda g, out, x: g / (1 + x))
sqrt = _library("sqrt", lambda g, out, x: g / (2 * out))
cbrt = _library("cbrt", lambda g, out, x: g / (3 * out * out))
sin: Formula = _library("sin", lambda g, out, x: g * cos(x))
cos: Formula = _library("cos", lambda g, out, x: -g * sin(x))
tan = _library("tan", lambda g, out, x: g * (1 + out * out))
sinh: Formula = _library("sinh", lambda g, out, x: g * cosh(x))
cosh: Formula = _library("cosh", lambda g, out, x: g * sinh(x))
tanh = _library("tanh", lambda g, out, x: g * (1 - out * out))
asin = _library("asin", lambda g, out, x: g / sqrt(1 - x * x), "arcsin")
acos = _library("acos", lambda g, out, x: -g / sqrt(1 - x * x), "arccos")
atan = _library("atan", lambda g, out, x: g / (1 + x * x), "arctan")
asinh = _library("asinh", lambda g, out, x: g / sqrt(x * x + 1), "arcsinh")
acosh = _library("acosh", lambda g, out, x: g / sqrt(x * x - 1), "arccosh")
atanh = _library("atanh", lambda g, out, x: g / (1 - x * x), "arctanh")
erf = _library("erf", lambda g, out, x: g * (2 / math.sqrt(math.pi)) * exp(-x * x), compute_erf)

random_bits = Formula("random_bits", "mix_bits({0}, {1})", mix_bits)
top_bits = Formula("top_bits", "(unsigned long long){0} >> (64 - {1})", _top_bits)

_PART_BY_PART = frozenset((copy, neg, add, sub, where, conjugate))
_ANALYTIC = frozenset((mul, div, power, exp, log, sqrt, sin, cos, tan, sinh, cosh, tanh))

ARITHMETIC.update({f.name: f for f in (neg, add, sub, mul, div, less, less_equal, both, either)})
