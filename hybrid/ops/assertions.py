"""Operators that only check their input."""

from typing import Any

from hybrid.core import primitives as p
from hybrid.core.primitives.finite import require_finite
from hybrid.core.value import Value
from hybrid.ops.registry import Call, frontend, operator


@operator("_check_finite")
def _check_finite(data: Value, label: str) -> Value:
    """`check_finite`, whose `name` would be taken for that of the node."""
    if data.size and data.dtype.kind not in "biu":
        require_finite(data, label)
    return p.copy(data)


@frontend("check_finite")
def check_finite(call: Call, x: Any, name: str = "array") -> Any:
    """`x`, unless it holds NaN or an infinity: then it raises an error that quotes `name`.

    A hybridized block raises when its call ends, even if it made no use of the result.
    """
    return call("_check_finite", x, label=name)
