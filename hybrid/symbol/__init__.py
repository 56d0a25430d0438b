"""`F` when tracing: Symbol, and a function for every operator."""

from typing import TYPE_CHECKING
from typing import Any as _Any

from hybrid.ops import namespace as _namespace
from hybrid.symbol.symbol import Group, Symbol, var
from hybrid.symbol.symbol import call as _call

__all__ = ["Group", "Symbol", "Variable", "var"]

Variable = var

if TYPE_CHECKING:

    def __getattr__(name: str) -> _Any: ...


_namespace.populate(__name__, _call)
