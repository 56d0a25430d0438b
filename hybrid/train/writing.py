"""Storing an update's results, so that a refused update changes nothing."""

from collections.abc import Iterable

from hybrid.core.errors import OperandError, user_line
from hybrid.core.value import Value
from hybrid.ndarray import NDArray


def write_all(targets: Iterable[NDArray], results: Iterable[Value]) -> None:
    # The formula decides a state's shape: GroupAdaGrad's is not the weight's.
    pairs = list(zip(targets, results, strict=True))
    for target, result in pairs:
        if result.shape != target.shape:
            raise OperandError(
                f"the optimizer's state does not fit its weight: the update gives {result.shape} "
                f"for an array of shape {target.shape} (at {user_line()})"
            )
    for target, result in pairs:
        target._write(result)
