"""`F` when tracing: Symbol, and a function for every operator."""

from typing import TYPE_CHECKING
from typing import Any as _Any

import hybrid.symbol.trace as _  # noqa: F401  Loaded later, it would hide the operator `trace`.
from hybrid.ops import namespace as _namespace
from hybrid.symbol import control as _control
from hybrid.symbol.symbol import Group, Symbol, var
from hybrid.symbol.symbol import call as _call

__all__ = ["Group", "Symbol", "Variable", "var"]

Variable = var

if TYPE_CHECKING:

    def __getattr__(name: str) -> _Any: ...


_namespace.populate(__name__, _call)
_namespace.add_functions(
    f"{__name__}.contrib", _control.foreach, _control.while_loop, _control.cond
)
