"""The name under which users' own operators are called. `compat/operator.py` runs them."""

from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.registry import operator


@operator("Custom")
def custom(*data: Value, op_type: str) -> Value:
    """Run the operator that `mx.operator.register(op_type)` registered."""
    raise OperandError(f"no operator is registered as {op_type!r}")
