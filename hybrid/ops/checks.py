"""Checks on axes, shapes and dtypes that many operators share."""

from collections.abc import Sequence

from hybrid.core.dtypes import BOOL, DType, is_float
from hybrid.core.errors import OperandError, user_line
from hybrid.core.value import Value


def refusal(name: str, reason: str) -> OperandError:
    """An error for code that the registry does not wrap: frontends and gradient rules."""
    return OperandError(f"{name}: {reason}\n  at {user_line()}")


def axis_of(axis: int, ndim: int) -> int:
    """`axis`, counted from the front."""
    if not -ndim <= axis < ndim:
        raise OperandError(f"axis {axis} is out of range for {ndim} axes")
    return axis % ndim


def axes_of(axes: Sequence[int], ndim: int) -> tuple[int, ...]:
    found = tuple(axis_of(axis, ndim) for axis in axes)
    if len(set(found)) != len(found):
        raise OperandError(f"axes {tuple(axes)} name an axis twice")
    return found


def check_rank(shape: Sequence[int], least: int, most: int | None = None) -> None:
    if len(shape) < least or (most is not None and len(shape) > most):
        ranks = f"at least {least}" if most is None else f"{least} to {most}"
        raise OperandError(
            f"expected data with {least if least == most else ranks} axes, got {tuple(shape)}"
        )


def check_layout(name: str, x: Value, *sizes: int | str) -> None:
    """A number in `sizes` is the size that an axis must have, and a word stands for any."""
    pairs = zip(sizes, x.shape, strict=False)
    if x.ndim != len(sizes) or any(isinstance(want, int) and want != n for want, n in pairs):
        raise OperandError(f"{name} must have shape ({', '.join(map(str, sizes))}), got {x.shape}")


def check_length(count: int, **tuples: Sequence[float]) -> None:
    for name, numbers in tuples.items():
        if len(numbers) != count:
            raise OperandError(f"{name} must have {count} entries, got {numbers}")


def check_positive(**numbers: int) -> None:
    for name, number in numbers.items():
        if number < 1:
            raise OperandError(f"{name} must be positive, got {number}")


def check_same_shape(first: Value, *others: Value, advice: str = "") -> None:
    for other in others:
        if other.shape != first.shape:
            raise OperandError(f"shapes {first.shape} and {other.shape} must be equal{advice}")


def check_count(inputs: Sequence[Value], num_args: int | None) -> None:
    if num_args not in (None, len(inputs)):
        raise OperandError(f"num_args is {num_args}, but there are {len(inputs)} inputs")


def check_float(dtype: DType) -> None:
    if not is_float(dtype):
        raise OperandError(f"expected float16, bfloat16, float32 or float64, got {dtype}")


def check_numeric(dtype: DType) -> None:
    if dtype == BOOL:
        raise OperandError("cannot do arithmetic on bool; cast it with astype()")
