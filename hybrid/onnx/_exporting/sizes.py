"""Finding the formula behind a number that changes with the sizes of the inputs.

A `Series` is one number as it was in each of several traces. Formulas are over the sizes of
tensors that the graph has already computed, so no rule for how a size follows from another is
needed.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from hybrid.core.dtypes import FLOAT64, INT64, DType
from hybrid.onnx._exporting.draft import Draft, Tensor, constant

Series: TypeAlias = tuple[float, ...]

_MOST_FACTORS = 3
_MOST_SIZES = 12  # That are tried as factors: the inputs', and then the latest.
_POWERS = (1, -1, 0.5, -0.5)


@dataclass(frozen=True)
class Formula:
    """(the product of `factors`) ** power * scale + shift. For integers, that over `divisor`."""

    factors: tuple[Series, ...]
    scale: float = 1
    shift: float = 0
    divisor: int = 1
    power: float = 1


class Sizes:
    """The axes seen so far whose sizes change."""

    def __init__(self) -> None:
        self._axes: dict[Series, tuple[Tensor, int]] = {}
        self._of_inputs: list[Series] = []
        self._read: dict[tuple[Tensor, int], Tensor] = {}

    def note(self, series: Series, tensor: Tensor, axis: int, is_input: bool = False) -> None:
        if len(set(series)) == 1 or series in self._of_inputs:
            return
        # Two axes may agree by chance, and the later is the likelier one to be meant.
        self._axes.pop(series, None)
        self._axes[series] = tensor, axis
        if is_input:
            self._of_inputs.append(series)

    def _products(self) -> Iterator[tuple[tuple[Series, ...], Series]]:
        known = list(dict.fromkeys((*self._of_inputs, *reversed(self._axes))))
        for count in range(1, _MOST_FACTORS + 1):
            for factors in itertools.combinations_with_replacement(known, count):
                yield factors, tuple(map(math.prod, zip(*factors, strict=True)))
            known = known[:_MOST_SIZES]

    def formula(self, series: Series, tolerance: float | None = None) -> Formula | None:
        """With no `tolerance`, which is relative, the numbers are integers and must be exact."""
        if series in self._axes:
            return Formula((series,))
        if not all(map(math.isfinite, series)):
            return None
        for factors, product in self._products():
            if tolerance is None:
                found = _exact_formula(series, factors, product)
            else:
                found = _near_formula(series, factors, product, tolerance)
            if found is not None:
                return found
        return None

    def compute(self, d: Draft, formula: Formula, dtype: DType) -> Tensor:
        """The formula's value, as a vector of one element."""
        value, *others = (self._size(d, factor) for factor in formula.factors)
        for other in others:
            value = d.add("Mul", value, other)
        value = d.cast(value, INT64 if dtype.kind in "iub" else FLOAT64)
        steps = [("Pow", formula.power, 1), ("Mul", formula.scale, 1), ("Add", formula.shift, 0)]
        for operator, number, neutral in (*steps, ("Div", formula.divisor, 1)):
            if number != neutral:
                value = d.add(operator, value, constant(number, value.dtype))
        return d.cast(value, dtype)

    def _size(self, d: Draft, series: Series) -> Tensor:
        tensor, axis = place = self._axes[series]
        if place not in self._read:
            (self._read[place],) = d.step("Shape", [tensor], [INT64], start=axis, end=axis + 1)
        return self._read[place]


def _extremes(series: Series, product: Series) -> tuple[tuple[float, float], tuple[float, float]]:
    pairs = sorted(zip(product, series, strict=True))
    return pairs[0], pairs[-1]


def _exact_formula(series: Series, factors: tuple[Series, ...], product: Series) -> Formula | None:
    (x0, y0), (x1, y1) = _extremes(series, product)
    if x0 == x1:
        return None
    slope = Fraction(int(y1 - y0), int(x1 - x0))
    candidates = [Formula(factors, 1, shift, 2) for shift in (0, 1)]
    if slope.denominator == 1:
        candidates.insert(0, Formula(factors, int(slope), int(y0 - int(slope) * x0)))
    elif slope * int(x0) == y0:
        candidates.insert(0, Formula(factors, slope.numerator, 0, slope.denominator))
    for f in candidates:
        if all(
            (x * f.scale + f.shift) // f.divisor == y for x, y in zip(product, series, strict=True)
        ):
            return f
    return None


def _near_formula(
    series: Series, factors: tuple[Series, ...], product: Series, tolerance: float
) -> Formula | None:
    (x0, y0), (x1, y1) = _extremes(series, product)
    if not 0 < x0 < x1:
        return None
    slope = (y1 - y0) / (x1 - x0)
    candidates = [Formula(factors, y0 / x0**power, power=power) for power in _POWERS]
    for f in (*candidates, Formula(factors, slope, y0 - slope * x0)):
        values = (x**f.power * f.scale + f.shift for x in product)
        if all(math.isclose(a, b, rel_tol=tolerance) for a, b in zip(values, series, strict=True)):
            return f
    return None
