"""From a primitive graph to a plan of generated kernels. Internal."""

from hybrid.compiler import eager as _eager
from hybrid.compiler.function import jit
from hybrid.compiler.hoist import Shared
from hybrid.compiler.in_place import compile_in_place
from hybrid.compiler.plan import Plan
from hybrid.compiler.repeats import compile_function
from hybrid.compiler.settings import strict_by_default, tf32_by_default

__all__ = [
    "Plan",
    "Shared",
    "compile_function",
    "compile_in_place",
    "jit",
    "strict_by_default",
    "tf32_by_default",
]

_eager.register()
