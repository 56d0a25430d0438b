"""From a primitive graph to a plan of generated kernels. Internal."""

from hybrid.compiler import eager as _eager
from hybrid.compiler.function import Function, jit
from hybrid.compiler.hoist import Shared
from hybrid.compiler.plan import Plan
from hybrid.compiler.settings import strict_by_default

__all__ = ["Function", "Plan", "Shared", "jit", "strict_by_default"]

_eager.register()
