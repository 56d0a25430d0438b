"""What a compiled plan cannot hold in a kernel."""

import numpy as np

from hybrid.core.context import to_host
from hybrid.core.dispatch import Kind, Primitive
from hybrid.core.state import state
from hybrid.core.value import Value


class Opaque(Primitive):
    """A step that NumPy or CuPy runs between a plan's kernels, such as a matrix decomposition.

    Several results of one type go into one array, to be sliced apart.
    """

    kind = Kind.OPAQUE
    allowed_when_strict = False
    keeps_order = False  # Such steps run in program order, even if they are independent.


def numbers_of(x: Value, reason: str) -> np.ndarray:
    """`x` in NumPy. A trace ends here, and says that the code does what `reason` says."""
    if state.trace is not None:
        state.trace.interrupt(reason)
    return to_host(x.read(), x.ctx)
